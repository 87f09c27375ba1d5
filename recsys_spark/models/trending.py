"""What is popular now: an item's users, each halving in weight with age, times the share of them who liked it."""

import numpy as np
from pydantic import field_validator

from recsys_spark.data.items import HALF_LIVES
from recsys_spark.models.base import Bench, Model
from recsys_spark.models.training import Training
from recsys_spark.scoring.popular import DecayedCount
from recsys_spark.scoring.scorer import Scorer
from recsys_spark.section import setting

_CHOICES = ", ".join(f"{days:g}" for days in HALF_LIVES)


class Trending(Model):
    name = "trending"
    needs = ("timestamps",)
    cost = 10
    space = {"half_life_days": HALF_LIVES}

    half_life_days: float = setting(30.0, f"One of {_CHOICES}. Searched.")

    @field_validator("half_life_days")
    @classmethod
    def _counted_in_preprocessing(cls, days: float) -> float:
        if days not in HALF_LIVES:
            raise ValueError(f"it must be one of {_CHOICES}")
        return days

    def fit(self, data: Training) -> Scorer:
        return DecayedCount(np.empty(0), self.half_life_days).counted(data.items)

    def settle(self, bench: Bench) -> "Trending":
        """A fit costs nothing, so every half-life is tried."""
        if self.model_fields_set or not bench.validation.can_tell("ndcg"):
            return self
        trials = [self.but(half_life_days=days) for days in reversed(HALF_LIVES)]
        return max(trials, key=lambda trial: bench.validation.merit(bench.validation.fit(trial), "ndcg"))
