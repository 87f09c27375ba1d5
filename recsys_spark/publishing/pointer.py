"""Moving `current.json`, and the catalog's tables with it."""

from contextlib import suppress

from recsys_spark.core import schema
from recsys_spark.storage.location import Location
from recsys_spark.storage.output import POINTER_VERSION, Folder, Output


def tables_of(run: Location) -> list[str]:
    """A run outside an experiment has no arms, and one of format 1 has fewer tables still."""
    return [name for name in schema.TABLES if (run / name).exists()]


def point_at(output: Output, run: Folder, catalog_schema: str | None) -> None:
    """Publish. Call this with the output locked. If it fails, the catalog goes back to the published run."""
    if replaced := output.current_if_readable():
        output.use(replaced.location)  # a reader may have it open
    tables = {name: f"runs/{run.id}/{name}" for name in tables_of(run.location)}
    try:
        if catalog_schema:  # first, so that an unreachable catalog stops the publish
            _point_catalog(run, catalog_schema)
        pointer = {"format_version": POINTER_VERSION, "run_id": run.id, "tables": tables}
        (output.root / "current.json").write_json(pointer)
    except BaseException:
        if catalog_schema:
            with suppress(Exception):
                _point_catalog(output.current_if_readable(), catalog_schema)
        raise


def _point_catalog(run: Folder | None, catalog_schema: str) -> None:
    from recsys_spark.core import session
    from recsys_spark.publishing import catalog

    with session.running() as spark:
        folders = {name: run.location / name for name in tables_of(run.location)} if run else {}
        catalog.point_tables(spark, catalog_schema, folders)


def withdraw(output: Output, name: str) -> None:
    output.mark("withdrawn", name).write_text("")


def last_published(output: Output) -> Folder | None:
    """The current run or, if the pointer is missing, the newest that was published and not rolled back."""
    runs = (run for run in output.finished("runs") if state_of(output, run, None) == "earlier")
    return output.current() or next(runs, None)


def state_of(output: Output, run: Folder, current: Folder | None) -> str:
    if current and run.id == current.id:
        return "current"
    if output.mark("withdrawn", run.id).exists():
        return "rolled back"
    return "earlier" if run.manifest["verdict"] == "passed" else run.manifest["verdict"]
