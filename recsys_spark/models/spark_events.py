"""The training events as Spark DataFrames, for the models that are not fitted from the in-memory matrix."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys_spark.core.events import as_pairs
from recsys_spark.core.interactions import Interactions
from recsys_spark.core.schema import ITEM_IDX, RATING, SLICE, TIMESTAMP, USER_IDX
from recsys_spark.core.tasks import mapped
from recsys_spark.dataset import sample
from recsys_spark.dataset.bots import Cap
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.features.sequences import in_order, windows
from recsys_spark.storage.location import Location

ROW_GROUP = 1 << 18
WINDOW = "window"


@dataclass(eq=False)
class SparkEvents:
    spark: SparkSession
    dataset: Dataset
    scratch: Location
    cleanup: ExitStack
    min_ratings: int
    seed: int
    _sequences: dict[tuple, list[Path]] = field(default_factory=dict)

    def users(self) -> DataFrame:
        return sample.active_users(self.dataset.frame(self.spark), self.min_ratings)

    def rows(self, slices: tuple[int, ...], cap: Cap) -> DataFrame:
        """`user_idx, item_idx, rating`: the training matrix of every active user, on the driver or not."""
        users, rated = self.users(), self.dataset.scale.rated

        def work(cap: Cap, rows: pa.RecordBatch) -> Iterator[dict]:
            pairs = cap.applied(as_pairs(Interactions.from_arrow(rows).in_slices(slices), rated))
            user_idx = pairs.user_idx[pairs.row_indices()].astype(np.int32)
            yield {USER_IDX: user_idx, ITEM_IDX: pairs.items, RATING: pairs.values}

        return mapped(users.select(self.dataset.columns), cap, work, f"{USER_IDX} int, {ITEM_IDX} int, {RATING} float")

    def sequence_files(self, slices: tuple[int, ...], cap: Cap, length: int) -> list[Path]:
        """Local Parquet files of every active user's `window`s, in random order; see features/sequences.py.

        An item that is not liked is read but never predicted, and is stored as -1 - item.
        """
        users, scale = self.users(), self.dataset.scale

        def work(cap: Cap, rows: pa.RecordBatch) -> Iterator[dict]:
            pairs = cap.applied(as_pairs(Interactions.from_arrow(rows).in_slices(slices), scale.rated))
            pairs = pairs.where(scale.rated | (pairs.values > 0))
            marked = np.where(scale.liked(pairs.values), pairs.items, -1 - pairs.items).astype(np.int32)
            histories = np.split(marked[in_order(pairs)], pairs.indptr[1:-1])
            yield {
                WINDOW: pa.array([run.tobytes() for each in histories for run in windows(each, length)], pa.binary())
            }

        if (key := (slices, cap, length)) not in self._sequences:
            folder, per_file = self.scratch / f"sequences-{len(self._sequences)}", ROW_GROUP // length
            rows, order = (
                mapped(users.select(self.dataset.columns), cap, work, f"{WINDOW} binary"),
                F.xxhash64(F.lit(self.seed), WINDOW),
            )
            rows = rows.repartition(self.dataset.counts["events"] // (8 * ROW_GROUP) + 1, order).sortWithinPartitions(
                order
            )
            rows.write.option("maxRecordsPerFile", per_file).parquet(folder.uri)
            files = sorted(self.cleanup.enter_context(folder.fetched()).glob("part-*.parquet"))
            self._sequences[key] = [file for file in files if pq.read_metadata(file).num_rows]
        return self._sequences[key]

    @cached_property
    def shuffled_files(self) -> list[Path]:
        """Local Parquet files of one row group each, with the events in random order."""
        folder, n_rows = self.scratch / "shuffled", self.dataset.counts["events"]
        events = sample.flat(self.users())
        if n_rows > self.dataset.counts["rows"] and not self.dataset.scale.rated:  # a pair counts once in a slice
            latest = F.max(TIMESTAMP).alias(TIMESTAMP)
            events = events.groupBy(USER_IDX, ITEM_IDX, SLICE).agg(F.sum(RATING).cast("float").alias(RATING), latest)
        rows = sample.shuffled(events, n_rows // (8 * ROW_GROUP) + 2, self.seed)
        rows.write.option("maxRecordsPerFile", ROW_GROUP).parquet(folder.uri)
        return sorted(self.cleanup.enter_context(folder.fetched()).glob("part-*.parquet"))
