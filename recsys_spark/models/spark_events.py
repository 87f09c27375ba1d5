"""The training events as Spark DataFrames, for the models that are not fitted from the in-memory matrix."""

from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys_spark.core.schema import SLICE
from recsys_spark.dataset import sample
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.storage.location import Location

ROW_GROUP = 1 << 18


@dataclass(eq=False)
class SparkEvents:
    spark: SparkSession
    dataset: Dataset
    scratch: Location
    cleanup: ExitStack
    min_ratings: int
    min_activity: float  # the activity that a user needs to be in the driver's matrix
    seed: int

    def users(self) -> DataFrame:
        return sample.active_users(self.dataset.frame(self.spark), self.min_activity)

    def rows(self, slices: tuple[int, ...]) -> DataFrame:
        """One row per event, for every active user, whether or not they fit on the driver."""
        users = sample.active_users(self.dataset.frame(self.spark), self.min_ratings)
        return sample.flat(users).where(F.col(SLICE).isin(*slices))

    @cached_property
    def shuffled_files(self) -> list[Path]:
        """Local Parquet files of one row group each, with the events in random order."""
        folder, n_rows = self.scratch / "shuffled", self.dataset.counts["rows"]
        rows = sample.shuffled(sample.flat(self.users()), n_rows // (8 * ROW_GROUP) + 2, self.seed)
        rows.write.option("maxRecordsPerFile", ROW_GROUP).parquet(folder.uri)
        return sorted(self.cleanup.enter_context(folder.fetched()).glob("part-*.parquet"))
