"""What others picked at about the time that a user's next rows will fall in."""

from dataclasses import dataclass

import numpy as np

from recsys_spark.data.histories import Histories
from recsys_spark.scoring.scorer import Batch, Scorer
from recsys_spark.scoring.vectors import Encoded, Vectors

ERAS = 64
MAX_ITEMS = 20_000  # those with the largest share of some era; a flat tail of rare items could not be pruned


@dataclass(eq=False)
class Eras(Vectors):
    """Time is cut into eras of equally many rows. An item's vector is its share of each, and a user's is a mix."""

    edges: np.ndarray  # [ERAS + 1] times
    mix: str  # "last": at the last row; "ahead": the next rows, at the user's pace; "rest": from then on; "whole"
    because = Scorer.because

    @classmethod
    def count(cls, rows: Histories, n_items: int, *mixes: str) -> list["Eras"]:
        edges = np.quantile(rows.times[:: len(rows.times) // 200_000 + 1], np.linspace(0, 1, ERAS + 1))
        cells = rows.items.astype(np.int64) * ERAS + np.searchsorted(edges[1:-1], rows.times)
        counts = np.bincount(cells, minlength=n_items * ERAS).reshape(-1, ERAS).astype(np.float32)
        shares, known = counts / np.maximum(counts.sum(axis=0), 1), counts.any(axis=1)
        known[np.argsort(-shares.max(axis=1), kind="stable")[MAX_ITEMS:]] = False
        return [cls(shares, known, edges, mix) for mix in mixes]

    def encode(self, batch: Batch) -> Encoded:
        users, inner = batch.users, self.edges[1:-1]
        last = np.nan_to_num(users.last_time)
        after = np.arange(ERAS) - np.searchsorted(inner, last)[:, None]
        weights = np.exp(-np.abs(after) * 1.5)
        if self.mix == "rest":
            weights = weights + (after >= 0)
        elif self.mix == "ahead":
            recent = users.recency[:, 0] < 10
            lag = users.sums((last[users.owners()] - users.times) * recent) / np.maximum(users.sums(recent), 1)
            passed = np.exp(-np.maximum(inner - last[:, None], 0) / (lag[:, None] + 1))
            weights = 0.1 * weights - np.diff(passed, axis=1, prepend=1, append=0)
        elif self.mix == "whole":
            cells = users.owners() * ERAS + np.searchsorted(inner, users.times)
            weights = weights + np.bincount(cells, minlength=len(users) * ERAS).reshape(-1, ERAS)
        weights = weights / weights.sum(axis=1, keepdims=True)
        return Encoded(np.where(weights > 1e-9, weights, 0).astype(np.float32), np.zeros(len(users)))
