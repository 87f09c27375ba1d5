"""Each fast kernel against its plain twin."""

import lightgbm
import numpy as np
import pytest
from scipy import optimize, sparse

from recsys_spark.core.interactions import Interactions
from recsys_spark.core.scale import Scale
from recsys_spark.kernels import least_squares, topn
from recsys_spark.kernels import sparse_products as products
from recsys_spark.kernels.negatives import unseen
from recsys_spark.models.als import balance
from recsys_spark.scoring.item_weights import ItemWeights
from recsys_spark.scoring.scorer import Batch
from recsys_spark.scoring.trees import Trees
from recsys_spark.scoring.weighting import Weighting

STARS = Scale.of("ratings", 1, 5)


def batch_of(seen, allowed):
    rows = sparse.csr_matrix(seen)
    users = Interactions.of(rows.indptr.astype(np.int64), rows.indices)
    return Batch(users, allowed, (users.indptr, users.items))


def brute_force(scores, seen, allowed, n):
    scores = np.where(seen | ~allowed | np.isnan(scores), -np.inf, scores)
    order = np.argsort(-scores, axis=1, kind="stable")[:, :n]
    best = np.where(np.isfinite(np.take_along_axis(scores, order, 1)), order, -1)
    return np.pad(best, ((0, 0), (0, n - best.shape[1])), constant_values=-1)


@pytest.mark.parametrize("seed", range(12))
def test_top_n_is_exact_with_ties_masks_and_pruning(seed):
    random = np.random.default_rng(seed)
    n_users, n_items, width, n = (
        random.choice(each) for each in ([1, 40, 700], [3, 513, 2000], [1, 7, 64], [1, 10, 100])
    )
    # Small whole numbers make every product exact, and ties common. Long-tailed norms make pruning bite.
    users = random.integers(-3, 4, (n_users, width)).astype(np.float32)
    items = (random.integers(-2, 3, (n_items, width)) * random.zipf(2, (n_items, 1)).clip(1, 99)).astype(np.float32)
    users[random.random(n_users) < 0.05] = np.nan
    seen, allowed = random.random((n_users, n_items)) < random.random((n_users, 1)), random.random(n_items) < 0.9
    batch, scores = batch_of(seen, allowed), users @ items.T
    expected = brute_force(scores, seen, allowed, n)

    found, values = topn.of_vectors(batch, users, topn.ByNorm.of(items, allowed), n)
    assert (found == expected).all()
    assert (values[found >= 0] == np.take_along_axis(scores, found, 1)[found >= 0]).all()
    assert (topn.of_scores(batch, np.arange(n_items), scores, n)[0] == expected).all()

    order = np.argsort(-items[:, 0], kind="stable").astype(np.int32)
    by_order = topn.of_order(batch, order[allowed[order]], n)
    assert (by_order == brute_force(np.tile(items[:, 0], (n_users, 1)), seen, allowed, n)).all()


@pytest.mark.parametrize(("n", "width"), [(128, 3), (129, 17), (130, 33), (257, 64), (1000, 65), (2000, 200)])
def test_a_long_list_is_the_best_of_its_pairs_own_scores(n, width):
    random = np.random.default_rng(n)
    users, items = (random.standard_normal((count, width), np.float32) for count in (20, 2200))
    seen, allowed = random.random((20, 2200)) < 0.2, np.ones(2200, bool)
    rows, columns = np.divmod(np.arange(seen.size), 2200)
    scores = topn.pair_dots(users, rows, items, columns).reshape(seen.shape)

    found, values = topn.of_vectors(batch_of(seen, allowed), users, topn.ByNorm.of(items, allowed), n)
    assert (found == brute_force(scores, seen, allowed, n)).all()
    assert (values[found >= 0] == np.take_along_axis(scores, found, 1)[found >= 0]).all()


def test_a_users_scores_do_not_depend_on_who_shares_the_batch():
    random = np.random.default_rng(0)
    users, items = (random.standard_normal((count, 50), np.float32) for count in (600, 3000))
    batch = batch_of(np.zeros((600, 3000), bool), np.ones(3000, bool))
    index = topn.ByNorm.of(items, batch.allowed)
    together = topn.of_vectors(batch, users, index, 10)[1]
    for user in (0, 333, 599):
        assert (topn.of_vectors(batch.take(np.array([user])), users[[user]], index, 10)[1] == together[user]).all()


@pytest.fixture
def system():
    random = np.random.default_rng(1)
    rows = sparse.random(30, 600, 0.2, "csr", random_state=1)
    rows = sparse.vstack([rows, np.zeros((1, 600)), np.ones((1, 600))], "csr")
    x = random.standard_normal((600, 9), np.float32)
    return rows, random.random(rows.nnz, np.float32), random.standard_normal(rows.nnz, np.float32), x


def pieces(rows):
    return [(row, slice(rows.indptr[row], rows.indptr[row + 1])) for row in range(rows.shape[0])]


def test_conjugate_gradients_reach_the_exact_solution(system):
    rows, w, b, x = system
    prior, extra = np.linspace(1, 5, 9), np.linspace(0, 2, 32)
    start, spread = np.ones((32, 9), np.float32), np.square(x).mean(axis=0)
    found = least_squares.solve((rows.indptr, rows.indices), w, b, x, prior, extra, start, 12, spread)
    for row, span in pieces(rows):
        own = x[rows.indices[span]]
        exact = np.linalg.solve(own.T * w[span] @ own + np.diag(prior + extra[row]), own.T @ b[span])
        np.testing.assert_allclose(found[row], exact, atol=2e-3)


def test_non_negative_solutions_match_scipy(system):
    rows, _, b, x = system
    centre, start = np.full(9, 0.1), np.zeros((32, 9), np.float32)
    found = least_squares.solve_non_negative((rows.indptr, rows.indices), b, x, centre, np.full(32, 4.0), start, 50)
    for row, span in pieces(rows):
        exact = optimize.nnls(np.r_[x[rows.indices[span]], 2 * np.eye(9)], np.r_[b[span], 2 * centre])[0]
        np.testing.assert_allclose(found[row], exact, atol=1e-4)


def test_a_draw_has_the_posteriors_mean_and_covariance(system):
    rows, _, b, x = system
    prior, centre, noise = np.linspace(1, 5, 9), np.linspace(-1, 1, 9), np.random.default_rng(2).normal(size=(32, 9))
    found = least_squares.draw((rows.indptr, rows.indices), b, x, 0.5, prior, centre, noise)
    for row, span in pieces(rows):
        own = x[rows.indices[span]]
        precision = 0.5 * own.T @ own + np.diag(prior)
        mean = np.linalg.solve(precision, 0.5 * own.T @ b[span] + prior * centre)
        np.testing.assert_allclose(
            found[row], mean + np.linalg.solve(np.linalg.cholesky(precision).T, noise[row]), atol=1e-4
        )


@pytest.mark.parametrize("shape", [(300, 200), (5, 200), (300, 3)])
def test_balancing_keeps_the_dot_products_and_reaches_the_least_norm(shape):
    random = np.random.default_rng(5)
    users, items = (random.standard_normal((rows, 8), np.float32) * random.random(8, np.float32) for rows in shape)
    users *= 30
    dots = users @ items.T
    values, basis = np.linalg.eigh(users.T.astype(float) @ users)
    users, items = (side @ basis.astype(np.float32) for side in (users, items))
    change, diagonal = balance(values.clip(0), items)
    users = users @ change
    np.testing.assert_allclose(items.T @ items, np.diag(diagonal), atol=0.01 * diagonal.max())
    np.testing.assert_allclose(users @ items.T, dots, atol=0.01)
    assert np.square(users).sum() + np.square(items).sum() == pytest.approx(2 * np.linalg.norm(dots, "nuc"), rel=0.01)


def test_trees_predict_as_lightgbm_does():
    random = np.random.default_rng(3)
    x = random.standard_normal((3001, 6)).round(1).astype(np.float32)
    options = {"objective": "binary", "num_leaves": 32, "use_missing": False, "verbosity": -1}
    booster = lightgbm.train(options, lightgbm.Dataset(x, x[:, 0] * x[:, 1] + random.normal(size=3001) > x[:, 2]), 30)
    found = Trees.from_lightgbm(booster.dump_model()).predict(np.ascontiguousarray(x.T))
    np.testing.assert_allclose(found, booster.predict(x, raw_score=True), atol=1e-5)


def test_item_weights_keep_the_strongest_and_name_the_largest_term():
    random = np.random.default_rng(4)
    dense, head = random.standard_normal((300, 300), np.float32), np.arange(0, 600, 2)
    dense[0] = 0
    scorer = ItemWeights.strongest(dense, head, 600, 50, Weighting(Scale.of("clicks", 1, 1)))
    kept = np.zeros((600, 600))
    kept[np.ix_(head, head)] = np.where(np.abs(dense) >= np.sort(np.abs(dense))[:, [-50]], dense, 0)
    seen, allowed = random.random((20, 600)) < 0.1, np.ones(600, bool)
    batch = batch_of(seen, allowed)
    items = scorer.top(batch, 5)[0]
    assert (items == brute_force(seen @ kept, seen, allowed, 5)).all()
    assert (scorer.because(batch, items) == [(seen[u][:, None] * kept[:, items[u]]).argmax(0) for u in range(20)]).all()


def test_rows_of_one_time_share_their_weight():
    users = Interactions(
        np.array([0]), np.array([0, 4]), np.arange(4), np.full(4, 5.0), np.array([7.0, 9, 7, 1]), np.zeros(4)
    )
    places = np.exp(-np.arange(4) / 2)
    tied = places[1:3].mean()
    np.testing.assert_allclose(Weighting(STARS, decay=2).of(users), [tied, 1, tied, places[3]], rtol=1e-5)


def test_negatives_cover_exactly_the_unseen_items():
    indptr, seen = np.array([0, 4, 14]), np.array([0, 3, 4, 9, *range(10)])
    drawn = unseen(indptr, seen, np.array([0, 1]), 10, np.tile((np.arange(6) + 0.5) / 6, (2, 1)))
    assert drawn.tolist() == [[1, 2, 5, 6, 7, 8], [-1] * 6]


@pytest.mark.parametrize("seed", range(3))
def test_sparse_products_equal_dense_ones(seed):
    random = np.random.default_rng(seed)
    a, b, c = (random.normal(size=shape) * (random.random(shape) < 0.2) for shape in ((600, 30), (30, 40), (25, 40)))
    left, right, other = map(sparse.csr_matrix, (a, b, c))
    whole, importance = a @ b, random.random(40)
    sizes = np.abs(whole) * importance
    expected = whole * (sizes >= np.sort(sizes)[:, [-5]])
    np.testing.assert_allclose(products.pruned_product(left, right, 5, importance).toarray(), expected, atol=1e-5)
    sides = [products.csr(each) for each in (left, right, other)]
    rows, columns = random.integers(600, size=200), random.integers(25, size=200, dtype=np.int32)
    np.testing.assert_allclose(products.product_at(*sides[:2], 40, rows, columns), whole[rows, columns], atol=1e-5)
    np.testing.assert_allclose(
        products.profile_dots(*sides, 40, rows, columns), (whole @ c.T)[rows, columns], atol=1e-4
    )
    terms = a * (b @ c[7])
    found = products.largest_profile_terms(*sides, 40, np.full((600, 1), 7, np.int32))[:, 0]
    np.testing.assert_array_equal(found, np.where(terms.max(axis=1) > 0, terms.argmax(axis=1), -1))
