"""What others picked around the time of a user's last row."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import ndimage

from recsys_spark.data.histories import Histories
from recsys_spark.scoring import topn
from recsys_spark.scoring.item_weights import items_at, places_of
from recsys_spark.scoring.scorer import Batch, Ranked, Scorer

ERAS = 96


@dataclass(eq=False)
class Eras(Scorer):
    """Time is cut into eras of equally many rows. Only the most rated items are counted."""

    edges: np.ndarray
    place: np.ndarray  # int32 [items]: one more than the item's column; 0 if it has none
    shares: np.ndarray  # float32 [columns, eras]: the item's share of the era's rows, smoothed over its neighbours
    whole: bool  # True: over the eras of all the user's rows, not only the last
    per_item: ClassVar[tuple[str, ...]] = ("place",)

    @classmethod
    def count(
        cls,
        rows: Histories,
        head: np.ndarray,
        n_items: int,
    ) -> tuple["Eras", "Eras", "Eras"]:
        """Close to the last row, broadly around it, and over the whole history."""
        edges = np.quantile(rows.times[:: len(rows.times) // 200_000 + 1], np.linspace(0, 1, ERAS + 1)[1:-1])
        place = places_of(head, n_items)
        cells = np.searchsorted(edges, rows.times) * (len(head) + 1) + place[rows.items]
        counts = np.bincount(cells, minlength=ERAS * (len(head) + 1)).reshape(ERAS, -1)[:, 1:].astype(np.float32)
        smoothed = (ndimage.gaussian_filter1d(counts, width, axis=0) for width in (0.7, 4.0))
        near, far = (
            np.ascontiguousarray((each / np.maximum(each.sum(axis=1, keepdims=True), 1)).T) for each in smoothed
        )
        return cls(edges, place, near, False), cls(edges, place, far, False), cls(edges, place, near, True)

    def _eras(self, batch: Batch) -> np.ndarray:
        return np.searchsorted(self.edges, batch.users.last_time)

    def top(self, batch: Batch, n: int) -> Ranked:
        return topn.of_scores(batch, items_at(self.place, len(self.shares)), self.shares.T[self._eras(batch)], n)

    def score(self, batch: Batch, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        users, columns = batch.users, self.place[items] - 1
        if self.whole:
            cells = users.owners() * ERAS + np.searchsorted(self.edges, users.times)
            mix = (
                np.bincount(cells, minlength=len(users) * ERAS).reshape(-1, ERAS) / np.maximum(users.counts, 1)[:, None]
            )
            shares = topn.pair_dots(mix.astype(np.float32), rows, self.shares, columns)
        else:
            shares = self.shares[columns, self._eras(batch)[rows]]
        return np.where(columns >= 0, shares, np.nan)
