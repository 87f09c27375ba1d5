"""How likely each user is to take an item: how much they take, times how much of that would be this item.

A model's own scores rank items for one user, and say little about which of two users will come back at all.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from recsys_spark.core.items import DAY, ItemStats
from recsys_spark.core.scale import Scale
from recsys_spark.scoring.lists import NON_PERSONAL
from recsys_spark.scoring.reranker import Reranker
from recsys_spark.scoring.scorer import Batch, Scorer

HALF_LIFE = 120.0  # days, of a user's activity


@dataclass(frozen=True)
class Audience:
    scorer: Scorer
    scale: Scale
    now: float
    usual: np.ndarray  # [items]: the share of users who have each

    @classmethod
    def of(cls, scorers: dict[str, Scorer], items: ItemStats, scale: Scale, n_users: int) -> "Audience":
        """By a trained ranker; or else by `als`, or the best personal model. `scorers` has the best first."""

        def preference(name: str) -> tuple[bool, ...]:
            return not _is_a_logit(scorers[name]), name != "als", name in NON_PERSONAL, scorers[name].predicts_ratings

        return cls(scorers[min(scorers, key=preference)], scale, items.now, items.count / n_users)

    def scores(self, batch: Batch, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Of each pair; 0 for a user with no events. They compare users for one item, and are not probabilities."""
        users, scores = batch.users, self.scorer.score(batch, rows, items).astype(np.float64)
        activity = users.sums(self.scale.liked(users.values) * np.exp2((users.times - self.now) / (HALF_LIFE * DAY)))
        if not _is_a_logit(self.scorer):  # such scores already rise with the user's activity
            return (np.nan_to_num(scores).clip(0) + 0.5 * self.usual[items] + 1e-9) * activity[rows] ** 0.3
        totals = special.logsumexp(np.maximum(self.scorer.top(batch, 40)[1], -1e30), axis=1)
        return np.exp(np.nan_to_num(scores - totals[rows], nan=-np.inf).clip(max=0)) * activity[rows] ** 0.75


def _is_a_logit(scorer: Scorer) -> bool:
    return isinstance(scorer, Reranker) and scorer.linear is not None
