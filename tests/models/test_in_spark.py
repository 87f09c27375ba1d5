"""Past `train.max_rows`, a fit over blocks in Spark is the driver's fit."""

import os
from contextlib import ExitStack

import numpy as np
import pandas as pd
import pytest
from planted import START, planted, write

from recsys_spark import config
from recsys_spark.core import blocks
from recsys_spark.dataset import prepare
from recsys_spark.ingest.inputs import find_inputs
from recsys_spark.models import training
from recsys_spark.models.registry import MODELS
from recsys_spark.scoring.scorer import Batch
from recsys_spark.storage.output import Output
from recsys_spark.training import experiments


@pytest.fixture(scope="module")
def both(spark, tmp_path_factory):
    """The same training events, on the driver and in Spark. Among the users are a bot and some with one event."""
    ratings, movies = planted(400)
    ratings["timestamp"] += np.arange(len(ratings)) / len(ratings)  # the order of equal times is drawn in each block
    bot = [(999, at % 120, 5, START + 999 * at) for at in range(3000)]
    light = [(1000 + at, at % 120, 4, START + at) for at in range(200)]
    ratings = pd.concat([ratings, pd.DataFrame(bot + light, columns=ratings.columns)])
    folder = write(tmp_path_factory.mktemp("in-spark"), ratings, movies)
    output, found = Output(str(folder / "out")), []
    with ExitStack() as stack:
        for values in ({}, {"train.max_rows": len(ratings) // 20, "train.judged_users": 60}):
            settings = config.build(values | {"ratings": str(folder), "split": "random"})
            dataset = prepare.prepare(spark, settings, output, find_inputs(settings))
            loaded = stack.enter_context(experiments.opened(spark, settings, output, dataset)).loaded
            found.append(loaded.of(dataset.slices[1:]))
        yield found


def test_the_driver_holds_a_fair_sample_and_the_facts_of_everyone(both):
    whole, sampled = both
    assert 40 < len(sampled.rows) < 80 and 0.15 < np.mean(sampled.rows.counts <= 1) < 0.5
    assert sampled.cap == whole.cap and sampled.bots.items.tolist() == whole.bots.items.tolist() != []
    assert sampled.moments == pytest.approx((whole.rows.values.mean(), whole.rows.values.std()))
    np.testing.assert_array_equal(sampled.counts, np.bincount(whole.rows.items, minlength=whole.n_items))


@pytest.mark.parametrize(
    ("name", "values", "direct"),
    [
        ("als", {"factors": 8, "sweeps": 3, "regularization": 3}, True),
        ("svd", {"factors": 3, "sweeps": 2}, True),
        ("ease", {"kept": 200}, False),
        ("sequence", {"max_items": 100}, False),
        ("graph", {"rank": 3}, False),
        ("content", {}, True),
    ],
)
def test_a_fit_in_spark_agrees_to_rounding_and_leaves_nothing_behind(both, spark, monkeypatch, name, values, direct):
    monkeypatch.setattr(blocks, "DIRECT_FLOATS", 10**9 * direct)
    whole, context = both[0], spark.sparkContext
    rows, items = np.divmod(np.arange(50 * 120), 120)
    assert both[1].n_pairs

    def held():
        return len(os.listdir(context._temp_dir)), context._jsc.getPersistentRDDs().size()

    before, model = held(), MODELS[name](**values)
    expected, found = (
        model.fit(data).score(Batch.unseen(whole.rows.take(np.arange(50)), whole.n_items), rows, items.astype(np.int32))
        for data in both
    )
    assert np.nanstd(expected) > 0 and held() == before
    np.testing.assert_allclose(found, expected, atol=2e-3 * np.nanstd(expected))


@pytest.mark.parametrize(("name", "values"), [("als", {"factors": 4, "regularization": 3}), ("svd", {"factors": 2})])
def test_a_warm_start_reaches_the_cold_fit_and_never_comes_from_newer_slices(both, monkeypatch, name, values):
    monkeypatch.setattr(training, "WARM_FROM", 0)
    data, model = both[0], MODELS[name](**values)
    earlier, users = data.hold_out()[0], Batch.unseen(data.rows.take(np.arange(50)), data.n_items)
    rows, items = np.divmod(np.arange(50 * 120), 120)

    cold = data.fitted(model)
    assert earlier.warm_start(model) is None
    start = earlier.fitted(model)
    assert data.warm_start(model) is start
    scores = [each.score(users, rows, items.astype(np.int32)) for each in (cold, start, model.fit(data))]
    before, after = (np.nanstd(each - scores[0]) for each in scores[1:])
    assert 0 < after < before / 2


def test_warm_eigenvectors_give_the_exact_eigenvalues(both, monkeypatch):
    monkeypatch.setattr(training, "WARM_FROM", 0)
    data, model = both[0], MODELS["graph"](rank=4, kept=120)
    data.hold_out()[0].fitted(model)
    np.testing.assert_allclose(
        model.fit(data).eigenvalues, model.with_params(rank=120).fit(data).eigenvalues[:4], rtol=0.02
    )


def test_a_network_learns_of_every_user_and_not_only_of_the_sample(both):
    for name in ("ncf", "ncf_implicit"):
        side = MODELS[name](epochs=1).fit(both[1]).user_side
        assert side.user_idx.tolist() == both[0].rows.user_idx[both[0].rows.counts > 0].tolist()
    assert MODELS["two_tower"](epochs=1).fit(both[1]).vectors.any()
