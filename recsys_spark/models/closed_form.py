"""What `ease` and `sequence` share: a dense solve over the most rated items, pruned to sparse weights."""

import numpy as np
from scipy.linalg import lapack

from recsys_spark.core.interactions import positions_among
from recsys_spark.core.settings_group import setting
from recsys_spark.models.base import Model
from recsys_spark.models.training import Training
from recsys_spark.scoring.lists import BATCH_USERS

GRAM_SLOT = "gram"  # item-by-item sums take up to 500 MB, so only the latest are cached


class ClosedForm(Model):
    max_items: int = setting(
        8000,
        "Only this many of the most rated items are modelled. Memory is about 16 bytes times this number squared.",
        ge=1,
        le=65_535,
    )
    kept: int = setting(400, "Weights kept for each item.", ge=1)
    disliked: float = setting(0.3, "Weight of a rating that is not liked, from 0 to 1. Searched.", ge=0, le=1)

    def floats_per_item(self, n_items: int) -> int:
        """Its weights, and the scores of a batch of users."""
        return 1 + min(self.max_items, n_items) * (3 * self.kept // 2 + BATCH_USERS) // n_items

    def head(self, data: Training) -> tuple[np.ndarray, np.ndarray]:
        """The items modelled, and each item's position among them or -1.

        Beyond the top thousand, the rarest items, which together have a tenth of the events, are left out: the solve
        is cubic in the number of items, and these items are almost never recommended.
        """
        shares = np.cumsum(np.sort(data.counts)[::-1]) / max(data.n_pairs, 1)
        head = data.items.most_rated(min(self.max_items, max(1000, int(np.searchsorted(shares, 0.9)))))
        return head, positions_among(head, data.n_items)


def cholesky(gram: np.ndarray, regularization: float) -> np.ndarray:
    """The Cholesky factor of gram + regularization * I, for LAPACK. Only the lower triangle of `gram` is read."""
    # The floor keeps float32 rounding from making the matrix indefinite.
    matrix = gram.copy()
    matrix.flat[:: len(gram) + 1] += regularization + 1e-3 * gram.diagonal()
    factor, failed = lapack.spotrf(matrix.T, overwrite_a=True, clean=True)
    if failed:
        raise np.linalg.LinAlgError("the item matrix is not positive definite; raise the model's regularization")
    return factor
