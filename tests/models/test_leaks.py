"""Held-out events never reach a fit, and no feature reads what others did after the moment that is predicted."""

from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from planted import DAY, NEW_ITEMS, RATED_ITEMS, returning, with_repeats_for, write

from recsys_spark import config
from recsys_spark.core.blocks import Blocks
from recsys_spark.core.interactions import Interactions
from recsys_spark.dataset import prepare, split
from recsys_spark.ingest.inputs import find_inputs
from recsys_spark.models.neural import stream
from recsys_spark.models.registry import MODELS
from recsys_spark.models.training import Cache, Training
from recsys_spark.scoring.mlp import Mlp
from recsys_spark.scoring.periods import PastPopularity
from recsys_spark.scoring.scorer import Batch
from recsys_spark.storage.output import Output
from recsys_spark.training import experiments
from recsys_spark.training.context import ValidationContext
from recsys_spark.training.validation import Validation

N_ITEMS = RATED_ITEMS + NEW_ITEMS
SETTINGS = {
    "train.trials": 1,
    "spark_als": {"sweeps": 2, "factors": 4},
    **{name: {"epochs": 1} for name in ("ncf", "ncf_implicit", "neural_mf", "two_tower", "sasrec")},
}


def disturbed(ratings, context):
    """The events in another order, with those of slices 0 and 1 given other ratings, items and times."""
    dataset, users, random = (
        context.data._loaded.dataset,
        context.data._loaded.users,
        np.random.default_rng(0),
    )
    held = users.in_slices((0, 1))
    is_held = ~np.isnan(held.values_of(ratings["userId"].to_numpy(), ratings["movieId"].to_numpy()))
    changed, everything = ratings.copy(), Interactions.of(np.array([0, N_ITEMS]), np.arange(N_ITEMS))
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
def contexts(request, spark, tmp_path_factory):
    def context_on(ratings):
        folder = write(tmp_path_factory.mktemp("leaks"), ratings, movies)
        settings = config.build(SETTINGS | {"ratings": str(folder), "split": request.param})
        output = Output(str(folder / "out"))
        dataset = prepare.prepare(spark, settings, output, find_inputs(settings))
        experiment = stack.enter_context(experiments.opened(spark, settings, output, dataset))
        newest_fold = Validation(experiment.validation(dataset.slices[1:]).folds[:1])
        return ValidationContext(settings, dataset, newest_fold, {})

    with ExitStack() as stack:
        ratings, movies = returning()
        first = context_on(ratings)
        yield first, context_on(disturbed(ratings, first))


def lists_of(context, model):
    scorer, users = context.data.fitted(model), context.data.rows
    sides = {each.key: each.user_side.of(users.user_idx) for each in scorer.family() if isinstance(each, Mlp)}
    return scorer.top(with_repeats_for(scorer, Batch.unseen(users, N_ITEMS, sides)), 5)


@pytest.fixture(autouse=True)
def in_stored_order(monkeypatch):
    """A shuffle of a row group moves every row when one changes. The stored order is by each row's own hash."""

    def row_groups(files, seed):
        return ({name: column.to_numpy() for name, column in pd.read_parquet(file).items()} for file in files)

    monkeypatch.setattr(stream, "row_groups", row_groups)


@pytest.mark.parametrize("name", MODELS)
def test_held_out_events_and_the_inputs_order_never_reach_a_fit(contexts, name):
    first, second = (lists_of(context, contexts[0].tuned(name)) for context in contexts)
    assert (first[0] >= 0).any()
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize(
    ("leaky", "model"), [("matrix", MODELS["svd"](factors=5)), ("items", MODELS["trending"](half_life_days=90))]
)
def test_a_planted_leak_is_caught(contexts, monkeypatch, leaky, model):
    everything = {"matrix": lambda self: Blocks(self._loaded.users), "items": lambda self: self._loaded.dataset.items()}
    with monkeypatch.context() as patch:
        patch.setattr(Training, leaky, property(everything[leaky]))
        for context in contexts:
            patch.setattr(context.data._loaded, "cache", Cache())
        scorers = [model.fit(context.data) for context in contexts]
    batch = Batch.unseen(contexts[0].data.rows, N_ITEMS)
    assert not np.array_equal(*(scorer.top(batch, 5) for scorer in scorers))


def test_under_next_no_feature_changes_with_what_others_did_later(contexts):
    """The fitted retrievers stay as they are: under `next` their fits see other users' later events."""
    context = contexts[0]
    ranker, rows = context.data.fitted(context.tuned("ranker")), context.data.rows
    assert len(ranker.feature_names) > 25
    user = np.argsort(rows.last_time)[[100]]
    later = rows.times > rows.last_time[user]
    changed = replace(rows, items=np.where(later, (rows.items * 7 + 3) % RATED_ITEMS, rows.items))
    counted, items = PastPopularity.count(changed, N_ITEMS), context.data.items
    first = np.full(N_ITEMS, np.nan)
    np.fmin.at(first, changed.items, changed.times)
    other_items = replace(
        items,
        first=first,
        **{name: getattr(items, name)[::-1] for name in ("count", "liked", "total", "decayed", "last")},
    )

    def recounted(scorers):
        return {
            name: replace(each, vectors=counted.vectors) if isinstance(each, PastPopularity) else each
            for name, each in scorers.items()
        }

    other = replace(ranker, retrievers=recounted(ranker.retrievers), feature_models=recounted(ranker.feature_models))
    pairs = np.zeros(N_ITEMS, int), np.arange(N_ITEMS, dtype=np.int32)
    before, after = (
        each.features(Batch.unseen(rows.take(user), N_ITEMS), *pairs) for each in (ranker, other.for_items(other_items))
    )
    # Under the other splits the moment predicted is after all of these events, so the features do follow them.
    assert np.array_equal(before, after) == (context.data.split == "next")
