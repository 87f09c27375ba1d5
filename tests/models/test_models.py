"""The contract of every registered model, and each closed form against its textbook."""

import threading
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from planted import NEW_ITEMS, RATED_ITEMS, planted, with_repeats_for, write

from recsys_spark import config
from recsys_spark.core.interactions import Interactions, offsets
from recsys_spark.core.stored import STORED_KINDS
from recsys_spark.dataset import prepare
from recsys_spark.features.sequences import in_order, latest
from recsys_spark.ingest.inputs import find_inputs
from recsys_spark.kernels.gram import FUTURE
from recsys_spark.kernels.sparse_products import as_matrix
from recsys_spark.models.graph import within_budget
from recsys_spark.models.neural import stream
from recsys_spark.models.neural.backend import keras
from recsys_spark.models.registry import MODELS
from recsys_spark.scoring import mlp, serialization
from recsys_spark.scoring.lists import NON_PERSONAL, ListBuilder
from recsys_spark.scoring.mlp import Mlp
from recsys_spark.scoring.scorer import Batch, Refresh, pairs_of
from recsys_spark.storage.location import locate
from recsys_spark.storage.output import Output
from recsys_spark.training import experiments

N_ITEMS = RATED_ITEMS + NEW_ITEMS
QUICK = {"batch_size": 64, "epochs": 12, "patience": 12}
SETTINGS = {
    "split": "random",
    "spark_als": {"sweeps": 5, "factors": 4, "confidence": 1},
    **dict.fromkeys(("ncf", "ncf_implicit", "neural_mf", "two_tower"), QUICK),
    "sasrec": {"epochs": 8, "blocks": 2, "length": 12},
}
every_model = pytest.mark.parametrize("name", list(MODELS))


@pytest.fixture(scope="module")
def context(spark, tmp_path_factory):
    folder = write(tmp_path_factory.mktemp("models"), *planted())
    settings, output = config.build(SETTINGS | {"ratings": str(folder)}), Output(str(folder / "out"))
    dataset = prepare.prepare(spark, settings, output, find_inputs(settings))
    with experiments.opened(spark, settings, output, dataset) as experiment:
        yield experiment.context(dataset.slices[1:])


@pytest.fixture(params=["petastorm", "pyarrow"])
def reader(request, monkeypatch):
    if request.param == "petastorm":
        pytest.importorskip("petastorm")
        assert stream.reader() == "petastorm"
    monkeypatch.setattr(stream, "reader", lambda: request.param)


def fitted(context, name):
    return context.data.fitted(context.tuned(name))


def batch_for(context, scorer, users=None):
    users = context.data.rows if users is None else users
    sides = {each.key: each.user_side.of(users.user_idx) for each in scorer.family() if isinstance(each, Mlp)}
    return with_repeats_for(scorer, Batch.unseen(users, N_ITEMS, sides))


def top(context, scorer, n=5):
    return scorer.top(batch_for(context, scorer), n)


@every_model
def test_lists_are_distinct_unseen_and_in_order(context, name):
    items, scores = top(context, fitted(context, name))
    assert (items >= 0).all() and np.isfinite(scores).all()
    assert (np.diff(np.sort(items)) > 0).all() and (np.diff(scores) <= 0).all()
    assert (np.isnan(context.data.rows.values_of(*pairs_of(items))) != (name == "repeat")).all()


@pytest.mark.parametrize("name", [name for name in MODELS if name not in (*NON_PERSONAL, "repeat")])
def test_the_planted_taste_is_recovered(context, name):
    items = top(context, fitted(context, name))[0]
    assert np.mean(items % 4 == np.arange(len(items))[:, None] % 4) > 0.7  # chance is under 0.2


@every_model
def test_a_list_has_the_scores_of_its_pairs_in_any_batch(context, name):
    scorer = fitted(context, name)
    items, scores = top(context, scorer)
    np.testing.assert_allclose(
        scorer.score(batch_for(context, scorer), *pairs_of(items)), scores.ravel(), rtol=1e-5, atol=1e-6
    )
    for some in (np.array([77]), np.arange(1, 240, 3)):
        np.testing.assert_array_equal(scorer.top(batch_for(context, scorer).take(some), 5), (items[some], scores[some]))


@every_model
def test_a_saved_model_gives_the_same_lists(context, name, tmp_path):
    scorer = fitted(context, name)
    serialization.save({name: scorer}, locate(str(tmp_path)))
    loaded = Refresh(context.data.items)(serialization.load(locate(str(tmp_path)))[name])
    np.testing.assert_array_equal(loaded.top(batch_for(context, scorer), 5), top(context, scorer))


@every_model
def test_a_user_with_no_rows_still_gets_a_list(context, name):
    scorer, nobody = fitted(context, name), Interactions.of(np.zeros(2, np.int64), np.empty(0))
    builder = ListBuilder({name: scorer, "popularity": fitted(context, "popularity")})
    lists = builder.lists(name, batch_for(context, scorer, nobody), 10, explain=True)
    assert len(set(lists.items[0]) - {-1}) == 10 and (lists.because == -1).all()


@every_model
def test_a_new_item_shifts_every_index_and_breaks_nothing(context, name):
    scorer, rows, items = fitted(context, name), context.data.rows, context.data.items.with_unknown_item()
    was = np.roll(np.append(np.arange(N_ITEMS), -1), 1)
    content = items.content.take(was % (N_ITEMS + 1))
    moved = {
        key: getattr(items, key)[was] for key in ("count", "liked", "total", "decayed", "first", "last", "repeats")
    }
    tonight = Refresh(replace(items, content=content, **moved), was)(scorer)
    batch = batch_for(context, scorer, replace(rows, items=rows.items + 1))
    found = tonight.top(replace(batch, allowed=was >= 0), 5)[0]
    assert np.mean(found - 1 == top(context, scorer)[0]) > 0.99


@pytest.mark.parametrize("name", ["als", "svd", "ease", "graph", "sequence", "content", "ranker"])
def test_a_reason_is_an_item_of_the_users_own(context, name):
    scorer = fitted(context, name)
    batch = batch_for(context, scorer)
    reasons = scorer.because(batch, scorer.top(batch, 3)[0])
    assert np.mean(reasons >= 0) > 0.9 and not np.isnan(context.data.rows.values_of(*pairs_of(reasons))).any()


def test_als_scores_are_the_sum_of_their_reasons_and_fold_in_is_exact(context):
    scorer, rows = MODELS["als"](factors=8, regularization=3, disliked=1).fit(context.data), context.data.rows
    encoded, y = scorer.encode(batch_for(context, scorer)), scorer.vectors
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


def test_ease_is_the_textbooks(context):
    x = context.data.rows.matrix(np.ones(len(context.data.rows.items)), RATED_ITEMS).toarray()
    inverse = ridge(x.T @ x, 10)
    expected = np.eye(RATED_ITEMS) - inverse / inverse.diagonal()
    np.testing.assert_allclose(
        dense_weights(MODELS["ease"](regularization=10, disliked=1).fit(context.data)), expected, atol=1e-5
    )


def test_sequence_is_the_regression_written_out(context):
    rows, xs, ys = context.data.rows, [], []
    for user in range(len(rows)):
        own = rows.take(np.array([user]))
        steps = np.eye(RATED_ITEMS)[own.items[np.argsort(own.times)]]
        for t in range(len(steps) - 1):
            xs.append(np.exp(-np.arange(t, -1, -1) / 6) @ steps[: t + 1])
            ys.append(FUTURE ** np.arange(len(steps[t + 1 : t + 4])) @ steps[t + 1 : t + 4])
    x, y = np.array(xs), np.array(ys)
    expected = ridge(x.T @ x, 30) @ x.T @ y * (1 - np.eye(RATED_ITEMS))
    found = dense_weights(MODELS["sequence"](regularization=30, decay=6, ahead=3, disliked=1).fit(context.data))
    np.testing.assert_allclose(found, expected, atol=0.02)  # the few rows of equal time may be either way round
    assert np.abs(found - expected).mean() < 1e-4


def test_a_pair_with_an_item_beyond_the_solve_is_counted_over_a_diagonal(context):
    rows, past = context.data.rows, np.exp(-1 / 6)
    scorer = MODELS["sequence"](regularization=30, decay=6, ahead=1, disliked=1, max_items=50).fit(context.data)
    follows, rare = np.zeros((N_ITEMS, N_ITEMS)), ~np.isin(np.arange(N_ITEMS), context.data.items.most_rated(50))
    for user in range(len(rows)):
        own = rows.take(np.array([user]))
        for before, after in pairwise(own.items[np.argsort(own.times)]):
            follows[before, after] += 1
    expected = follows / (np.bincount(rows.items, minlength=N_ITEMS) / (1 - past) ** 2 + 30)[:, None]
    wrong = np.abs(as_matrix(scorer.weights, N_ITEMS).toarray() - expected)[rare[:, None] | rare] > 1e-6
    assert wrong.mean() < 0.002  # a few rows have equal times
    assert (scorer.top(batch_for(context, scorer).only(rare), 3)[0] >= 0).all()


def test_graph_is_its_filter_written_out(context):
    x = context.data.rows.matrix(np.ones(len(context.data.rows.items)), RATED_ITEMS).toarray()
    n = x / x.sum(axis=1, keepdims=True) ** 0.3 / x.sum(axis=0) ** 0.5
    values, vectors = np.linalg.eigh(n.T @ n)
    filtered = np.minimum(values[-3], 2 * values) / values[-1]
    expected = x / x.sum(axis=0) ** 0.2 @ (vectors * filtered @ vectors.T) * x.sum(axis=0) ** 0.5
    scorer = MODELS["graph"](rank=N_ITEMS, plateau=2 / 127, popularity=0.5, disliked=1).fit(context.data)
    found = scorer.score(batch_for(context, scorer), *np.nonzero(np.ones_like(x)))
    np.testing.assert_allclose(found, expected.ravel(), atol=2e-3)


def test_graph_cuts_a_huge_history_and_not_the_others():
    counts = np.array([3, 500_000, 1500])
    rows = Interactions.of(offsets(counts), np.concatenate([np.arange(each) for each in counts]))
    assert within_budget(rows).counts.tolist() == [3, 2000, 1500]


def test_content_is_kernel_ridge_regression_and_scores_items_with_no_events(context):
    scorer = MODELS["content"](regularization=2, disliked=1).fit(context.data)
    f = scorer.vocabulary.vectors(context.data.items.content).toarray()
    x, known = context.data.rows.matrix(np.ones(len(context.data.rows.items)), RATED_ITEMS).toarray(), f[:RATED_ITEMS]
    expected = x @ np.linalg.solve(known @ known.T + 2 * np.eye(RATED_ITEMS), known @ f.T)
    found = scorer.score(batch_for(context, scorer), *np.nonzero(np.ones_like(expected)))
    np.testing.assert_allclose(found, expected.ravel(), atol=2e-3)
    new = scorer.top(batch_for(context, scorer).only(np.arange(N_ITEMS) >= RATED_ITEMS), 1)[0][:, 0]
    assert np.mean(new % 4 == np.arange(240) % 4) > 0.95


def test_sasrec_in_numpy_equals_its_keras_file_and_learns_the_order(context, tmp_path):
    scorer, rows = fitted(context, "sasrec"), context.data.rows
    scorer.network.save(tmp_path / "model.keras")
    items, back = latest(rows, 12), np.arange(5)[:, None] - np.arange(5)
    bias = np.repeat(scorer.bias[None, :, np.where(back < 0, 12, back)], len(items), axis=0)
    expected = keras.models.load_model(tmp_path / "model.keras")([scorer.embeddings[items[:, -5:]], bias]).numpy()
    items[:, :-5] = -1
    np.testing.assert_allclose(scorer.states(items), expected[:, -1], atol=1e-4)
    one_each = Interactions.of(np.arange(RATED_ITEMS + 1), np.arange(RATED_ITEMS), 5.0)
    following = scorer.top(batch_for(context, scorer, one_each), 1)[0][:, 0]
    assert np.mean(following == (np.arange(RATED_ITEMS) + 4) % RATED_ITEMS) > 0.4  # by taste alone, 1 in 30


def test_sequences_predict_each_training_event_once_through_either_reader(context, reader):
    data = context.data
    groups = stream.row_groups(data.cluster.sequence_files(data.slices, data.cap, 12), 0)
    targets = np.concatenate([np.frombuffer(window, np.int32)[1:] for group in groups for window in group["window"]])
    marked = np.where(data.rows.values > 3, data.rows.items, -1 - data.rows.items)
    assert sorted(targets) == sorted(np.delete(marked[in_order(data.rows)], data.rows.indptr[:-1]))


def test_every_built_in_scorer_states_its_stored_kind():
    own = [each for each in STORED_KINDS.values() if each.__module__.startswith("recsys_spark")]
    abstract = {"Scorer", "Vectors", "RatingVectors"}
    assert {each.__name__ for each in own if each.stored_kind == each.__name__} == abstract


def test_nmf_has_no_negative_factor(context):
    scorer = fitted(context, "nmf")
    assert scorer.vectors.min() >= 0 and scorer.encode(batch_for(context, scorer)).vectors.min() >= 0


@pytest.mark.parametrize("name", ["ncf", "neural_mf", "ncf_implicit", "two_tower"])
def test_numpy_scores_equal_those_of_the_saved_keras_file(context, name, tmp_path):
    scorer, users, items = fitted(context, name), np.arange(240), np.arange(240, dtype=np.int32) % RATED_ITEMS
    scorer.network.save(tmp_path / "model.keras")
    network, inputs = keras.models.load_model(tmp_path / "model.keras"), [users, items]
    if name == "two_tower":
        learner = context.tuned(name).learner(context.data)
        inputs = list(learner.examples(users, items, np.zeros(240), learning=False)[:2])
    output = network(inputs).numpy()[:, 0]
    expected = {"ncf_implicit": output, "two_tower": 3 + 2 * output}.get(name, 1 + 4 * output)
    np.testing.assert_allclose(scorer.score(batch_for(context, scorer), users, items), expected, atol=1e-4)


def test_two_tower_features_do_not_hold_the_rows_own_rating_and_it_scores_unrated_items(context):
    learner, rows = context.tuned("two_tower").learner(context.data), context.data.rows
    user_side, item_side, *_ = learner.examples(np.array([0]), rows.items[:1], rows.values[:1], learning=True)
    mine, theirs = rows.values[1 : rows.indptr[1]], rows.values[1:][rows.items[1:] == rows.items[0]]
    expected = [(each.sum() + 4 * context.data.items.mean) / (len(each) + 4) for each in (mine, theirs)]
    assert [user_side[0, -1], item_side[0, -1]] == pytest.approx(expected)
    scorer = fitted(context, "two_tower")
    scores = scorer.score(batch_for(context, scorer), np.zeros(4, int), RATED_ITEMS + np.arange(4))
    assert scores.argmax() == 0


def test_a_shortlist_finds_what_scoring_everything_finds(context):
    scorer = fitted(context, "ncf")
    short = scorer.with_shortlist(30, scorer.user_side.vectors[:96])
    assert np.mean(top(context, short)[0] == top(context, scorer)[0]) > 0.95


def test_the_shortlists_limit_on_items_counts_only_those_allowed(context, monkeypatch):
    monkeypatch.setattr(mlp, "SKETCH_ITEMS", 20)
    scorer = fitted(context, "ncf")
    short, batch = scorer.with_shortlist(30, scorer.user_side.vectors[:96]), batch_for(context, scorer)
    listed = short.top(batch, 30)[0]
    assert len(np.unique(listed[listed >= 0])) == 20
    batch.allowed = np.isin(np.arange(N_ITEMS), np.setdiff1d(np.arange(RATED_ITEMS), listed)[:20])
    np.testing.assert_array_equal(short.top(batch, 10)[0], scorer.top(batch, 10)[0])


def test_an_epoch_streams_every_row_once_in_a_new_order(context, reader):
    files, rows = context.data.cluster.shuffled_files, context.data._loaded.users
    first, again, second = (
        np.concatenate(
            [group["user_idx"] * N_ITEMS + group["item_idx"] for group in stream.row_groups(files, seed)]
        ).tolist()
        for seed in (0, 0, 1)
    )
    assert sorted(first) == sorted(second) == (rows.row_indices() * N_ITEMS + rows.items).tolist()
    assert first == again and len(set(pairwise(first)) & set(pairwise(second))) < 20


def test_early_stopping_keeps_the_best_weights(context, reader):
    model = MODELS["ncf"](batch_size=16, epochs=40, patience=2, learning_rate=0.005, l2=0)
    learner = model.learner(context.data)
    best = learner.train((1,))
    losses = [epoch["validation_loss"] for epoch in learner.curve]
    assert len(losses) == best + 2 and np.argmin(losses) + 1 == best
    assert (context.evaluator.result(learner.scorer()).value("rmse") / 4) ** 2 == pytest.approx(min(losses), rel=1e-3)


def test_an_error_in_the_middle_of_an_epoch_leaves_no_reader_running(context, reader, monkeypatch):
    learner, calls = MODELS["ncf"](batch_size=64, epochs=1).learner(context.data), iter([True, False])
    examples, before = learner.examples, threading.active_count()
    monkeypatch.setattr(learner, "examples", lambda *args: examples(*args) if next(calls) else 1 / 0)
    with pytest.raises(ZeroDivisionError):
        learner.train(())
    assert threading.active_count() <= before


def test_spark_als_survives_many_sweeps_and_fits_ratings_too(context, spark):
    scorer = MODELS["spark_als"](sweeps=35, factors=4, implicit=False, regularization=0.05).fit(context.data)
    assert context.evaluator.result(scorer).value("rmse") < 0.9  # the mean alone gives 1.5
    assert spark.sparkContext.getCheckpointDir() is None
