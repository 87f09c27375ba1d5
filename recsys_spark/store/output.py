"""The output folder. An attempt writes only to folders of its own, which are finished once they have a manifest."""

import json
import re
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from recsys_spark import __version__
from recsys_spark.errors import InputError
from recsys_spark.store.storage import Location, locate

FORMAT_VERSION = 1
KINDS = "runs", "models", "datasets", "reports", "scratch"
_OURS = "_recsys"  # this file marks a folder that may be deleted
_ID = re.compile(r"\d{8}T\d{12}Z-[0-9a-f]{6}")

Manifest = dict[str, Any]


def now() -> datetime:
    return datetime.now(UTC)


def read_versioned(file: Location) -> Manifest:
    try:
        content = file.read_json()
        version = content["format_version"]
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{file} is damaged, or was not written by recsys-spark") from None
    if version != FORMAT_VERSION:
        raise InputError(f"{file} has format {version}, and this release reads {FORMAT_VERSION}: upgrade recsys-spark")
    return content


@dataclass(frozen=True)
class Folder:
    """A finished folder."""

    place: Location
    manifest: Manifest

    @property
    def id(self) -> str:
        return self.place.name

    @classmethod
    def finish(cls, place: Location, content: Manifest) -> "Folder":
        stamp = {"format_version": FORMAT_VERSION, "release": __version__, "finished_at": now().isoformat()}
        (place / "manifest.json").write_json(stamp | content)
        return cls(place, json.loads(json.dumps(stamp | content)))


class Output:
    def __init__(self, path: str) -> None:
        self.root = locate(path)
        if self.root.exists() and not self.root.is_folder():
            raise InputError(f"the output {self.root} is a file; name a folder")

    def locked(self) -> AbstractContextManager[None]:
        """For the moments in which shared files change: publishing, rolling back and deleting."""
        return (self.root / "state" / "lock").locked()

    def begin(self, kind: str) -> Location:
        """A new folder. Its name sorts by time."""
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
        return Folder(place, read_versioned(place / "manifest.json"))

    def current(self) -> Folder | None:
        pointer = self.root / "current.json"
        return self.open("runs", read_versioned(pointer)["run_id"]) if pointer.exists() else None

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
