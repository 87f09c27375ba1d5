"""The column names and first rows of an input, read without Spark where it is a file."""

import json
from contextlib import closing
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.ingest.columns import Head
from recsys_spark.ingest.formats import Format, lines
from recsys_spark.ingest.layout import SAMPLE_ROWS
from recsys_spark.storage.location import Location

JSON_ROWS = 20_000  # a key may be absent from many rows


def _head(names: list[str], rows: list[dict[str, Any]]) -> Head:
    texts = [["" if row.get(name) is None else str(row[name])[:200] for name in names] for row in rows[:SAMPLE_ROWS]]
    return Head(tuple(names), texts)


def of_file(file: Location, form: Format) -> Head | None:
    """Of Parquet, ORC or JSON. None if only Spark can tell what the file holds, or what is wrong with it."""
    try:
        if form.kind == "json":
            with closing(lines(file, form)) as text:  # type: ignore[type-var]
                rows = [dict(json.loads(line)) for line in islice(text, JSON_ROWS) if line.strip()]
            return _head(sorted({name for row in rows for name in row}), rows) if rows else None
        with file.fetched() as path:
            if form.kind == "orc":
                return Head(tuple(pyarrow.orc.ORCFile(path).schema.names))
            with pq.ParquetFile(path) as parquet:
                first = next(parquet.iter_batches(SAMPLE_ROWS), None)
                return _head(parquet.schema_arrow.names, first.to_pylist() if first else [])
    except (ValueError, TypeError, OSError, OverflowError, pa.ArrowException):
        return None


def of_frame(table: DataFrame, with_rows: bool) -> Head:
    """The rows cost a Spark job."""
    positional = table.toDF(*(f"c{at}" for at in range(len(table.columns))))
    texts = positional.select(*(F.substring(F.col(name).cast("string"), 1, 200) for name in positional.columns))
    rows = texts.head(SAMPLE_ROWS) if with_rows else []
    return Head(tuple(table.columns), [[value or "" for value in row] for row in rows])
