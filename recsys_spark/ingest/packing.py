"""Events packed by user, as bytes. Spark's cost is per row, and packing leaves later stages far fewer rows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame

from recsys_spark.core import ids
from recsys_spark.core.events import GOAL, RETURN, UNRATED
from recsys_spark.core.interactions import offsets
from recsys_spark.core.schema import (
    COUNT,
    EVENT,
    EVENTS,
    GENRES,
    ITEM_ID,
    ORDER_ID,
    PRICE,
    PROBLEM,
    RATING,
    TALLY,
    TIMESTAMP,
    TITLE,
    USER_ID,
)
from recsys_spark.core.tasks import declared, forget_zip_importers
from recsys_spark.ingest.event_kinds import Kinds, key

CHUNK = 1 << 20  # rows that a task packs at a time
MAX_KINDS = 200  # of a chunk, that are tallied
_FIELDS = [("key", "<u8"), ("value", "<f4"), ("time", "<f8"), ("kind", "u1")]
_OPTIONAL = {ORDER_ID: ("order", "<i8"), PRICE: ("price", "<f4")}


def item_keys(items: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """64-bit hashes, which stand for items until they have indices."""
    texts = ids.without_decimal(ids.as_text(items))
    return pd.util.hash_array(texts.to_numpy(zero_copy_only=False), categorize=False)


@dataclass(frozen=True)
class Packing:
    """How events are packed. Their values are as in the input, as the goal is not known until all are read."""

    roles: tuple[str, ...] = ()  # the input's
    rated: bool = True
    weights: Mapping[str, float | None] = field(default_factory=dict)  # of every known kind; its position is packed
    kinds: Kinds | None = None  # those in the input, once it is read
    keeps_kinds: bool = False  # whether some event is not of the goal's kind

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(_FIELDS + [each for role, each in _OPTIONAL.items() if role in self.roles])

    @property
    def stored_fields(self) -> list[str]:
        return [name for name in self.dtype.names or () if name != "kind" or self.keeps_kinds]

    def packed(self, events: DataFrame) -> DataFrame:
        """From typed events to four kinds of row, with nulls in the others' columns. A row with no rating is left out.

        A piece has `user_id` (null for guests) and some of that user's `events`. An item has `item_id`, any `title`
        and `genres`, and a `count` of events. A `tally` names something counted, with its `count`. A bad row has its
        `problem`.
        """
        kept = USER_ID, ITEM_ID, PROBLEM, *(name for name in (TITLE, GENRES) if name in events.columns)
        chunk_rows = CHUNK

        def task(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for chunk in _chunks(batches, chunk_rows):
                text = chunk[PROBLEM].type  # large under Spark's useLargeVarTypes
                binary = pa.large_binary() if pa.types.is_large_string(text) else pa.binary()
                fields = {name: chunk[name].type for name in kept} | {EVENTS: binary, TALLY: text, COUNT: pa.int64()}
                for given in self._rows_of(chunk, kept[3:]):
                    length = len(next(iter(given.values())))
                    columns = {name: given.get(name, pa.nulls(length)).cast(kind) for name, kind in fields.items()}
                    yield from pa.table(columns).to_batches()
            forget_zip_importers()

        columns = [*(declared(events, name) for name in kept), f"{EVENTS} binary", f"{TALLY} string", f"{COUNT} long"]
        return events.mapInArrow(task, ", ".join(columns))  # type: ignore[arg-type]

    def _rows_of(self, chunk: pa.Table, described_by: tuple[str, ...]) -> Iterator[dict]:
        yield {PROBLEM: chunk[PROBLEM].drop_null()}
        good, tallies = chunk.drop([PROBLEM]), dict[str, int]()
        good = good.filter(good[RATING].is_valid()) if good[RATING].null_count else good
        if EVENT in good.column_names and len(good):
            kinds = good[EVENT].combine_chunks().dictionary_encode()
            names, at = kinds.dictionary.to_pylist(), kinds.indices.to_numpy()
            tallies |= {f"kind:{name}": n for name, n in zip(names[:MAX_KINDS], np.bincount(at).tolist(), strict=False)}
            known = {name: position for position, name in enumerate(self.weights) if self.weights[name] != 0}
            codes = np.array([known.get(key(name), -1) for name in names])[at]
            good = good.drop([EVENT]).append_column(EVENT, pa.array(codes)).filter(codes >= 0)
        if len(good):
            users = good[USER_ID].combine_chunks().dictionary_encode(null_encoding="encode")
            items = good[ITEM_ID].combine_chunks().dictionary_encode()
            yield {USER_ID: users.dictionary, EVENTS: self._pieces(good, users, items)}
            if described_by:
                groups = good.group_by([ITEM_ID, *described_by]).aggregate([(RATING, "count")])
                yield {name: groups[name] for name in (ITEM_ID, *described_by)} | {COUNT: groups[f"{RATING}_count"]}
            else:
                yield {ITEM_ID: items.dictionary}
            tallies |= {"events": len(good), "guests": good[USER_ID].null_count}
            for role, found in ((USER_ID, users.dictionary), (ITEM_ID, items.dictionary)):
                if ids.is_text(found.type):
                    for spelling, form in (("plain", ids.PLAIN), ("decimal", ids.DECIMAL)):
                        tallies[f"{spelling} {role}"] = pc.sum(pc.match_substring_regex(found, form)).as_py() or 0
        yield {TALLY: pa.array(list(tallies), pa.string()), COUNT: pa.array(list(tallies.values()), pa.int64())}

    def _pieces(self, rows: pa.Table, users: pa.DictionaryArray, items: pa.DictionaryArray) -> pa.Array:
        row_indices = users.indices.to_numpy()
        order, events = np.argsort(row_indices, kind="stable"), np.zeros(len(row_indices), self.dtype)
        events["key"] = item_keys(items.dictionary)[items.indices.to_numpy()[order]]
        fields = {RATING: "value", TIMESTAMP: "time", EVENT: "kind"} | {
            role: each[0] for role, each in _OPTIONAL.items()
        }
        for role in filter(fields.__contains__, rows.column_names):
            events[fields[role]] = rows[role].to_numpy()[order]
        ends = (offsets(np.bincount(row_indices)) * events.itemsize).astype(np.int32)
        return pa.Array.from_buffers(
            pa.binary(), len(ends) - 1, [None, pa.py_buffer(ends), pa.py_buffer(events.view("u1"))]
        )

    def unpacked(self, pieces: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        """The offset of each piece, and all their events as one array, with the kinds and values that are stored."""
        _, ends, data = pieces.buffers()
        width = np.int64 if pa.types.is_large_binary(pieces.type) else np.int32
        ends = np.frombuffer(ends, width)[pieces.offset : pieces.offset + len(pieces) + 1]
        signed = np.dtype([(name, "i1" if name == "kind" else kind) for name, kind in self.dtype.descr])  # type: ignore[misc]
        events = np.frombuffer(data, np.uint8)[ends[0] : ends[-1]].view(signed)
        if self.keeps_kinds or self.kinds:
            events = events.copy()
            events["kind"], events["value"] = self._as_stored(events["kind"].astype(np.uint8), events["value"])
        return (ends - ends[0]) // signed.itemsize, events

    def _as_stored(self, positions: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.rated:
            return np.where(np.isnan(values), UNRATED, GOAL), np.nan_to_num(values)
        kinds, weights = np.zeros(len(values), np.int8), np.ones(len(values))
        if self.kinds:
            kinds = np.array([self.kinds.codes.get(name, GOAL) for name in self.weights])[positions]
            weights = np.array([self.kinds.weights.get(name, 0.0) for name in self.weights])[positions]
        counts = np.where((kinds > GOAL) & (values == 0), 1, np.abs(values))  # a view has no quantity
        return np.where((kinds == GOAL) & (values < 0), RETURN, kinds), counts * weights


def _chunks(batches: Iterator[pa.RecordBatch], wanted: int) -> Iterator[pa.Table]:
    held: list[pa.RecordBatch] = []
    rows = size = 0
    for batch in batches:
        held.append(batch)
        rows, size = rows + len(batch), size + batch.get_total_buffer_size()
        if rows >= wanted or size >= 128 * wanted:
            yield pa.Table.from_batches(held)
            held, rows, size = [], 0, 0
    if held:
        yield pa.Table.from_batches(held)
