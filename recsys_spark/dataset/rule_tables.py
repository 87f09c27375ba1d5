"""The rules that need Spark: files of IDs, and SQL over the catalogue."""

import uuid

import numpy as np
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys_spark.core.errors import InputError, innermost
from recsys_spark.core.ids import as_text_column, converted_column
from recsys_spark.core.schema import EXCLUDED, GENRES, ITEM_ID, ITEM_IDX, TITLE, USER_ID
from recsys_spark.core.terminal import log
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.ingest import stage
from recsys_spark.ingest.columns import ITEM_LIST, PAIRS, Kind
from recsys_spark.ingest.read import Source
from recsys_spark.ingest.tables import column, quoted
from recsys_spark.storage.location import Location


class RuleTables:
    def __init__(self, spark: SparkSession, dataset: Dataset, scratch: Location, encoding: str | None) -> None:
        self.spark, self.dataset, self.scratch, self.encoding = spark, dataset, scratch, encoding
        self.catalogue = dataset.frame(spark, "items")

    def _staged(self, path: str, kind: Kind) -> DataFrame:
        return stage.id_table(
            self.spark, Source.of(path, kind, encoding=self.encoding), self.scratch / uuid.uuid4().hex
        )

    def read(self, path: str, kind: Kind) -> DataFrame:
        """A table of IDs, converted to the dataset's ID types."""
        found = self._staged(path, kind)
        tables = {ITEM_ID: self.catalogue, USER_ID: self.dataset.frame(self.spark)}
        kinds = {role: tables[role].schema[role].dataType for role in kind.roles}
        return found.select(
            *(
                converted_column(found, role, kinds[role], self.dataset.has_decimal_ids(role)).alias(role)
                for role in kind.roles
            )
        )

    def item_ids(self, path: str) -> list[str]:
        found = self._staged(path, ITEM_LIST)
        return [row[0] for row in found.select(as_text_column(found, ITEM_ID)).collect()]

    def exclusions(self, path: str) -> DataFrame:
        """`user_id, excluded`"""
        pairs = self.read(path, PAIRS)
        indexed = pairs.join(F.broadcast(self.catalogue.select(ITEM_ID, ITEM_IDX)), ITEM_ID)
        if indexed.isEmpty() and not pairs.isEmpty():
            log.warning("rules.exclude_file: none of its items is known; are its IDs written as the events' are?")
        return indexed.groupBy(USER_ID).agg(F.collect_set(ITEM_IDX).alias(EXCLUDED))

    def meeting(self, condition: str, setting: str) -> np.ndarray:
        """The items that meet an SQL condition. A text column that holds only numbers is compared as numbers."""
        catalogue, taken = self.catalogue, {name.lower() for name in self.catalogue.columns}
        for name, role in self.dataset.manifest["columns"]:  # without a catalogue, the events' names for these
            if role in (ITEM_ID, TITLE, GENRES) and name.lower() not in taken:
                catalogue = catalogue.withColumn(name, F.col(role))
        roles = {name for name, role in self.dataset.manifest["item_columns"] if role in (ITEM_ID, TITLE, GENRES)}
        texts = [name for name, kind in self.catalogue.dtypes if kind == "string"]
        texts = [name for name in texts if name not in (ITEM_ID, TITLE, GENRES, *roles)]
        numbers = {name: F.expr(f"try_cast({quoted(name)} as double)") for name in texts}
        words = (F.min(F.when(numbers[name].isNull(), column(catalogue, name))) for name in texts)
        found = catalogue.select(F.lit(0), *words, *(F.count(numbers[name]) for name in texts)).collect()[0][1:]
        first_word = dict(zip(texts, found, strict=False))
        typed = catalogue.withColumns({name: numbers[name] for name in texts if first_word[name] is None})
        try:
            return typed.where(condition).select(ITEM_IDX).toPandas()[ITEM_IDX].to_numpy()
        except (PySparkException, Py4JJavaError) as error:
            cause = innermost(error)
            for name, n_numbers in zip(texts, found[len(texts) :], strict=True):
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
