"""The same list for everyone: the items that the most users liked."""

import numpy as np

from recsys_spark.models.base import Model
from recsys_spark.models.training import Training
from recsys_spark.scoring.popular import LikedCount
from recsys_spark.scoring.scorer import Scorer


class MostPicked(Model):
    name = "most_picked"
    needs = ("ratings",)  # for clicks and counts, `popularity` is this list
    cost = 5

    def fit(self, data: Training) -> Scorer:
        return LikedCount(np.empty(0)).counted(data.items)
