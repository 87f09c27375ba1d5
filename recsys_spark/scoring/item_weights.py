"""Item-to-item weights: a user's score for an item is the weighted sum over their history."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from scipy import sparse

from recsys_spark.core.interactions import offsets, positions_among
from recsys_spark.kernels import topn
from recsys_spark.kernels.sparse_products import largest_of_rows, largest_weight_terms, weighted_sums
from recsys_spark.kernels.topn import Ranked
from recsys_spark.scoring.scorer import Batch, Scorer
from recsys_spark.scoring.weighting import Weighting


@dataclass(eq=False)
class ItemWeights(Scorer, kind="item_weights", stored_as={"position": "place"}):
    """Covers only the head: the most rated items. Each keeps the same number of its strongest weights to others."""

    position: np.ndarray  # int32 [items]: one more than the item's position in the head; 0 outside it
    targets: np.ndarray  # uint16 [head, kept]: positions in the head, ascending
    weights: np.ndarray  # float32 [head, kept]
    weighting: Weighting
    per_item: ClassVar[tuple[str, ...]] = ("position",)

    @classmethod
    def strongest(cls, dense: np.ndarray, head: np.ndarray, n_items: int, kept: int, weighting: Weighting) -> Self:
        """Keep the `kept` largest magnitudes in each row of [head, head] weights. A row is an item of the history."""
        targets, weights = largest_of_rows(dense.__getitem__, len(head), min(kept, len(head)), np.uint16)
        return cls(positions_among(head, n_items) + 1, targets, weights, weighting)

    @cached_property
    def _head(self) -> np.ndarray:
        """The item at each position of the head, or -1 for one that has since left the dataset."""
        head = np.full(len(self.targets), -1, np.int32)
        head[self.position[self.position > 0] - 1] = np.flatnonzero(self.position)
        return head

    def as_matrix(self) -> sparse.csr_matrix:
        """[items, items]"""
        head, size = self._head, len(self.position)
        indptr = offsets((self.position > 0) * self.targets.shape[1])
        return sparse.csr_matrix((self.weights.ravel(), head[self.targets].ravel(), indptr), (size, size))

    def _history(self, batch: Batch) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        users = batch.users
        return (
            users.indptr,
            self.position[users.items] - 1,
            batch.once(self, "weights", lambda: self.weighting.of(users)),
        )

    def _sums(self, batch: Batch) -> np.ndarray:
        """[users, head]"""
        return batch.once(self, "sums", lambda: weighted_sums(*self._history(batch), self.targets, self.weights))

    def top(self, batch: Batch, n: int) -> Ranked:
        return topn.of_scores(batch, self._head, self._sums(batch), n, topn.POSITIVE)

    def score(self, batch: Batch, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        out, inside = np.full(len(rows), np.nan, np.float32), self.position[items] > 0
        out[inside] = self._sums(batch)[rows[inside], self.position[items[inside]] - 1]
        return out

    def because(self, batch: Batch, items: np.ndarray) -> np.ndarray:
        wanted = np.where(items >= 0, self.position[items] - 1, -1)
        weights = np.arange(len(self.targets) + 1) * self.targets.shape[1], self.targets.ravel(), self.weights.ravel()
        rows = largest_weight_terms(self._history(batch), weights, len(self.targets), wanted)
        return np.append(batch.users.items, np.int32(-1))[rows]
