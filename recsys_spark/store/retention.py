"""Deleting what is no longer needed. Only folders that this product began are ever touched."""

import time
from itertools import islice

from recsys_spark.config import Store
from recsys_spark.store import erasure
from recsys_spark.store.output import KINDS, Output


def sweep(output: Output, store: Store, spare: str) -> None:
    """Call this with the output locked."""
    current, runs = output.current(), list(output.finished("runs"))
    erased_at = erasure.latest(output) if current and erasure.is_clean(output, current.manifest["data"]) else 0
    passed = [run.id for run in runs if run.manifest["verdict"] == "passed"]
    wanted = {spare, *passed[: store.keep_runs], *([current.id] if current else [])}
    accepted = (each for each in output.finished("models") if not output.mark("withdrawn", each.id).exists())
    wanted |= {each.id for each in islice(accepted, 1)}
    for kind in KINDS:  # runs come before the models that they need, and both before datasets
        for place in output.ours(kind):
            manifest = output.open(kind, place.name).manifest if (place / "manifest.json").exists() else None
            data = manifest and manifest.get("data", manifest)
            tainted = erased_at and (not erasure.is_clean(output, data) if data else output.last_use(place) < erased_at)
            hours = store.grace_hours if manifest else max(store.grace_hours, 24)  # it may still be being written
            recent = time.time() - output.last_use(place) < 3600 * hours
            asked_for = kind == "reports" and manifest is not None
            if tainted or not (recent or asked_for or place.name in wanted):
                output.delete(place)
            elif manifest:
                wanted |= {manifest[need] for need in ("dataset", "models") if isinstance(manifest.get(need), str)}
