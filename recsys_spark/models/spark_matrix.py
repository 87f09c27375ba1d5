"""The training matrix in Spark, for a dataset that is past the driver's budget."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyspark.sql import SparkSession

from recsys_spark.core import schema
from recsys_spark.core.blocks import SparkBlocks, one_by_one
from recsys_spark.core.events import as_pairs
from recsys_spark.core.interactions import Interactions
from recsys_spark.core.tasks import whole_files
from recsys_spark.dataset.bots import Uncapped
from recsys_spark.dataset.dataset import Dataset

# Each task sends back item-sized arrays, so it must have far more events than that to be worth its cost.
BLOCK_EVENTS = 13_000_000


def _read(columns: list[str], condition: pc.Expression, file: bytes) -> pa.Table:
    table = pq.ParquetFile(pa.BufferReader(file)).read(columns, use_threads=False)
    return table.filter(condition).sort_by(schema.USER_IDX)


def _in_order(files: Iterable[tuple[int, tuple[int, bytes]]]) -> Iterator[list[bytes]]:
    yield [content for _, content in sorted(file for _, file in files)]


def _pairs(columns: list[str], least: int, slices: tuple[int, ...], rated: bool, files: list[bytes]) -> Uncapped:
    parts, counts = [Interactions.of(np.zeros(1, np.int64), np.empty(0))], [np.empty(0, np.int64)]
    for file in files:
        table = _read([*columns, schema.ACTIVITY], pc.field(schema.ACTIVITY) >= least, file)
        pairs = as_pairs(Interactions.from_arrow(table).in_slices(slices), rated)
        parts.append(Interactions.joined([pairs]) if pairs.source else pairs)
        counts.append(pairs.events.counts)
    return Uncapped(Interactions.joined(parts), np.concatenate(counts))


class SparkMatrix:
    """Each block is some files of the users' table."""

    def __init__(self, spark: SparkSession, dataset: Dataset, min_ratings: int, cleanup: ExitStack) -> None:
        self.spark, self.dataset, self.min_ratings = spark, dataset, min_ratings
        folder = dataset.location / "users"
        numbers = {file.name: at for at, file in enumerate(folder.files())}
        count = 2 * -(-dataset.counts["events"] // (2 * BLOCK_EVENTS))
        files = whole_files(spark, [folder.pattern]).rdd
        numbered = files.map(lambda row: (numbers[row[0].rpartition("/")[2]], bytes(row[1])))
        self._contents = numbered.values()
        self._files = numbered.keyBy(lambda file: file[0] % count).partitionBy(count, int).mapPartitions(_in_order)
        self._held = cleanup.enter_context(ExitStack())

    def users(self, columns: list[str], condition: pc.Expression) -> pa.Table:
        """Some rows of the users' table. Only those reach the driver."""
        return pa.concat_tables(one_by_one(self._contents.map(partial(_read, columns, condition))))

    def pairs(self, slices: tuple[int, ...]) -> SparkBlocks[Uncapped]:
        """The pairs of these slices, kept until the next call."""
        self._held.close()
        build = partial(_pairs, self.dataset.columns, self.min_ratings, slices, self.dataset.scale.rated)
        return SparkBlocks[list[bytes]](self.spark, self._files, self._held).mapped(build).kept()
