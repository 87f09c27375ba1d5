"""The weight of each event in a history, for the implicit-feedback models."""

from dataclasses import dataclass

import numpy as np

from recsys_spark.core.interactions import Interactions
from recsys_spark.core.scale import Scale
from recsys_spark.core.stored import Stored


@dataclass(frozen=True)
class Weighting(Stored, kind="weighting"):
    scale: Scale
    disliked: float = 1.0  # the weight of a rating that is not liked
    decay: float | None = None  # an event's weight is exp(-number of later events / decay)
    counts: bool = True  # whether an item that was taken often weighs more

    def rows(self, users: Interactions) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The weights in CSR form, without those that are too small to matter."""
        weights = self.of(users)
        counted = np.abs(weights) > 1e-4
        kept = users.where(counted)
        return kept.indptr, kept.items, weights[counted].astype(np.float32)

    def of(self, users: Interactions) -> np.ndarray:
        if self.scale.rated:
            weights = np.where(self.scale.liked(users.values), np.float32(1), np.float32(self.disliked))
        else:
            weights = np.copysign(np.log2(1 + np.abs(users.values)), users.values)  # one click counts as one
            weights = weights if self.counts else np.sign(weights)
        if self.decay:
            # Events with the same time have no order: each gets the mean weight of the positions that they fill.
            later, tied = users.recency.T.astype(np.float32)
            rate = np.float32(-1 / self.decay)
            weights *= np.exp(np.maximum(rate * later, -30)) * np.expm1(rate * tied) / (tied * np.expm1(rate))
        return weights
