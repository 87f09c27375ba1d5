"""An input, from its name to a DataFrame whose known columns are called by their roles."""

import hashlib
import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import reduce
from urllib.parse import unquote

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys_spark.core import schema
from recsys_spark.core.errors import InputError, innermost, redact
from recsys_spark.ingest import columns, heads, ignored, layout, movielens, tables
from recsys_spark.ingest.columns import CATALOGUE, EVENT_LOG, Kind, Reading
from recsys_spark.ingest.file_set import FileSet, Group
from recsys_spark.ingest.files import find
from recsys_spark.ingest.formats import MAX_FIELD, TOO_LONG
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
    query: str | None = None
    files: FileSet | None = None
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
        name = files[0].name if len(files) == 1 else redact(given)
        return cls(name, kind, columns, query, FileSet(name, location, files, kind, columns, encoding))

    @property
    def path(self) -> Location | None:
        """The file, folder or glob that was named."""
        return self.files.path if self.files else None

    def fingerprint(self) -> str:
        """A hash of the input. A table or DataFrame can change undetected, so it gets a new one every time."""
        files = self.files
        parts = (
            [f"{files.fingerprints[file]} {files.partitions(file)}" for file in files.files]
            if files
            else [uuid.uuid4().hex]
        )
        return hashlib.sha256(" ".join(parts).encode()).hexdigest()

    def modified(self) -> float | None:
        """When its newest file changed."""
        return max(file.modified() for file in self.files.files) if self.files else None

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

    def _reading(self, group: Group) -> Reading:
        """The folders' columns come after the files' own, so roles that are given in order leave them out."""
        assert self.files is not None
        (file, *_), head, found = group
        given, whole = self.columns, self.files.with_partitions(head, file)
        if found and not found.has_header and not given:
            given = layout.roles_by_position(found, head, self.kind, file.name)
        if not given or columns.by_name(given) or len(given) != len(head.names):
            return columns.assign(whole, self.kind, given, file.name)
        own, folders = columns.assign(head, self.kind, given, file.name), whole.names[len(head.names) :]
        by_folder = columns.candidates(("",) * len(head.names) + folders, self.kind)
        roles = {role: groups[0][0] for role, groups in by_folder.items()} | own.roles
        return replace(own, head=replace(whole, names=(*own.head.names, *folders)), roles=roles)

    def preview(self) -> list[Reading]:
        """How the files' columns will be read, from their first rows. Empty where only Spark can tell."""
        groups = self.files.previewed() if self.files else []
        return [] if self.query else list(map(self._reading, groups))

    def read(self, spark: SparkSession, scratch: Location) -> DataFrame:
        """`scratch` is a folder that executors can reach, for copies of files that Spark cannot read as they are."""
        with self.as_input_errors():
            if self.files:
                parts = self.files.read(spark, scratch)
            else:
                table = self.frame or spark.table(self.name.removeprefix("table:"))
                parts = [(tables.with_added(table, F.lit(self.name)), None)]
            if self.query:
                parts = [(tables.with_added(_queried(parts, self.query), F.lit(self.name)), None)]
            self.readings, named = [], []
            for table, group in parts:
                head = group.head if group else heads.of_frame(table.drop(*tables.ADDED), self.kind is EVENT_LOG)
                reading = self._reading(group) if group else columns.assign(head, self.kind, self.columns, self.name)
                self.readings.append(reading)
                named.append(self._named(table, reading, whole_rows=group is not None))
            optional = {schema.ORDER_ID, schema.PRICE, schema.TITLE, schema.GENRES} if self.kind is EVENT_LOG else set()
            if len({frozenset(each.roles.keys() - optional) for each in self.readings}) > 1:
                raise InputError(f"the files of {self.name} do not all have the same columns")
            return movielens.with_genres(_union(named))

    def _named(self, table: DataFrame, reading: Reading, whole_rows: bool) -> DataFrame:
        """A catalogue's columns keep their own names too. The events' other columns are there to be checked.

        A bad row keeps the fields of its roles or, with `whole_rows`, all of them, by which its line is found.
        """
        fields = [f"c{at}" for at in range(len(reading.head.names))]
        table = table.toDF(*fields, *tables.ADDED)
        kept = {role: fields[at] for role, at in reading.roles.items()}
        if self.kind is EVENT_LOG:
            kept |= {ignored.other(reading.head.names[at]): fields[at] for at in reading.others}
        elif self.kind.others and self.kind is not CATALOGUE:
            for at in (at for at in reading.others if columns.key(reading.head.names[at])):
                if kept.setdefault(columns.attribute_column(reading.head.names[at]), fields[at]) != fields[at]:
                    raise InputError(f'{self.name} has two columns called "{reading.head.names[at]}"; rename one')
        taken = {"", *self.kind.roles, *ADDED}
        for at, name in enumerate(reading.head.names if self.kind is CATALOGUE else ()):
            if name.lower() not in taken and at not in reading.skipped:
                kept[name] = fields[at]
                taken.add(name.lower())
        of_roles = [fields[at] for at in sorted(set(reading.roles.values()))]
        texts = (F.concat_ws("", F.col(name).cast("string")) for name in (fields if whole_rows else of_roles))
        shown = (F.substring(text, 1, SHOWN_FIELD) for text in texts)
        added = (
            F.col(tables.FILE),
            F.array(*shown),
            _too_long(table, fields if whole_rows else sorted(set(kept.values()))),
        )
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
                kept = columns.key(name) and at not in reading.skipped and self.kind.others
                found.append((name or f"_c{at}", roles or kept or "ignored"))
        return list(dict.fromkeys(found))

    def describe(self, file: str, fields: Sequence[str], problem: str) -> str:
        """A bad row's message, with its line where it has one."""
        path = unquote(file)
        place = self.files.place_of(path, fields) if self.files and not self.query else None
        place = place or f"{path.rpartition('/')[2] or self.name}, in the row ({', '.join(fields)[:200]})"
        return f"{place}: {problem}"


def _union(parts: list[DataFrame]) -> DataFrame:
    return reduce(lambda a, b: a.unionByName(b, allowMissingColumns=True), parts)


def _queried(parts: list[tuple[DataFrame, Group | None]], query: str) -> DataFrame:
    """The query's result. A row that cannot be split into fields stops it, as the query could not see that."""
    whole, view = [], f"recsys_{uuid.uuid4().hex}"
    for table, group in parts:
        problem = _too_long(table, table.columns[: -len(tables.ADDED)])
        stop = F.raise_error(F.concat(F.lit("BAD_ROW: "), problem))
        table = table.where(F.when(problem.isNull(), True).otherwise(stop.isNull())).drop(*tables.ADDED)
        names = [name or f"_c{at}" for at, name in enumerate(group.head.names)] if group else []
        whole.append(table.toDF(*names, *table.columns[len(names) :]))
    raw = _union(whole)
    raw.createTempView(view)
    try:
        return raw.sparkSession.sql(
            f"WITH raw AS (SELECT * FROM {view}) SELECT * FROM (\n{query.strip().rstrip(';')}\n)"
        )
    finally:
        raw.sparkSession.catalog.dropTempView(view)


def _too_long(table: DataFrame, names: Sequence[str]) -> Column:
    """A row's problem as it was read, or else that one of these fields is past the limit."""
    types = dict(table.dtypes)
    texts = [tables.column(table, name) for name in names if types[name] == "string"]
    long = [F.octet_length(text) > MAX_FIELD for text in texts]
    return F.coalesce(tables.PROBLEM, F.when(reduce(Column.__or__, long, F.lit(False)), f"it has {TOO_LONG}"))
