"""An export: which run goes where, and its status in `export.json`."""

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys_spark.core import schema, session
from recsys_spark.core.errors import InputError, NotExported, RecsysError, cause_of, redact
from recsys_spark.core.export_settings import PLAIN_FORMATS, Export
from recsys_spark.core.settings import Settings
from recsys_spark.core.terminal import log, timed
from recsys_spark.publishing import pointer
from recsys_spark.publishing.export import database, files
from recsys_spark.storage import erased_users, results, status
from recsys_spark.storage.location import locate
from recsys_spark.storage.output import Folder, Output

STATUS = "export.json"


def export(output: Output, target: Export) -> Folder:
    """Export the published run, and return it. Exports from one output on a local disk take turns."""
    if not output.current():
        raise InputError(f"nothing is published in {output.root}")
    with (output.root / "state" / "export-lock").locked(), status.recorded(output, "export", STATUS) as record:
        with output.locked():
            run = output.current()
            assert run and target.to
            output.use(run.location)
        record |= {"to": redact(target.to), "run_id": run.id}
        if not erased_users.is_clean(output, run.manifest["data"]):
            raise NotExported(f"run {run.id} may hold a user who has since been erased: publish a new run first")
        try:
            with session.running() as spark, timed("export", {}):
                _write(spark, output, run, target)
        except RecsysError:
            raise
        except Exception as error:
            raise NotExported(f"the export to {redact(target.to)} failed: {cause_of(error)}") from error
    return run


def _write(spark: SparkSession, output: Output, run: Folder, target: Export) -> None:
    to, form = str(target.to), target.format or "parquet"
    tables = {name: spark.read.parquet((run.location / name).pattern) for name in pointer.tables_of(run.location)}
    if target.to_database:
        database.replace_tables(spark, target, run.id, tables)
        return
    if target.by_user:
        tables, form = {"recommendations": by_user(tables["recommendations"])}, "json"
    tables = {name: table for name, table in tables.items() if name in (target.tables or tables)}
    if to.startswith("table:"):
        files.replace_in_catalog(spark, to.removeprefix("table:"), form, tables)
        return
    inputs = (run.manifest["settings"].get(name) for name in ("ratings", "items", "users"))
    results.require_apart(locate(to), output.root, (locate(each) for each in inputs if each and "***" not in each))
    if target.to_one_file:
        with output.scratch() as scratch:
            files.replace_file(locate(to), tables["recommendations"], scratch / "lines")
    else:
        Output(to).require_reachable(spark)
        if form in PLAIN_FORMATS:
            files.replace_folder(locate(to), form, run, tables)
        else:
            files.replace_logged(locate(to), form, tables)


def by_user(lists: DataFrame) -> DataFrame:
    """`run_id, user_id, arm, items`, where `items` holds the user's rows in the order of their ranks."""
    keys = [name for name in (schema.RUN_ID, schema.USER_ID, schema.ARM) if name in lists.columns]
    row = F.struct(*(name for name in lists.columns if name not in (*keys, schema.GENERATED_AT)))
    return lists.groupBy(*keys).agg(F.sort_array(F.collect_list(row)).alias(schema.ITEMS))


def inherited(settings: Settings, output: Output) -> Settings:
    """For a rollback or an erasure: with no `export.to`, the settings get the export of the published run."""
    published = output.current_if_readable()
    if settings.export.to or not published:
        return settings
    stored: dict = published.manifest["settings"].get("export", {})
    return settings.model_copy(update={"export": Export(**stored)})


def follow(output: Output, target: Export) -> None:
    """Export the run that was just published, if the settings ask for that."""
    if not target.to:
        if (output.root / STATUS).exists():
            last = (output.root / STATUS).read_json().get("to")
            log.warning("the export to %s still holds an earlier run: run `recsys export`, or set export.to", last)
        return
    try:
        if "***" in target.to:
            raise NotExported(f"only a part of the URL is stored, {target.to}")
        export(output, target)
    except RecsysError as error:
        raise NotExported(f"the run is published, but not exported: {error}. `recsys export` tries again") from error
    log.info("exported to %s", redact(target.to))
