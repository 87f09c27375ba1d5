"""Biased matrix factorisation (Koren, Bell and Volinsky, 2009), by alternating least squares.

rating = mean + user bias + item bias + factors . factors. The penalty grows with the square root of a user's or
item's number of ratings, which keeps one default near the best from small data to large.
"""

import numpy as np

from recsys_spark.core.settings_group import setting
from recsys_spark.kernels import least_squares
from recsys_spark.models.base import Model
from recsys_spark.models.training import Training
from recsys_spark.scoring.scorer import Scorer
from recsys_spark.scoring.vectors import BiasedFactors, biased_step, with_ones

POWER = 0.5
BIAS_SCALE = 1.2


class Svd(Model):
    name = "svd"
    needs = ("ratings",)
    objective = "rmse"
    cost = 30
    space = {
        "regularization": (0.25, 0.4, 0.6, 0.9, 1.3, 1.8, 2.5, 3.5, 5.0, 8.0),
        "factors": (3, 7, 15, 31, 63, 127),
    }
    searched = ("factors", "regularization")

    factors: int = setting(31, "Number of latent factors, besides the bias. Searched.", ge=1, le=1024)
    sweeps: int = setting(10, "Passes over users and items.", ge=1)
    regularization: float = setting(
        1.3, "L2 penalty, times the square root of the user's or item's number of ratings. Searched.", gt=0
    )

    def fit(self, data: Training) -> Scorer:
        rows = data.rows
        ratings, mean, deviation = data.standardised()
        indptr, row_indices, by_item = rows.by_item(ratings, data.n_items)
        users = np.zeros((len(rows), self.factors + 1), np.float32)
        items = data.random().standard_normal((data.n_items, self.factors + 1), np.float32) * np.float32(0.1)
        items[:, -1] = 0
        sides = ((rows.indptr, rows.items), ratings, items, users), ((indptr, row_indices), by_item, users, items)
        for _ in range(self.sweeps):
            for entries, values, fixed, solved in sides:
                targets = values - np.ascontiguousarray(fixed[:, -1])[entries[1]]
                biased_step(entries, targets, fixed, self.regularization, POWER, BIAS_SCALE, solved, steps=2)
        spread = least_squares.spread_of(with_ones(items), rows.items)
        spread[-1] = BIAS_SCALE**2
        return BiasedFactors(items, data.known, mean, deviation, self.regularization, POWER, spread, BIAS_SCALE)
