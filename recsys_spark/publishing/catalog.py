"""The published tables as external tables in Spark's catalog, which engines that share its metastore can read."""

from collections.abc import Iterable

from pyspark.sql import SparkSession

from recsys_spark.core import schema
from recsys_spark.core.errors import InputError
from recsys_spark.storage.location import Location

OURS = "Published by recsys-spark"  # a table's comment; no other table is changed


def _text(value: str) -> str:
    return "'" + value.replace("\\", "\\\\").replace("'", "\\'") + "'"


def _declared(columns: Iterable[tuple[str, str]]) -> str:
    return ", ".join(f"`{name}` {kind}" for name, kind in columns)


def point_tables(spark: SparkSession, catalog_schema: str, folders: dict[str, Location]) -> None:
    """A table with no folder is dropped. Every table is tried, and then the first failure is raised."""
    failures = []
    spark.sql(f"CREATE SCHEMA IF NOT EXISTS {catalog_schema}")
    for name in schema.TABLES:
        try:
            _point(spark, f"{catalog_schema}.{name}", folders.get(name))
        except Exception as error:
            failures.append(error)
    if failures:
        raise failures[0]


def _point(spark: SparkSession, name: str, folder: Location | None) -> None:
    columns = folder and _declared(spark.read.parquet(folder.pattern).dtypes)
    if spark.catalog.tableExists(name):
        found = spark.catalog.getTable(name)
        if found.tableType == "VIEW":  # as release 0.1.0 made them
            spark.sql(f"DROP VIEW {name}")
        elif found.description != OURS:
            if folder:
                raise InputError(f"the catalog's table {name} is not ours; name another store.catalog_schema")
        elif folder and columns == _declared((each.name, each.dataType) for each in spark.catalog.listColumns(name)):
            spark.sql(f"ALTER TABLE {name} SET LOCATION {_text(folder.uri)}")
            return
        else:
            spark.sql(f"DROP TABLE {name}")  # its files stay, as it is external
    if folder:
        spark.sql(f"CREATE TABLE {name} ({columns}) USING parquet COMMENT '{OURS}' LOCATION {_text(folder.uri)}")
