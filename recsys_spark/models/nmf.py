"""Non-negative matrix factorisation of the observed ratings, by alternating non-negative least squares.

The penalty pulls each side towards its own mean rather than to zero, so an item with few ratings is predicted to be
average, not bad.
"""

import numpy as np

from recsys_spark.core.settings_group import setting
from recsys_spark.kernels.least_squares import solve_non_negative
from recsys_spark.models.base import Model
from recsys_spark.models.training import Training
from recsys_spark.scoring.scorer import Scorer
from recsys_spark.scoring.vectors import NonNegativeFactors


class Nmf(Model):
    name = "nmf"
    needs = ("ratings",)
    objective = "rmse"
    cost = 35
    space = {"regularization": (0.25, 0.5, 1.0, 1.5, 2.2, 3.3, 5.0, 8.0), "factors": (2, 4, 8, 16, 32, 64)}
    searched = ("regularization",)

    factors: int = setting(16, "Number of latent factors.", ge=1, le=256)
    sweeps: int = setting(10, "Passes over users and items.", ge=1)
    regularization: float = setting(3.3, "L2 penalty on the distance from the mean vector. Searched.", gt=0)

    def fit(self, data: Training) -> Scorer:
        rows, random = data.rows, data.random()
        ratings = data.scale.to_unit(rows.values)
        indptr, row_indices, by_item = rows.by_item(ratings, data.n_items)
        typical = np.sqrt(max(ratings.mean(), 1e-6) / self.factors)
        users, items = (
            (typical * random.uniform(0.5, 1.5, (count, self.factors))).astype(np.float32)
            for count in (len(rows), data.n_items)
        )
        sides = ((rows.indptr, rows.items), ratings, items, users), ((indptr, row_indices), by_item, users, items)
        for _ in range(self.sweeps):
            for entries, values, fixed, solved in sides:
                centre = solved[np.diff(entries[0]) > 0].mean(axis=0)
                solve_non_negative(entries, values, fixed, centre, np.full(len(solved), self.regularization), solved, 4)
        centre, scale = users[rows.counts > 0].mean(axis=0), data.scale
        return NonNegativeFactors(
            items, np.diff(indptr) > 0, scale.low, scale.high - scale.low, centre, self.regularization
        )
