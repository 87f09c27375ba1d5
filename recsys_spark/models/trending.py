"""Recent popularity: an item's user count, decayed by a half-life, times the share of those users who liked it."""

import numpy as np
from pydantic import field_validator

from recsys_spark.core.items import HALF_LIVES
from recsys_spark.core.settings_group import setting
from recsys_spark.models.base import Model
from recsys_spark.models.training import Training
from recsys_spark.scoring.popular import DecayedCount
from recsys_spark.scoring.scorer import Scorer

_CHOICES = ", ".join(f"{days:g}" for days in HALF_LIVES)


class Trending(Model):
    name = "trending"
    needs = ("timestamps",)
    cost = 10
    space = {"half_life_days": HALF_LIVES[::-1]}  # of equally good ones, the longest is chosen
    searched = ("half_life_days",)
    exhaustive = True
    trials_refit = False

    half_life_days: float = setting(30.0, f"Days in which an event's weight halves: one of {_CHOICES}. Searched.")

    @field_validator("half_life_days")
    @classmethod
    def _counted_in_preprocessing(cls, days: float) -> float:
        if days not in HALF_LIVES:
            raise ValueError(f"it must be one of {_CHOICES}")
        return days

    def fit(self, data: Training) -> Scorer:
        return DecayedCount(np.empty(0), self.half_life_days).counted(data.items)
