"""Exports over JDBC. Spark fills staging tables, and one transaction then moves their rows into the real ones.

Moving rows, and not renaming tables, keeps the grants, indexes and views that users have put on them.
"""

import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from py4j.protocol import Py4JError, Py4JJavaError
from pyspark.sql import DataFrame, SparkSession

from recsys_spark.core import schema
from recsys_spark.core.errors import InputError, NotExported, secret_from_environment
from recsys_spark.core.export_settings import Export

LEDGER = "recsys_exports"  # `table_name, run_id`: the tables that an export made, and so may replace
STAGED = "recsys_staged_"
CONNECTIONS = 8


def _from_environment(name: re.Match) -> str:
    if (value := secret_from_environment(name[1])) is None:
        raise InputError(f"export.to holds {name[0]}, and the environment has no {name[1]}")
    return value


class Database:
    """A connection through the driver's JVM. Tables are named without `export.prefix`."""

    def __init__(self, spark: SparkSession, target: Export) -> None:
        self.url, self.prefix, jvm = re.sub(r"\$\{(\w+)}", _from_environment, str(target.to)), target.prefix, spark._jvm
        given = {"user": os.environ.get("RECSYS_EXPORT_USER")}
        given["password"] = secret_from_environment("RECSYS_EXPORT_PASSWORD")
        self.options = {name: value for name, value in given.items() if value}
        if self.url.startswith("jdbc:postgresql:"):
            self.options["reWriteBatchedInserts"] = "true"
        driver, properties = _driver(spark, target), jvm.java.util.Properties()  # type: ignore[union-attr]
        properties.putAll(self.options)
        self.connection = driver.connect(self.url, properties)
        self.options["driver"] = driver.getClass().getName()
        self.quoted = jvm.org.apache.spark.sql.jdbc.JdbcDialects.get(self.url).quoteIdentifier  # type: ignore[union-attr]

    def close(self) -> None:
        with suppress(Py4JError):
            self.connection.close()

    def run(self, statement: str) -> int:
        """Returns the number of rows changed."""
        with closing(self.connection.createStatement()) as each:
            return each.executeLargeUpdate(statement)

    def values(self, query: str) -> list[str]:
        with closing(self.connection.createStatement()) as each:
            rows, found = each.executeQuery(query), []
            while rows.next():
                found.append(rows.getString(1))
            return found

    def columns(self, table: str) -> dict[str, str]:
        """Each column's type; nothing if there is no such table."""
        with suppress(Py4JJavaError), closing(self.connection.createStatement()) as each:
            found = each.executeQuery(f"SELECT * FROM {self.prefix}{table} WHERE 1 = 0").getMetaData()
            places = range(1, found.getColumnCount() + 1)
            return {found.getColumnName(at): found.getColumnTypeName(at) for at in places}
        return {}

    def create(self, table: str, rows: DataFrame) -> None:
        rows.coalesce(CONNECTIONS).write.jdbc(self.url, self.prefix + table, "errorifexists", self.options)

    def drop_staged(self) -> None:
        for name in schema.TABLES:
            if self.columns(STAGED + name):
                self.run(f"DROP TABLE {self.prefix}{STAGED}{name}")

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.connection.setAutoCommit(False)
        try:
            yield
            self.connection.commit()
        except Exception:
            with suppress(Py4JError):  # the database rolls back a connection that is lost
                self.connection.rollback()
                self.connection.setAutoCommit(True)
            raise
        self.connection.setAutoCommit(True)


def _driver(spark: SparkSession, target: Export) -> Any:
    java: Any = spark._jvm.java  # type: ignore[union-attr]
    for jar in target.jars:
        if not os.path.isfile(jar):
            raise InputError(f"export.jars: {jar}: no such file")
        spark._jsparkSession.sessionState().resourceLoader().addJar(os.path.abspath(jar))
    loader = spark._jsparkSession.sharedState().jarClassLoader()
    drivers = java.util.ServiceLoader.load(java.lang.Class.forName("java.sql.Driver"), loader).iterator()
    if found := next((each for each in drivers if each.acceptsURL(target.to)), None):
        return found
    raise InputError("Spark has no JDBC driver for that URL: name the driver's jar with --set export.jars=FILE")


def replace_tables(spark: SparkSession, target: Export, run_id: str, tables: dict[str, DataFrame]) -> None:
    """A table from an earlier export is kept in step until it is dropped. It is emptied if this run lacks it."""
    with closing(Database(spark, target)) as database:
        if not database.columns(LEDGER):
            database.create(LEDGER, spark.sql("SELECT '' AS table_name, '' AS run_id WHERE false"))
        ledger, name_column = database.prefix + LEDGER, database.quoted("table_name")
        owned = set(database.values(f"SELECT {name_column} FROM {ledger}"))
        existing = {name for name in schema.TABLES if database.columns(name)}
        wanted = [name for name in tables if name in (target.tables or tables) or name in owned & existing]
        if taken := [name for name in wanted if name in existing - owned]:
            raise InputError(
                f"the table {database.prefix}{taken[0]} exists, and no export made it. Set export.prefix, or drop it"
            )
        database.drop_staged()
        try:
            counts = {name: tables[name].count() for name in wanted}
            for name in wanted:
                database.create(STAGED + name, tables[name])
            for name in wanted:
                if name not in owned:
                    database.run(f"INSERT INTO {ledger} VALUES ('{name}', '')")
                _make_room(database, name, tables[name])
            _move_rows(database, run_id, counts, (owned & existing) - {*wanted}, tables)
        finally:
            with suppress(Exception):  # then the next export drops them
                database.drop_staged()


def _make_room(database: Database, name: str, rows: DataFrame) -> None:
    """Create the table, or add the columns that it lacks."""
    if not (columns := database.columns(name)):
        database.create(name, rows.limit(0))
        return
    for column, kind in database.columns(STAGED + name).items():
        if column not in columns:
            database.run(f"ALTER TABLE {database.prefix}{name} ADD {database.quoted(column)} {kind}")


def _move_rows(
    database: Database, run_id: str, counts: dict[str, int], emptied: set[str], tables: dict[str, DataFrame]
) -> None:
    prefix, of_run = database.prefix, f"{database.quoted(schema.RUN_ID)} = '{run_id}'"
    with database.transaction():
        database.run(f"UPDATE {prefix}{LEDGER} SET {of_run}")  # first, so that another export waits here
        for name in (*counts, *sorted(emptied)):
            database.run(f"DELETE FROM {prefix}{name}")
        for name, count in counts.items():
            columns = ", ".join(map(database.quoted, tables[name].columns))
            rows = f"SELECT {columns} FROM {prefix}{STAGED}{name} WHERE {of_run}"
            # A task that is run again may write its rows twice, and another export may have replaced them.
            if (moved := database.run(f"INSERT INTO {prefix}{name} ({columns}) {rows}")) != count:
                raise NotExported(f"{moved:,} rows of {name} reached the database, and the run has {count:,}")
