"""Deleting what is no longer needed. Only folders that this package created are ever touched."""

import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from recsys_spark.core.errors import RecsysError, innermost
from recsys_spark.core.settings import Store
from recsys_spark.core.terminal import log
from recsys_spark.storage import erased_users
from recsys_spark.storage.location import Location
from recsys_spark.storage.output import KINDS, Folder, Manifest, Output


def _folders(output: Output) -> Iterator[tuple[str, Location, Manifest | None]]:
    """Runs come before the models that they need, and both before datasets. An unfinished one has no manifest."""
    for kind in KINDS:
        for folder in output.ours(kind):
            yield kind, folder, output.open(kind, folder.name).manifest if (folder / "manifest.json").exists() else None


def holding_erased_users(output: Output) -> list[Location]:
    """The folders from before the latest erasure, once a run from after it is published."""
    current, erased_at, n_erased = output.current(), erased_users.latest(output), len(erased_users.erased(output))
    if not n_erased or not current or current.manifest["data"]["erased_users"] < n_erased:
        return []
    return [
        folder
        for _, folder, manifest in _folders(output)
        if (
            manifest.get("data", manifest)["erased_users"] < n_erased
            if manifest
            else output.last_use(folder) < erased_at
        )
    ]


def sweep(output: Output, store: Store, keep: str) -> None:
    """Delete the folders that are no longer needed, except the run `keep`. Call this with the output locked."""
    for folder in holding_erased_users(output):
        output.delete(folder)
    current = output.current()
    passed = [run.id for run in output.finished("runs") if run.manifest["verdict"] == "passed"]
    wanted = {
        keep,
        *passed[: store.keep_runs],
        *([current.id, *current.manifest["data"].get("staged", ())] if current else []),
    }
    accepted = (each for each in output.finished("models") if not output.mark("withdrawn", each.id).exists())
    wanted |= {each.id for each in islice(accepted, 1)}
    for kind, folder, manifest in _folders(output):
        hours = store.grace_hours if manifest else max(store.grace_hours, 24)  # it may still be being written
        recent = time.time() - output.last_use(folder) < 3600 * hours
        asked_for = kind == "reports" and manifest is not None
        if not (recent or asked_for or folder.name in wanted):
            output.delete(folder)
        elif manifest:
            wanted |= {manifest[need] for need in ("dataset", "models") if isinstance(manifest.get(need), str)}


def clean_up(output: Output, store: Store, run: Folder, any_erased: bool) -> None:
    """`sweep` after a run. A failure is only a warning, unless it leaves a folder that holds an erased user."""
    try:
        sweep(output, store, keep=run.id)
    except Exception as error:  # Hadoop's are not OSErrors
        left = any_erased
        with suppress(Exception):
            left = any_erased and bool(holding_erased_users(output))
        if left:
            raise RecsysError(
                f"run {run.id} is {'published' if run.manifest['verdict'] == 'passed' else 'written'}, but an older "
                f"folder holds an erased user and could not be deleted: {innermost(error)}. The next run tries again"
            ) from error
        log.warning("old folders were not cleared: %s", innermost(error))
