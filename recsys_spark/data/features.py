"""Per-user features, built in Spark from some slices only."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from recsys_spark.data.histories import COLUMNS, Histories
from recsys_spark.schema import USER_IDX

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def genre_totals(users: Histories, flags: np.ndarray) -> np.ndarray:
    """[users, 2, genres + 1]: the sum and the number of a user's ratings in each genre, and last in all."""
    flags = np.c_[flags, np.ones(len(flags), np.float32)]
    return np.stack([users.matrix(each, len(flags)) @ flags for each in (users.values, np.ones_like(users.values))], 1)


def user_genre_totals(users: "DataFrame", flags: np.ndarray, slices: tuple[int, ...]) -> "DataFrame":
    """`user_idx, totals`: `genre_totals` as float32 bytes. Scoring calls the same function on tonight's rows."""
    from recsys_spark.tasks import mapped

    def add_up(flags: np.ndarray, rows: pa.RecordBatch) -> Iterator[dict]:
        totals = genre_totals(Histories.from_arrow(rows).in_slices(slices), flags)
        yield {USER_IDX: rows[USER_IDX], "totals": [each.tobytes() for each in totals]}

    return mapped(users.select(COLUMNS), flags, add_up, f"{USER_IDX} int, totals binary")
