"""A plugin: the list of the most rated items, as a baseline beside the built-in models."""

import numpy as np

from recsys_spark.api import Model, register
from recsys_spark.scoring.popular import UserCount


@register
class MostRated(Model):
    name = "most_rated"

    def fit(self, data):
        return UserCount(np.empty(0)).counted(data.items)
