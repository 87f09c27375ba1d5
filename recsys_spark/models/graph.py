"""A filter on the user-item graph, over the whole catalogue: GF-CF (Shen et al., 2021), ChebyCF (Kim et al., 2025).

N is the matrix, divided by powers of the users' and the items' degrees, and S = N'N. A history x scores
x D^-0.2 f(S) D^popularity, where D holds the items' degrees. S is sparse, and keeps each item's strongest entries.
The filter f is exact in the leading eigenvectors, where it is a plateau: it cuts the largest eigenvalues, which are
only broad popularity, and at most doubles the others. Beyond them, f(S) is S.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import linalg, sparse

from recsys_spark.core.blocks import Blocks
from recsys_spark.core.interactions import Interactions
from recsys_spark.core.settings_group import setting
from recsys_spark.kernels.sparse_products import csr, gram_product, pruned, pruned_product
from recsys_spark.models.base import Model
from recsys_spark.models.training import Training
from recsys_spark.scoring.graph_filter import GraphFilter
from recsys_spark.scoring.scorer import Scorer
from recsys_spark.scoring.weighting import Weighting

USER_POWER, HISTORY_POWER = 0.3, 0.2
MAX_FLOATS = 64_000_000  # in all the eigenvectors
MAX_WEIGHTS = 25_000_000  # in all; a larger catalogue keeps fewer for each item
MAX_WORK = 2e9  # pairs of items within users, in a block; past it, the longest histories are cut


def within_budget(rows: Interactions) -> Interactions:
    """Each user's latest items, up to the longest of a few limits that keeps the work within `MAX_WORK`."""
    limits = (2000, 1000, 500, 300, 200, 100)
    limit = next((each for each in limits if np.square(rows.counts.clip(max=each)).sum() <= MAX_WORK), 50)
    return rows.where(rows.latest(np.flatnonzero(rows.counts > limit), limit))


def _weighted(weighting: Weighting, n_items: int, rows: Interactions) -> sparse.csr_matrix:
    rows = within_budget(rows)
    return rows.matrix(np.sqrt(weighting.of(rows).clip(0)), n_items)


def _degrees(axis: int, x: sparse.csr_matrix) -> tuple[np.ndarray]:
    return (np.asarray(x.power(2).sum(axis=axis)).ravel(),)


def _normalise(item_degrees: np.ndarray, x: sparse.csr_matrix) -> None:
    x.data *= np.repeat(_degrees(1, x)[0].clip(1) ** -USER_POWER, np.diff(x.indptr)) * (item_degrees**-0.5)[x.indices]


def _times_gram(basis: np.ndarray, n: sparse.csr_matrix) -> tuple[np.ndarray]:
    return (gram_product(csr(n), basis),)


def _strongest_links(kept: int, importance: np.ndarray, n: sparse.csr_matrix) -> tuple[sparse.csr_matrix]:
    return (pruned_product(n.T, n, kept, importance),)


def leading_eigenvectors(
    n: Blocks[sparse.csr_matrix], basis: np.ndarray, rank: int, warm: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Of n'n, by subspace iteration: the values, descending, and [columns, rank] vectors.

    `basis` is random or, if `warm`, near them already.
    """

    def times_gram(basis: np.ndarray) -> np.ndarray:
        return n.total(partial(_times_gram, basis), basis.size)[0]

    for _ in range(1 if warm else 2):
        basis = times_gram(basis if warm else times_gram(basis))
        basis = linalg.qr(basis, mode="economic", overwrite_a=True, check_finite=False)[0]
    values, rotation = np.linalg.eigh(basis.T @ times_gram(basis))
    return values[::-1][:rank].clip(0), basis @ rotation[:, ::-1][:, :rank]


class Graph(Model):
    name = "graph"
    cost = 22
    space = {
        "popularity": (0.0, 0.15, 0.3, 0.45, 0.6, 0.75, 0.9),
        "plateau": (0.0, 0.01, 0.03, 0.1, 0.3, 0.6),
        "disliked": (0.0, 0.3, 1.0),
        "rank": (16, 64, 128, 256, 512),
    }
    searched = ("popularity", "plateau")
    trials_refit = False
    starts_warm = True

    popularity: float = setting(0.45, "Power of an item's number of users in its score. Searched.", ge=0, le=2)
    plateau: float = setting(
        0.3, "The share of the leading eigenvalues that are cut down to one level. Searched.", ge=0, le=1
    )
    rank: int | None = setting(
        None, "Number of leading eigenvectors. Unset: one for every 64 items, from 8 to 512.", ge=1, le=2048
    )
    kept: int = setting(600, "Weights kept for each item; fewer on a very large catalogue.", ge=1)
    disliked: float = setting(0.3, "Weight of a rating that is not liked, from 0 to 1.", ge=0, le=1)

    def _rank(self, n_items: int) -> int:
        return self.rank or max(8, min(n_items // 64, 512, MAX_FLOATS // n_items))

    def floats_per_item(self, n_items: int) -> int:
        return self._rank(n_items) + 2 * min(self.kept, MAX_WEIGHTS // n_items)

    def fit(self, data: Training) -> Scorer:
        slot = self.name if data.n_pairs > 300_000 else None  # small data has several folds to keep
        unfiltered = data.cached((self.name, self.rank, self.kept, self.disliked), lambda: self._fit(data), slot)
        return replace(unfiltered, popularity=self.popularity, plateau=self.plateau)

    def _fit(self, data: Training) -> GraphFilter:
        weighting, n_items = Weighting(data.scale, self.disliked), data.n_items
        rank, kept = self._rank(n_items), min(self.kept, MAX_WEIGHTS // n_items)
        with data.matrix.derived(partial(_weighted, weighting, n_items)) as n:
            items = n.total(partial(_degrees, 0), n_items)[0].clip(1)
            n.update(partial(_normalise, items))
            width = min(rank + 16, n_items, sum(n.each(lambda block: block.shape[0])))
            basis, earlier = data.random().standard_normal((n_items, width), np.float32), data.warm_start(self)
            if earlier:
                basis[:, : len(earlier.eigenvalues)] = earlier.eigenvectors
            values, vectors = leading_eigenvectors(n, basis, rank, warm=bool(earlier))
            prune = partial(pruned, kept=kept, importance=items**0.4)
            (similar,) = n.total(partial(_strongest_links, kept, items**0.4), 2 * kept * n_items, prune)
        largest = max(float(values[0]), 1e-20)
        similar.data /= np.float32(largest)
        # Each item's row is scaled here, as the history's weights would be.
        similar.data *= np.repeat(items**-HISTORY_POWER, np.diff(similar.indptr))
        vectors, values, items = (np.ascontiguousarray(each, np.float32) for each in (vectors, values / largest, items))
        return GraphFilter(csr(similar), weighting, vectors, values, items, history_power=HISTORY_POWER)
