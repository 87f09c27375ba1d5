"""The output folder. An attempt writes only to folders of its own, which are finished once they have a manifest."""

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
KINDS = "runs", "models", "datasets", "reports", "scratch"
MANAGED = (*KINDS, "state", "current.json", "status.json")  # the names in an output folder that are this product's
_OURS = "_recsys"  # this file marks a folder that may be deleted
_OUTPUT = "_recsys_output"  # and this one the output itself, so that it is never read as input
_ID = re.compile(r"\d{8}T\d{12}Z-[0-9a-f]{6}")

Manifest = dict[str, Any]


def now() -> datetime:
    return datetime.now(UTC)


class Damaged(InputError):
    """A stored file cannot be read."""


def is_output(folder: Location) -> bool:
    """Whether this product has written to a folder."""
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
    def finish(cls, place: Location, content: Manifest) -> "Folder":
        stamp = {"format_version": FORMAT_VERSION, "release": __version__, "finished_at": now().isoformat()}
        (place / "manifest.json").write_json(stamp | content)
        return cls(place, json.loads(json.dumps(stamp | content)))


class Output:
    def __init__(self, path: str) -> None:
        self.root, self._named_as_shared = locate(path), has_scheme(path)
        if self.root.exists() and not self.root.is_folder():
            raise InputError(f"the output {self.root} is a file; name a folder")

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
                read_versioned(self.root / "status.json")  # another program's would be overwritten
            (self.root / _OUTPUT).write_text("")

    def locked(self) -> AbstractContextManager[None]:
        """For the moments in which shared files change: publishing, rolling back and deleting."""
        self.claim()
        return (self.root / "state" / "lock").locked()

    def begin(self, kind: str) -> Location:
        """A new folder. Its name sorts by time."""
        self.claim()
        place = self.root / kind / f"{now():%Y%m%dT%H%M%S%f}Z-{uuid.uuid4().hex[:6]}"
        (place / _OURS).write_text("")
        return place

    @contextmanager
    def attempt(self, kind: str) -> Iterator[Location]:
        """A new folder, which is removed if it is left unfinished."""
        place = self.begin(kind)
        try:
            yield place
        finally:
            with suppress(Exception):  # then retention removes it
                if not (place / "manifest.json").exists():
                    self.delete(place)

    def scratch(self) -> AbstractContextManager[Location]:
        return self.attempt("scratch")

    def ours(self, kind: str) -> list[Location]:
        """Finished or not, the newest first."""
        places = reversed((self.root / kind).children())
        return [place for place in places if _ID.fullmatch(place.name) and (place / _OURS).exists()]

    def finished(self, kind: str) -> Iterator[Folder]:
        """The newest first."""
        return (self.open(kind, place.name) for place in self.ours(kind) if (place / "manifest.json").exists())

    def open(self, kind: str, name: str) -> Folder:
        place = self.root / kind / name
        if not (_ID.fullmatch(name) and (place / "manifest.json").exists()):
            raise InputError(f"{self.root} has no {kind}/{name}")
        manifest = read_versioned(place / "manifest.json", FORMAT_VERSION)
        return Folder(place, format_1.manifest(kind, manifest) if manifest["format_version"] == 1 else manifest)

    def current(self) -> Folder | None:
        pointer = self.root / "current.json"
        try:
            run_id = str(read_versioned(pointer).get("run_id")) if pointer.exists() else None
            if run_id and not (self.root / "runs" / run_id / "manifest.json").exists():
                raise Damaged(f"{pointer} names a run that is not there")
        except Damaged as error:
            raise Damaged(
                f"{error}. To mend it, find a run with `recsys runs`, then `recsys rollback RUN_ID`"
            ) from None
        return self.open("runs", run_id) if run_id else None

    def current_if_readable(self) -> Folder | None:
        with suppress(Damaged):
            return self.current()
        return None

    def mark(self, what: str, name: str) -> Location:
        """A small file that says something of a finished folder, which itself never changes."""
        return self.root / "state" / what / name

    def use(self, place: Location) -> None:
        """Keep a folder from deletion for the grace period, counted from now."""
        self.mark("used", place.name).write_text("")

    def last_use(self, place: Location) -> float:
        files = self.mark("used", place.name), place / "manifest.json", place / _OURS
        return max(file.modified() for file in files if file.exists())

    def delete(self, place: Location) -> None:
        """Unfinish, then empty: cut short at any point, this leaves a folder that is still ours to delete."""
        (place / "manifest.json").delete()
        for child in place.children():
            if child.name != _OURS:
                child.delete()
        place.delete()
        for what in ("used", "withdrawn"):
            self.mark(what, place.name).delete()
