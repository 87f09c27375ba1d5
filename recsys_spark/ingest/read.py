"""Reading files, folders, globs and catalog tables into DataFrames with known column names."""

import codecs
import hashlib
import re
import shutil
import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, reduce

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame, DataFrameReader, SparkSession
from pyspark.sql import functions as F

from recsys_spark.core import schema
from recsys_spark.core.errors import InputError, innermost, redact
from recsys_spark.ingest import layout, movielens
from recsys_spark.ingest.files import find, is_hidden
from recsys_spark.ingest.layout import CATALOGUE, Kind, Layout
from recsys_spark.storage.location import Location, locate

ADDED = schema.SOURCE_FILE, schema.FIELDS, schema.PROBLEM
# What Spark's exceptions say when the fault is the input's.
_UNREADABLE = (
    "FAILED_READ_FILE TextParsingException EOFException CANNOT_READ_FILE CANNOT_MERGE DATETIME_PATTERN "
    "TABLE_OR_VIEW_NOT_FOUND PARSE_SYNTAX_ERROR PARQUET_TYPE COLUMN_ALREADY_EXISTS CONFLICTING_ CHARSET"
).split()


@dataclass
class Source:
    """One input. Its DataFrame has the table's own columns, known ones under their roles' names, and `ADDED`."""

    name: str
    kind: Kind
    columns: Sequence[str] | None = None
    encoding: str | None = None
    files: list[Location] = field(default_factory=list)
    path: Location | None = None  # the file, folder or glob that was named
    frame: DataFrame | None = None
    ends_mid_line: bool = False  # known for a catalogue, once it is read
    layouts: dict[Location, Layout] = field(default_factory=dict)

    @classmethod
    def of(
        cls, given: str | DataFrame, kind: Kind, columns: Sequence[str] | None = None, encoding: str | None = None
    ) -> "Source":
        """Find the files. Nothing is read yet."""
        if not isinstance(given, str):
            return cls(f"the {kind.name} DataFrame", kind, columns, frame=given)
        if given.startswith("table:"):
            return cls(given, kind, columns)
        location = locate(given)
        location = movielens.member(location, kind) or location
        files = find(location)
        return cls(files[0].name if len(files) == 1 else redact(given), kind, columns, encoding, files, location)

    @cached_property
    def root(self) -> Location | None:
        """The folder, if one was named."""
        return self.path if self.path and self.path.is_folder() else None

    def fingerprint(self) -> str:
        """A hash of the input. A table or DataFrame can change undetected, so it gets a new one every time."""
        start = len(self.root.path) if self.root else None  # folder names such as day=2024-01-01 are data too
        parts = [file.fingerprint() + (file.path[start:] if start else "") for file in self.files]
        return hashlib.sha256(" ".join(parts or [uuid.uuid4().hex]).encode()).hexdigest()

    def modified(self) -> float | None:
        """When its newest file changed."""
        return max((file.modified() for file in self.files), default=None)

    @contextmanager
    def as_input_errors(self) -> Iterator[None]:
        """Turn Spark's failure to read this input into an `InputError`."""
        try:
            yield
        except (Py4JJavaError, PySparkException) as error:
            text = str(error)
            if "No space left" in text or not any(sign in text for sign in _UNREADABLE):
                raise
            raise InputError(f"cannot read {self.name}: {innermost(error)}") from None

    def read(self, spark: SparkSession, scratch: Location) -> DataFrame:
        """`scratch` is a folder that executors can reach, for copies of the files that Spark would skip."""
        with self.as_input_errors():
            if not self.files:
                return self._named(self.frame or spark.table(self.name.removeprefix("table:")), F.lit(self.name))
            uris = {
                file: (_copied(file, scratch / str(at)) if is_hidden(file.name) else file).uri
                for at, file in enumerate(self.files)
            }
            paths, reader = list(uris.values()), _reader(spark)
            if self.root:
                reader = reader.option("basePath", self.root.uri)
            if _is_parquet(self.files[0]):
                return self._named(reader.option("mergeSchema", len(paths) > 1).parquet(*paths), F.input_file_name())
            if self.files[0].name.removesuffix(".gz").lower().endswith((".json", ".jsonl", ".ndjson")):
                table = reader.json(paths, primitivesAsString=True, columnNameOfCorruptRecord="_broken")
                return self._named(table, F.input_file_name())
            return self._text(spark, uris)

    def _named(self, table: DataFrame, file: Column) -> DataFrame:
        problem = F.lit(None).cast("string")
        header = [name for name in table.columns if name != "_broken"]
        if header != table.columns:
            problem = F.when(table["_broken"].isNotNull(), F.concat(F.lit("not JSON: "), table["_broken"]))
        if not header:
            raise InputError(f"{self.name} holds no rows; JSON must have one object a line")
        names = layout.name_columns(header, self.kind, self.columns, self.name)
        columns = [table["`" + name.replace("`", "``") + "`"] for name in header]
        roles = [column for column, name in zip(columns, names, strict=True) if name in self.kind.roles]
        return _select(table, columns, names, file, roles, problem)

    def _text(self, spark: SparkSession, uris: dict[Location, str]) -> DataFrame:
        groups: dict[Layout, list[str]] = defaultdict(list)
        for file in self.files:
            found = movielens.layout_of(file, self.encoding) if self.columns is None else None
            if found := found or layout.sniff(file, self.kind, self.columns, self.encoding or "utf-8"):
                self.layouts[file] = found
                groups[found].append(uris[file])
                if self.kind is CATALOGUE:
                    self.ends_mid_line |= layout.ends_mid_line(file, found)
        if not groups:
            raise InputError(f"{self.name} is empty")
        if len({frozenset(each.names) & set(self.kind.roles) for each in groups}) > 1:
            raise InputError(f"the files of {self.name} do not all have the same columns")
        tables = [_delimited(spark, paths, each) for each, paths in groups.items()]
        return movielens.with_genres(reduce(lambda a, b: a.unionByName(b, allowMissingColumns=True), tables))

    def describe(self, file: str, fields: Sequence[str], problem: str) -> str:
        """A bad row's message, with its line where it has one."""
        for candidate, found in self.layouts.items():
            if locate(file).path.endswith(candidate.path.split("://")[-1]) and (
                line := layout.line_of(candidate, found, fields)
            ):
                return f"{candidate.name} line {line}: {problem}"
        return f"{file.rpartition('/')[2] or self.name}, in the row ({', '.join(fields)[:200]}): {problem}"


def _reader(spark: SparkSession) -> DataFrameReader:
    options = {
        "__globPaths__": "false",  # the files are found already, and Hadoop cannot glob a name with a colon
        # Hadoop's usual local file system refuses a name with a colon, and a file edited since its .crc was written.
        "fs.file.impl": "org.apache.hadoop.fs.RawLocalFileSystem",
        "fs.file.impl.disable.cache": "true",
        "timeZone": "UTC",  # of times in the names of partitions
    }
    return spark.read.options(**options)


def _copied(file: Location, scratch: Location) -> Location:
    """Spark reads a file with a hidden name as empty, even when it is asked for by name."""
    copy = scratch / f"copy-of-{file.name}"
    with file.open() as source, copy.replacing() as draft, open(draft, "wb") as target:
        shutil.copyfileobj(source, target)
    return copy


def _is_parquet(file: Location) -> bool:
    with file.open() as stream:
        return stream.read(4) == b"PAR1"


def _select(
    table: DataFrame, columns: list[Column], names: Sequence[str], file: Column, shown: list[Column], problem: Column
) -> DataFrame:
    kept = {name: column for column, name in zip(columns, names, strict=True) if name not in ("", "_", *ADDED)}
    fields = F.array(*(F.coalesce(column.cast("string"), F.lit("")) for column in shown))
    added = dict(zip(ADDED, (file, fields, problem), strict=True))
    return table.select(*(column.alias(name) for name, column in (kept | added).items()))


def _like_a_row(found: Layout) -> str:
    """A pattern for a line break and then a row, with digits where a row has them."""
    separator, numeric = re.escape(found.delimiter), {schema.RATING, schema.COUNT, schema.TIMESTAMP} & set(found.names)
    digits = [r'[" ]*-?\d' if name in (numeric or {schema.ITEM_ID}) else "" for name in found.names]
    return "\n" + separator.join(f"{start}[^\n{separator}]*" for start in digits)


def _delimited(spark: SparkSession, paths: list[str], found: Layout) -> DataFrame:
    width = len(found.names)
    encoding = codecs.lookup(found.encoding).name.removesuffix("-sig").replace("-le", "le").replace("-be", "be")
    whole = found.quoted or encoding != "utf-8"  # otherwise a large file is split among tasks
    aligned = found.delimiter == " " and not found.quoted  # a run of spaces is one separator
    table = _reader(spark).csv(
        paths,
        schema=", ".join(f"c{at} string" for at in range(width + 1)),  # one more, to see rows that are too long
        sep="\x1f" if aligned else found.delimiter,
        encoding=encoding,
        quote="" if found.delimiter == "::" else '"',
        escape='"',
        multiLine=whole,
        lineSep=found.line_end if whole else None,  # unset, Spark uses the first line's ending for all
        ignoreLeadingWhiteSpace=True,
        ignoreTrailingWhiteSpace=True,
    )
    if aligned:
        table = table.select(*(F.get(F.split("c0", " +"), at).alias(name) for at, name in enumerate(table.columns)))
    columns = [table[name] for name in table.columns]
    table = table.where(F.coalesce(*(F.nullif(column, F.lit("")) for column in columns[:2]), *columns[2:]) != "")
    for row in found.skipped:  # wherever they are: joined files repeat their header
        same = [column.eqNullSafe(F.lit(text or None)) for column, text in zip(columns, row, strict=False)]
        same[0] = same[0] | columns[0].eqNullSafe("\ufeff" + row[0])
        table = table.where(~reduce(Column.__and__, same + [column.isNull() for column in columns[len(row) :]]))
    problem = F.when(columns[-1] != "", F.lit(f"more than {width} fields; quote any that holds the separator"))
    if found.quoted and found.delimiter != "::":
        runaway = F.concat_ws("", *columns).rlike(_like_a_row(found))
        problem = problem.when(runaway, "a quote is left open, and takes in the rows after it")
    if found.delimiter == ";" and schema.COUNT in found.names:  # where commas are decimal, points group thousands
        count = columns[found.names.index(schema.COUNT)]
        ambiguous = F.concat(F.lit('count "'), count, F.lit('" is ambiguous; write it with no thousands separator'))
        problem = problem.when(count.rlike(r"^\d{1,3}\.\d{3}$"), ambiguous)
    return _select(table, columns[:-1], found.names, F.input_file_name(), columns, problem)
