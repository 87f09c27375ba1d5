"""The rules that need Spark: files of IDs, and SQL over the catalogue."""

import uuid

import numpy as np
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys_spark.core.errors import InputError
from recsys_spark.core.ids import as_text_column, converted_column
from recsys_spark.core.schema import EXCLUDED, GENRES, ITEM_ID, ITEM_IDX, TITLE, USER_ID
from recsys_spark.core.terminal import log
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.ingest import stage
from recsys_spark.ingest.layout import ITEM_LIST, PAIRS, Kind
from recsys_spark.ingest.read import Source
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
        return found.select(*(converted_column(found, role, kinds[role]).alias(role) for role in kind.roles))

    def item_ids(self, path: str) -> list[str]:
        found = self._staged(path, ITEM_LIST)
        return [row[0] for row in found.select(as_text_column(found, ITEM_ID)).collect()]

    def exclusions(self, path: str) -> DataFrame:
        """`user_id, excluded`"""
        pairs = self.read(path, PAIRS)
        indexed = pairs.join(F.broadcast(self.catalogue.select(ITEM_ID, ITEM_IDX)), ITEM_ID)
        if indexed.isEmpty() and not pairs.isEmpty():
            log.warning("rules.exclude_file: none of its items is known; are its IDs written as the ratings' are?")
        return indexed.groupBy(USER_ID).agg(F.collect_set(ITEM_IDX).alias(EXCLUDED))

    def meeting(self, condition: str) -> np.ndarray:
        """The items that meet an SQL condition. A text column that holds only numbers is compared as numbers."""
        catalogue = self.catalogue
        texts = [name for name, kind in catalogue.dtypes if kind == "string" and name not in (ITEM_ID, TITLE, GENRES)]
        quoted = {name: "`" + name.replace("`", "``") + "`" for name in texts}
        numbers = {name: F.expr(f"try_cast({quoted[name]} as double)") for name in texts}
        numeric = catalogue.select(*(F.count(numbers[name]) == F.count(quoted[name]) for name in texts)).head() or ()
        typed = catalogue.withColumns(
            {name: numbers[name] for name, whole in zip(texts, numeric, strict=True) if whole}
        )
        try:
            return typed.where(condition).select(ITEM_IDX).toPandas()[ITEM_IDX].to_numpy()
        except PySparkException as error:
            raise InputError(f'rules.where = "{condition}": {str(error).strip().splitlines()[0]}') from None
