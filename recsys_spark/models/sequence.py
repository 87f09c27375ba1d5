"""Next-item prediction: a ridge regression from a user's decayed past to their next few items, in closed form.

At each point t of a history the input is x = sum over a <= t of past^(t - a) * item(a), and the target is
y = sum over the next `ahead` events c of future^(c - t - 1) * liking(c) * item(c). The sums over t of x x' and x y'
are geometric series, so each pair of events is visited once. Events with equal times get a seeded random order.

The solve covers the most rated items. For a pair with a rarer item, the sum of x x' is taken as diagonal, which it
nearly is beside the penalty.
"""

from functools import partial

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from recsys_spark.core.blocks import Sums
from recsys_spark.core.interactions import Interactions
from recsys_spark.core.settings_group import setting
from recsys_spark.core.threads import over_rows
from recsys_spark.kernels.gram import events_by_item, in_time_order, sequence_sums, weights_by_lag
from recsys_spark.kernels.sparse_products import csr, pruned
from recsys_spark.models.closed_form import GRAM_SLOT, ClosedForm, cholesky
from recsys_spark.models.training import Training
from recsys_spark.scoring.item_weights import ItemWeights
from recsys_spark.scoring.scorer import Scorer
from recsys_spark.scoring.sparse_weights import SparseWeights
from recsys_spark.scoring.weighting import Weighting

TAIL_KEPT = 100  # weights for each item, to or from the rarer items
TAIL_PAIRS = 15_000_000


class Sequence(ClosedForm):
    name = "sequence"
    needs = ("timestamps",)
    cost = 28
    space = {
        "regularization": (10.0, 30.0, 100.0, 300.0, 1e3, 3e3, 1e4),
        "decay": (1.5, 3.0, 6.0, 12.0, 24.0),
        "disliked": (0.0, 0.3, 1.0),
        "ahead": (3, 5, 10, 20),
    }
    searched = ("regularization", "decay")

    regularization: float = setting(300.0, "L2 penalty. Searched.", gt=0)
    decay: float = setting(
        6.0, "Number of later events over which an event's weight falls by a factor of e. Searched.", gt=0, le=100
    )
    ahead: int = setting(10, "How many of the next events are predicted.", ge=1, le=100)
    disliked: float = setting(0.3, "Weight of a next item that is not liked, from 0 to 1.", ge=0, le=1)

    def floats_per_item(self, n_items: int) -> int:
        return super().floats_per_item(n_items) + 2 * min(TAIL_KEPT, TAIL_PAIRS // n_items)

    def _sums(self, position: np.ndarray, weighting: Weighting, seed: int, rows: Interactions) -> Sums:
        """Of x x' and of y x' over the head, and of x y' over the tail."""
        past, reach, size = np.exp(-1 / self.decay), int(8 * self.decay) + 1, position.max() + 1
        order = np.empty(len(rows.items), np.int32)
        draws = np.random.default_rng(seed).random(len(order), np.float32)
        over_rows(in_time_order, rows.indptr, rows.times, draws, order)
        items, liking = rows.items[order], weighting.of(rows)[order]
        columns = np.where(position >= 0, position, size).astype(np.uint16)[items]
        by_item = events_by_item(rows.indptr, columns, liking, size)
        weights = np.zeros((2, max(reach, reach // 2 + self.ahead) + 1), np.float32)
        weights[0, : reach + 1] = past ** np.arange(reach + 1)
        weights[1, : reach // 2 + self.ahead + 1] = weights_by_lag(past, reach // 2 + self.ahead, self.ahead)
        gram, cross = (np.empty((size, size), np.float32) for _ in range(2))
        over_rows(sequence_sums, *by_item, columns, weights, past, gram, cross)
        del by_item
        by_lag = weights_by_lag(past, self.ahead, self.ahead)
        return gram + gram.T, cross, _strongest(_tail_cross(rows.row_indices(), items, liking, position, by_lag))

    def fit(self, data: Training) -> Scorer:
        head, position = self.head(data)

        def sums() -> Sums:
            work = partial(self._sums, position, Weighting(data.scale, self.disliked), data.seed)
            return data.matrix.total(work, 2 * len(head) ** 2 + 2 * min(TAIL_PAIRS, data.n_pairs), _strongest)

        key = self.name, self.max_items, self.decay, self.ahead, self.disliked
        gram, cross, tail = data.cached(key, sums, GRAM_SLOT)
        # `cross` has a row for each target, so its transpose is the right-hand side as LAPACK lays it out.
        weights = lapack.spotrs(cholesky(gram, self.regularization), cross.T)[0]
        np.fill_diagonal(weights, 0)
        weighting = Weighting(data.scale, decay=self.decay)
        scorer = ItemWeights.strongest(np.ascontiguousarray(weights), head, data.n_items, self.kept, weighting)
        if not tail.nnz:
            return scorer
        diagonal = data.counts / (1 - np.exp(-1 / self.decay)) ** 2 + self.regularization
        return SparseWeights(csr(scorer.as_matrix() + sparse.diags(1 / diagonal, dtype=np.float32) @ tail), weighting)


def _strongest(tail: sparse.csr_matrix) -> sparse.csr_matrix:
    return pruned(tail, TAIL_KEPT)


def _tail_cross(
    users: np.ndarray, items: np.ndarray, liking: np.ndarray, position: np.ndarray, by_lag: np.ndarray
) -> sparse.csr_matrix:
    """The sum of x y' over the pairs with an item outside the head, from events in order, the nearest lags first."""
    rare, found = position[items] < 0, sparse.csr_matrix((len(position), len(position)), dtype=np.float32)
    for lag in range(1, len(by_lag)):
        later = lag + np.flatnonzero((rare[lag:] | rare[:-lag]) & (users[lag:] == users[:-lag]) & (liking[lag:] > 0))
        if lag > 1 and found.nnz + len(later) > TAIL_PAIRS:
            break
        found += sparse.csr_matrix(
            (np.float32(by_lag[lag]) * liking[later], (items[later - lag], items[later])), found.shape
        )
    return found
