"""Resolving a path or a glob to data files."""

import re
from contextlib import suppress
from functools import cache

from py4j.protocol import Py4JJavaError

from recsys_spark.core.errors import InputError
from recsys_spark.storage.location import Location
from recsys_spark.storage.output import MANAGED, is_output

# These tables keep replaced and unfinished files beside the live ones, and only their log tells which is which.
_LOGS = {
    "_delta_log": ("a Delta table", "table:delta.`{}`"),
    ".hoodie": ("a Hudi table", "table:NAME"),
    "_spark_metadata": ("the output of a Spark stream", "table:parquet.`{}`, or its own format for parquet"),
}
_ICEBERG = "an Iceberg table", "table:NAME"


def is_hidden(name: str) -> bool:
    """As in Spark, such names are not data: `_SUCCESS`, `_temporary`, `.part.crc`. A partition may start with `_`."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def find(location: Location) -> list[Location]:
    """The data files. Hidden names are skipped unless the path spells them out; output folders always are."""
    parts, literal = location.path.rstrip("/").split("/"), location.exists()
    fixed = next((at for at, part in enumerate(parts) if not literal and re.search(r"[*?\[{]", part)), len(parts))
    in_output = cache(is_output)

    def wanted(path: Location) -> bool:
        depth = path.path.rstrip("/").count("/")
        if depth < fixed:
            return True
        spelled_out = depth < len(parts) and is_hidden(parts[depth])
        if (is_hidden(path.name) and not spelled_out) or (path.name in MANAGED and in_output(path.parent)):
            return False
        return wanted(path.parent)

    def walk(path: Location) -> list[Location]:
        if not wanted(path):
            return []
        if not path.is_folder():
            return [path]
        _refuse_table_with_log(path)
        return [file for child in path.children() for file in walk(child)]

    matches = [location] if literal else location.matches()
    if not matches:
        raise InputError(f"{location}: no such file or folder")
    for folder in sorted({folder for match in matches for folder in match.parents()}, key=str):
        with suppress(OSError, Py4JJavaError):  # a folder above the input need not be readable
            _refuse_table_with_log(folder)
    files = [file for match in matches for file in walk(match)]
    if not files:
        raise InputError(f"{location}: " + ("the folder is empty" if literal else "no data file matches"))
    return files


def _refuse_table_with_log(folder: Location) -> None:
    found = next((each for name, each in _LOGS.items() if (folder / name).exists()), None)
    if any(".metadata.json" in file.name for file in (folder / "metadata").children()):
        found = _ICEBERG
    if found:
        raise InputError(
            f"{folder} is {found[0]}. Its files include replaced or unfinished ones, so it must be read through "
            f"Spark's catalog, with its connector if it needs one: pass {found[1].format(folder)}"
        )
