"""All file access. Local paths need no Spark; a URI goes through the cluster's own Hadoop connectors."""

import fcntl
import glob
import hashlib
import io
import json
import os
import re
import shutil
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import IO, Any, TypeAlias
from urllib.parse import unquote, urlparse

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from recsys_spark.core.errors import InputError, innermost, redact, remember_secrets
from recsys_spark.core.ids import Ids, is_in, spellings

Filter: TypeAlias = pc.Expression | Callable[[pa.Schema], pc.Expression]

_WHOLE_UPLOADS = "s3", "s3a", "s3n", "gs"  # an object appears atomically when it is closed
_ATOMIC_RENAMES = "hdfs", "viewfs", "webhdfs"  # a rename can replace a file in one step


@dataclass(frozen=True)
class Location:
    """A file or folder on the driver's own disk. `locate` makes one of the right kind."""

    path: str

    def __truediv__(self, name: str) -> "Location":
        return type(self)(f"{self.path.rstrip('/')}/{name}")

    def __str__(self) -> str:
        return redact(self.path)

    @property
    def name(self) -> str:
        return self.path.rstrip("/").rpartition("/")[2]

    @property
    def parent(self) -> "Location":
        return type(self)(self.path.rstrip("/").rpartition("/")[0] or "/")

    def parents(self) -> list["Location"]:
        """The folders above this, the nearest first."""
        return [self.parent, *self.parent.parents()] if urlparse(self.uri).path.strip("/") else []

    def holds(self, other: "Location") -> bool:
        """Whether `other` is this or lies below it."""
        own, theirs = (os.path.realpath(each.path) if type(each) is Location else each.path for each in (self, other))
        return f"{theirs}/".startswith(f"{own.rstrip('/')}/")

    @property
    def uri(self) -> str:
        """The URI for Spark to write to."""
        return f"file://{self.path}"

    @property
    def pattern(self) -> str:
        """The URI for Spark to read from, escaped because Spark treats every path as a glob."""
        return re.sub(r"([\[\]{}*?\\])", r"\\\1", self.uri)

    def exists(self) -> bool:
        return os.path.exists(self.path)

    def is_folder(self) -> bool:
        return os.path.isdir(self.path)

    def children(self) -> list["Location"]:
        return [self / name for name in sorted(os.listdir(self.path))] if self.is_folder() else []

    def matches(self) -> list["Location"]:
        return [Location(path) for path in sorted(glob.glob(self.path))]

    def size(self) -> int:
        return os.path.getsize(self.path)

    def modified(self) -> float:
        return os.path.getmtime(self.path)

    def fingerprint(self) -> str:
        with open(self.path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def open(self) -> IO[bytes]:
        return open(self.path, "rb")

    def delete(self) -> None:
        if self.is_folder():
            shutil.rmtree(self.path, ignore_errors=True)  # another run may be deleting it too
            if self.exists():
                shutil.rmtree(self.path)  # to raise the reason
        else:
            Path(self.path).unlink(missing_ok=True)

    @contextmanager
    def fetched(self) -> Iterator[Path]:
        """A path to this file or folder on the driver's disk; a remote one is copied there first."""
        yield Path(self.path)

    @contextmanager
    def replacing(self) -> Iterator[Path]:
        """Yield a temporary local file to write. On success it replaces this file atomically."""
        os.makedirs(self.parent.path, exist_ok=True)
        draft = Path(self.parent.path, f".{uuid.uuid4().hex}-{self.name}")
        try:
            yield draft
            with open(draft, "rb") as file:
                os.fsync(file.fileno())
            os.replace(draft, self.path)
        finally:
            draft.unlink(missing_ok=True)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold this file as a lock. The system frees it when its holder dies."""
        os.makedirs(self.parent.path, exist_ok=True)
        with open(self.path, "w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield

    def files(self) -> list["Location"]:
        """The data files at or below here. As in Spark, names that start with `_` or `.` are not data."""
        if not self.is_folder():
            return [self]
        return [file for child in self.children() if child.name[0] not in "_." for file in child.files()]

    def read_json(self) -> Any:
        with self.open() as file:
            return json.load(file)

    def write_text(self, text: str) -> None:
        with self.replacing() as draft:
            draft.write_text(text, encoding="utf-8")

    def write_joined(self, parts: list["Location"], header: bytes = b"") -> None:
        with self.replacing() as draft, open(draft, "wb") as whole:
            whole.write(header)
            for part in parts:
                with part.open() as stream:
                    shutil.copyfileobj(stream, whole)

    def write_json(self, value: Any) -> None:
        self.write_text(json.dumps(value, indent=1, allow_nan=False) + "\n")

    def read_table(self, columns: list[str] | None = None, filters: Filter | None = None) -> pa.Table:
        """Read Parquet batch by batch, so that a filter on `columns` bounds memory use. Arrow's scanner would not."""
        tables = []
        for file in self.files():
            with file.fetched() as path, pq.ParquetFile(path) as parquet:
                tables.append(parquet.read_row_groups([], columns))
                wanted = filters(parquet.schema_arrow) if callable(filters) else filters
                groups = None if wanted is None else _groups_with(path, wanted)
                for batch in parquet.iter_batches(16_384, groups, columns):
                    rows = pa.Table.from_batches([batch])
                    tables.append(rows if wanted is None else rows.filter(wanted))
        return pa.concat_tables(tables)

    def rows_with(self, column: str, ids: Ids, columns: list[str] | None = None) -> pa.Table:
        """The rows of a Parquet table whose `column` holds one of these IDs."""
        return self.read_table(columns, lambda schema: is_in(schema, column, ids))

    def distinct(self, column: str) -> pa.Table:
        """A Parquet table's `column`, with each value once."""
        parts = (file.read_table([column]).group_by(column).aggregate([]) for file in self.files())
        return reduce(lambda seen, part: pa.concat_tables([seen, part]).group_by(column).aggregate([]), parts)

    def write_table(self, table: pa.Table) -> None:
        with (self / "part-00000.parquet").replacing() as draft:
            pq.write_table(table, draft, row_group_size=50_000)


def _groups_with(path: Path, rows: pc.Expression) -> list[int]:
    """The row groups that hold rows matching the filter. Only statistics and the filter's columns are read."""
    with pa.OSFile(str(path)) as file:
        groups = ds.ParquetFileFormat().make_fragment(file).split_by_row_group(rows)
        return [group.row_groups[0].id for group in groups if group.count_rows(filter=rows)]


class HadoopLocation(Location):
    """A file or folder on HDFS or an object store."""

    @property
    def uri(self) -> str:
        return self.path

    def _at(self, path: str | None = None) -> tuple[Any, Any]:
        """Hadoop's file system and path objects."""
        spark = _spark()
        target = spark._jvm.org.apache.hadoop.fs.Path(path or re.sub(r"^([^/]*//[^/]*)$", r"\1/", self.path))
        return target.getFileSystem(spark._jsc.hadoopConfiguration()), target

    def _call(self, method: str, *args: Any) -> Any:
        system, target = self._at()
        return getattr(system, method)(target, *args)

    def exists(self) -> bool:
        return self._call("exists")

    def is_folder(self) -> bool:
        return self._call("isDirectory")

    def children(self) -> list[Location]:
        found = self._call("listStatus") if self.is_folder() else []
        return [self / name for name in sorted(status.getPath().getName() for status in found)]

    def matches(self) -> list[Location]:
        return [HadoopLocation(status.getPath().toString()) for status in self._call("globStatus") or []]

    def size(self) -> int:
        return self._call("getFileStatus").getLen()

    def modified(self) -> float:
        return self._call("getFileStatus").getModificationTime() / 1000

    def fingerprint(self) -> str:
        return f"{self} {self.size()} {self.modified()}"

    def open(self) -> IO[bytes]:
        return io.BufferedReader(_JavaStream(self._call("open")), 1 << 18)

    def delete(self) -> None:
        if not self._call("delete", True) and self.exists():
            raise OSError(f"cannot delete {self}")

    @contextmanager
    def fetched(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="recsys-") as scratch:
            system, source = self._at()
            system.copyToLocalFile(False, source, self._at(f"file://{scratch}/{self.name}")[1], True)
            yield Path(scratch, self.name)

    # Spark scans the table for these two, so that only the result reaches the driver.
    def rows_with(self, column: str, ids: Ids, columns: list[str] | None = None) -> pa.Table:
        from pyspark.sql import functions as F
        from pyspark.sql.pandas.types import to_arrow_type

        from recsys_spark.core.tasks import collected

        table = _spark().read.parquet(self.pattern)
        wanted = spellings(ids, to_arrow_type(table.schema[column].dataType)).to_pylist()
        if len(wanted) <= 1000:  # a filter lets Spark skip row groups
            rows = table.where(F.col(column).isin(wanted))
        else:
            keys = _spark().createDataFrame([(each,) for each in wanted], table.select(column).schema)
            rows = table.join(F.broadcast(keys), column, "semi")
        return collected(rows.select(columns or table.columns))

    def distinct(self, column: str) -> pa.Table:
        from recsys_spark.core.tasks import collected

        return collected(_spark().read.parquet(self.pattern).select(column).distinct())

    @contextmanager
    def replacing(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="recsys-") as scratch:
            yield Path(scratch, self.name)
            system, target = self._at()
            source = self._at(f"file://{scratch}/{self.name}")[1]
            scheme = urlparse(self.path).scheme
            if scheme in _WHOLE_UPLOADS:
                system.copyFromLocalFile(False, True, source, target)
                return
            draft = self._at((self.parent / f".{uuid.uuid4().hex}").path)[1]
            system.copyFromLocalFile(False, True, source, draft)
            if scheme not in _ATOMIC_RENAMES:
                # Azure empties a file that is written in place. This way it is whole or, for a moment, absent.
                if not (
                    system.rename(draft, target) or (system.delete(target, False) and system.rename(draft, target))
                ):
                    raise OSError(f"cannot replace {self}")
                return
            spark = _spark()
            hadoop = spark._jvm.org.apache.hadoop.fs
            overwrite = spark.sparkContext._gateway.new_array(hadoop.Options.Rename, 1)
            overwrite[0] = hadoop.Options.Rename.OVERWRITE
            context = hadoop.FileContext.getFileContext(target.toUri(), spark._jsc.hadoopConfiguration())
            context.rename(draft, target, overwrite)

    @contextmanager
    def locked(self) -> Iterator[None]:
        yield  # No lock here is freed when its holder dies. Runs share no folder, and the last to publish wins.


class _JavaStream(io.RawIOBase):
    def __init__(self, stream: Any) -> None:
        self.stream = stream

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        chunk = self.stream.readNBytes(len(buffer))
        buffer[: len(chunk)] = chunk
        return len(chunk)

    def close(self) -> None:
        self.stream.close()
        super().close()


def _spark() -> Any:
    from pyspark.sql import SparkSession

    from recsys_spark.core import session

    return SparkSession._instantiatedSession or session.start()


def locate(path: str) -> Location:
    """A path with no scheme means what it means to Spark: the cluster's default file system, or the local disk."""
    if path.startswith("file:"):
        return Location(unquote(urlparse(path).path))
    if has_scheme(path):
        remember_secrets(path)
        return _qualified(path)
    spark = getattr(sys.modules.get("pyspark.sql"), "SparkSession", None)
    if spark and spark._instantiatedSession and HadoopLocation("/")._at()[0].getUri().getScheme() != "file":
        return _qualified(path if path.startswith("/") else f"./{path}")
    return Location(os.path.abspath(os.path.expanduser(path)))


def has_scheme(path: str) -> bool:
    return re.match(r"[A-Za-z][\w+.-]*:/", path) is not None


def _qualified(path: str) -> Location:
    """The path with Hadoop's scheme and host filled in: `hdfs:///data` is on the default file system's name node."""
    from py4j.protocol import Py4JJavaError
    from pyspark.errors import PySparkException

    try:
        system, target = HadoopLocation(path)._at()
        return HadoopLocation(system.makeQualified(target).toString())
    except (Py4JJavaError, PySparkException) as error:
        raise InputError(f"cannot open {redact(path)}: {innermost(error)}") from None
