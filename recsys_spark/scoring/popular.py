"""Scorers with one score per item, the same for everyone. They are recomputed from the current counts."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from recsys_spark.core.items import HALF_LIVES, ItemStats
from recsys_spark.kernels import topn
from recsys_spark.kernels.topn import Ranked
from recsys_spark.scoring.scorer import Batch, Refresh, Scorer


@dataclass(eq=False)
class ItemScores(Scorer, kind="item_scores"):
    scores: np.ndarray  # float32 [items]; NaN for an item that is not ranked
    # Each item's number of users, which breaks ties. It is counted again whenever the scorer is refreshed.
    picks: np.ndarray | None = field(default=None, kw_only=True, metadata={"stored": False})
    per_item: ClassVar[tuple[str, ...]] = ("scores",)

    def from_counts(self, items: ItemStats) -> np.ndarray | None:
        """The scores for the current data, or None if they do not follow from the counts alone."""
        return None

    def counted(self, items: ItemStats) -> Self:
        return replace(self, scores=np.asarray(self.from_counts(items), np.float32), picks=items.count)

    def refreshed(self, items: ItemStats, was: np.ndarray, refresh: Refresh) -> Self:
        if self.from_counts(items) is not None:
            return self.counted(items)
        return replace(self, scores=np.where(was < 0, np.float32(np.nan), self.scores[was]), picks=items.count)

    @cached_property
    def _order(self) -> np.ndarray:
        """The ranked items, the best first. Of equal scores the most picked comes first."""
        keys = (-self.scores,) if self.picks is None else (-self.picks, -self.scores)
        return np.lexsort(keys)[: np.isfinite(self.scores).sum()].astype(np.int32)

    def top(self, batch: Batch, n: int) -> Ranked:
        order = self.for_mask(batch.allowed, lambda: self._order[batch.allowed[self._order]])
        items = topn.of_order(batch, order, n)
        return items, np.where(items >= 0, self.scores[items], np.float32(-np.inf))

    def score(self, batch: Batch, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        return self.scores[items]


@dataclass(eq=False)
class BayesianAverage(ItemScores, kind="bayesian_average"):
    prior_weight: float | None
    predicts_ratings: ClassVar[bool] = True

    def from_counts(self, items: ItemStats) -> np.ndarray:
        return items.bayesian_average(self.prior_weight)


@dataclass(eq=False)
class UserCount(ItemScores, kind="user_count"):
    def from_counts(self, items: ItemStats) -> np.ndarray:
        return items.count


@dataclass(eq=False)
class LikedCount(ItemScores, kind="liked_count"):
    def from_counts(self, items: ItemStats) -> np.ndarray:
        return np.where(items.count > 0, items.liked, np.nan)


@dataclass(eq=False)
class DecayedCount(ItemScores, kind="decayed_count"):
    half_life_days: float

    def from_counts(self, items: ItemStats) -> np.ndarray:
        liked_share = (items.liked + 2 * items.liked.sum() / max(items.count.sum(), 1)) / (items.count + 2)
        return np.where(items.count > 0, items.decayed[:, HALF_LIVES.index(self.half_life_days)] * liked_share, np.nan)
