"""From packed events to the dataset's table: one row for each user, with one entry for each item."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.core import tasks
from recsys_spark.core.errors import InputError
from recsys_spark.core.interactions import COLUMNS, Interactions, as_lists, from_pair_keys, offsets, pair_keys
from recsys_spark.core.schema import DISTINCT_EVENTS, EVENTS, INPUT_EVENTS, USER_ID, USER_IDX
from recsys_spark.ingest.packing import item_keys, unpacked

Splitter = Callable[[Interactions], np.ndarray]  # gives each event's slice
_LISTS = dict(zip(COLUMNS[1:], ("int", "float", "double", "tinyint"), strict=True))


def merge_repeats(events: Interactions, rated: bool) -> Interactions:
    """One event per pair. The latest rating wins, or the highest if times tie; counts and clicks are summed."""
    pairs = pair_keys(events.row_indices(), events.items)
    order = np.argsort(pairs)
    pairs, values, times = pairs[order], events.values[order], events.times[order]
    starts = np.flatnonzero(np.diff(pairs, prepend=-1))
    if len(starts) < len(pairs):
        latest = np.maximum.reduceat(times, starts)
        if rated:
            counted = times == np.repeat(latest, np.diff(starts, append=len(pairs)))
            values = np.maximum.reduceat(np.where(counted, values, -np.inf), starts)
        else:
            values = np.add.reduceat(values, starts, dtype=np.float64).astype(np.float32)
        pairs, times = pairs[starts], latest
    return Interactions(
        events.user_idx, *from_pair_keys(pairs, len(events)), values, times, events.slices[: len(pairs)]
    )


def distinct_events(events: Interactions, pairs: Interactions) -> np.ndarray:
    """Each user's number of events, counting copies with the same item, time and value once."""
    if len(pairs.items) == len(events.items):
        return events.counts
    columns = {"pair": pair_keys(events.row_indices(), events.items), "time": events.times, "value": events.values}
    return events.sums(~pd.DataFrame(columns).duplicated().to_numpy()).astype(np.int64)


def by_user(
    pieces: DataFrame, users: DataFrame, item_ids: pa.ChunkedArray, rated: bool, splitter: Splitter, partitions: int
) -> DataFrame:
    """`user_idx, user_id`, four parallel lists and two counts. `users` is the ID map, and `item_ids[i]` item i's ID."""
    keys = pd.Index(item_keys(item_ids))
    if not keys.is_unique:  # about one catalogue in a million, at the largest size allowed
        clashing = ", ".join(map(str, item_ids.filter(keys.duplicated(False)).to_pylist()))
        raise InputError(f"the item IDs {clashing} have the same hash; rename one")

    def work(keys: pd.Index, rows: pa.RecordBatch) -> Iterator[dict]:
        starts, events = unpacked(rows[EVENTS].flatten())
        indptr = starts[offsets(rows[EVENTS].value_lengths().to_numpy())].astype(np.int64)
        items = keys.get_indexer(events["key"])
        assert items.min() >= 0
        columns = items, events["value"], events["time"], np.zeros(len(items), np.int8)
        raw = Interactions(rows[USER_IDX].to_numpy(), indptr, *columns)
        found = merge_repeats(raw, rated)
        lists = as_lists(found.indptr, found.items, found.values, found.times, splitter(found).astype(np.int8))
        counts = {INPUT_EVENTS: raw.counts, DISTINCT_EVENTS: distinct_events(raw, found)}
        yield {USER_IDX: rows[USER_IDX], USER_ID: rows[USER_ID]} | dict(zip(_LISTS, lists, strict=True)) | counts

    grouped = pieces.repartition(partitions, USER_ID).groupBy(USER_ID).agg(F.collect_list(EVENTS).alias(EVENTS))
    rows = grouped.join(users.repartition(partitions, USER_ID).hint("shuffle_hash"), USER_ID)
    lists = (f"{name} array<{kind}>" for name, kind in _LISTS.items())
    made = [f"{USER_IDX} int", tasks.declared(rows, USER_ID), *lists, f"{INPUT_EVENTS} long", f"{DISTINCT_EVENTS} long"]
    return tasks.mapped(rows, keys, work, ", ".join(made), 1024)
