"""The output folder. An attempt writes only to folders of its own, which are finished once they have a manifest."""

import copy
import json
import re
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from recsys_spark import __version__
from recsys_spark.core.errors import InputError
from recsys_spark.storage import format_1
from recsys_spark.storage.location import Location, has_scheme, locate

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

FORMAT_VERSION = 2  # of finished folders; format_1.py reads the one before
POINTER_VERSION = 1  # of current.json and status.json, which other programs read
KINDS = "runs", "models", "datasets", "staged", "reports", "scratch"
MANAGED = (*KINDS, "state", "current.json", "status.json", "export.json")  # the names that an output folder manages
_OURS = "_recsys"  # this file marks a folder that may be deleted
_OUTPUT = "_recsys_output"  # and this one the output itself, so that it is never read as input
FOLDER_ID = re.compile(r"\d{8}T\d{12}Z-[0-9a-f]{6}")

Manifest = dict[str, Any]


def now() -> datetime:
    return datetime.now(UTC)


class Damaged(InputError):
    """A stored file cannot be read."""


def is_output(folder: Location) -> bool:
    """Whether recsys-spark has written to a folder."""
    return (folder / _OUTPUT).exists() or any((each / _OURS).exists() for each in (folder / "datasets").children())


def read_versioned(file: Location, newest: int = POINTER_VERSION) -> Manifest:
    try:
        content = file.read_json()
        version = content["format_version"]
    except (ValueError, KeyError, TypeError):
        raise Damaged(f"{file} is damaged, or was not written by recsys-spark") from None
    if version not in range(1, newest + 1):
        raise InputError(f"{file} has format {version}, and this release reads up to {newest}: upgrade recsys-spark")
    return content


@dataclass(frozen=True)
class Folder:
    """A finished folder."""

    location: Location
    manifest: Manifest

    @property
    def id(self) -> str:
        return self.location.name

    @classmethod
    def finish(cls, location: Location, content: Manifest) -> "Folder":
        stamp = {"format_version": FORMAT_VERSION, "release": __version__, "finished_at": now().isoformat()}
        (location / "manifest.json").write_json(stamp | content)
        return cls(location, json.loads(json.dumps(stamp | content)))


class Output:
    def __init__(self, path: str) -> None:
        self.root, self._named_as_shared = locate(path), has_scheme(path)
        if self.root.exists() and not self.root.is_folder():
            raise InputError(f"the output {self.root} is a file; name a folder")

    def inside(self, folder: Location) -> "Output":
        """An output of its own in one of this one's folders."""
        inner = copy.copy(self)
        inner.root = folder
        return inner

    def require_reachable(self, spark: "SparkSession") -> None:
        """On a cluster, each executor would write its part of a table to its own disk."""
        if type(self.root) is Location and not (
            self._named_as_shared or str(spark.sparkContext.master).startswith("local")
        ):
            raise InputError(
                f"this cluster's default file system is the local disk, so executors cannot reach {self.root}. "
                f"Give the output as a URI such as hdfs:///path, or as {self.root.uri} if every machine mounts it"
            )

    def claim(self) -> None:
        """Mark the folder as an output, before anything else is written to it."""
        if not (self.root / _OUTPUT).exists():
            if (self.root / "status.json").exists() and not is_output(self.root):
                read_versioned(self.root / "status.json")  # raises rather than overwrite another program's file
            (self.root / _OUTPUT).write_text("")

    def locked(self) -> AbstractContextManager[None]:
        """The lock to hold while shared files change: publishing, rolling back and deleting."""
        self.claim()
        return (self.root / "state" / "lock").locked()

    def begin(self, kind: str) -> Location:
        """A new folder. Its name sorts by time."""
        self.claim()
        location = self.root / kind / f"{now():%Y%m%dT%H%M%S%f}Z-{uuid.uuid4().hex[:6]}"
        (location / _OURS).write_text("")
        return location

    @contextmanager
    def attempt(self, kind: str) -> Iterator[Location]:
        """A new folder, which is removed if it is left unfinished."""
        location = self.begin(kind)
        try:
            yield location
        finally:
            with suppress(Exception):  # then retention removes it
                if not (location / "manifest.json").exists():
                    self.delete(location)

    def scratch(self) -> AbstractContextManager[Location]:
        return self.attempt("scratch")

    def ours(self, kind: str) -> list[Location]:
        """The folders of this kind that recsys-spark created, finished or not, the newest first."""
        locations = reversed((self.root / kind).children())
        return [
            location for location in locations if FOLDER_ID.fullmatch(location.name) and (location / _OURS).exists()
        ]

    def finished(self, kind: str) -> Iterator[Folder]:
        """The finished folders of this kind, the newest first."""
        return (self.open(kind, location.name) for location in self.ours(kind) if (location / "manifest.json").exists())

    def open(self, kind: str, name: str) -> Folder:
        location = self.root / kind / name
        if not (FOLDER_ID.fullmatch(name) and (location / "manifest.json").exists()):
            raise InputError(f"{self.root} has no {kind}/{name}")
        manifest = read_versioned(location / "manifest.json", FORMAT_VERSION)
        return Folder(location, format_1.manifest(kind, manifest) if manifest["format_version"] == 1 else manifest)

    def current(self) -> Folder | None:
        pointer = self.root / "current.json"
        try:
            run_id = str(read_versioned(pointer).get("run_id")) if pointer.exists() else None
            if run_id and not (self.root / "runs" / run_id / "manifest.json").exists():
                raise Damaged(f"{pointer} names a run that is not there")
        except Damaged as error:
            raise Damaged(
                f"{error}. To repair it, find a run with `recsys runs`, then `recsys rollback RUN_ID`"
            ) from None
        return self.open("runs", run_id) if run_id else None

    def current_if_readable(self) -> Folder | None:
        with suppress(Damaged):
            return self.current()
        return None

    def mark(self, what: str, name: str) -> Location:
        """A marker file that records the state of a finished folder, since the folder itself never changes."""
        return self.root / "state" / what / name

    def use(self, location: Location) -> None:
        """Keep a folder from deletion for the grace period, counted from now."""
        self.mark("used", location.name).write_text("")

    def last_use(self, location: Location) -> float:
        files = self.mark("used", location.name), location / "manifest.json", location / _OURS
        return max(file.modified() for file in files if file.exists())

    def delete(self, location: Location) -> None:
        """Delete the manifest first and the marker last, so that an interrupted delete can be completed later."""
        (location / "manifest.json").delete()
        for child in location.children():
            if child.name != _OURS:
                child.delete()
        location.delete()
        for what in ("used", "withdrawn"):
            self.mark(what, location.name).delete()
