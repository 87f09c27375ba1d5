"""EASE (Steck, 2019): ridge regression of each item on all the others, in closed form.

With P = (X'X + regularization * I)^-1, the weight from item i to item j is -P[i, j] / P[j, j].
"""

from functools import partial

import numpy as np
from scipy.linalg import lapack

from recsys_spark.core.interactions import Interactions
from recsys_spark.core.settings_group import setting
from recsys_spark.core.threads import over_rows
from recsys_spark.kernels.gram import lower_gram, weights_from_inverse
from recsys_spark.models.closed_form import GRAM_SLOT, ClosedForm, cholesky
from recsys_spark.models.training import Training
from recsys_spark.scoring.item_weights import ItemWeights
from recsys_spark.scoring.scorer import Scorer
from recsys_spark.scoring.weighting import Weighting


def _gram(position: np.ndarray, weighting: Weighting, rows: Interactions) -> tuple[np.ndarray]:
    rows, size = rows.where(position[rows.items] >= 0), position.max() + 1
    strength, out = weighting.of(rows), np.zeros((size, size), np.float32)
    by_item = rows.by_item(strength, len(position))
    over_rows(lower_gram, *by_item, rows.indptr, position[rows.items], strength, position, out)
    return (out,)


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
            return data.matrix.total(partial(_gram, position, weighting), len(head) ** 2)[0]

        sums = data.cached((self.name, self.max_items, self.disliked), gram, slot=GRAM_SLOT)
        factor = cholesky(sums, self.regularization)
        weights = lapack.spotri(factor, overwrite_c=True)[0].T
        weights_from_inverse(weights)
        return ItemWeights.strongest(weights, head, data.n_items, self.kept, weighting)
