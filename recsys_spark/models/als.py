"""Implicit-feedback ALS (Hu, Koren and Volinsky, 2008).

Each half-sweep rotates both sides into the eigenbasis of the fixed side's Gram matrix. There the term for all the
unobserved pairs is diagonal: it costs nothing to apply, and preconditions two steps of conjugate gradients.
Successive over-relaxation, and balancing the two sides' norms, each about halve the number of sweeps needed.
"""

import numpy as np

from recsys_spark.core.settings_group import setting
from recsys_spark.core.threads import one_thread, thread_map
from recsys_spark.kernels import least_squares
from recsys_spark.models.base import Model
from recsys_spark.models.training import Training
from recsys_spark.scoring.scorer import Scorer
from recsys_spark.scoring.vectors import ImplicitFactors, implicit_terms
from recsys_spark.scoring.weighting import Weighting

BLOCK = 4096  # rows
OVER_RELAXATION = 1.5


def _gram(side: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues and eigenvectors of `side.T @ side`."""
    grams = thread_map(lambda block: block.T @ block, np.split(side, range(BLOCK, len(side), BLOCK)))
    with one_thread():
        values, basis = np.linalg.eigh(np.sum(grams, axis=0, dtype=np.float64))
    return np.maximum(values, 0), basis


def _transform(side: np.ndarray, matrix: np.ndarray) -> None:
    matrix = matrix.astype(np.float32)
    thread_map(lambda block: np.copyto(block, block @ matrix), np.split(side, range(BLOCK, len(side), BLOCK)))


def eigenbasis(fixed: np.ndarray, *others: np.ndarray) -> np.ndarray:
    """Rotate all the matrices in place so that `fixed.T @ fixed` is diagonal, and return that diagonal."""
    values, basis = _gram(fixed)
    for side in (fixed, *others):
        _transform(side, basis)
    return values.astype(np.float32)


def balance(users: np.ndarray, items: np.ndarray) -> np.ndarray:
    """Replace both sides, in place, by the vectors of least total norm that have the same dot products.

    Their Gram matrices are then equal and diagonal, and that diagonal is returned.
    """
    (a, a_basis), (b, b_basis) = _gram(users), _gram(items)
    a, b = (np.sqrt(values + 1e-6 * values.max() + 1e-20) for values in (a, b))  # stay above float32 rounding error
    with one_thread():
        left, shared, right = np.linalg.svd((a_basis * a).T @ (b_basis * b))
        _transform(users, a_basis / a @ left * np.sqrt(shared))
        _transform(items, b_basis / b @ right.T * np.sqrt(shared))
    return shared.astype(np.float32)


class Als(Model):
    name = "als"
    cost = 25
    space = {
        "regularization": (0.3, 1.0, 3.0, 10.0, 20.0, 40.0, 80.0, 160.0, 320.0, 640.0),
        "confidence": (1.0, 2.0, 5.0, 10.0, 20.0, 40.0),
        "disliked": (0.0, 0.3, 1.0),
        "factors": (16, 32, 64, 128, 256),
    }
    searched = ("regularization", "confidence", "disliked")

    factors: int = setting(64, "Number of latent factors.", ge=1, le=1024)
    sweeps: int = setting(6, "Passes over users and items.", ge=1)
    regularization: float = setting(40.0, "L2 penalty. Searched.", gt=0)
    confidence: float = setting(5.0, "Extra weight of an observed pair (alpha). Searched.", ge=0)
    disliked: float = setting(0.3, "Weight of a rating that is not liked, from 0 to 1. Searched.", ge=0, le=1)

    def factorise(self, data: Training) -> tuple[np.ndarray, np.ndarray]:
        """Users' and items' vectors."""
        rows = data.rows
        strength = Weighting(data.scale, self.disliked).of(rows)
        indptr, row_indices, by_item = rows.by_item(strength, data.n_items)
        users = np.zeros((len(rows), self.factors), np.float32)
        items = data.random().standard_normal((data.n_items, self.factors), np.float32) * np.float32(0.1)
        items[~data.known] = 0
        sides = [
            ((rows.indptr, rows.items), implicit_terms(strength, self.confidence), items, users),
            ((indptr, row_indices), implicit_terms(by_item, self.confidence), users, items),
        ]
        diagonal = eigenbasis(items, users)
        for sweep in range(self.sweeps):
            reach = OVER_RELAXATION if 0 < sweep < self.sweeps - 1 else 1.0
            for entries, (w, b), fixed, solved in sides:
                prior = (diagonal if fixed is items else eigenbasis(users, items)) + self.regularization
                least_squares.solve(entries, w, b, fixed, prior, np.zeros(len(solved)), solved, 2, reach=reach)
            diagonal = balance(users, items)
        return users, items

    def fit(self, data: Training) -> Scorer:
        items = self.factorise(data)[1]
        prior = eigenbasis(items) + np.float32(self.regularization)
        spread = least_squares.spread_of(items, data.rows.items)
        weighting = Weighting(data.scale, self.disliked)
        return ImplicitFactors(items, items.any(axis=1), prior, spread, weighting, self.confidence)
