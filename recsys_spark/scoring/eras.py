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
    shares: np.ndarray  # float32 [eras, columns]: the item's share of the era's rows, smoothed over its neighbours
    per_item: ClassVar[tuple[str, ...]] = ("place",)

    @classmethod
    def count(cls, rows: Histories, head: np.ndarray, n_items: int, widths: tuple[float, ...]) -> list["Eras"]:
        """One scorer for each width of smoothing, in eras."""
        edges = np.quantile(rows.times[:: len(rows.times) // 200_000 + 1], np.linspace(0, 1, ERAS + 1)[1:-1])
        place = places_of(head, n_items)
        cells = np.searchsorted(edges, rows.times) * (len(head) + 1) + place[rows.items]
        counts = np.bincount(cells, minlength=ERAS * (len(head) + 1)).reshape(ERAS, -1)[:, 1:].astype(np.float32)
        smoothed = (ndimage.gaussian_filter1d(counts, width, axis=0) for width in widths)
        return [cls(edges, place, each / np.maximum(each.sum(axis=1, keepdims=True), 1)) for each in smoothed]

    def _eras(self, batch: Batch) -> np.ndarray:
        return np.searchsorted(self.edges, batch.users.last_time)

    def top(self, batch: Batch, n: int) -> Ranked:
        return topn.of_scores(batch, items_at(self.place, self.shares.shape[1]), self.shares[self._eras(batch)], n)

    def score(self, batch: Batch, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        return np.where(self.place[items] > 0, self.shares[self._eras(batch)[rows], self.place[items] - 1], np.nan)
