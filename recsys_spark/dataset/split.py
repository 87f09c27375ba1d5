"""Splits, as numbered slices: 0 is test, 1 validation, and the rest training.

The training events are sliced the same way (2, 3, ...), so cross-validation, and a model that needs held-out events of
its own, get slices shaped like the test. A slice depends on the event and the seed, never on partitioning.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa
from pandas.util import hash_array
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.core import tasks
from recsys_spark.core.errors import InputError
from recsys_spark.core.events import GOAL
from recsys_spark.core.interactions import Interactions, pair_keys
from recsys_spark.core.scale import Scale
from recsys_spark.core.schema import EVENTS, TIMESTAMP, USER_ID
from recsys_spark.core.settings import Split
from recsys_spark.dataset.holdout import VISIT
from recsys_spark.ingest.event_log import Staged
from recsys_spark.ingest.packing import Packing

CUT_SAMPLE = 200_000
MAX_FOLDS = 4
FEWEST_RETURNS = 50  # with fewer, validation on later days is mostly noise


def _hashes(users: Interactions, seed: int) -> np.ndarray:
    pairs = pair_keys(users.user_idx[users.row_indices()], users.items)
    return hash_array(hash_array(pairs) + np.uint64(seed))


def at_random(users: Interactions, parts: int, seed: int) -> np.ndarray:
    """The events of a pair share a slice."""
    return _hashes(users, seed) % np.uint64(parts)


def by_next(users: Interactions, parts: int, holdout: int, seed: int) -> np.ndarray:
    """Each slice takes the last `holdout` events of every user who has twice as many left."""
    row_indices, block = users.row_indices(), np.empty(len(users.items), np.int64)
    newest_first = np.lexsort((-np.arange(len(block)), _hashes(users, seed), -users.times, row_indices))
    block[newest_first] = (np.arange(len(row_indices)) - users.indptr[row_indices]) // holdout
    return np.where(users.counts[row_indices] >= (block + 2) * holdout, np.minimum(block, parts - 1), parts - 1)


def by_time(users: Interactions, cuts: list[float]) -> np.ndarray:
    """`cuts` is descending: slice 0 is everything after `cuts[0]`. With no cuts, every event is in slice 0."""
    return len(cuts) - np.searchsorted(cuts[::-1], users.times)


def time_cuts(pieces: DataFrame, packing: Packing, parts: int, n_rows: int) -> list[float]:
    """Exact quantiles of a sample taken by hash. Spark's approximate ones depend on partitioning."""

    def work(one_in: int, rows: pa.RecordBatch) -> Iterator[dict]:
        events = packing.unpacked(rows[EVENTS])[1]
        drawn = (hash_array(events["time"]) ^ events["key"]) % np.uint64(one_in) == 0
        yield {TIMESTAMP: [events["time"][drawn]]}

    lists = tasks.mapped(pieces.select(EVENTS), -(-n_rows // CUT_SAMPLE), work, f"{TIMESTAMP} array<double>").collect()
    sample = np.concatenate([row[0] for row in lists])
    return np.quantile(sample if len(sample) else [0.0], 1 - np.arange(1, parts) / parts, method="lower").tolist()


def returning_users(pieces: DataFrame, packing: Packing, cuts: list[float], scale: Scale) -> tuple[int, list[int]]:
    """How many users can be evaluated: those who like something in a validation period, and were known by then.

    Returns the count for slice 1 of users known before it, and for each of slices 1, 2, ... the count of users who
    like something in it on a visit after their first.
    """
    periods = range(1, min(MAX_FOLDS, len(cuts) // 2) + 1)

    def work(_: None, rows: pa.RecordBatch) -> Iterator[dict]:
        starts, events = packing.unpacked(rows[EVENTS])
        times, liked = events["time"], scale.liked(events["value"]) & (events["kind"] == GOAL)
        found = {USER_ID: rows[USER_ID], "first": np.minimum.reduceat(times, starts[:-1])}
        for at in periods:
            inside = liked & (times > cuts[at]) & (times <= cuts[at - 1])
            found[f"last_{at}"] = np.maximum.reduceat(np.where(inside, times, -np.inf), starts[:-1])
        yield found

    lasts = [f"last_{at}" for at in periods]
    columns = ", ".join([tasks.declared(pieces, USER_ID), *(f"{name} double" for name in ("first", *lasts))])
    users = (
        tasks.mapped(pieces, None, work, columns)
        .groupBy(USER_ID)
        .agg(F.min("first").alias("first"), *(F.max(name).alias(name) for name in lasts))
    )
    known, *later = users.select(
        F.count_if((F.col("first") <= cuts[1]) & (F.col(lasts[0]) > cuts[1])),
        *(F.count_if(F.col(name) >= F.col("first") + VISIT) for name in lasts),
    ).collect()[0]
    return known, later


@dataclass(frozen=True)
class Plan:
    """How a dataset is split."""

    kind: str
    cuts: list[float] = field(default_factory=list)  # for `time`; descending
    folds: int = 1  # validation pools slices 1 to `folds`, each predicted from the slices before it
    later_visits: bool = False  # see holdout.py
    note: str | None = None  # why this split was chosen, where a user should know

    def splitter(self, settings: Split, seed: int) -> Callable[[Interactions], np.ndarray]:
        if self.kind == "next":  # a guest's one event is never held out
            return partial(by_next, parts=settings.parts, holdout=settings.holdout, seed=seed)
        if self.kind == "random":
            return partial(at_random, parts=settings.parts, seed=seed)
        return partial(by_time, cuts=self.cuts)


def choose(staged: Staged, settings: Split) -> Plan:
    """Choose the split. With timestamps the default is `time`, or `next` if hardly anyone returns on a later day."""
    timed = staged.first_time != staged.last_time
    if settings.kind == "time" and not timed:
        raise InputError("--split time needs timestamps that differ; use --split random")
    if settings.kind in ("random", "next") or not timed:
        return Plan(settings.kind or "random")
    cuts = time_cuts(staged.pieces, staged.packing, settings.parts, staged.rows)
    known, later = returning_users(staged.pieces, staged.packing, cuts, staged.scale)
    if known >= settings.min_returning_users:
        return Plan("time", cuts)
    if sum(later) < FEWEST_RETURNS:
        if settings.kind == "time":
            return Plan("time", cuts)
        note = (
            f"Hardly anyone returns on a later day ({sum(later)} returns to validate on), so models are chosen by "
            "each user's last few events. Those are often from one session, so the metrics overstate the quality of "
            "a nightly list."
        )
        return Plan("next", note=note)
    folds = min(int(np.searchsorted(np.cumsum(later), settings.min_returning_users)) + 1, len(later))
    note = (
        f"Few users return in one period ({known}), so validation pools {sum(later[:folds])} returns on a later day "
        f"from {folds} period(s)."
    )
    return Plan("time", cuts, folds, True, note)
