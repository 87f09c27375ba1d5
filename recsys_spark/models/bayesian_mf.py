"""Bayesian matrix factorisation by Gibbs sampling (Salakhutdinov and Mnih, 2008), with implicit feedback.

Which items a user rated says something of their taste, whatever the ratings were. So, as in SVD++, the prior of a
user's vector is centred on a sum of vectors of their items, and an item's likewise on those of its users. Every
penalty is drawn from its own posterior, which leaves nothing to tune. The scorer keeps the items' posterior means.
"""

from typing import Any

import numpy as np

from recsys_spark.core.settings_group import setting
from recsys_spark.kernels import least_squares, topn
from recsys_spark.models.base import Model
from recsys_spark.models.training import Training
from recsys_spark.scoring.scorer import Scorer
from recsys_spark.scoring.vectors import PosteriorFactors, with_constant

# The weight of the likelihood. Real noise is not Gaussian, so at full weight the factors overfit its tails.
TEMPER = 0.85


class _Side:
    """Users or items. A vector is its factors and then its bias."""

    def __init__(self, entries: tuple, ratings: np.ndarray, n_others: int, width: int, random: np.random.Generator):
        self.entries, self.ratings, self.random = entries, ratings, random
        counts = np.diff(entries[0])
        self.present, self.norms = counts > 0, (1 / np.sqrt(np.maximum(counts, 1))).astype(np.float32)
        self.vectors = self._normal(len(counts), width) * np.float32(0.1)
        self.implicit = np.zeros((n_others, width), np.float32)
        self.implicit_sum = np.zeros_like(self.vectors)  # the normalised sum of `implicit` over each row's entries
        self.centre = np.zeros(width, np.float32)
        self.prior, self.implicit_prior = np.full(width, 10, np.float32), np.full(width, 100, np.float32)

    def _normal(self, *shape: int) -> np.ndarray:
        return self.random.standard_normal(shape, np.float32)

    def _precision(self, deviations: np.ndarray) -> np.ndarray:
        squares = np.einsum("ij,ij->j", deviations, deviations)
        return self.random.gamma((1 + len(deviations)) / 2, 2 / (1 + squares)).astype(np.float32)

    def sweep(self, other: "_Side", noise_precision: float) -> None:
        targets = self.ratings - np.ascontiguousarray(other.vectors[:, -1])[self.entries[1]]
        x, noise = with_constant(other.vectors), self._normal(*self.vectors.shape)
        self.vectors = least_squares.draw(
            self.entries, targets, x, noise_precision, self.prior, self.centre + self.implicit_sum, noise
        )
        residuals = self.vectors - self.centre - self.implicit_sum
        noise = self._normal(*self.implicit.shape)
        least_squares.draw_implicit(
            *other.entries, self.norms, residuals, self.prior, self.implicit_prior, noise, self.implicit
        )
        self.implicit_sum = self.vectors - self.centre - residuals
        self.implicit_prior = self._precision(self.implicit[other.present])
        own = residuals[self.present] + self.centre
        self.centre = own.sum(axis=0) / (len(own) + 1) + self._normal(len(self.centre)) / np.sqrt(
            (len(own) + 1) * self.prior
        )
        self.prior = self._precision(own - self.centre)


class BayesianMf(Model):
    name = "bayesian_mf"
    needs = ("ratings",)
    objective = "rmse"
    cost = 40
    space = {"factors": (7, 15, 31)}

    factors: int = setting(15, "Number of latent factors, besides the bias.", ge=1, le=256)
    sweeps: int | None = setting(
        None, "Gibbs sweeps; the first fifth are discarded. Unset: 80 on small data, down to 30 on large.", ge=2
    )

    def floats_per_item(self, n_items: int) -> int:
        return 4 * self.factors

    def fit(self, data: Training) -> Scorer:
        rows, random, width = data.rows, data.random(), self.factors + 1
        (mean, deviation), known = data.moments, np.bincount(rows.items, minlength=data.n_items) > 0
        ratings = ((rows.values - mean) / deviation).astype(np.float32)
        indptr, row_indices, by_item = rows.by_item(ratings, data.n_items)
        users = _Side((rows.indptr, rows.items), ratings, data.n_items, width, random)
        items = _Side((indptr, row_indices), by_item, len(rows), width, random)
        sweeps = self.sweeps or int(np.clip(8e6 / len(ratings), 30, 80))
        # The noise precision is a single number, so a million ratings are enough to estimate it.
        some = slice(None, None, len(ratings) // 1_000_000 + 1)
        user_of, item_of, truth = rows.row_indices()[some].copy(), rows.items[some].copy(), ratings[some]
        noise_precision, burn_in = 2.0, sweeps // 5
        sums: list[Any] = [0.0] * 6
        for sweep in range(sweeps):
            users.sweep(items, noise_precision)
            items.sweep(users, noise_precision)
            errors = (
                truth
                - topn.pair_dots(with_constant(users.vectors), user_of, items.vectors, item_of)
                - users.vectors[user_of, -1]
            )
            noise_precision = TEMPER * random.gamma((1 + len(errors)) / 2, 2 / (1 + float(np.square(errors).sum())))
            if sweep >= burn_in:
                draws = items.vectors, items.vectors**2, users.implicit, users.centre, users.prior, noise_precision
                sums = [total + each for total, each in zip(sums, draws, strict=True)]
        vectors, squares, *rest = (total / (sweeps - burn_in) for total in sums)
        variances = np.maximum(squares - vectors**2, 0)
        variances[:, -1] = 0  # a user's bias multiplies a constant
        return PosteriorFactors(vectors, known, mean, deviation, variances, *rest)
