"""Sparse item-to-item weights, less a low-rank term, times a power of popularity. See models/graph.py."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy import sparse

from recsys_spark.kernels import topn
from recsys_spark.kernels.topn import Ranked
from recsys_spark.scoring.scorer import Batch, pairs_of, spread
from recsys_spark.scoring.sparse_weights import SparseWeights

CANDIDATES = 200  # the fewest that the sparse term proposes


@dataclass(eq=False)
class GraphFilter(SparseWeights, kind="graph_filter"):
    spectrum: np.ndarray  # float32 [items, rank]: eigenvectors times their eigenvalues
    degrees: np.ndarray  # float32 [items]
    history_power: float
    popularity: float = 0.0
    damping: float = 0.0
    per_item: ClassVar[tuple[str, ...]] = ("spectrum", "degrees")

    @cached_property
    def _boosts(self) -> np.ndarray:
        return self.degrees.clip(1) ** np.float32(self.popularity)

    def _filtered(self, batch: Batch, rows: np.ndarray, items: np.ndarray, sums: np.ndarray) -> np.ndarray:
        def projected() -> np.ndarray:
            indptr, own, strength = self._history(batch)
            strength = strength * self.degrees[own].clip(1) ** np.float32(-self.history_power)
            return sparse.csr_matrix((strength, own, indptr), (len(batch), len(self.degrees))) @ self.spectrum

        broad = topn.pair_dots(batch.once(self, "projected", projected), rows, self.spectrum, items)
        return (sums - np.float32(self.damping) * broad) * self._boosts[items]

    def top(self, batch: Batch, n: int) -> Ranked:
        depth = max(CANDIDATES, 2 * n)
        items, boosted = topn.of_product(batch, self._history(batch), self.weights, depth, boosts=self._boosts)
        rows, listed = pairs_of(items)
        scores = self._filtered(batch, rows, listed, boosted[items >= 0] / self._boosts[listed])
        return topn.of_scores(batch, items, spread(items, scores), n)

    def score(self, batch: Batch, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        boosted = super().score(batch, rows, items) * self._boosts[items]  # rounded as `top` rounds it
        return self._filtered(batch, rows, items, boosted / self._boosts[items])
