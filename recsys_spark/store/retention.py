"""Deleting what is no longer needed. Only folders that this product began are ever touched."""

import time
from collections.abc import Iterator
from itertools import islice

from recsys_spark.config import Store
from recsys_spark.store import erasure
from recsys_spark.store.output import KINDS, Manifest, Output
from recsys_spark.store.storage import Location


def _folders(output: Output) -> Iterator[tuple[str, Location, Manifest | None]]:
    """Runs come before the models that they need, and both before datasets. An unfinished one has no manifest."""
    for kind in KINDS:
        for place in output.ours(kind):
            yield kind, place, output.open(kind, place.name).manifest if (place / "manifest.json").exists() else None


def holding_erased_users(output: Output) -> list[Location]:
    """The folders from before the latest erasure, once a run from after it is published."""
    current, erased_at, n_erased = output.current(), erasure.latest(output), len(erasure.erased(output))
    if not n_erased or not current or current.manifest["data"]["erased_users"] < n_erased:
        return []
    return [
        place
        for _, place, manifest in _folders(output)
        if (
            manifest.get("data", manifest)["erased_users"] < n_erased
            if manifest
            else output.last_use(place) < erased_at
        )
    ]


def sweep(output: Output, store: Store, spare: str) -> None:
    """Call this with the output locked."""
    for place in holding_erased_users(output):
        output.delete(place)
    current = output.current()
    passed = [run.id for run in output.finished("runs") if run.manifest["verdict"] == "passed"]
    wanted = {spare, *passed[: store.keep_runs], *([current.id] if current else [])}
    accepted = (each for each in output.finished("models") if not output.mark("withdrawn", each.id).exists())
    wanted |= {each.id for each in islice(accepted, 1)}
    for kind, place, manifest in _folders(output):
        hours = store.grace_hours if manifest else max(store.grace_hours, 24)  # it may still be being written
        recent = time.time() - output.last_use(place) < 3600 * hours
        asked_for = kind == "reports" and manifest is not None
        if not (recent or asked_for or place.name in wanted):
            output.delete(place)
        elif manifest:
            wanted |= {manifest[need] for need in ("dataset", "models") if isinstance(manifest.get(need), str)}
