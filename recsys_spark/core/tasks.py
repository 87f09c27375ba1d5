"""Running NumPy over a DataFrame's rows, inside Spark's tasks."""

import pickle
import sys
import zipimport
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark import Broadcast, cloudpickle
from pyspark.sql import DataFrame, SparkSession

from recsys_spark.core.threads import one_thread

COMBINED_ROWS = 2_000_000


class _ByValue:
    """Broadcasts use plain pickle, which cannot carry a class defined in a plugin or a notebook."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __reduce__(self) -> tuple:
        arrays: list[pickle.PickleBuffer] = []  # kept apart, so that a worker never holds them twice
        return _loaded, (cloudpickle.dumps(self.value, 5, arrays.append), arrays)


def _loaded(pickled: bytes, arrays: list) -> Any:
    return pickle.loads(pickled, buffers=arrays)


_scope: ContextVar[ExitStack | None] = ContextVar("broadcasts", default=None)


@contextmanager
def releasing_broadcasts() -> Iterator[None]:
    """Destroy on exit what is broadcast inside. No DataFrame from inside may be used afterwards."""
    with ExitStack() as scope:
        scope.callback(_scope.reset, _scope.set(scope))
        yield


def broadcast(spark: SparkSession, value: Any, scope: ExitStack | None = None) -> Broadcast:
    """It lasts until `scope` ends, or else the nearest `releasing_broadcasts`, or else until Spark finds it unused."""
    shared, scope = spark.sparkContext.broadcast(_ByValue(value)), scope or _scope.get()
    if scope:
        scope.callback(released, shared.destroy)
    return shared


def released(release: Callable[[], object]) -> None:
    with suppress(Exception):  # the JVM may have gone, and that error is the one to show
        release()


def forget_zip_importers() -> None:
    """Call this as a task ends. Before each task, a worker rereads pyspark.zip once for every importer that it has
    cached, which takes up to 0.2 s. Importers are made again when they are needed."""
    for path, importer in list(sys.path_importer_cache.items()):
        if isinstance(importer, zipimport.zipimporter):
            del sys.path_importer_cache[path]


def whole_files(spark: SparkSession, patterns: list[str]) -> DataFrame:
    """`path, content`"""
    return spark.read.format("binaryFile").load(patterns).select("path", "content")


@dataclass(frozen=True)
class ParquetFiles:
    """Some columns of a table with lists. The JVM only moves its bytes, as Arrow decodes lists several times faster."""

    files: DataFrame  # from `whole_files`
    columns: list[str]

    @classmethod
    def of(cls, spark: SparkSession, patterns: list[str], columns: list[str]) -> "ParquetFiles":
        return cls(whole_files(spark, patterns), columns)


def _decoded(files: Iterator[pa.RecordBatch], columns: list[str]) -> Iterator[pa.RecordBatch]:
    for content in (each for batch in files for each in batch["content"]):
        yield from pq.ParquetFile(pa.BufferReader(content.as_buffer())).iter_batches(columns=columns, use_threads=False)


def _combined(batches: Iterator[pa.RecordBatch], combine: Callable[[pa.Table], pa.Table]) -> Iterator[pa.RecordBatch]:
    held: list[pa.RecordBatch] = []
    for batch in batches:
        held.append(batch)
        if sum(map(len, held)) > COMBINED_ROWS:
            held = combine(pa.Table.from_batches(held)).to_batches()
            if sum(map(len, held)) > COMBINED_ROWS // 2:
                yield from held
                held = []
    yield from combine(pa.Table.from_batches(held)).to_batches() if held else ()


def mapped(
    rows: DataFrame | ParquetFiles, value: Any, work: Callable[[Any, pa.RecordBatch], Iterator[dict]], columns: str,
    size: int = 4096, combine: Callable[[pa.Table], pa.Table] | None = None,
) -> DataFrame:  # fmt: skip
    """Run `work(value, batch)` single-threaded in each task, on batches of up to `size` rows.

    `value` is broadcast. `work` yields dicts of columns, in the order of the schema string `columns`. `combine` merges
    many of those rows into fewer, before Spark gets them.
    """
    frame, read = (rows.files, rows.columns) if isinstance(rows, ParquetFiles) else (rows, None)
    spark = frame.sparkSession
    shared = broadcast(spark, value)
    large = str(spark.conf.get("spark.sql.execution.arrow.useLargeVarTypes")).lower() == "true"
    wider = {pa.string(): pa.large_string(), pa.binary(): pa.large_binary()} if large else {}

    def as_batch(found: dict) -> pa.RecordBatch:
        arrays = pa.RecordBatch.from_pydict(found).columns
        return pa.RecordBatch.from_arrays([each.cast(wider.get(each.type, each.type)) for each in arrays], list(found))

    def results(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in _decoded(batches, read) if read else batches:
            for start in range(0, len(batch), size):
                yield from map(as_batch, work(shared.value, batch.slice(start, size)))

    def task(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        with one_thread():
            yield from _combined(results(batches), combine) if combine else results(batches)
        forget_zip_importers()

    return frame.mapInArrow(task, columns)  # type: ignore[arg-type]


def collected(rows: DataFrame) -> pa.Table:
    """A small DataFrame as an Arrow table. Spark has `toArrow` only from version 4."""
    from pyspark.sql.pandas.types import to_arrow_schema

    with releasing_broadcasts():
        parts = mapped(rows, None, lambda _, batch: iter([{"batch": [pickle.dumps(batch)]}]), "batch binary", 1 << 20)
        batches = [pickle.loads(row[0]) for row in parts.collect()]
    return pa.Table.from_batches(batches) if batches else to_arrow_schema(rows.schema).empty_table()


def declared(rows: DataFrame, name: str) -> str:
    """A column's entry in a schema string, such as `user_id bigint`."""
    return f"{name} {rows.schema[name].dataType.simpleString()}"
