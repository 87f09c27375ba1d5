"""Held-out events never reach a fit, and no feature reads what others did after the moment that is predicted."""

from contextlib import ExitStack
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from planted import DAY, NEW_ITEMS, RATED_ITEMS, returning, write

from recsys_spark import config
from recsys_spark.data import prepare, split
from recsys_spark.data.histories import Histories
from recsys_spark.evaluation import workshop
from recsys_spark.evaluation.validation import Validation
from recsys_spark.models.neural import stream
from recsys_spark.models.registry import MODELS
from recsys_spark.models.training import Training
from recsys_spark.scoring.mlp import Mlp
from recsys_spark.scoring.periods import PastPopularity
from recsys_spark.scoring.scorer import Batch
from recsys_spark.store.output import Output

N_ITEMS = RATED_ITEMS + NEW_ITEMS
SETTINGS = {
    "train.trials": 1,
    "spark_als": {"sweeps": 2, "factors": 4},
    **{name: {"epochs": 1} for name in ("ncf", "ncf_implicit", "neural_mf", "two_tower")},
}


def disturbed(ratings, bench):
    """The events in another order, with those of slices 0 and 1 given other ratings, items and times."""
    dataset, users, random = bench.workshop.corpus.dataset, bench.workshop.corpus.users, np.random.default_rng(0)
    held = users.in_slices((0, 1))
    is_held = ~np.isnan(held.values_of(ratings["userId"].to_numpy(), ratings["movieId"].to_numpy()))
    changed, everything = ratings.copy(), Histories.of(np.array([0, N_ITEMS]), np.arange(N_ITEMS))
    changed.loc[is_held, "rating"] = 6 - ratings["rating"]
    changed.loc[is_held, "timestamp"] += random.integers(DAY, 900 * DAY, is_held.sum())
    for user, rows in ratings[is_held].groupby("userId").groups.items():
        free = ~np.isin(np.arange(N_ITEMS), ratings["movieId"][(ratings["userId"] == user) & ~is_held])
        if dataset.split == "random":  # the slice follows from the pair
            free &= split.at_random(replace(everything, user_idx=np.array([user])), 10, 42) < 2
        changed.loc[rows, "movieId"] = random.choice(np.flatnonzero(free), len(rows), replace=False)
    assert (changed["movieId"] != ratings["movieId"])[is_held].mean() > 0.8
    return changed.sample(frac=1, random_state=0)


@pytest.fixture(scope="module", params=["random", "next", "time"])
def benches(request, spark, tmp_path_factory):
    def bench_on(ratings):
        folder = write(tmp_path_factory.mktemp("leaks"), ratings, movies)
        settings = config.build(SETTINGS | {"ratings": str(folder), "split": request.param})
        output = Output(str(folder / "out"))
        dataset = prepare.prepare(spark, settings, output, prepare.sources(settings))
        shop = stack.enter_context(workshop.opened(spark, settings, output, dataset))
        return workshop.Bench(shop, Validation(shop.validation(dataset.slices[1:]).folds[:1]))

    with ExitStack() as stack:
        ratings, movies = returning()
        first = bench_on(ratings)
        yield first, bench_on(disturbed(ratings, first))


def lists_of(bench, model):
    scorer, users = bench.data.fitted(model), bench.data.rows
    sides = {each.key: each.user_side.of(users.user_idx) for each in scorer.family() if isinstance(each, Mlp)}
    return scorer.top(Batch.unseen(users, N_ITEMS, sides), 5)


@pytest.fixture(autouse=True)
def in_stored_order(monkeypatch):
    """A shuffle of a row group moves every row when one changes. The stored order is by each row's own hash."""
    monkeypatch.setattr(
        stream,
        "row_groups",
        lambda files, _: (
            SimpleNamespace(**{name: column.to_numpy() for name, column in pd.read_parquet(file).items()})
            for file in files
        ),
    )


@pytest.mark.parametrize("name", MODELS)
def test_held_out_events_and_the_inputs_order_never_reach_a_fit(benches, name):
    first, second = (lists_of(bench, benches[0].settled(name)) for bench in benches)
    assert (first[0] >= 0).any()
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize(
    ("leaky", "model"), [("rows", MODELS["svd"](factors=5)), ("items", MODELS["trending"](half_life_days=90))]
)
def test_a_planted_leak_is_caught(benches, monkeypatch, leaky, model):
    everything = {"rows": lambda self: self._corpus.users, "items": lambda self: self._corpus.dataset.items()}
    with monkeypatch.context() as patch:
        patch.setattr(Training, leaky, property(everything[leaky]))
        scorers = [model.fit(bench.data) for bench in benches]
    batch = Batch.unseen(benches[0].data.rows, N_ITEMS)
    assert not np.array_equal(*(scorer.top(batch, 5) for scorer in scorers))


def test_under_next_no_feature_changes_with_what_others_did_later(benches):
    """The fitted retrievers stay as they are: under `next` their fits see other users' later events."""
    bench = benches[0]
    ranker, rows = bench.data.fitted(bench.settled("ranker")), bench.data.rows
    user = np.argsort(rows.last_time)[[100]]
    later = rows.times > rows.last_time[user]
    changed = replace(rows, items=np.where(later, (rows.items * 7 + 3) % RATED_ITEMS, rows.items))
    counted, items = PastPopularity.count(changed, N_ITEMS), bench.data.items
    first = np.full(N_ITEMS, np.nan)
    np.fmin.at(first, changed.items, changed.times)
    other_items = replace(
        items,
        first=first,
        **{name: getattr(items, name)[::-1] for name in ("count", "liked", "total", "decayed", "last")},
    )

    def recounted(scorers):
        return [
            replace(each, vectors=counted.vectors) if isinstance(each, PastPopularity) else each for each in scorers
        ]

    other = replace(ranker, sources=recounted(ranker.sources), informants=recounted(ranker.informants))
    pairs = np.zeros(N_ITEMS, int), np.arange(N_ITEMS, dtype=np.int32)
    before, after = (
        each.features(Batch.unseen(rows.take(user), N_ITEMS), *pairs) for each in (ranker, other.for_items(other_items))
    )
    # Under the other splits the moment predicted is after all of these events, so the features do follow them.
    assert np.array_equal(before, after) == (bench.data.split == "next")
