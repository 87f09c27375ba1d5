"""The rules that need Spark: files of IDs, and SQL over the catalogue."""

import uuid
from itertools import compress

import numpy as np
import pyarrow as pa
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys_spark.core.errors import InputError, innermost
from recsys_spark.core.ids import as_text_column, converted_column
from recsys_spark.core.schema import ATTRIBUTE, EXCLUDED, GENRES, GIVEN, ITEM_ID, ITEM_IDX, RANK, TITLE, USER_ID
from recsys_spark.core.terminal import log
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.ingest import clean, stage
from recsys_spark.ingest.columns import ITEM_LIST, PAIRS, STOCK_OUTS, Kind
from recsys_spark.ingest.read import Source
from recsys_spark.ingest.tables import column, quoted
from recsys_spark.storage.location import Location


def by_user(lists: DataFrame, column: str, n: int) -> DataFrame:
    """`user_id, given`: the first n distinct values of `column` in each user's list, by rank."""
    order = [name for name in (RANK, "row") if name in lists.columns]
    entries = F.array_sort(F.collect_list(F.struct(*order, column)))
    return lists.groupBy(USER_ID).agg(F.slice(F.array_distinct(entries[column]), 1, n).alias(GIVEN))


class RuleTables:
    def __init__(self, spark: SparkSession, dataset: Dataset, scratch: Location, encoding: str | None) -> None:
        self.spark, self.dataset, self.scratch, self.encoding = spark, dataset, scratch, encoding
        self.catalogue = dataset.frame(spark, "items")

    def _staged(self, path: str, kind: Kind, time_format: str | None = None) -> DataFrame:
        return stage.id_table(
            self.spark, Source.of(path, kind, encoding=self.encoding), self.scratch / uuid.uuid4().hex, time_format
        )

    def read(self, path: str, kind: Kind, time_format: str | None = None) -> DataFrame:
        """A table of IDs; see `clean.side_table`."""
        return self.with_own_ids(self._staged(path, kind, time_format))

    def with_own_ids(self, table: DataFrame) -> DataFrame:
        """The table with its user and item IDs converted to the dataset's types and spelling."""
        for role in {USER_ID, ITEM_ID} & set(table.columns):
            kind = (self.catalogue if role == ITEM_ID else self.dataset.frame(self.spark)).schema[role].dataType
            table = table.withColumn(role, converted_column(table, role, kind, self.dataset.has_decimal_ids(role)))
        return table

    def indexed(self, table: DataFrame, setting: str | None = None) -> DataFrame:
        """The rows of known items, with `item_idx`. With the `setting` that named it, none known is a warning."""
        found = table.join(F.broadcast(self.catalogue.select(ITEM_ID, ITEM_IDX)), ITEM_ID)
        if setting and found.isEmpty() and not table.isEmpty():
            log.warning("%s: none of its items is known; are its IDs written as the events' are?", setting)
        return found

    def item_ids(self, path: str) -> list[str]:
        found = self._staged(path, ITEM_LIST)
        return [row[0] for row in found.select(as_text_column(found, ITEM_ID)).collect()]

    def exclusions(self, path: str) -> DataFrame:
        """`user_id, excluded`"""
        return _excluded(self.indexed(self.read(path, PAIRS), "rules.exclude_file"))

    def excluding(self, pairs: DataFrame, exclusions: DataFrame | None) -> DataFrame:
        """These exclusions, and more pairs of IDs."""
        found = self.indexed(self.with_own_ids(pairs)).select(USER_ID, ITEM_IDX)
        return _excluded(found.union(exclusions.select(USER_ID, F.explode(EXCLUDED))) if exclusions else found)

    def stock_outs(self, path: str) -> pa.Table:
        """An attribute's column, and `item_idx`."""
        setting = "rules.unavailable_file"
        table = self.read(path, STOCK_OUTS)
        columns = [name for name in table.columns if name.startswith(ATTRIBUTE)]
        if len(columns) != 1:
            raise InputError(
                f"{setting} must have two columns: item_id, and one attribute of --users such as the country. "
                f"It has {len(columns) + 1}, and each row must be a stock-out"
            )
        (name,) = columns
        self.dataset.attribute(name, f'The column "{name.removeprefix(ATTRIBUTE)}" of {setting}')
        pairs = self.indexed(table, setting).select(clean.attribute_values(table, name)[1].alias(name), ITEM_IDX)
        found = pairs.distinct().toPandas()
        if found[name].isna().any():
            raise InputError(f"{setting} has a row with no group. To bar an item for everyone, use rules.block_file")
        users = self.dataset.everyone(self.spark).select(name).distinct()
        unknown = table.withColumn("_label", F.col(name)).withColumn(name, clean.attribute_values(table, name)[1])
        if labels := [row[0] for row in unknown.join(users, name, "anti").select("_label").distinct().head(5)]:
            log.warning("%s: no user is in the group %s", setting, ", ".join(f'"{each}"' for each in sorted(labels)))
        return pa.table({name: found[name].to_numpy(float), ITEM_IDX: found[ITEM_IDX].to_numpy(np.int32)})

    def meeting(self, condition: str, setting: str) -> np.ndarray:
        """The items that meet an SQL condition. A text column of only numbers, or of true and false, is typed."""
        catalogue, taken = self.catalogue, {name.lower() for name in self.catalogue.columns}
        for name, role in self.dataset.manifest["columns"]:  # without a catalogue, the events' names for these
            if role in (ITEM_ID, TITLE, GENRES) and name.lower() not in taken:
                catalogue = catalogue.withColumn(name, F.col(role))
        roles = {name for name, role in self.dataset.manifest["item_columns"] if role in (ITEM_ID, TITLE, GENRES)}
        texts = [name for name, kind in self.catalogue.dtypes if kind == "string"]
        texts = [name for name in texts if name not in (ITEM_ID, TITLE, GENRES, *roles)]
        numbers = {name: F.expr(f"try_cast({quoted(name)} as double)") for name in texts}
        words = (F.min(F.when(numbers[name].isNull(), column(catalogue, name))) for name in texts)
        counts = (F.count(numbers[name]) for name in texts)
        flags = (F.bool_and(F.lower(column(catalogue, name)).isin("true", "false")) for name in texts)
        found = catalogue.select(F.lit(0), *words, *counts, *flags).collect()[0][1:]
        first_word = dict(zip(texts, found, strict=False))
        typed = catalogue.withColumns({name: numbers[name] for name in texts if first_word[name] is None})
        booleans = compress(texts, found[2 * len(texts) :])
        typed = typed.withColumns({name: column(catalogue, name).cast("boolean") for name in booleans})
        try:
            return typed.where(condition).select(ITEM_IDX).toPandas()[ITEM_IDX].to_numpy()
        except (PySparkException, Py4JJavaError) as error:
            cause = innermost(error)
            for name, n_numbers in zip(texts, found[len(texts) :], strict=False):
                if (
                    "CAST_INVALID" in str(error)
                    and n_numbers
                    and first_word[name]
                    and name.lower() in condition.lower()
                ):
                    cause = (
                        f'{name} holds "{first_word[name][:60]}", which is not a number. Correct it, or leave such '
                        f"items out by writing try_cast({name} AS double)"
                    )
            raise InputError(f'{setting} = "{condition}": {cause}') from None


def _excluded(pairs: DataFrame) -> DataFrame:
    return pairs.groupBy(USER_ID).agg(F.collect_set(ITEM_IDX).alias(EXCLUDED))
