"""Item-to-item weights over the whole catalogue. Time and memory follow the number of weights."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from recsys_spark.core.items import ItemStats
from recsys_spark.kernels import topn
from recsys_spark.kernels.sparse_products import Csr, csr, largest_weight_terms, product_at
from recsys_spark.kernels.topn import Ranked
from recsys_spark.scoring.scorer import Batch, Refresh, Scorer, renumbered
from recsys_spark.scoring.weighting import Weighting


@dataclass(eq=False)
class SparseWeights(Scorer, kind="sparse_weights"):
    weights: Csr  # [items, items]; a row is an item of the history
    weighting: Weighting

    @property
    def _n_items(self) -> int:
        return len(self.weights[0]) - 1

    def refreshed(self, items: ItemStats, was: np.ndarray, refresh: Refresh) -> Self:
        if np.array_equal(was, np.arange(self._n_items)):
            return self
        indptr, targets, values = self.weights
        rows, columns = np.repeat(renumbered(np.arange(self._n_items), was), np.diff(indptr)), renumbered(targets, was)
        kept = (rows >= 0) & (columns >= 0)
        moved = sparse.csr_matrix((values[kept], (rows[kept], columns[kept])), shape=(len(was), len(was)))
        return replace(self, weights=csr(moved))

    def _history(self, batch: Batch) -> Csr:
        def weighted() -> Csr:
            strength = self.weighting.of(batch.users)
            counted = np.abs(strength) > 1e-4
            users = batch.users.where(counted)
            return users.indptr, users.items, strength[counted].astype(np.float32)

        return batch.once(self, "history", weighted)

    def top(self, batch: Batch, n: int) -> Ranked:
        return topn.of_product(batch, self._history(batch), self.weights, np.zeros(self._n_items, np.float32), n)

    def score(self, batch: Batch, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        return product_at(self._history(batch), self.weights, self._n_items, rows.astype(np.int64), items)

    def because(self, batch: Batch, items: np.ndarray) -> np.ndarray:
        history = self._history(batch)
        return np.append(history[1], np.int32(-1))[largest_weight_terms(history, self.weights, self._n_items, items)]
