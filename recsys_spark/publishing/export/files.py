"""Exports that Spark writes as files, or as tables of a format with a log, such as Delta or Iceberg."""

import os
import re
import uuid

from pyspark.sql import DataFrame, SparkSession

from recsys_spark.core import schema
from recsys_spark.core.errors import InputError, NotExported
from recsys_spark.storage.location import Location
from recsys_spark.storage.output import FOLDER_ID, POINTER_VERSION, Folder

MARK = "_recsys_export"  # this file marks a folder whose content may be replaced
OURS = "Exported by recsys-spark"  # a table's comment
_COPY = re.compile(FOLDER_ID.pattern + "-[0-9a-f]{6}")
_FIRST_LINE = re.compile(rf'\{{"run_id":"{FOLDER_ID.pattern}","user_id":.*"items":'.encode())
_OPTIONS = {"csv": {"header": "true", "escape": '"'}}


def _claim(folder: Location, logged: bool) -> None:
    """Copies and logged tables never share a folder, as each kind of export would leave the other's data behind."""
    others = ("current.json",) if logged else schema.TABLES
    if any((folder / name).exists() for name in others) and (folder / MARK).exists():
        raise InputError(f"{folder} holds an export of another format; delete it, or name another folder")
    if not (folder / MARK).exists():
        if folder.exists() and (folder.children() or not folder.is_folder()):
            raise InputError(f"{folder} exists, and no export wrote it; name a new or empty folder")
        (folder / MARK).write_text("")


def replace_folder(folder: Location, form: str, run: Folder, tables: dict[str, DataFrame]) -> None:
    """Write a new copy, and then point `current.json` at it. The copy before stays for its readers."""
    _claim(folder, logged=False)
    name, pointer = f"{run.id}-{uuid.uuid4().hex[:6]}", folder / "current.json"
    before, n_erased = pointer.read_json() if pointer.exists() else {}, run.manifest["data"]["erased_users"]
    for table, rows in tables.items():
        rows.write.options(**_OPTIONS.get(form, {})).save((folder / name / table).uri, form)
    if not all((folder / name / table).exists() for table in tables):
        raise NotExported(f"another export to {folder} ran at the same time")
    content = {"run_id": run.id, "folder": name, "erased_users": n_erased}
    pointer.write_json(
        {"format_version": POINTER_VERSION, **content, "tables": {table: f"{name}/{table}" for table in tables}}
    )
    if type(folder) is Location:
        os.symlink(name, (folder / f".{name}").path)
        os.replace((folder / f".{name}").path, (folder / "current").path)
    kept = name, before["folder"] if before.get("erased_users") == n_erased else None
    for copy in folder.children():
        if _COPY.fullmatch(copy.name) and copy.name not in kept:
            copy.delete()


def replace_file(file: Location, lines: DataFrame, scratch: Location) -> None:
    """One file of JSON Lines, whose rows start with `run_id`."""
    if file.exists() and not _holds_lists(file):
        raise InputError(f"{file} exists, and no export wrote it; name another file, or delete it")
    lines.write.json(scratch.uri)
    file.write_joined(scratch.files())


def _holds_lists(file: Location) -> bool:
    if file.is_folder():
        return False
    with file.open() as stream:
        return _FIRST_LINE.match(stream.read(8192)) is not None


def replace_logged(folder: Location, form: str, tables: dict[str, DataFrame]) -> None:
    """The format commits each table in one step. A table from an earlier export that is not among these is deleted."""
    _claim(folder, logged=True)
    for name in schema.TABLES:
        if name in tables:
            tables[name].write.option("overwriteSchema", "true").save((folder / name).uri, form, "overwrite")
        elif (folder / name).exists():
            (folder / name).delete()


def replace_in_catalog(spark: SparkSession, catalog_schema: str, form: str, tables: dict[str, DataFrame]) -> None:
    """The same, for the tables of a schema in Spark's catalog."""
    spark.sql(f"CREATE SCHEMA IF NOT EXISTS {catalog_schema}")
    names = {name: f"{catalog_schema}.{name}" for name in schema.TABLES}
    existing = {name: spark.catalog.getTable(full) for name, full in names.items() if spark.catalog.tableExists(full)}
    if taken := [name for name in tables if name in existing and existing[name].description != OURS]:
        raise InputError(f"the table {names[taken[0]]} exists, and no export wrote it; name another schema")
    for name, full in names.items():
        if name in tables:
            tables[name].writeTo(full).using(form).tableProperty("comment", OURS).createOrReplace()
        elif name in existing and existing[name].description == OURS:
            spark.sql(f"DROP TABLE {full}")
