"""Writing a run: its tables, their checks, its manifest and report; and publishing it if it passes."""

import json
from contextlib import suppress
from dataclasses import asdict
from datetime import datetime
from importlib import metadata

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark import schema
from recsys_spark.config import Store
from recsys_spark.data.dataset import Dataset
from recsys_spark.errors import RecsysError, innermost, redact
from recsys_spark.evaluation import baselines, hindsight
from recsys_spark.report import run_page
from recsys_spark.scoring.night import Night
from recsys_spark.store import checks, erasure, publish, retention
from recsys_spark.store.checks import Check
from recsys_spark.store.output import Folder, Manifest, Output, now
from recsys_spark.store.storage import Location
from recsys_spark.terminal import log, timed

LIBRARIES = "numpy", "numba", "scipy", "pyarrow", "tensorflow", "petastorm", "lightgbm"


def write(night: Night, output: Output, place: Location, started: datetime, modified: float | None) -> Folder:
    """Returns the finished run; its manifest's `verdict` is `passed` (and it is published), `refused` or `partial`."""
    settings, dataset, timings = night.settings, night.dataset, dict[str, float]()
    with timed("look back", timings):
        live = hindsight.look_back(night.spark, output.current(), dataset, settings.train.judged_users)
    tables = _write_tables(night, place, live, timings)
    with timed("check", timings):
        found, figures = checks.of_lists(
            tables["recommendations"], night.users, night.catalogue, night.rules.allowed, night.items.content.genres,
            settings, night.champion,
        )  # fmt: skip
    found = [checks.of_schemas(tables), *found, *checks.of_age(dataset.manifest, modified, settings)]
    manifest = _manifest(night, started) | {"run_id": place.name, "lists": figures, "live": live, "timings": timings}
    with output.locked():
        published = output.current()
        if not erasure.is_clean(output, dataset.manifest):
            found.append(Check("erasure", False, "a user was erased while this run was going"))
        if published and not settings.score.users_file:
            earlier = Dataset(output.open("datasets", published.manifest["dataset"]))
            erased = checks.Erasures.since(night.spark, earlier, night.erased)
            found += checks.against(manifest, published.manifest, settings, erased)
        failed = [check for check in found if not check.passed and not (check.forceable and settings.force)]
        verdict = "refused" if failed else "partial" if settings.score.users_file else "passed"
        manifest |= {
            "checks": [asdict(check) for check in found],
            "verdict": verdict,
            "previous_run": published and published.id,
        }
        with timed("report", timings):
            (place / "report.html").write_text(run_page.render(manifest, place, dataset, night.models, published))
        if failed and not (published and published.manifest["models"] == night.models.id):
            publish.withdraw(output, night.models.id)
        run = Folder.finish(place, manifest)
        if verdict == "passed":
            try:
                publish.point_at(output, run, settings.store.catalog_schema)
            except BaseException:
                with suppress(Exception):  # its manifest and report would say that it was published
                    if (current := output.current()) is None or current.id != run.id:
                        output.delete(place)
                raise
        _clean_up(output, settings.store, run)
    return run


def _clean_up(output: Output, store: Store, run: Folder) -> None:
    """The verdict stands whatever happens here. Only a folder that holds an erased user has to go."""
    try:
        retention.sweep(output, store, spare=run.id)
    except Exception as error:  # Hadoop's are not OSErrors
        if left := retention.holding_erased_users(output):
            raise RecsysError(
                f"run {run.id} is {'published' if run.manifest['verdict'] == 'passed' else 'written'}, but {left[0]} "
                f"holds an erased user and could not be deleted: {innermost(error)}. The next run tries again"
            ) from error
        log.warning("old folders were not cleared: %s", innermost(error))


def _write_tables(night: Night, place: Location, live: list[dict], timings: dict[str, float]) -> dict[str, DataFrame]:
    stamps = {
        schema.RUN_ID: F.lit(place.name),
        schema.GENERATED_AT: F.timestamp_micros(F.lit(int(now().timestamp() * 1e6))),
    }

    def save(name: str, table: DataFrame) -> None:
        table.withColumns(stamps).select(*schema.TABLES[name]).write.parquet((place / name).uri)

    with timed("score", timings):
        lists = night.lists().persist()
        try:
            save("model_recommendations", night.flattened(lists))
            save("recommendations", night.flattened(lists.where(F.col(schema.MODEL) == night.champion)))
        finally:
            lists.unpersist()
    with timed("other tables", timings):
        save("similar_items", night.similar_items())
        save("popular_items", night.popular_items())
        save("metrics", night.metrics(live))
        # Look-ups and rollbacks need the rules as they were tonight, and have no Spark to work them out with.
        (place / "barred_items").write_table(pa.table({schema.ITEM_IDX: np.flatnonzero(~night.rules.allowed)}))
        (place / "blocked_items").write_table(pa.table({schema.ITEM_ID: pa.array(night.rules.blocked, pa.string())}))
        if night.rules.exclusions:
            known = night.rules.exclusions.join(night.users.select(schema.USER_ID), schema.USER_ID, "semi")
            known.write.parquet((place / "exclusions").uri)
    return {name: night.spark.read.parquet((place / name).pattern) for name in schema.TABLES}


def _manifest(night: Night, started: datetime) -> Manifest:
    trained = night.models.manifest
    wanted = {"model": night.champion, "split": "validation", "metric": "ndcg", "k": 10}
    return {
        "started_at": started.isoformat(),
        "champion": night.champion,
        "beaten": baselines.ahead_of(night.champion, trained["metrics"]),
        "quality": next((row for row in trained["metrics"] if wanted.items() <= row.items()), None),
        "split": trained["data"]["split"],
        "trained_rows": trained["data"]["counts"]["input_rows"],
        "models": night.models.id,
        "dataset": night.dataset.id,
        "data": night.dataset.manifest,
        "settings": json.loads(redact(night.settings.model_dump_json())),  # Spark's own settings are never recorded
        "libraries": {"spark": night.spark.version, **{name: metadata.version(name) for name in LIBRARIES}},
    }
