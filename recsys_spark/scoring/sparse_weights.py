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
        weights = refresh.once(self.weights[0], lambda: self._moved(was))
        return replace(super().refreshed(items, was, refresh), weights=weights)

    def _moved(self, was: np.ndarray) -> Csr:
        indptr, targets, values = self.weights
        rows, columns = np.repeat(renumbered(np.arange(self._n_items), was), np.diff(indptr)), renumbered(targets, was)
        kept = (rows >= 0) & (columns >= 0)
        return csr(sparse.csr_matrix((values[kept], (rows[kept], columns[kept])), shape=(len(was), len(was))))

    def _history(self, batch: Batch) -> Csr:
        return batch.once(self, "history", lambda: self.weighting.rows(batch.users))

    def top(self, batch: Batch, n: int) -> Ranked:
        return topn.of_product(batch, self._history(batch), self.weights, n)

    def score(self, batch: Batch, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        return product_at(self._history(batch), self.weights, self._n_items, rows.astype(np.int64), items)

    def because(self, batch: Batch, items: np.ndarray) -> np.ndarray:
        history = self._history(batch)
        return np.append(history[1], np.int32(-1))[largest_weight_terms(history, self.weights, self._n_items, items)]
