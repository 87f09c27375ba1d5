"""An input, from its name to a DataFrame whose known columns are called by their roles."""

import hashlib
import re
import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from urllib.parse import unquote

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys_spark.core import schema
from recsys_spark.core.errors import InputError, innermost, redact
from recsys_spark.ingest import columns, formats, heads, ignored, layout, movielens, tables
from recsys_spark.ingest.columns import CATALOGUE, EVENT_LOG, Head, Kind, Reading
from recsys_spark.ingest.files import find, is_hidden
from recsys_spark.ingest.formats import MAX_FIELD, TOO_LONG, Format
from recsys_spark.ingest.layout import Layout
from recsys_spark.storage.location import Location, locate

ADDED = schema.SOURCE_FILE, schema.FIELDS, schema.PROBLEM
SHOWN_FIELD = 500  # characters of each field that a bad row keeps
# What Spark's exceptions say when the fault is the input's.
_UNREADABLE = (
    "FAILED_READ_FILE TextParsingException EOFException CANNOT_READ_FILE CANNOT_MERGE DATETIME_PATTERN "
    "TABLE_OR_VIEW_NOT_FOUND PARSE_SYNTAX_ERROR PARQUET_TYPE COLUMN_ALREADY_EXISTS CONFLICTING_ BAD_ROW:"
).split()


@dataclass
class Source:
    """One input. Its DataFrame has the roles' columns, the others, and `ADDED`."""

    name: str
    kind: Kind
    columns: Sequence[str] | None = None
    encoding: str | None = None
    query: str | None = None
    files: list[Location] = field(default_factory=list)
    path: Location | None = None  # the file, folder or glob that was named
    frame: DataFrame | None = None
    readings: list[Reading] = field(default_factory=list)  # one for each layout, once it is read

    @classmethod
    def of(
        cls, given: str | DataFrame, kind: Kind, columns: Sequence[str] | None = None, encoding: str | None = None,
        query: str | None = None,
    ) -> "Source":  # fmt: skip
        """Find the files. Nothing is read yet."""
        if not isinstance(given, str):
            return cls(f"the {kind.name} DataFrame", kind, columns, query=query, frame=given)
        if given.startswith("table:"):
            return cls(given, kind, columns, query=query)
        location = locate(given)
        location = movielens.member(location, kind) or location
        files = find(location)
        return cls(files[0].name if len(files) == 1 else redact(given), kind, columns, encoding, query, files, location)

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
        """Turn Spark's failure to read this input, or to run its query, into an `InputError`."""
        try:
            yield
        except (Py4JJavaError, PySparkException) as error:
            text = str(error)
            by_query = self.query and (
                re.search(r"SQLSTATE|\[[A-Z_.]{8,}\]", text) or type(error).__name__ == "AnalysisException"
            )
            if "No space left" in text or not (by_query or any(sign in text for sign in _UNREADABLE)):
                raise
            how = f" through {self.kind.prefix}query" if self.query else ""
            raise InputError(f"cannot read {self.name}{how}: {innermost(error)}") from None

    @cached_property
    def _formats(self) -> dict[Location, Format]:
        """A folder of Parquet or ORC may hold many files, so its first speaks for all."""
        first = formats.format_of(self.files[0], self.encoding)
        if first.kind in ("parquet", "orc"):
            return dict.fromkeys(self.files, first)
        found = {
            file: formats.format_of(file, self.encoding or ("latin-1" if self._known_layout(file) else None))
            for file in self.files
        }
        if odd := next((file for file, form in found.items() if form.kind != first.kind), None):
            raise InputError(f"the files of {self.name} are of different formats: {self.files[0].name} and {odd.name}")
        return found

    def _known_layout(self, file: Location) -> Layout | None:
        return movielens.layout_of(file) if self.columns is None else None

    @cached_property
    def _layouts(self) -> dict[Location, tuple[Layout, Head]]:
        """Of the text files that are not empty."""
        if not self.files or self._formats[self.files[0]].kind != "text":
            return {}
        found = {}
        for file, form in self._formats.items():
            if known := self._known_layout(file):
                found[file] = known, Head(known.names)
            elif sniffed := layout.sniff(file, form, self.kind, self.columns):
                found[file] = sniffed
        if not found:
            raise InputError(f"{self.name} is empty")
        return found

    def _partitions(self, file: Location) -> dict[str, str]:
        """From folders such as `date=2024-01-01` that the input's name does not spell out."""
        named = self.path.path.split("/") if self.path else []
        folders = [part.partition("=") for part in file.path.split("/")[:-1] if part not in named]
        return {name: unquote(value) for name, equals, value in folders if equals and name}

    def _with_partitions(self, head: Head, file: Location) -> Head:
        taken = {name.lower() for name in head.names}
        added = {name: value for name, value in self._partitions(file).items() if name.lower() not in taken}
        rows = [[*(*row, *[""] * len(head.names))[: len(head.names)], *added.values()] for row in head.rows]
        return Head((*head.names, *added), rows)

    def _reading(self, head: Head, file: Location | None = None, found: Layout | None = None) -> Reading:
        where, given = file.name if file else self.name, self.columns
        if found and not found.has_header and not given:
            given = layout.roles_by_position(found, head, self.kind, where)
        whole = self._with_partitions(head, file) if file else head
        if given and not columns.by_name(given) and len(given) == len(head.names):  # the folders' columns come last
            reading = columns.assign(head, self.kind, given, where)
            renamed = replace(whole, names=(*reading.head.names, *whole.names[len(head.names) :]))
            by_folder = columns.candidates(("",) * len(head.names) + whole.names[len(head.names) :], self.kind)
            roles = {role: groups[0][0] for role, groups in by_folder.items()} | reading.roles
            return replace(reading, head=renamed, roles=roles)
        return columns.assign(whole, self.kind, given, where)

    def preview(self) -> list[Reading]:
        """How the files' columns will be read, from their first rows. Empty where only Spark can tell."""
        if not self.files:
            return []
        file, form = next(iter(self._formats.items()))
        if form.kind == "text":
            found = self._groups()
            return [] if self.query else [self._reading(head, files[0], each) for each, head, files in found]
        # Files that describe themselves may differ in their columns, and Spark merges them.
        head = None if self.query or type(file) is not Location else heads.of_file(file, form)
        try:
            return [self._reading(head, file)] if head else []
        except InputError:
            last = heads.of_file(self.files[-1], form)
            if last and head and last.names == head.names:
                raise
            return []

    def _groups(self) -> list[tuple[Layout, Head, list[Location]]]:
        groups = defaultdict(list)
        for file, (found, _) in self._layouts.items():
            groups[found, tuple(self._partitions(file))].append(file)
        return [(found, self._layouts[files[0]][1], files) for (found, _), files in groups.items()]

    @property
    def has_semicolons(self) -> bool:
        return any(found.delimiter == ";" for found, _ in self._layouts.values())

    def ends_mid_line(self) -> bool:
        ends = [layout.ends_mid_line(file, self._formats[file], each[0]) for file, each in self._layouts.items()]
        return any(ends)

    def read(self, spark: SparkSession, scratch: Location) -> DataFrame:
        """`scratch` is a folder that executors can reach, for copies of files that Spark cannot read as they are."""
        with self.as_input_errors():
            parts = self._parts(spark, scratch)
            if self.query:
                parts = [(tables.with_added(self._queried(parts), F.lit(self.name)), None, None, None)]
            self.readings = [
                self._reading(head or heads.of_frame(table.drop(*tables.ADDED), self.kind is EVENT_LOG), file, found)
                for table, head, file, found in parts
            ]
            if len({frozenset(each.roles) for each in self.readings}) > 1:
                raise InputError(f"the files of {self.name} do not all have the same columns")
            named = [self._named(part[0], reading) for part, reading in zip(parts, self.readings, strict=True)]
            return movielens.with_genres(reduce(lambda a, b: a.unionByName(b, allowMissingColumns=True), named))

    def _parts(
        self, spark: SparkSession, scratch: Location
    ) -> list[tuple[DataFrame, Head | None, Location | None, Layout | None]]:
        """A table for each layout; for text, with its head, its first file and that layout."""
        if not self.files:
            table = self.frame or spark.table(self.name.removeprefix("table:"))
            return [(tables.with_added(table, F.lit(self.name)), None, None, None)]
        uris = {file: self._readable(file, scratch / str(at)).uri for at, file in enumerate(self.files)}
        kind = self._formats[self.files[0]].kind
        if kind != "text":
            in_place = all(uri == file.uri for file, uri in uris.items())
            table = tables.self_describing(
                spark, list(uris.values()), kind, self.root.uri if self.root and in_place else None
            )
            if len(table.columns) == len(tables.ADDED):
                raise InputError(f"{self.name} holds no rows; JSON must have one object a line")
            names = self._with_partitions(Head(tuple(table.columns)), self.files[0]).names[len(table.columns) :]
            return [(tables.with_partitions(table, list(names)), None, None, None)]
        parts: list = []
        for found, head, files in self._groups():
            table = tables.delimited(spark, [uris[file] for file in files], found, head)
            names = self._with_partitions(head, files[0]).names[len(head.names) :]
            parts.append((tables.with_partitions(table, list(names)), head, files[0], found))
        return parts

    def _readable(self, file: Location, scratch: Location) -> Location:
        """The file, or a copy of it. Spark reads a file with a hidden name as empty, even when it is named."""
        if not (is_hidden(file.name) or self._formats[file].needs_copy(file)):
            return file
        folders = (part for part in file.path.split("/")[:-1] if "=" in part)
        copy = reduce(Location.__truediv__, folders, scratch) / f"copy-of-{file.name}.plain"
        formats.copy_for_spark(file, self._formats[file], copy)
        return copy

    def _queried(self, parts: list) -> DataFrame:
        """The query's result. A row that cannot be split into fields stops it, as the query could not see that."""
        whole, view = [], f"recsys_{uuid.uuid4().hex}"
        for table, head, *_ in parts:
            problem = _too_long(table, [name for name in table.columns if name not in tables.ADDED])
            table = table.where(
                F.when(problem.isNull(), True).otherwise(F.raise_error(F.concat(F.lit("BAD_ROW: "), problem)).isNull())
            )
            table = table.drop(*tables.ADDED)
            names = [name or f"_c{at}" for at, name in enumerate(head.names)] if head else []
            whole.append(table.toDF(*names, *table.columns[len(names) :]))
        raw = reduce(lambda a, b: a.unionByName(b, allowMissingColumns=True), whole)
        raw.createTempView(view)
        try:
            query = str(self.query).strip().rstrip(";")
            return raw.sparkSession.sql(f"WITH raw AS (SELECT * FROM {view}) SELECT * FROM (\n{query}\n)")
        finally:
            raw.sparkSession.catalog.dropTempView(view)

    def _named(self, table: DataFrame, reading: Reading) -> DataFrame:
        """A catalogue's columns keep their own names too. The events' other columns are there to be checked."""
        fields = [f"c{at}" for at in range(len(reading.head.names))]
        table = table.toDF(*fields, *tables.ADDED)
        kept = {role: fields[at] for role, at in reading.roles.items()}
        if self.kind is EVENT_LOG:
            kept |= {ignored.other(at): fields[at] for at in reading.others}
        taken = {"", *self.kind.roles, *ADDED}
        for at, name in enumerate(reading.head.names if self.kind is CATALOGUE else ()):
            if name.lower() not in taken and at not in reading.skipped:
                kept[name] = fields[at]
                taken.add(name.lower())
        shown = (F.substring(F.concat_ws("", F.col(name).cast("string")), 1, SHOWN_FIELD) for name in fields)
        added = F.col(tables.FILE), F.array(*shown), _too_long(table, fields)
        return table.select(
            *(F.col(name).alias(role) for role, name in kept.items()),
            *(column.alias(name) for column, name in zip(added, ADDED, strict=True)),
        )

    def ignore(self, role: str) -> None:
        """Record that a role's column turned out not to be used."""
        self.readings = [
            replace(
                each,
                roles={name: at for name, at in each.roles.items() if name != role},
                skipped=each.skipped | {each.roles[role]},
            )
            for each in self.readings
        ]

    def described(self) -> list[tuple[str, str]]:
        """Each column's name, and its role or that it is ignored."""
        found = []
        for reading in self.readings:
            for at, name in enumerate(reading.head.names):
                roles = " and ".join(role for role, each in reading.roles.items() if each == at)
                kept = self.kind is CATALOGUE and name and at not in reading.skipped
                found.append((name or f"_c{at}", roles or ("for rules" if kept else "ignored")))
        return list(dict.fromkeys(found))

    def describe(self, file: str, fields: Sequence[str], problem: str) -> str:
        """A bad row's message, with its line where it has one."""
        path = unquote(file)
        for candidate, form in self._formats.items() if self.files and not self.query else ():
            if path.endswith((candidate.path.split("://")[-1], f"/copy-of-{candidate.name}.plain")):
                found = self._layouts.get(candidate)
                line = found and layout.line_of(candidate, form, found[0], fields[: len(found[0].names)])
                if line:
                    return f"{candidate.name} line {line}: {problem}"
        return f"{path.rpartition('/')[2] or self.name}, in the row ({', '.join(fields)[:200]}): {problem}"


def _too_long(table: DataFrame, names: Sequence[str]) -> Column:
    """A row's problem as it was read, or else that one of these fields is past the limit."""
    types = dict(table.dtypes)
    texts = [tables.column(table, name) for name in names if types[name] == "string"]
    long = [F.octet_length(text) > MAX_FIELD for text in texts]
    return F.coalesce(tables.PROBLEM, F.when(reduce(Column.__or__, long, F.lit(False)), f"it has {TOO_LONG}"))
