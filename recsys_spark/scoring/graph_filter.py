"""Sparse item-to-item weights, plus a low-rank term, times a power of popularity. See models/graph.py."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import numpy as np

from recsys_spark.features.pairs import Features
from recsys_spark.kernels import topn
from recsys_spark.kernels.sparse_products import as_matrix
from recsys_spark.kernels.topn import Ranked
from recsys_spark.scoring.scorer import Batch, pairs_of, spread
from recsys_spark.scoring.sparse_weights import SparseWeights

CANDIDATES = 200  # the fewest that the sparse term proposes
PARTS = "correction", "narrow low-pass", "wide low-pass"


@dataclass(eq=False)
class GraphFilter(SparseWeights, kind="graph_filter"):
    eigenvectors: np.ndarray  # float32 [items, rank]
    eigenvalues: np.ndarray  # descending
    degrees: np.ndarray  # float32 [items]
    history_power: float = field(kw_only=True)
    popularity: float = 0.0
    plateau: float = 0.0
    per_item: ClassVar[tuple[str, ...]] = ("eigenvectors", "degrees")

    @cached_property
    def _boosts(self) -> np.ndarray:
        return self.degrees.clip(1) ** np.float32(self.popularity)

    @cached_property
    def _gains(self) -> np.ndarray:
        """[`PARTS`, rank]: the filter less the sparse term's share of it, and then the ranker's other filters."""
        values, rank = self.eigenvalues, len(self.eigenvalues)
        correction = np.minimum(values[round(self.plateau * (rank - 1))], 2 * values) - values
        return np.array([correction, np.arange(rank) < rank // 4 + 1, np.ones(rank)], np.float32)

    def _low_rank(self, batch: Batch, rows: np.ndarray, items: np.ndarray, filters: int = 1) -> np.ndarray:
        """[filters, pairs], by the first of `_gains`."""

        def projected() -> np.ndarray:
            indptr, own, strength = self._history(batch)
            strength = strength * self.degrees[own].clip(1) ** np.float32(-self.history_power)
            return as_matrix((indptr, own, strength), len(self.degrees)) @ self.eigenvectors * self._gains[:, None]

        users = batch.once(self, "projected", projected)[:filters]
        return topn.pair_dots_of_each(users, rows, self.eigenvectors, items) * self._boosts[items]

    def extra_features(
        self, batch: Batch, rows: np.ndarray, items: np.ndarray, name: str, best: np.ndarray | None
    ) -> Features:
        if best is not None and not self.weighting.decay:
            for part, values in zip(PARTS, self._low_rank(batch, rows, items, len(PARTS)), strict=True):
                yield f"{name} {part} over best", values / best

    def top(self, batch: Batch, n: int) -> Ranked:
        depth = max(CANDIDATES, 2 * n)
        items, boosted = topn.of_product(batch, self._history(batch), self.weights, depth, boosts=self._boosts)
        scores = boosted[items >= 0] + self._low_rank(batch, *pairs_of(items))[0]
        return topn.of_scores(batch, items, spread(items, scores), n)

    def score(self, batch: Batch, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        return super().score(batch, rows, items) * self._boosts[items] + self._low_rank(batch, rows, items)[0]
