"""EASE (Steck, 2019): ridge regression of each item on all the others, in closed form.

With P = (X'X + regularization * I)^-1, the weight from item i to item j is -P[i, j] / P[j, j].
"""

import numpy as np
from scipy.linalg import lapack

from recsys_spark.jit import kernel
from recsys_spark.models.closed_form import ClosedForm, cholesky
from recsys_spark.models.training import Training
from recsys_spark.scoring.item_weights import ItemWeights
from recsys_spark.scoring.scorer import Scorer
from recsys_spark.scoring.weighting import Weighting
from recsys_spark.section import setting
from recsys_spark.threads import over_rows


class Ease(ClosedForm):
    name = "ease"
    cost = 20
    space = {"regularization": (3.0, 10.0, 30.0, 100.0, 300.0, 1e3, 3e3, 1e4, 3e4), "disliked": (0.0, 0.3, 1.0)}
    searched = ("regularization", "disliked")

    regularization: float = setting(300.0, "L2 penalty. Searched.", gt=0)

    def fit(self, data: Training) -> Scorer:
        head, position = self.head(data)
        weighting = Weighting(data.scale, self.disliked)

        def gram() -> np.ndarray:
            rows = data.rows.where(position[data.rows.items] >= 0)
            strength = weighting.of(rows)
            out = np.zeros((len(head), len(head)), np.float32)
            by_item = rows.by_item(strength, data.n_items)
            over_rows(_lower_gram, *by_item, rows.indptr, position[rows.items], strength, position, out)
            return out

        factor = cholesky(data.scratch((self.name, self.max_items, self.disliked), gram), self.regularization)
        weights = lapack.spotri(factor, overwrite_c=True)[0].T
        _weights_from_inverse(weights)
        return ItemWeights.strongest(weights, head, data.n_items, self.kept, weighting)


@kernel()
def _lower_gram(
    first: int, last: int, item_indptr: np.ndarray, users: np.ndarray, by_item: np.ndarray, indptr: np.ndarray,
    columns: np.ndarray, strength: np.ndarray, position: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    for item in range(first, last):
        own = position[item]
        for entry in range(item_indptr[item], item_indptr[item + 1]):
            sums, weight, at = out[own], by_item[entry], np.uint64(indptr[users[entry]])
            while weight != 0:  # a user's items rise, and this one is among them
                sums[np.uint32(columns[at])] += weight * strength[at]
                if columns[at] == own:
                    break
                at += np.uint64(1)


@kernel()
def _weights_from_inverse(matrix: np.ndarray) -> None:
    """From P's lower triangle, in place, in blocks that stay in cache."""
    size, scale = len(matrix), np.float32(-1) / np.diag(matrix)
    for top in range(0, size, 64):
        for left in range(0, top + 1, 64):
            for i in range(top, min(top + 64, size)):
                for j in range(left, min(left + 64, i)):
                    matrix[i, j], matrix[j, i] = matrix[i, j] * scale[j], matrix[i, j] * scale[i]
    np.fill_diagonal(matrix, 0)
