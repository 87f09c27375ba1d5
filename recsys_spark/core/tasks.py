"""Running NumPy over a DataFrame's rows, inside Spark's tasks."""

import pickle
import sys
import zipimport
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from typing import Any

import pyarrow as pa
from pyspark import Broadcast, cloudpickle
from pyspark.sql import DataFrame, SparkSession

from recsys_spark.core.threads import one_thread


class _ByValue:
    """Broadcasts use plain pickle, which cannot carry a class defined in a plugin or a notebook."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __reduce__(self) -> tuple:
        return pickle.loads, (cloudpickle.dumps(self.value),)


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


def mapped(
    rows: DataFrame, value: Any, work: Callable[[Any, pa.RecordBatch], Iterator[dict]], columns: str, size: int = 4096
) -> DataFrame:
    """Run `work(value, batch)` single-threaded in each task, on batches of up to `size` rows.

    `value` is broadcast. `work` yields dicts of columns, in the order of the schema string `columns`.
    """
    spark = rows.sparkSession
    shared = broadcast(spark, value)
    large = str(spark.conf.get("spark.sql.execution.arrow.useLargeVarTypes")).lower() == "true"
    wider = {pa.string(): pa.large_string(), pa.binary(): pa.large_binary()} if large else {}

    def as_batch(found: dict) -> pa.RecordBatch:
        arrays = pa.RecordBatch.from_pydict(found).columns
        return pa.RecordBatch.from_arrays([each.cast(wider.get(each.type, each.type)) for each in arrays], list(found))

    def task(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        with one_thread():
            for batch in batches:
                for start in range(0, len(batch), size):
                    yield from map(as_batch, work(shared.value, batch.slice(start, size)))
        forget_zip_importers()

    return rows.mapInArrow(task, columns)  # type: ignore[arg-type]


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
