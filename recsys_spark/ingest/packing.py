"""Events packed by user, as bytes. Spark's cost is per row, and packing leaves later stages far fewer rows."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame

from recsys_spark.core.interactions import offsets
from recsys_spark.core.schema import EVENTS, ITEM_ID, PROBLEM, RATING, TIMESTAMP, USER_ID
from recsys_spark.core.tasks import declared

EVENT = np.dtype([("key", "<u8"), ("value", "<f4"), ("time", "<f8")])
CHUNK = 1 << 20  # rows that a task packs at a time


def item_keys(ids: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """64-bit hashes, which stand for items until they have indices."""
    return pd.util.hash_array(ids.cast(pa.string()).to_numpy(zero_copy_only=False), categorize=False)


def packed(events: DataFrame) -> DataFrame:
    """From `user_id, item_id, rating, timestamp, problem`, three kinds of row, with nulls in the others' columns.

    A piece has `user_id` and some of that user's `events`. An item has `item_id`, once for each task that saw it.
    A bad row has its `problem`. A row with no rating is in no piece.
    """
    kept, chunk_rows = (USER_ID, ITEM_ID, PROBLEM), CHUNK

    def task(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        seen_items = None
        for chunk in _chunks(batches, chunk_rows):
            large = pa.types.is_large_string(chunk[PROBLEM].type)  # under Spark's useLargeVarTypes
            fields = [(name, chunk[name].type) for name in kept] + [
                (EVENTS, pa.large_binary() if large else pa.binary())
            ]
            yield _padded(fields, {PROBLEM: chunk[PROBLEM].drop_null().combine_chunks()})
            if good := chunk.drop([PROBLEM]).drop_null():
                users, items = (good[name].combine_chunks().dictionary_encode() for name in (USER_ID, ITEM_ID))
                yield _padded(fields, {USER_ID: users.dictionary, EVENTS: _pieces(good, users, items)})
                seen_items = (
                    items.dictionary
                    if seen_items is None
                    else pc.unique(pa.concat_arrays([seen_items, items.dictionary]))
                )
        if seen_items is not None:
            yield _padded(fields, {ITEM_ID: seen_items})

    columns = ", ".join([*(declared(events, name) for name in kept), f"{EVENTS} binary"])
    return events.mapInArrow(task, columns)  # type: ignore[arg-type]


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


def _padded(fields: list[tuple[str, pa.DataType]], given: dict[str, pa.Array]) -> pa.RecordBatch:
    length = len(next(iter(given.values())))
    return pa.RecordBatch.from_pydict({name: given.get(name, pa.nulls(length)).cast(kind) for name, kind in fields})


def _pieces(rows: pa.Table, users: pa.DictionaryArray, items: pa.DictionaryArray) -> pa.Array:
    row_indices = users.indices.to_numpy()
    order, events = np.argsort(row_indices, kind="stable"), np.empty(len(row_indices), EVENT)
    events["key"] = item_keys(items.dictionary)[items.indices.to_numpy()[order]]
    events["value"], events["time"] = rows[RATING].to_numpy()[order], rows[TIMESTAMP].to_numpy()[order]
    ends = (offsets(np.bincount(row_indices)) * EVENT.itemsize).astype(np.int32)
    return pa.Array.from_buffers(
        pa.binary(), len(ends) - 1, [None, pa.py_buffer(ends), pa.py_buffer(events.view("u1"))]
    )


def unpacked(pieces: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The offset of each piece, and all their events as one array."""
    _, ends, data = pieces.buffers()
    width = np.int64 if pa.types.is_large_binary(pieces.type) else np.int32
    ends = np.frombuffer(ends, width)[pieces.offset : pieces.offset + len(pieces) + 1]
    return (ends - ends[0]) // EVENT.itemsize, np.frombuffer(data, np.uint8)[ends[0] : ends[-1]].view(EVENT)
