"""A scorer kept only to load format 1 rankers. Training does not use it, as it leaks later events under `next`."""

from dataclasses import dataclass

import numpy as np

from recsys_spark.scoring.scorer import Batch, Scorer
from recsys_spark.scoring.vectors import Encoded, Vectors

ERAS = 64


@dataclass(eq=False)
class Eras(Vectors, kind="eras"):
    """Time is cut into eras of equally many events. An item's vector is its share of each, and a user's is a mix."""

    edges: np.ndarray  # [ERAS + 1] times
    mix: str  # "last": at the last event; "ahead": the next events, at the user's pace; "rest": from then on; "whole"
    because = Scorer.because

    def encode(self, batch: Batch) -> Encoded:
        users, inner = batch.users, self.edges[1:-1]
        last = np.nan_to_num(users.last_time)
        after = np.arange(ERAS) - np.searchsorted(inner, last)[:, None]
        weights = np.exp(-np.abs(after) * 1.5)
        if self.mix == "rest":
            weights = weights + (after >= 0)
        elif self.mix == "ahead":
            recent = users.recency[:, 0] < 10
            lag = users.sums((last[users.row_indices()] - users.times) * recent) / np.maximum(users.sums(recent), 1)
            passed = np.exp(-np.maximum(inner - last[:, None], 0) / (lag[:, None] + 1))
            weights = 0.1 * weights - np.diff(passed, axis=1, prepend=1, append=0)
        elif self.mix == "whole":
            cells = users.row_indices() * ERAS + np.searchsorted(inner, users.times)
            weights = weights + np.bincount(cells, minlength=len(users) * ERAS).reshape(-1, ERAS)
        weights = weights / weights.sum(axis=1, keepdims=True)
        return Encoded(np.where(weights > 1e-9, weights, 0).astype(np.float32), np.zeros(len(users)))
