"""What was popular up to a user's last event. Nothing later is read, so no split can leak through it."""

from dataclasses import dataclass

import numpy as np

from recsys_spark.core.interactions import Interactions
from recsys_spark.kernels import topn
from recsys_spark.kernels.topn import Ranked
from recsys_spark.scoring.scorer import Batch, Scorer
from recsys_spark.scoring.vectors import Encoded, Vectors

PERIODS = 64
MAX_ITEMS = 20_000  # candidates: the items with the largest share of any period. Top-N cannot prune a flat tail.


@dataclass(eq=False)
class PastPopularity(Vectors, kind="past_popularity"):
    """Time is cut into periods of equally many events, and an item's vector is its share of each.

    A user's vector weighs the periods that had ended by their last event.
    """

    ends: np.ndarray  # [PERIODS] times
    window: str  # "latest": the last periods; "active": those of the user's own events; "all": all alike
    because = Scorer.because

    @classmethod
    def count(cls, events: Interactions, n_items: int) -> "PastPopularity":
        sample = events.times[:: len(events.times) // 200_000 + 1]
        ends = np.append(np.quantile(sample, np.arange(1, PERIODS) / PERIODS), events.times.max())
        cells = events.items.astype(np.int64) * PERIODS + np.searchsorted(ends, events.times)
        counts = np.bincount(cells, minlength=n_items * PERIODS).reshape(-1, PERIODS).astype(np.float32)
        shares, known = counts / np.maximum(counts.sum(axis=0), 1), counts.any(axis=1)
        known[np.argsort(-shares.max(axis=1), kind="stable")[MAX_ITEMS:]] = False
        return cls(shares, known, ends, "latest")

    def encode(self, batch: Batch) -> Encoded:
        users = batch.users
        filled = np.diff(self.ends, prepend=-np.inf) > 0  # many events at one time leave the next periods empty
        ended = filled & (self.ends <= users.last_time[:, None])
        age = np.cumsum(ended[:, ::-1], axis=1)[:, ::-1]
        weights = np.exp(-1.5 * age) if self.window != "all" else np.ones(age.shape)
        if self.window == "active":
            cells = users.row_indices() * PERIODS + np.searchsorted(self.ends[:-1], users.times)
            weights += np.bincount(cells, minlength=len(users) * PERIODS).reshape(-1, PERIODS)
        weights *= ended
        weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1e-30)
        vectors = np.where(weights > 1e-9, weights, 0).astype(np.float32)
        vectors[~ended.any(axis=1)] = np.nan
        return Encoded(vectors, np.zeros(len(users)))

    def top(self, batch: Batch, n: int) -> Ranked:
        return topn.above_zero(super().top(batch, n))

    def score(self, batch: Batch, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Every item has a score, since `known` depends on all periods."""
        return topn.pair_dots(self._encoded(batch).vectors, rows, self.vectors, items)
