"""Two scorers together: one for what people pick, one for what they rate highly."""

from dataclasses import dataclass

import numpy as np

from recsys_spark.kernels import topn
from recsys_spark.kernels.topn import Ranked
from recsys_spark.scoring.scorer import Batch, Scorer, pairs_of, spread


@dataclass(eq=False)
class Blend(Scorer, kind="blend"):
    """Reranks the implicit part's shortlist by a weighted sum of both scores, each standardised over it."""

    implicit: Scorer
    explicit: Scorer
    weight: float  # of the explicit score
    shortlist: int

    def _moments(self, batch: Batch, part: Scorer) -> tuple[np.ndarray, np.ndarray]:
        items = batch.once(self.implicit, f"top {self.shortlist}", lambda: self.implicit.top(batch, self.shortlist))[0]
        scores = np.ma.masked_invalid(spread(items, part.score(batch, *pairs_of(items))))
        return scores.mean(axis=1).filled(np.nan), np.maximum(scores.std(axis=1).filled(np.nan), 1e-6)

    def score(self, batch: Batch, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        standard = []
        for part in (self.implicit, self.explicit):
            mean, deviation = self._moments(batch, part)
            standard.append((part.score(batch, rows, items) - mean[rows]) / deviation[rows])
        return ((1 - self.weight) * standard[0] + self.weight * np.nan_to_num(standard[1])).astype(np.float32)

    def top(self, batch: Batch, n: int) -> Ranked:
        depth = max(self.shortlist, n)
        items = batch.once(self.implicit, f"top {depth}", lambda: self.implicit.top(batch, depth))[0]
        return topn.of_scores(batch, items, spread(items, self.score(batch, *pairs_of(items))), n)

    def because(self, batch: Batch, items: np.ndarray) -> np.ndarray:
        return self.implicit.because(batch, items)


@dataclass(eq=False)
class Interleave(Scorer, kind="interleave"):
    """The head of the implicit list and then the explicit list, without repeats. The score is 1 / rank."""

    implicit: Scorer
    explicit: Scorer
    implicit_share: float

    def top(self, batch: Batch, n: int) -> Ranked:
        head = round(self.implicit_share * n)
        first, second = self.implicit.top(batch, n)[0], self.explicit.top(batch, n)[0]
        merged = np.c_[first[:, :head], second, first[:, head:]]
        order = np.argsort(merged, axis=1, kind="stable")
        by_item = np.take_along_axis(merged, order, axis=1)
        by_item[:, 1:][by_item[:, 1:] == by_item[:, :-1]] = -1  # keep only an item's first occurrence
        np.put_along_axis(merged, order, by_item, axis=1)
        scores = 1 / np.maximum(np.cumsum(merged >= 0, axis=1), 1).astype(np.float32)
        return topn.of_scores(batch, merged, scores, n)

    def score(self, batch: Batch, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        return self.implicit.score(batch, rows, items)  # interleaving defines no score for a single pair
