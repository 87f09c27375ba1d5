"""Sparse item-to-item weights, plus a low-rank term, times a power of popularity. See models/graph.py."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import numpy as np

from recsys_spark.kernels import topn
from recsys_spark.kernels.sparse_products import as_matrix
from recsys_spark.kernels.topn import Ranked
from recsys_spark.scoring.scorer import Batch, pairs_of, spread
from recsys_spark.scoring.sparse_weights import SparseWeights

CANDIDATES = 200  # the fewest that the sparse term proposes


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

    def _low_rank(self, batch: Batch, rows: np.ndarray, items: np.ndarray, gains: np.ndarray) -> np.ndarray:
        def projected() -> np.ndarray:
            indptr, own, strength = self._history(batch)
            strength = strength * self.degrees[own].clip(1) ** np.float32(-self.history_power)
            return as_matrix((indptr, own, strength), len(self.degrees)) @ self.eigenvectors

        users = batch.once(self, "projected", projected) * gains.astype(np.float32)
        return topn.pair_dots(users, rows, self.eigenvectors, items) * self._boosts[items]

    def _correction(self, batch: Batch, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        values = self.eigenvalues
        level = values[round(self.plateau * (len(values) - 1))]
        return self._low_rank(batch, rows, items, np.minimum(level, 2 * values) - values)

    def parts(self, batch: Batch, rows: np.ndarray, items: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        """Other filters' scores, as features for a ranker."""
        rank = len(self.eigenvalues)
        yield "correction", self._correction(batch, rows, items)
        for name, kept in (("narrow low-pass", rank // 4 + 1), ("wide low-pass", rank)):
            yield name, self._low_rank(batch, rows, items, np.arange(rank) < kept)

    def top(self, batch: Batch, n: int) -> Ranked:
        depth = max(CANDIDATES, 2 * n)
        items, boosted = topn.of_product(batch, self._history(batch), self.weights, depth, boosts=self._boosts)
        scores = boosted[items >= 0] + self._correction(batch, *pairs_of(items))
        return topn.of_scores(batch, items, spread(items, scores), n)

    def score(self, batch: Batch, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        return super().score(batch, rows, items) * self._boosts[items] + self._correction(batch, rows, items)
