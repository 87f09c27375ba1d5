"""Next-item prediction: a ridge regression from a user's decayed past to their next few items, in closed form.

At each point t of a history the input is x = sum over a <= t of past^(t - a) * item(a), and the target is
y = sum over the next `ahead` events c of future^(c - t - 1) * liking(c) * item(c). The sums over t of x x' and x y'
are geometric series, so each pair of events is visited once. Events with equal times get a seeded random order.
"""

import numpy as np
from scipy.linalg import lapack

from recsys_spark.core.settings_group import setting
from recsys_spark.core.threads import over_rows, thread_map
from recsys_spark.kernels.gram import add_sequence_cross, add_sequence_gram, in_time_order
from recsys_spark.models.closed_form import GRAM_SLOT, ClosedForm, cholesky
from recsys_spark.models.training import Training
from recsys_spark.scoring.item_weights import ItemWeights
from recsys_spark.scoring.scorer import Scorer
from recsys_spark.scoring.weighting import Weighting


class Sequence(ClosedForm):
    name = "sequence"
    needs = ("timestamps",)
    cost = 28
    space = {
        "regularization": (10.0, 30.0, 100.0, 300.0, 1e3, 3e3, 1e4),
        "decay": (1.5, 3.0, 6.0, 12.0, 24.0),
        "disliked": (0.0, 0.3, 1.0),
        "ahead": (3, 5, 10, 20),
    }
    searched = ("regularization", "decay")

    regularization: float = setting(300.0, "L2 penalty. Searched.", gt=0)
    decay: float = setting(
        6.0, "Number of later events over which an event's weight falls by a factor of e. Searched.", gt=0, le=100
    )
    ahead: int = setting(10, "How many of the next events are predicted.", ge=1, le=100)
    disliked: float = setting(0.3, "Weight of a next item that is not liked, from 0 to 1.", ge=0, le=1)

    def fit(self, data: Training) -> Scorer:
        head, position = self.head(data)

        def sums() -> list[np.ndarray]:
            rows = data.rows
            order = np.empty(len(rows.items), np.int32)
            over_rows(in_time_order, rows.indptr, rows.times, data.random().random(len(order), np.float32), order)
            columns, liking = position[rows.items[order]], Weighting(data.scale, self.disliked).of(rows)[order]
            past, reach = np.exp(-1 / self.decay), int(8 * self.decay) + 1
            gram, cross = np.zeros((2, len(head), len(head)), np.float32)
            work = (
                lambda: add_sequence_gram(rows.indptr, columns, past, reach, gram),
                lambda: add_sequence_cross(
                    rows.indptr, columns, liking, past, reach // 2 + self.ahead, self.ahead, cross
                ),
            )
            thread_map(lambda each: each(), work)
            return [gram + gram.T, cross]

        gram, cross = data.cached((self.name, self.max_items, self.decay, self.ahead, self.disliked), sums, GRAM_SLOT)
        # `cross` has a row for each target, so its transpose is the right-hand side as LAPACK lays it out.
        weights = lapack.spotrs(cholesky(gram, self.regularization), cross.T)[0]
        np.fill_diagonal(weights, 0)
        weighting = Weighting(data.scale, decay=self.decay)
        return ItemWeights.strongest(np.ascontiguousarray(weights), head, data.n_items, self.kept, weighting)
