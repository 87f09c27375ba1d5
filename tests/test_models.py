"""The contract of every registered model, and each closed form against its textbook."""

import threading
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from planted import NEW_ITEMS, RATED_ITEMS, planted, write

from recsys_spark import config
from recsys_spark.data import prepare
from recsys_spark.data.histories import Histories
from recsys_spark.evaluation import workshop
from recsys_spark.models import sequence
from recsys_spark.models.neural import stream
from recsys_spark.models.neural.backend import keras
from recsys_spark.models.registry import MODELS
from recsys_spark.scoring import mlp
from recsys_spark.scoring.lists import NON_PERSONAL, Lister
from recsys_spark.scoring.mlp import Mlp
from recsys_spark.scoring.scorer import Batch, Refresh, pairs_of
from recsys_spark.store import arrays
from recsys_spark.store.output import Output
from recsys_spark.store.storage import locate

N_ITEMS = RATED_ITEMS + NEW_ITEMS
QUICK = {"batch_size": 64, "epochs": 12, "patience": 12}
SETTINGS = {
    "split": "random",
    "spark_als": {"sweeps": 5, "factors": 4, "confidence": 1},
    **dict.fromkeys(("ncf", "ncf_implicit", "neural_mf", "two_tower"), QUICK),
}
every_model = pytest.mark.parametrize("name", list(MODELS))


@pytest.fixture(scope="module")
def bench(spark, tmp_path_factory):
    folder = write(tmp_path_factory.mktemp("models"), *planted())
    settings, output = config.build(SETTINGS | {"ratings": str(folder)}), Output(str(folder / "out"))
    dataset = prepare.prepare(spark, settings, output, prepare.sources(settings))
    with workshop.opened(spark, settings, output, dataset) as shop:
        yield shop.bench(dataset.slices[1:])


def fitted(bench, name):
    return bench.data.fitted(bench.settled(name))


def batch_for(bench, scorer, users=None):
    users = bench.data.rows if users is None else users
    sides = {each.key: each.user_side.of(users.user_idx) for each in scorer.family() if isinstance(each, Mlp)}
    return Batch.unseen(users, N_ITEMS, sides)


def top(bench, scorer, n=5):
    return scorer.top(batch_for(bench, scorer), n)


@every_model
def test_lists_are_distinct_unseen_and_in_order(bench, name):
    items, scores = top(bench, fitted(bench, name))
    assert (items >= 0).all() and np.isfinite(scores).all()
    assert (np.diff(np.sort(items)) > 0).all() and (np.diff(scores) <= 0).all()
    assert np.isnan(bench.data.rows.values_of(*pairs_of(items))).all()


@pytest.mark.parametrize("name", [name for name in MODELS if name not in NON_PERSONAL])
def test_the_planted_taste_is_recovered(bench, name):
    items = top(bench, fitted(bench, name))[0]
    assert np.mean(items % 4 == np.arange(len(items))[:, None] % 4) > 0.7  # chance is under 0.2


@every_model
def test_a_list_has_the_scores_of_its_pairs_in_any_batch(bench, name):
    scorer = fitted(bench, name)
    items, scores = top(bench, scorer)
    np.testing.assert_allclose(
        scorer.score(batch_for(bench, scorer), *pairs_of(items)), scores.ravel(), rtol=1e-5, atol=1e-6
    )
    for some in (np.array([77]), np.arange(1, 240, 3)):
        np.testing.assert_array_equal(scorer.top(batch_for(bench, scorer).take(some), 5), (items[some], scores[some]))


@every_model
def test_a_saved_model_gives_the_same_lists(bench, name, tmp_path):
    scorer = fitted(bench, name)
    arrays.save({name: scorer}, locate(str(tmp_path)))
    loaded = Refresh(bench.data.items)(arrays.load(locate(str(tmp_path)))[name])
    np.testing.assert_array_equal(loaded.top(batch_for(bench, scorer), 5), top(bench, scorer))


@every_model
def test_a_user_with_no_rows_still_gets_a_list(bench, name):
    scorer, nobody = fitted(bench, name), Histories.of(np.zeros(2, np.int64), np.empty(0))
    lister = Lister({name: scorer, "popularity": fitted(bench, "popularity")})
    lists = lister.lists(name, batch_for(bench, scorer, nobody), 10, explain=True)
    assert len(set(lists.items[0]) - {-1}) == 10 and (lists.because == -1).all()


@every_model
def test_a_new_item_shifts_every_index_and_breaks_nothing(bench, name):
    scorer, rows, items = fitted(bench, name), bench.data.rows, bench.data.items.with_a_stranger()
    was = np.roll(np.append(np.arange(N_ITEMS), -1), 1)
    content = replace(items.content, genres=items.content.genres[was], year=items.content.year[was])
    moved = {key: getattr(items, key)[was] for key in ("count", "liked", "total", "decayed", "first", "last")}
    tonight = Refresh(replace(items, content=content, **moved), was)(scorer)
    batch = batch_for(bench, scorer, replace(rows, items=rows.items + 1))
    found = tonight.top(replace(batch, allowed=was >= 0), 5)[0]
    assert np.mean(found - 1 == top(bench, scorer)[0]) > 0.99


@pytest.mark.parametrize("name", ["als", "svd", "ease", "sequence", "ranker"])
def test_a_reason_is_an_item_of_the_users_own(bench, name):
    scorer = fitted(bench, name)
    batch = batch_for(bench, scorer)
    reasons = scorer.because(batch, scorer.top(batch, 3)[0])
    assert np.mean(reasons >= 0) > 0.9 and not np.isnan(bench.data.rows.values_of(*pairs_of(reasons))).any()


def test_als_scores_are_the_sum_of_their_reasons_and_fold_in_is_exact(bench):
    scorer, rows = MODELS["als"](factors=8, regularization=3, disliked=1).fit(bench.data), bench.data.rows
    encoded, y = scorer.encode(batch_for(bench, scorer)), scorer.vectors
    np.testing.assert_allclose(rows.matrix(encoded.shares, N_ITEMS) @ scorer.basis(), encoded.vectors, atol=5e-3)
    picked = rows.matrix(np.ones(len(rows.items)), N_ITEMS).toarray()[0]
    confidence = 1 + scorer.confidence * picked
    exact = np.linalg.solve(y.T * confidence @ y + 3 * np.eye(8), y.T @ (confidence * picked))
    np.testing.assert_allclose(encoded.vectors[0], exact, atol=2e-3)


def dense_weights(scorer):
    weights = np.zeros((RATED_ITEMS, RATED_ITEMS))
    np.put_along_axis(weights, scorer.targets.astype(int), scorer.weights, axis=1)
    return weights


def ridge(gram, regularization):
    return np.linalg.inv(gram + np.diag(regularization + 1e-3 * gram.diagonal()))


def test_ease_is_the_textbooks(bench):
    x = bench.data.rows.matrix(np.ones(len(bench.data.rows.items)), RATED_ITEMS).toarray()
    inverse = ridge(x.T @ x, 10)
    expected = np.eye(RATED_ITEMS) - inverse / inverse.diagonal()
    np.testing.assert_allclose(
        dense_weights(MODELS["ease"](regularization=10, disliked=1).fit(bench.data)), expected, atol=1e-5
    )


def test_sequence_is_the_regression_written_out(bench):
    rows, xs, ys = bench.data.rows, [], []
    for user in range(len(rows)):
        own = rows.take(np.array([user]))
        steps = np.eye(RATED_ITEMS)[own.items[np.argsort(own.times)]]
        for t in range(len(steps) - 1):
            xs.append(np.exp(-np.arange(t, -1, -1) / 6) @ steps[: t + 1])
            ys.append(sequence.FUTURE ** np.arange(len(steps[t + 1 : t + 4])) @ steps[t + 1 : t + 4])
    x, y = np.array(xs), np.array(ys)
    expected = ridge(x.T @ x, 30) @ x.T @ y * (1 - np.eye(RATED_ITEMS))
    found = dense_weights(MODELS["sequence"](regularization=30, decay=6, ahead=3, disliked=1).fit(bench.data))
    np.testing.assert_allclose(found, expected, atol=0.02)  # the few rows of equal time may be either way round
    assert np.abs(found - expected).mean() < 1e-4


def test_nmf_has_no_negative_factor(bench):
    scorer = fitted(bench, "nmf")
    assert scorer.vectors.min() >= 0 and scorer.encode(batch_for(bench, scorer)).vectors.min() >= 0


@pytest.mark.parametrize("name", ["ncf", "neural_mf", "ncf_implicit", "two_tower"])
def test_numpy_scores_equal_those_of_the_saved_keras_file(bench, name, tmp_path):
    scorer, users, items = fitted(bench, name), np.arange(240), np.arange(240, dtype=np.int32) % RATED_ITEMS
    scorer.network.save(tmp_path / "model.keras")
    network, inputs = keras.models.load_model(tmp_path / "model.keras"), [users, items]
    if name == "two_tower":
        learner = bench.settled(name).learner(bench.data)
        inputs = list(learner.examples(users, items, np.zeros(240), learning=False)[:2])
    output = network(inputs).numpy()[:, 0]
    expected = {"ncf_implicit": output, "two_tower": 3 + 2 * output}.get(name, 1 + 4 * output)
    np.testing.assert_allclose(scorer.score(batch_for(bench, scorer), users, items), expected, atol=1e-4)


def test_two_tower_features_do_not_hold_the_rows_own_rating_and_it_scores_unrated_items(bench):
    learner, rows = bench.settled("two_tower").learner(bench.data), bench.data.rows
    user_side, item_side, *_ = learner.examples(np.array([0]), rows.items[:1], rows.values[:1], learning=True)
    mine, theirs = rows.values[1 : rows.indptr[1]], rows.values[1:][rows.items[1:] == rows.items[0]]
    expected = [(each.sum() + 4 * bench.data.items.mean) / (len(each) + 4) for each in (mine, theirs)]
    assert [user_side[0, -1], item_side[0, -1]] == pytest.approx(expected)
    scorer = fitted(bench, "two_tower")
    scores = scorer.score(batch_for(bench, scorer), np.zeros(4, int), RATED_ITEMS + np.arange(4))
    assert scores.argmax() == 0


def test_a_shortlist_finds_what_scoring_everything_finds(bench):
    scorer = fitted(bench, "ncf")
    short = scorer.with_shortlist(30, scorer.user_side.vectors[:96])
    assert np.mean(top(bench, short)[0] == top(bench, scorer)[0]) > 0.95


def test_the_shortlists_limit_on_items_counts_only_those_allowed(bench, monkeypatch):
    monkeypatch.setattr(mlp, "SKETCH_ITEMS", 20)
    scorer = fitted(bench, "ncf")
    short, batch = scorer.with_shortlist(30, scorer.user_side.vectors[:96]), batch_for(bench, scorer)
    listed = short.top(batch, 30)[0]
    assert len(np.unique(listed[listed >= 0])) == 20
    batch.allowed = np.isin(np.arange(N_ITEMS), np.setdiff1d(np.arange(RATED_ITEMS), listed)[:20])
    np.testing.assert_array_equal(short.top(batch, 10)[0], scorer.top(batch, 10)[0])


def test_an_epoch_streams_every_row_once_in_a_new_order(bench):
    files, rows = bench.data.cluster.shuffled_files, bench.workshop.corpus.users
    first, again, second = (
        np.concatenate([group.user_idx * N_ITEMS + group.item_idx for group in stream.row_groups(files, seed)]).tolist()
        for seed in (0, 0, 1)
    )
    assert sorted(first) == sorted(second) == (rows.owners() * N_ITEMS + rows.items).tolist()
    assert first == again and len(set(pairwise(first)) & set(pairwise(second))) < 20


def test_early_stopping_keeps_the_best_weights(bench):
    model = MODELS["ncf"](batch_size=16, epochs=40, patience=2, learning_rate=0.005, l2=0)
    learner = model.learner(bench.data)
    best = learner.train((1,))
    losses = [epoch["validation_loss"] for epoch in learner.curve]
    assert len(losses) == best + 2 and np.argmin(losses) + 1 == best
    assert (bench.judge.result(learner.scorer()).value("rmse") / 4) ** 2 == pytest.approx(min(losses), rel=1e-3)


def test_an_error_in_the_middle_of_an_epoch_leaves_no_reader_running(bench, monkeypatch):
    learner, calls = MODELS["ncf"](batch_size=64, epochs=1).learner(bench.data), iter([True, False])
    examples, before = learner.examples, threading.active_count()
    monkeypatch.setattr(learner, "examples", lambda *args: examples(*args) if next(calls) else 1 / 0)
    with pytest.raises(ZeroDivisionError):
        learner.train(())
    assert threading.active_count() <= before


def test_spark_als_survives_many_sweeps_and_fits_ratings_too(bench, spark):
    scorer = MODELS["spark_als"](sweeps=35, factors=4, implicit=False, regularization=0.05).fit(bench.data)
    assert bench.judge.result(scorer).value("rmse") < 0.9  # the mean alone gives 1.5
    assert spark.sparkContext.getCheckpointDir() is None
