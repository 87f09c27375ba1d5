"""The files of one input: their formats, their layouts, and their tables."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple
from urllib.parse import unquote

from pyspark.sql import DataFrame, SparkSession

from recsys_spark.core.errors import InputError
from recsys_spark.core.threads import thread_map
from recsys_spark.ingest import formats, heads, layout, movielens, tables
from recsys_spark.ingest.columns import Head, Kind
from recsys_spark.ingest.files import is_hidden
from recsys_spark.ingest.formats import Format
from recsys_spark.ingest.layout import Layout
from recsys_spark.storage.location import Location


class Group(NamedTuple):
    """Files that have the same columns."""

    files: list[Location]
    head: Head  # of the first file
    layout: Layout | None  # for delimited text


@dataclass
class FileSet:
    name: str
    path: Location  # the file, folder or glob that was named
    files: list[Location]
    kind: Kind
    columns: Sequence[str] | None
    encoding: str | None

    @cached_property
    def forms(self) -> dict[Location, Format]:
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
    def text_groups(self) -> list[Group]:
        """The delimited text files that are not empty, by layout. Other formats have no groups."""
        if self.forms[self.files[0]].kind != "text":
            return []
        files, first_heads = defaultdict(list), dict[tuple, Head]()
        for file, form in self.forms.items():
            known = self._known_layout(file)
            if found := (known, Head(known.names)) if known else layout.sniff(file, form, self.kind, self.columns):
                alike = found[0], tuple(self.partitions(file))
                files[alike].append(file)
                first_heads.setdefault(alike, found[1])
        if not files:
            raise InputError(f"{self.name} is empty")
        return [Group(files[alike], head, alike[0]) for alike, head in first_heads.items()]

    def previewed(self) -> list[Group]:
        """The groups whose columns can be told without Spark."""
        if self.text_groups or type(self.files[0]) is not Location:
            return self.text_groups
        # Files that describe themselves may differ in their columns, which Spark then merges.
        first, *others = (
            heads.of_file(file, self.forms[file]) for file in dict.fromkeys((self.files[0], self.files[-1]))
        )
        same = first and all(each and each.names == first.names for each in others)
        return [Group(self.files, first, None)] if first and same else []

    @cached_property
    def fingerprints(self) -> dict[Location, str]:
        return dict(zip(self.files, thread_map(lambda file: file.fingerprint(), self.files), strict=True))

    def partitions(self, file: Location) -> dict[str, str]:
        """From folders such as `date=2024-01-01` that the input's name does not spell out."""
        named = self.path.path.split("/")
        folders = [part.partition("=") for part in file.path.split("/")[:-1] if part not in named]
        return {name: unquote(value) for name, equals, value in folders if equals and name}

    def with_partitions(self, head: Head, file: Location) -> Head:
        """The head, with the folders' columns after its own."""
        taken, width = {name.lower() for name in head.names}, len(head.names)
        added = {name: value for name, value in self.partitions(file).items() if name.lower() not in taken}
        rows = [[*(*row, *[""] * width)[:width], *added.values()] for row in head.rows]
        return Head((*head.names, *added), rows)

    def read(self, spark: SparkSession, scratch: Location) -> list[tuple[DataFrame, Group | None]]:
        """A table for each group of text files, or one table with no group."""
        uris = {file: self._readable(file, scratch / str(at)).uri for at, file in enumerate(self.files)}

        def with_folders(table: DataFrame, head: Head, file: Location) -> DataFrame:
            return tables.with_partitions(table, list(self.with_partitions(head, file).names[len(head.names) :]))

        found: list[tuple[DataFrame, Group | None]] = []
        for group in self.text_groups:
            assert group.layout is not None
            table = tables.delimited(spark, [uris[file] for file in group.files], group.layout, group.head)
            found.append((with_folders(table, group.head, group.files[0]), group))
        if found:
            return found
        in_place = self.path.is_folder() and all(uri == file.uri for file, uri in uris.items())
        kind, root = self.forms[self.files[0]].kind, self.path.uri if in_place else None
        table = tables.self_describing(spark, list(uris.values()), kind, root)
        if len(table.columns) == len(tables.ADDED):
            raise InputError(f"{self.name} holds no rows; JSON must have one object a line")
        return [(with_folders(table, Head(tuple(table.columns)), self.files[0]), None)]

    def _readable(self, file: Location, scratch: Location) -> Location:
        """The file, or a copy of it. Spark reads a file with a hidden name as empty, even when it is named."""
        if not (is_hidden(file.name) or self.forms[file].needs_copy(file)):
            return file
        folders = (part for part in file.path.split("/")[:-1] if "=" in part)
        copy = reduce(Location.__truediv__, folders, scratch) / _copy_name(file)
        formats.copy_for_spark(file, self.forms[file], copy)
        return copy

    def _text_files(self) -> list[tuple[Location, Format, Layout]]:
        return [
            (file, self.forms[file], each.layout) for each in self.text_groups for file in each.files if each.layout
        ]

    def has_semicolons(self) -> bool:
        return any(found.delimiter == ";" for *_, found in self._text_files())

    def ends_mid_line(self) -> bool:
        ends = [layout.ends_mid_line(*each) for each in self._text_files()]  # each may refuse its file
        return any(ends)

    def place_of(self, path: str, fields: Sequence[str]) -> str | None:
        """The file and line of a row that Spark read from `path`."""
        for file, form, found in self._text_files():
            read_there = path.endswith((file.path.split("://")[-1], f"/{_copy_name(file)}"))
            if line := read_there and layout.line_of(file, form, found, fields[: len(found.names)]):
                return f"{file.name} line {line}"
        return None


def _copy_name(file: Location) -> str:
    return f"copy-of-{file.name}.plain"
