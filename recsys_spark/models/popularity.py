"""The same list for everyone: the Bayesian average for ratings, and the number of users for clicks and counts."""

import numpy as np

from recsys_spark.core.items import ItemStats
from recsys_spark.core.scale import Scale
from recsys_spark.core.settings_group import setting
from recsys_spark.models.base import Model
from recsys_spark.models.training import Training
from recsys_spark.scoring.popular import BayesianAverage, UserCount
from recsys_spark.scoring.scorer import Scorer


class Popularity(Model):
    name = "popularity"
    cost = 0

    prior_weight: float | None = setting(
        None,
        "Weight of the global mean in the Bayesian average, in ratings. Unset: the 90th percentile of item counts.",
        ge=0,
    )

    def fit(self, data: Training) -> Scorer:
        return self.of(data.items, data.scale)

    def of(self, items: ItemStats, scale: Scale) -> Scorer:
        scorer = BayesianAverage(np.empty(0), self.prior_weight) if scale.rated else UserCount(np.empty(0))
        return scorer.counted(items)
