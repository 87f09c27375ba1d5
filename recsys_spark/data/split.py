"""Splits, as numbered slices: 0 is the test rows, 1 validation, and the rest training.

The training rows go on being cut the same way (2, 3, ...), so a model that needs held-out rows of its own, and
cross-validation, get slices shaped like the test. A slice depends on the row and the seed, never on partitioning.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from pandas.util import hash_array
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark import tasks
from recsys_spark.data.histories import Histories, pair_keys
from recsys_spark.data.packing import unpacked
from recsys_spark.data.scale import Scale
from recsys_spark.schema import EVENTS, TIMESTAMP, USER_ID

CUT_SAMPLE = 200_000


def _hashes(users: Histories, seed: int) -> np.ndarray:
    pairs = pair_keys(users.user_idx[users.owners()], users.items)
    return hash_array(hash_array(pairs) + np.uint64(seed))


def at_random(users: Histories, parts: int, seed: int) -> np.ndarray:
    return _hashes(users, seed) % np.uint64(parts)


def by_next(users: Histories, parts: int, holdout: int, seed: int) -> np.ndarray:
    """Each slice takes the last `holdout` rows of every user who has twice as many left."""
    owners, block = users.owners(), np.empty(len(users.items), np.int64)
    newest_first = np.lexsort((_hashes(users, seed), -users.times, owners))
    block[newest_first] = (np.arange(len(owners)) - users.indptr[owners]) // holdout
    return np.where(users.counts[owners] >= (block + 2) * holdout, np.minimum(block, parts - 1), parts - 1)


def by_time(users: Histories, cuts: list[float]) -> np.ndarray:
    """`cuts` falls: slice 0 is everything after `cuts[0]`. With no cuts, every row is in slice 0."""
    return len(cuts) - np.searchsorted(cuts[::-1], users.times)


def time_cuts(pieces: DataFrame, parts: int, n_rows: int) -> list[float]:
    """Exact quantiles of a sample taken by hash. Spark's approximate ones depend on partitioning."""

    def work(one_in: int, rows: pa.RecordBatch) -> Iterator[dict]:
        events = unpacked(rows[EVENTS])[1]
        drawn = (hash_array(events["time"]) ^ events["key"]) % np.uint64(one_in) == 0
        yield {TIMESTAMP: [events["time"][drawn]]}

    lists = tasks.mapped(pieces.select(EVENTS), -(-n_rows // CUT_SAMPLE), work, f"{TIMESTAMP} array<double>").collect()
    sample = np.concatenate([row[0] for row in lists])
    return np.quantile(sample if len(sample) else [0.0], 1 - np.arange(1, parts) / parts).tolist()


def returning_users(pieces: DataFrame, cuts: list[float], scale: Scale) -> int:
    """Users who like something in the validation period and were known before it."""

    def work(_: None, rows: pa.RecordBatch) -> Iterator[dict]:
        starts, events = unpacked(rows[EVENTS])
        known = events["time"] <= cuts[1]
        judged = ~known & (events["time"] <= cuts[0]) & scale.liked(events["value"])
        yield {USER_ID: rows[USER_ID]} | {
            name: np.logical_or.reduceat(flags, starts[:-1]) for name, flags in (("known", known), ("judged", judged))
        }

    flags = tasks.mapped(pieces, None, work, f"{tasks.declared(pieces, USER_ID)}, known boolean, judged boolean")
    return flags.groupBy(USER_ID).agg((F.max("known") & F.max("judged")).alias("back")).where("back").count()
