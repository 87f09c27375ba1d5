"""Per-user features, built in Spark from some slices only."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from recsys_spark.core.events import as_pairs
from recsys_spark.core.interactions import COLUMNS, Interactions
from recsys_spark.core.schema import KINDS, USER_IDX
from recsys_spark.core.stored import Stored

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def genre_totals(users: Interactions, flags: np.ndarray) -> np.ndarray:
    """[users, 2, genres + 1]: the sum and count of a user's ratings per genre; the last column is over all items."""
    flags = np.c_[flags, np.ones(len(flags), np.float32)]
    return np.stack([users.matrix(each, len(flags)) @ flags for each in (users.values, np.ones_like(users.values))], 1)


def user_genre_totals(users: "DataFrame", flags: np.ndarray, slices: tuple[int, ...]) -> "DataFrame":
    """`user_idx, totals`: `genre_totals` as float32 bytes. Scoring calls the same function on the current data."""
    from recsys_spark.core.tasks import mapped

    def add_up(flags: np.ndarray, rows: pa.RecordBatch) -> Iterator[dict]:
        totals = genre_totals(as_pairs(Interactions.from_arrow(rows).in_slices(slices), rated=True), flags)
        yield {USER_IDX: rows[USER_IDX], "totals": [each.tobytes() for each in totals]}

    return mapped(
        users.select(*(name for name in (*COLUMNS, KINDS) if name in users.columns)),
        flags,
        add_up,
        f"{USER_IDX} int, totals binary",
    )


SMOOTHING = 4.0  # each mean is smoothed with this many pseudo-ratings


@dataclass(frozen=True)
class TowerFeatures(Stored, kind="tower_features"):
    """Features are made from sums and counts, so that an event's own rating can be taken out of them."""

    genres: tuple[str, ...]
    mean: float
    year: float  # stands in where the year is unknown

    def of_users(self, totals: np.ndarray) -> np.ndarray:
        sums, counts = totals[:, 0], totals[:, 1]
        overall = (sums[:, -1:] + SMOOTHING * self.mean) / (counts[:, -1:] + SMOOTHING)
        by_genre = (sums[:, :-1] + SMOOTHING * overall) / (counts[:, :-1] + SMOOTHING)
        return np.c_[by_genre - overall, overall].astype(np.float32)

    def of_items(self, flags: np.ndarray, year: np.ndarray, total: np.ndarray, count: np.ndarray) -> np.ndarray:
        mean = (total + SMOOTHING * self.mean) / (count + SMOOTHING)
        return np.c_[flags, np.nan_to_num(year, nan=self.year), mean].astype(np.float32)
