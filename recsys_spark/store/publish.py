"""Moving `current.json`: forward to a checked run, or back to an earlier one."""

import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark import schema
from recsys_spark.errors import InputError, NotPublished
from recsys_spark.store import erasure
from recsys_spark.store.output import FORMAT_VERSION, Folder, Output


def point_at(output: Output, run: Folder, catalog_schema: str | None) -> None:
    """Publish. Call this with the output locked."""
    if catalog_schema:  # first, so that a catalog that is out of reach stops the publish
        _register(run, catalog_schema)
    if replaced := output.current():
        output.use(replaced.place)  # a reader may have it open
    tables = {name: f"runs/{run.id}/{name}" for name in schema.TABLES}
    (output.root / "current.json").write_json({"format_version": FORMAT_VERSION, "run_id": run.id, "tables": tables})


def _register(run: Folder, catalog_schema: str) -> None:
    from recsys_spark import session

    with session.running() as spark:
        spark.sql(f"CREATE SCHEMA IF NOT EXISTS {catalog_schema}")
        for name in schema.TABLES:
            path = (run.place / name).pattern.replace("`", "``")
            spark.sql(f"CREATE OR REPLACE VIEW {catalog_schema}.{name} AS SELECT * FROM parquet.`{path}`")


def withdraw(output: Output, name: str) -> None:
    output.mark("withdrawn", name).write_text("")


def state_of(output: Output, run: Folder, current: Folder | None) -> str:
    if current and run.id == current.id:
        return "current"
    if output.mark("withdrawn", run.id).exists():
        return "rolled back"
    return "earlier" if run.manifest["verdict"] == "passed" else run.manifest["verdict"]


def rollback(output: Output, run_id: str | None, blocked: tuple[str, ...], catalog_schema: str | None) -> Folder:
    if output.current() is None:
        raise InputError(f"nothing is published in {output.root}")
    with output.locked():
        current = output.current()
        assert current is not None
        run_id = run_id or current.manifest["previous_run"]
        if run_id is None:
            raise InputError("the published run is the first: there is none to go back to")
        target = output.open("runs", run_id)
        if target.manifest["verdict"] != "passed":
            raise InputError(f"run {run_id} was never published ({target.manifest['verdict']})")
        _refuse_what_was_removed(output, target, blocked)
        for run in output.finished("runs"):
            if run.id > target.id and run.manifest["verdict"] == "passed":
                withdraw(output, run.id)
                if run.manifest["models"] != target.manifest["models"]:
                    withdraw(output, run.manifest["models"])
        for name in (target.id, target.manifest["models"]):
            output.mark("withdrawn", name).delete()
        point_at(output, target, catalog_schema or current.manifest["settings"]["store"]["catalog_schema"])
    return target


def _refuse_what_was_removed(output: Output, target: Folder, blocked: tuple[str, ...]) -> None:
    if not erasure.is_clean(output, target.manifest["data"]):
        raise NotPublished(f"run {target.id} may hold a user who has since been erased")
    newest = next(run for run in output.finished("runs") if run.manifest["verdict"] != "partial")
    banned = pa.array(
        [*blocked, *(newest.place / "blocked_items").read_table()[schema.ITEM_ID].to_pylist()], pa.string()
    )
    for table in ("recommendations", "model_recommendations", "popular_items", "similar_items") if len(banned) else ():
        column = schema.SIMILAR if table == "similar_items" else schema.ITEM_ID
        found = (target.place / table).read_table(
            columns=[column], filters=pc.field(column).cast(pa.string()).isin(banned)
        )
        if len(found):
            raise NotPublished(
                f'run {target.id} lists the item "{found[column][0]}", which is now blocked. '
                "Score that night's input again instead, with the block in place and --force"
            )
