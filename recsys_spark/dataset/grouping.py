"""From packed events to the dataset's tables: one row for each user, and one for each event of a guest."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.core import schema, tasks
from recsys_spark.core.errors import InputError
from recsys_spark.core.events import GOAL, RETURN, UNRATED
from recsys_spark.core.interactions import Interactions, as_lists, from_pair_keys, offsets, pair_keys
from recsys_spark.core.schema import DISTINCT_EVENTS, EVENTS, INPUT_EVENTS, PAIRS, USER_ID, USER_IDX
from recsys_spark.ingest.packing import Packing, item_keys

Splitter = Callable[[Interactions], np.ndarray]  # gives each event's slice
_LISTS = {schema.ITEMS: "int", schema.VALUES: "float", schema.TIMES: "double", schema.SLICES: "tinyint"}
_OPTIONAL = {"kind": (schema.KINDS, "tinyint"), "order": (schema.ORDERS, "bigint"), "price": (schema.PRICES, "float")}


def in_order(pairs: np.ndarray, events: np.ndarray, rated: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sort events by pair and time, and merge those that differ only in value: by the highest rating, or the sum.

    Returns their pairs, the events, and the pairs of the exact copies among those given.
    """
    order = np.argsort(pairs)
    pairs, events = pairs[order], events[order]
    same = np.append(False, pairs[1:] == pairs[:-1])
    if not same.any():
        return pairs, events, pairs[:0]
    # Only the events of repeated pairs need the slow sort. At one time, a return comes after its purchase.
    at = np.flatnonzero(same | np.roll(same, -1))
    repeated, identity = (
        events[at],
        [name for name in ("price", "order", "kind", "time") if name in (events.dtype.names or ())],
    )
    keys = (-repeated[name] if name == "kind" else repeated[name] for name in ("value", *identity))
    events[at] = repeated[np.lexsort((*keys, pairs[at]))]
    for name in identity:
        bits = np.ascontiguousarray(events[name]).view(f"u{events[name].itemsize}")  # so that NaN equals NaN
        same[1:] &= bits[1:] == bits[:-1]
    values, starts = events["value"], np.flatnonzero(~same)
    copies, merged = pairs[same & (values == np.roll(values, 1))], events[starts]
    merged["value"] = (np.maximum if rated else np.add).reduceat(values, starts, dtype=np.float64)
    return pairs[starts], merged, copies


class Grouping:
    def __init__(self, packing: Packing, item_ids: pa.ChunkedArray, rated: bool, splitter: Splitter) -> None:
        """`item_ids[i]` is item i's ID."""
        self.packing, self.rated, self.splitter = packing, rated, splitter
        self.keys = pd.Index(item_keys(item_ids))
        if not self.keys.is_unique:  # about one catalogue in a million, at the largest size allowed
            clashing = ", ".join(map(str, item_ids.filter(self.keys.duplicated(False)).to_pylist()))
            raise InputError(f"the item IDs {clashing} have the same hash; rename one")
        self.optional = {field: column for field, column in _OPTIONAL.items() if field in packing.stored_fields}
        self.types = _LISTS | dict(self.optional.values())

    def _items(self, events: np.ndarray) -> np.ndarray:
        items = self.keys.get_indexer(events["key"])
        assert (items >= 0).all()
        return items

    def _lists(self, user_idx: np.ndarray, indptr: np.ndarray, items: np.ndarray, events: np.ndarray) -> dict:
        values, times, *others = (np.ascontiguousarray(events[name]) for name in ("value", "time", *self.optional))
        found = Interactions(user_idx, indptr, items, values, times, np.zeros(len(items), np.int8))
        lists = as_lists(indptr, items, values, times, self.splitter(found).astype(np.int8), *others)
        return dict(zip(self.types, lists, strict=True))

    def _declared(self) -> list[str]:
        return [f"{name} array<{kind}>" for name, kind in self.types.items()]

    def _users(self, rows: pa.RecordBatch) -> Iterator[dict]:
        starts, events = self.packing.unpacked(rows[EVENTS].flatten())
        sizes = np.diff(starts[offsets(rows[EVENTS].value_lengths().to_numpy())]).astype(np.int64)
        pairs = pair_keys(np.repeat(np.arange(len(rows)), sizes), self._items(events))
        pairs, events, copies = in_order(pairs, events, self.rated)
        lists = self._lists(rows[USER_IDX].to_numpy(), *from_pair_keys(pairs, len(rows)), events)
        n_copies, n_pairs = (
            np.bincount(each >> 32, minlength=len(rows)) for each in (copies, pairs[np.diff(pairs, prepend=-1) != 0])
        )
        counts = {INPUT_EVENTS: sizes, DISTINCT_EVENTS: sizes - n_copies, PAIRS: n_pairs}
        attributes = {name: rows[name] for name in rows.schema.names if name.startswith(schema.ATTRIBUTE)}
        yield {USER_IDX: rows[USER_IDX], USER_ID: rows[USER_ID]} | lists | counts | attributes

    def by_user(self, pieces: DataFrame, users: DataFrame, partitions: int) -> DataFrame:
        """`user_idx, user_id`, the parallel lists and three counts. `users` is the ID map, with any attributes."""
        grouped = pieces.repartition(partitions, USER_ID).groupBy(USER_ID).agg(F.collect_list(EVENTS).alias(EVENTS))
        rows = grouped.join(users.repartition(partitions, USER_ID).hint("shuffle_hash"), USER_ID)
        counts = (f"{name} long" for name in (INPUT_EVENTS, DISTINCT_EVENTS, PAIRS))
        made = [f"{USER_IDX} int", tasks.declared(rows, USER_ID), *self._declared(), *counts]
        made += [tasks.declared(rows, name) for name in rows.columns if name.startswith(schema.ATTRIBUTE)]
        return tasks.mapped(rows, self, Grouping._users, ", ".join(made), 1024)

    def _guests(self, rows: pa.RecordBatch) -> Iterator[dict]:
        events = self.packing.unpacked(rows[EVENTS])[1]
        events = events[~np.isin(events["kind"], (RETURN, UNRATED))]  # whose purchase it cancels is unknown
        nobody, items = np.full(len(events), -1, np.int32), self._items(events).astype(np.int32)
        yield {USER_IDX: nobody} | self._lists(nobody, np.arange(len(events) + 1), items, events)

    def of_guests(self, pieces: DataFrame) -> DataFrame:
        """Rows like the users', each with one event and the index -1. An item counts once in an order."""
        rows = tasks.mapped(pieces, self, Grouping._guests, ", ".join([f"{USER_IDX} int", *self._declared()]), 1)
        if schema.ORDERS not in self.types:
            return rows
        kind = F.col(schema.KINDS)[0] if schema.KINDS in self.types else F.lit(GOAL)
        in_order = F.col(schema.ORDERS)[0] != 0
        first = F.min(F.struct(schema.TIMES, *(name for name in rows.columns if name != schema.TIMES)))
        lines = rows.where(in_order).groupBy(schema.ORDERS, schema.ITEMS, kind.alias("kind")).agg(first.alias("line"))
        return lines.select("line.*").unionByName(rows.where(~in_order))
