"""Implicit-feedback ALS (Hu, Koren and Volinsky, 2008).

Each half-sweep rotates both sides into the eigenbasis of the fixed side's Gram matrix. There the term for all the
unobserved pairs is diagonal: it costs nothing to apply, and preconditions two steps of conjugate gradients.
"""

import numpy as np

from recsys_spark.models.base import Model
from recsys_spark.models.training import Training
from recsys_spark.scoring import least_squares
from recsys_spark.scoring.scorer import Scorer
from recsys_spark.scoring.vectors import ImplicitFactors, implicit_terms
from recsys_spark.scoring.weighting import Weighting
from recsys_spark.section import setting
from recsys_spark.threads import one_thread, thread_map


def eigenbasis(fixed: np.ndarray, *others: np.ndarray) -> np.ndarray:
    """Rotate all in place, so that `fixed.T @ fixed` is diagonal; and return that diagonal."""
    step = 8192
    grams = thread_map(lambda at: fixed[at : at + step].T @ fixed[at : at + step], range(0, len(fixed), step))
    with one_thread():
        values, basis = np.linalg.eigh(np.sum(grams, axis=0, dtype=np.float64))
    basis = basis.astype(np.float32)
    blocks = [side[at : at + step] for side in (fixed, *others) for at in range(0, len(side), step)]
    thread_map(lambda block: np.copyto(block, block @ basis), blocks)
    return np.maximum(values, 0).astype(np.float32)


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

    factors: int = setting(64, "Length of a vector.", ge=1, le=1024)
    sweeps: int = setting(10, "Passes over users and items.", ge=1)
    regularization: float = setting(40.0, "L2 penalty. Searched.", gt=0)
    confidence: float = setting(5.0, "Extra weight of an observed pair (alpha). Searched.", ge=0)
    disliked: float = setting(0.3, "How much a rating that is not liked counts, from 0 to 1. Searched.", ge=0, le=1)

    def factorise(self, data: Training) -> tuple[np.ndarray, np.ndarray]:
        """Users' and items' vectors."""
        rows = data.rows
        strength = Weighting(data.scale, self.disliked).of(rows)
        indptr, owners, by_item = rows.by_item(strength, data.n_items)
        users = np.zeros((len(rows), self.factors), np.float32)
        items = data.random().standard_normal((data.n_items, self.factors), np.float32) * np.float32(0.1)
        items[~data.known] = 0
        sides = [
            ((rows.indptr, rows.items), implicit_terms(strength, self.confidence), items, users),
            ((indptr, owners), implicit_terms(by_item, self.confidence), users, items),
        ]
        for _ in range(self.sweeps):
            for entries, (w, b), fixed, solved in sides:
                prior = eigenbasis(fixed, solved) + self.regularization
                least_squares.solve(entries, w, b, fixed, prior, np.zeros(len(solved)), solved, steps=2)
        return users, items

    def fit(self, data: Training) -> Scorer:
        items = self.factorise(data)[1]
        prior = eigenbasis(items) + np.float32(self.regularization)
        spread = least_squares.spread_of(items, data.rows.items)
        weighting = Weighting(data.scale, self.disliked)
        return ImplicitFactors(items, items.any(axis=1), prior, spread, weighting, self.confidence)
