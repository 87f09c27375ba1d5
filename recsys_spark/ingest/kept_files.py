"""Keeping the staged events of an input's files, so that a file which has not changed is read only once.

A part is a folder under `staged/`, with the events of some files and what was counted in them. It is used again while
all of its files are in the input, unchanged, and would be read the same way.
"""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime

from pyspark.sql import DataFrame

from recsys_spark.core.errors import InputError
from recsys_spark.core.terminal import log
from recsys_spark.ingest.read import Source
from recsys_spark.storage.erased_users import Erased
from recsys_spark.storage.location import Location
from recsys_spark.storage.output import Folder, Output

Stage = Callable[[DataFrame, Location], tuple[DataFrame, dict]]  # writes raw rows there; gives the table and its counts
_EXTREMES: dict[str, Callable] = {"low": min, "first": min, "high": max, "last": max}  # the other counts add up


def _hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _roles(source: Source) -> list[tuple]:
    return sorted({(each.head.names, *sorted(each.roles.items())) for each in source.readings})


def merged(counts: list[dict]) -> dict:
    found: dict = {}
    for name in {name for each in counts for name in each}:
        values = [each[name] for each in counts if each.get(name) is not None]
        found[name] = _EXTREMES.get(name.split()[0], sum)(values) if values else None
    return found


@dataclass
class KeptFiles:
    output: Output
    source: Source
    settings_key: str
    erased: Erased
    scratch: Location
    as_of: datetime | None
    used: list[str] = field(default_factory=list)  # the parts of this input

    def staged(self, raw: DataFrame, stage: Stage, how: object) -> tuple[DataFrame, dict] | None:
        """What `stage` gives for `raw`, from parts; None if it has none. `how` also decides how a row is read."""
        files = self.source.files
        if not files or self.source.query or files.files == [files.path]:  # a query may join rows of several files
            return None
        key = _hash(self.settings_key, how, _roles(self.source), sorted(raw.dtypes))
        left = {_hash(file.path, fingerprint): file for file, fingerprint in files.fingerprints.items()}
        parts, seen = self._reusable(key, left)
        if parts:
            log.info(
                "%d of %d files have not changed, and are not read again",
                len(files.files) - len(left),
                len(files.files),
            )
        for names in _groups(list(left), seen):
            if (some := self._raw_of([left[name] for name in names], raw)) is None:
                return None
            with self.output.attempt("staged") as location:
                counts = stage(some, location / "events")[1]
                facts = {"key": key, "files": names, "as_of": self._cut, "erased_users": len(self.erased)}
                parts.append(Folder.finish(location, facts | {"counts": counts}))
        self.used += [part.id for part in parts]
        table = raw.sparkSession.read.parquet(*((part.location / "events").pattern for part in parts))
        return table, merged([part.manifest["counts"] for part in parts])

    @property
    def _cut(self) -> float | None:
        return self.as_of.timestamp() if self.as_of else None

    def _reusable(self, key: str, left: dict[str, Location]) -> tuple[list[Folder], set[str]]:
        """The parts to use, whose files are taken out of `left`; and the files of all earlier parts."""
        parts, seen = [], set()
        with self.output.locked():
            for part in self.output.finished("staged"):
                names, counts = part.manifest["files"], part.manifest["counts"]
                seen.update(names)
                none_cut = not counts.get("cut") and (self._cut is None or (counts.get("last") or 0) < self._cut)
                same_rows = (none_cut or part.manifest["as_of"] == self._cut) and not counts.get("future")
                if part.manifest["key"] == key and same_rows and all(name in left for name in names):
                    self.output.use(part.location)
                    parts.append(part)
                    for name in names:
                        del left[name]
        return parts, seen

    def _raw_of(self, files: list[Location], whole: DataFrame) -> DataFrame | None:
        """The rows of these files; None if, by themselves, they would be read in another way than among the rest."""
        assert self.source.files
        if len(files) == len(self.source.files.files):
            return whole
        source = replace(self.source, files=replace(self.source.files, files=files))
        with suppress(InputError):
            rows = source.read(whole.sparkSession, self.scratch / _hash(files))
            if {*_roles(source)} <= {*_roles(self.source)} and {*whole.dtypes} <= {*rows.dtypes}:
                return self.erased.without(rows).select(*(rows[name] for name in whole.columns))
        return None


def _groups(names: list[str], seen: set[str]) -> Iterator[list[str]]:
    """What is left of earlier parts is halved, so that a window which loses a file each night is soon mostly kept."""
    old, new = [name for name in names if name in seen], [name for name in names if name not in seen]
    return filter(None, (old[: len(old) // 2], old[len(old) // 2 :], new))
