"""The sums behind popularity, by item and slice, so that held-out events can be left out of any count.

An event adds the change that it makes to its pair. So the sums over the oldest slices are those of the pairs that
these slices alone give: a user counts once for an item, and a return counts from its own time on.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.core import events as event_math
from recsys_spark.core import tasks
from recsys_spark.core.interactions import Interactions
from recsys_spark.core.items import DAY, HALF_LIVES, REPEAT_SUMS
from recsys_spark.core.scale import Scale
from recsys_spark.core.schema import ITEM_IDX, SLICE
from recsys_spark.core.tasks import ParquetFiles

_SUMS = "users", "liked", "total", *(f"decayed_{at}" for at in range(len(HALF_LIVES)))


def slice_ends(users: ParquetFiles, parts: int, first_time: float | None) -> list[float]:
    """The last time in each slice. With a shared end, a held-out event would set "now" for the training events."""

    def work(_: None, rows: pa.RecordBatch) -> Iterator[dict]:
        events, ends = Interactions.from_arrow(rows), np.full(parts, first_time)
        counted = events.where(event_math.kinds_of(events) >= event_math.GOAL)
        np.maximum.at(ends, counted.slices, counted.times)
        yield {"ends": [ends]}

    found = [] if first_time is None else tasks.mapped(users, None, work, "ends array<double>", 1 << 16).collect()
    return np.max([row[0] for row in found] or [[0.0] * parts], axis=0).tolist()


def item_totals(
    users: DataFrame | ParquetFiles, scale: Scale, ends: list[float], visit: float | None = None
) -> DataFrame:
    """The sums that `ItemStats.over` adds up. An event of slice s is decayed to the time `ends[s]`.

    With `visit`, the length of a visit in seconds, repeats are counted too. A row with no `user_idx` is a guest's.
    """
    names = _SUMS + (() if visit is None else REPEAT_SUMS)
    columns = [f"{ITEM_IDX} int", f"{SLICE} tinyint", *(f"{name} double" for name in ("first", "last", *names))]
    parts = tasks.mapped(
        users, None, partial(_of_batch, scale, np.array(ends), visit), ", ".join(columns), 1 << 16, _merged
    )
    return parts.groupBy(ITEM_IDX, SLICE).agg(
        F.min("first").alias("first"), F.max("last").alias("last"), *(F.sum(name).alias(name) for name in names)
    )


def _merged(rows: pa.Table) -> pa.Table:
    keys, sums = rows.column_names[:2], rows.column_names[2:]
    how = ["min", "max", *["sum"] * (len(sums) - 2)]
    merged = rows.group_by(keys, use_threads=False).aggregate(list(zip(sums, how, strict=True)))
    return merged.select([*keys, *map("{}_{}".format, sums, how)]).rename_columns(rows.column_names)


def _of_batch(scale: Scale, ends: np.ndarray, visit: float | None, _: None, rows: pa.RecordBatch) -> Iterator[dict]:
    events = Interactions.from_arrow(rows)
    encoded = pa.array(_cells(events)).dictionary_encode()
    cells, cell = encoded.dictionary.to_numpy(), encoded.indices.to_numpy().astype(np.intp)
    now, starts = ends[events.slices], events.pair_starts()
    value, time = event_math.running(events, scale.rated)[1:]
    later = np.flatnonzero(~starts)
    after, before = _terms(value, time, now, scale), _terms(value[later - 1], time[later - 1], now[later], scale)
    sums = [
        np.bincount(cell, new, len(cells)) - np.bincount(cell[later], old, len(cells))
        for new, old in zip(after, before, strict=True)
    ]
    if visit is not None:
        visits = event_math.goal_visits(events, visit)
        first, known = visits.pair_starts(), visits.user_idx[visits.row_indices()] >= 0
        order = np.argsort(cells)
        where = order[np.searchsorted(cells, _cells(visits), sorter=order)]
        sums += [np.bincount(where, each & known, len(cells)) for each in (first, ~first & np.roll(first, 1), ~first)]
    earliest, latest = np.full(len(cells), np.inf), np.full(len(cells), -np.inf)
    np.minimum.at(earliest, cell, events.times)
    np.maximum.at(latest, cell, events.times)
    keys = (cells >> 7).astype(np.int32), (cells & 127).astype(np.int8)
    yield {str(at): column for at, column in enumerate([*keys, earliest, latest, *(each * 1.0 for each in sums)])}


def _cells(events: Interactions) -> np.ndarray:
    return events.items.astype(np.int64) << 7 | events.slices


def _terms(value: np.ndarray, time: np.ndarray, now: np.ndarray, scale: Scale) -> Iterator[np.ndarray]:
    """What pairs with this value and latest time add to each of `_SUMS`. A dislike adds nothing."""
    counted = ~np.isnan(time) & (scale.rated | (value >= 0))
    yield from (counted, counted & scale.liked(value), np.where(counted, value, 0))
    days = np.where(counted, (now - time) / DAY, np.inf).clip(0)
    yield from (np.exp2(days / -half_life) for half_life in HALF_LIVES)
