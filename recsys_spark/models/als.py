"""Implicit-feedback ALS (Hu, Koren and Volinsky, 2008).

Each half-sweep rotates both sides into the eigenbasis of the fixed side's Gram matrix. There the term for all the
unobserved pairs is diagonal: it costs nothing to apply, and preconditions two steps of conjugate gradients.
Successive over-relaxation, and balancing the two sides' norms, each about halve the number of sweeps needed.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from recsys_spark.core.blocks import Blocks
from recsys_spark.core.interactions import Interactions
from recsys_spark.core.settings_group import setting
from recsys_spark.core.threads import one_thread
from recsys_spark.kernels import least_squares
from recsys_spark.models.base import Model
from recsys_spark.models.factors import STEPS, ItemSteps, UserFactors, gram, spread, start, transform, transform_users
from recsys_spark.models.training import Training
from recsys_spark.scoring.scorer import Scorer
from recsys_spark.scoring.vectors import ImplicitFactors, implicit_terms
from recsys_spark.scoring.weighting import Weighting

OVER_RELAXATION = 1.5


def _eigen(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    with one_thread():
        values, basis = np.linalg.eigh(matrix)
    return np.maximum(values, 0), basis


def eigenbasis(side: np.ndarray) -> np.ndarray:
    """Rotate the vectors in place so that `side.T @ side` is diagonal, and return that diagonal."""
    values, basis = _eigen(gram(side))
    transform(side, basis)
    return values.astype(np.float32)


def balance(users: np.ndarray, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Change to the vectors of least total norm that have the same dot products. `users` is their diagonal Gram matrix.

    The items change in place. Returns the matrix that changes the users, and the diagonal Gram matrix of both sides.
    """
    b, basis = _eigen(gram(items))
    a, b = (np.sqrt(values + 1e-6 * values.max() + 1e-20) for values in (users, b))  # stay above float32 rounding error
    with one_thread():
        left, shared, right = np.linalg.svd(a[:, None] * basis * b)
        for_users, for_items = left / a[:, None] * np.sqrt(shared), basis / b @ right.T * np.sqrt(shared)
    transform(items, for_items)
    return for_users, shared.astype(np.float32)


def _solve_users(items: np.ndarray, prior: np.ndarray, spread: np.ndarray, reach: float, block: UserFactors) -> None:
    rows, extra = (block.indptr, block.items), np.zeros(len(block.vectors))
    least_squares.solve(rows, block.w, block.b, items, prior, extra, block.vectors, STEPS, spread, reach)


def _grams(block: UserFactors) -> tuple[np.ndarray, np.ndarray]:
    """Over the users, and over the entries."""
    return gram(block.vectors), gram(block.vectors * np.sqrt(block.counts, dtype=np.float32)[:, None])


class Als(Model):
    name = "als"
    cost = 25
    starts_warm = True
    space = {
        "regularization": (0.3, 1.0, 3.0, 10.0, 20.0, 40.0, 80.0, 160.0, 320.0, 640.0),
        "confidence": (1.0, 2.0, 5.0, 10.0, 20.0, 40.0),
        "disliked": (0.0, 0.3, 1.0),
        "factors": (16, 32, 64, 128, 256),
    }
    searched = ("regularization", "confidence", "disliked")

    factors: int = setting(64, "Number of latent factors.", ge=1, le=1024)
    sweeps: int = setting(6, "Passes over users and items; at most 3 in a refit on large data.", ge=1)
    regularization: float = setting(40.0, "L2 penalty. Searched.", gt=0)
    confidence: float = setting(5.0, "Extra weight of an observed pair (alpha). Searched.", ge=0)
    disliked: float = setting(0.3, "Weight of a rating that is not liked, from 0 to 1. Searched.", ge=0, le=1)

    def floats_per_item(self, n_items: int) -> int:
        return 3 * self.factors

    def _block(self, weighting: Weighting, n_items: int, rows: Interactions) -> UserFactors:
        terms = partial(implicit_terms, confidence=self.confidence)
        return UserFactors.of(rows, weighting.of(rows), terms, n_items, self.factors)

    @contextmanager
    def factorised(self, data: Training) -> Iterator[tuple[Blocks[UserFactors], np.ndarray]]:
        """The users' blocks, and the items' vectors."""
        items, sweeps = start(data, self, self.factors, self.sweeps)
        with data.matrix.derived(partial(self._block, Weighting(data.scale, self.disliked), data.n_items)) as users:
            diagonal, step = eigenbasis(items), ItemSteps.of(users, items)
            for sweep in range(sweeps):
                reach = OVER_RELAXATION if 0 < sweep < sweeps - 1 else 1.0
                prior = diagonal + self.regularization
                users.update(partial(_solve_users, items, prior, spread(items, data.counts), reach))
                over_users, over_entries = step.begin(_grams)
                diagonal, basis = _eigen(over_users)
                step.rotate(basis)
                squares = np.einsum("ik,ik->k", basis, over_entries @ basis).clip(0) / max(data.n_pairs, 1)
                step.solve(diagonal + self.regularization, np.zeros(len(items)), squares, reach)
                change, diagonal = balance(diagonal, items)
                users.update(partial(transform_users, change), cheap=True)
            yield users, items

    def fit(self, data: Training) -> Scorer:
        with self.factorised(data) as (_, items):
            prior = eigenbasis(items) + np.float32(self.regularization)
        weighting = Weighting(data.scale, self.disliked)
        return ImplicitFactors(items, items.any(axis=1), prior, spread(items, data.counts), weighting, self.confidence)
