"""The items that each user has been shown too often, and has not taken."""

from datetime import UTC, datetime

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.batch.jobs import local_frame
from recsys_spark.core.events import GOAL
from recsys_spark.core.items import DAY
from recsys_spark.core.schema import ITEM_ID, ITEM_IDX, ITEMS, KINDS, TIMES, TIMESTAMP, TIRED, USER_ID
from recsys_spark.core.settings import Settings
from recsys_spark.core.tasks import declared
from recsys_spark.core.terminal import log
from recsys_spark.dataset.rule_tables import RuleTables
from recsys_spark.ingest.columns import IMPRESSIONS
from recsys_spark.storage.output import Folder

SHOWINGS = "showings"  # a run's table of what the runs before it listed


class Fatigue:
    def __init__(self, tables: RuleTables, settings: Settings, published: Folder | None) -> None:
        self.tables, self.rules, self.published = tables, settings.rules, published
        self.time_format = settings.data.time_format
        self.now = (settings.as_of or datetime.now(UTC)).timestamp()
        self.since = (self.now // DAY - self.rules.fatigue_days) * DAY

    def listed(self, users: DataFrame) -> DataFrame:
        """`user_id, item_id, timestamp`: a row for each UTC day before today on which a published list held the item.

        So running twice in a day tires nobody, and a list that stood for three days counts three times.
        """
        spark, run, tables = self.tables.spark, self.published, self.tables
        columns = f"{declared(users, USER_ID)}, {declared(tables.catalogue, ITEM_ID)}, {TIMESTAMP} double"
        found = local_frame(spark, [], columns)
        if run:
            made = run.manifest["data"]["as_of"] or datetime.fromisoformat(run.manifest["started_at"]).timestamp()
            days = [day * DAY for day in range(int(max(made, self.since) // DAY), int(self.now // DAY))]
            lists = spark.read.parquet((run.location / "recommendations").pattern)
            parts = (
                [lists.select(USER_ID, ITEM_ID, F.explode(F.array(*map(F.lit, days))).alias(TIMESTAMP))] if days else []
            )
            if (run.location / SHOWINGS).exists():
                parts.append(spark.read.parquet((run.location / SHOWINGS).pattern))
            for part in parts:
                found = found.unionByName(tables.with_own_ids(part))
        recent = found.where((F.col(TIMESTAMP) >= self.since) & (F.col(TIMESTAMP) < self.now // DAY * DAY))
        return recent.join(users.select(USER_ID), USER_ID, "semi")

    def _showings(self, users: DataFrame) -> DataFrame:
        if not self.rules.impressions_file:
            return self.tables.indexed(self.listed(users))
        shown = self.tables.read(self.rules.impressions_file, IMPRESSIONS, self.time_format)
        if TIMESTAMP not in shown.columns:  # then any purchase in the period clears them
            shown = shown.withColumn(TIMESTAMP, F.lit(self.since))
        shown = self.tables.indexed(shown, "rules.impressions_file")
        recent = shown.where((F.col(TIMESTAMP) >= self.since) & (F.col(TIMESTAMP) < self.now))
        if recent.isEmpty() and not shown.isEmpty():
            log.warning("rules.impressions_file has nothing from the last %d days", self.rules.fatigue_days)
        return recent

    def tired(self, users: DataFrame) -> DataFrame:
        """`user_id, tired`. Only the showings since the user last took the item count."""
        lists = [name for name in (ITEMS, TIMES, KINDS) if name in users.columns]
        events = users.select(USER_ID, F.inline(F.arrays_zip(*lists))).where(F.col(TIMES) >= self.since)
        taken = events.where(F.col(KINDS) == GOAL) if KINDS in lists else events
        last = taken.groupBy(USER_ID, F.col(ITEMS).alias(ITEM_IDX)).agg(F.max(TIMES).alias("taken"))
        shown = self._showings(users).join(last, [USER_ID, ITEM_IDX], "left")
        counts = (
            shown.where(F.col("taken").isNull() | (F.col(TIMESTAMP) > F.col("taken")))
            .groupBy(USER_ID, ITEM_IDX)
            .count()
        )
        return (
            counts.where(F.col("count") >= F.lit(self.rules.fatigue))
            .groupBy(USER_ID)
            .agg(F.collect_set(ITEM_IDX).alias(TIRED))
        )
