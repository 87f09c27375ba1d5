"""Biased matrix factorisation (Koren, Bell and Volinsky, 2009), by alternating least squares.

rating = mean + user bias + item bias + factors . factors. The penalty grows with the square root of a user's or
item's number of ratings, which keeps one default near the best from small data to large.
"""

from functools import partial

import numpy as np

from recsys_spark.core.interactions import Interactions
from recsys_spark.core.settings_group import setting
from recsys_spark.kernels.least_squares import less_biases
from recsys_spark.models.base import Model
from recsys_spark.models.factors import STEPS, ItemSteps, Terms, UserFactors, spread, start
from recsys_spark.models.training import Training
from recsys_spark.scoring.scorer import Scorer
from recsys_spark.scoring.vectors import BiasedFactors, biased_step, with_constant

POWER = 0.5
BIAS_SCALE = 1.2


def _squares(block: UserFactors) -> tuple[np.ndarray]:
    return (spread(block.vectors, block.counts) * len(block.items),)


def _with_bias(squares: np.ndarray) -> np.ndarray:
    return np.append(squares[:-1], BIAS_SCALE**2).astype(np.float32)


class Svd(Model):
    name = "svd"
    needs = ("ratings",)
    objective = "rmse"
    cost = 30
    starts_warm = True
    space = {
        "regularization": (0.25, 0.4, 0.6, 0.9, 1.3, 1.8, 2.5, 3.5, 5.0, 8.0),
        "factors": (3, 7, 15, 31, 63, 127),
    }
    searched = ("factors", "regularization")

    factors: int = setting(31, "Number of latent factors, besides the bias. Searched.", ge=1, le=1024)
    sweeps: int = setting(10, "Passes over users and items; at most 3 in a refit on large data.", ge=1)
    regularization: float = setting(
        1.3, "L2 penalty, times the square root of the user's or item's number of ratings. Searched.", gt=0
    )

    def floats_per_item(self, n_items: int) -> int:
        return 4 * (self.factors + 1)

    def _block(self, mean: float, deviation: float, n_items: int, rows: Interactions) -> UserFactors:
        def terms(ratings: np.ndarray) -> Terms:
            return np.ones_like(ratings), (ratings - mean) / deviation

        return UserFactors.of(rows, rows.values, terms, n_items, self.factors + 1)

    def _solve_users(self, items: np.ndarray, spread: np.ndarray, block: UserFactors) -> None:
        rows, targets = (block.indptr, block.items), less_biases(block.b, items[:, -1].copy(), block.items)
        x = with_constant(items, BIAS_SCALE)
        biased_step(rows, targets, x, self.regularization, POWER, BIAS_SCALE, block.vectors, STEPS, spread)

    def fit(self, data: Training) -> Scorer:
        items, sweeps = start(data, self, self.factors + 1, self.sweeps, biased=True)
        penalties = self.regularization * np.maximum(data.counts, 1) ** POWER
        with data.matrix.derived(partial(self._block, *data.moments, data.n_items)) as users:
            step = ItemSteps.of(users, items, BIAS_SCALE)
            for _ in range(sweeps):
                users.update(partial(self._solve_users, items, _with_bias(spread(items, data.counts))))
                items[:, -1] /= BIAS_SCALE
                (squares,) = step.begin(_squares)
                step.solve(np.zeros(self.factors + 1), penalties, _with_bias(squares / max(data.n_pairs, 1)))
                items[:, -1] *= BIAS_SCALE
        squares = _with_bias(spread(items, data.counts))
        return BiasedFactors(items, data.known, *data.moments, self.regularization, POWER, squares, BIAS_SCALE)
