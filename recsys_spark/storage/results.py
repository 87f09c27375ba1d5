"""The files that `--to` names. Such a file replaces only an earlier result of the same command."""

import fnmatch
from collections.abc import Callable, Iterable
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq

from recsys_spark.core.errors import InputError
from recsys_spark.storage.location import Location
from recsys_spark.storage.output import MANAGED, is_output

TUNING_MARK = "# Written by recsys tune.\n"  # the TOML file's first line


def mark_of(command: str) -> str:
    """It goes in a Parquet file's metadata."""
    return f"written by recsys {command}"


def holds_table(mark: str, file: Location) -> bool:
    with suppress(pa.ArrowInvalid, OSError), file.fetched() as path:
        return any(mark.encode() in value for value in (pq.read_metadata(path).metadata or {}).values())
    return False


def holds_tuning(file: Location) -> bool:
    with file.open() as stream:
        return stream.read(len(TUNING_MARK)) == TUNING_MARK.encode()


def require_apart(target: Location, output: Location, inputs: Iterable[Location | None]) -> None:
    """Refuse a target that is managed, or lies in `inputs`, where the next run would read it."""
    above = [path.parent for path in (target, *target.parents()) if path.name in MANAGED]
    outputs = [output, *filter(is_output, above)]
    if any((folder / name).holds(target) for folder in outputs for name in MANAGED):
        raise InputError(f"--to {target} is among the files that an output folder manages; name another file")
    paths = [each.path for each in (target, *target.parents())]
    if any(each.holds(target) or fnmatch.filter(paths, each.path) for each in filter(None, inputs)):
        raise InputError(f"--to {target} is an input, or inside one; name another file")


def require_writable(
    target: Location, is_own: Callable[[Location], bool], output: Location, inputs: Iterable[Location | None]
) -> None:
    """`require_apart`, and refuse another program's file."""
    require_apart(target, output, inputs)
    if target.exists() and (target.is_folder() or not is_own(target)):
        raise InputError(f"--to {target} exists, and this command did not write it; name another file, or delete it")
