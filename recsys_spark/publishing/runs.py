"""A run while it is written: its tables, their checks, the verdict, and publishing it if it passes."""

import json
from contextlib import suppress
from dataclasses import asdict
from datetime import datetime
from importlib import metadata

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.batch import jobs
from recsys_spark.batch.fatigue import SHOWINGS
from recsys_spark.batch.old_stock import FIRST_SEEN
from recsys_spark.batch.scoring_run import ScoringRun
from recsys_spark.core import schema
from recsys_spark.core.errors import InputError, redact
from recsys_spark.core.settings import LIST_FILE
from recsys_spark.core.terminal import timed
from recsys_spark.dataset import describe
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.evaluation import ab_test, backtest, baselines
from recsys_spark.publishing import checks, comparison, pointer, stored_rules
from recsys_spark.publishing.checks import Check
from recsys_spark.scoring import serialization
from recsys_spark.scoring.lists import GROUP_TRENDING
from recsys_spark.storage import erased_users
from recsys_spark.storage.location import Location
from recsys_spark.storage.output import Folder, Manifest, Output, now

LIBRARIES = "numpy", "numba", "scipy", "pyarrow", "tensorflow", "petastorm", "lightgbm"
ARM_RESULTS = (
    "experiment string, arm string, users long, metric string, value double, low double, high double, "
    "difference double, difference_low double, difference_high double"
)


class DraftRun:
    """Call its methods in the order they are defined, the last two with the output locked."""

    def __init__(self, scoring: ScoringRun, output: Output, folder: Location, started: datetime) -> None:
        self.scoring, self.output, self.folder, self.settings = scoring, output, folder, scoring.settings
        self.timings: dict[str, float] = {}
        self.checks: list[Check] = []
        self.manifest: Manifest = _manifest(scoring, started) | {
            "run_id": folder.name,
            "timings": self.timings,
            "experiment": None,
        }

    def write_tables(self) -> None:
        scoring, folder = self.scoring, self.folder
        stamps = {
            schema.RUN_ID: F.lit(folder.name),
            schema.GENERATED_AT: F.timestamp_micros(F.lit(int(now().timestamp() * 1e6))),
        }

        def save(name: str, table: DataFrame) -> None:
            table.withColumns(stamps).select(*schema.TABLES[name]).write.parquet((folder / name).uri)

        with timed("backtest", self.timings):
            sample, published = self.settings.train.judged_users, self.output.current()
            self.manifest["live"] = backtest.live_metrics(scoring.tables, published, scoring.rules.repeatable, sample)
        with timed("score", self.timings):
            lists = scoring.lists().persist()
            try:
                save("model_recommendations", scoring.flattened(lists.where(F.col(schema.MODEL) != LIST_FILE)))
                save("recommendations", scoring.flattened(lists.where(F.col("published"))))
            finally:
                lists.unpersist()
        for name in ("similar_items", "bought_together", "buy_again", "trending_items"):
            with timed(name, self.timings):
                save(name, getattr(scoring, name)())
        with timed("other tables", self.timings):
            save("popular_items", scoring.popular_items())
            save("metrics", scoring.metrics(self.manifest["live"]))
            if arms := scoring.arms:
                last_time = scoring.dataset.manifest["last_time"]
                found = self.manifest["experiment"] = ab_test.summary(
                    arms.experiment, arms.totals(), arms.started, last_time
                )
                save("arms", arms.table(scoring.users))
                save(
                    "arm_results",
                    jobs.local_frame(scoring.spark, [tuple(row.values()) for row in found["results"]], ARM_RESULTS),
                )
            self._write_rules()

    def _write_rules(self) -> None:
        """What look-ups, rollbacks and the next run need."""
        scoring, folder = self.scoring, self.folder
        stored_rules.write(folder, self.settings.rules, scoring.rules)
        if scoring.dataset.counts["catalogue_items"]:
            (folder / FIRST_SEEN).write_table(scoring.stock.first_seen)
        for name, column in stored_rules.OF_USERS.items():
            if column in scoring.users.columns:
                scoring.users.select(schema.USER_ID, column).dropna().write.parquet((folder / name).uri)
        if scoring.fatigue and not self.settings.rules.impressions_file:
            scoring.fatigue.listed(scoring.users).write.parquet((folder / SHOWINGS).uri)
        if by_group := scoring.trending.for_newcomers():
            serialization.save({GROUP_TRENDING: by_group}, folder / GROUP_TRENDING)

    def check_tables(self, input_modified: float | None) -> None:
        """The checks that need no other run. The tables are read back from disk."""
        scoring = self.scoring
        with timed("check", self.timings):
            tables = {
                name: scoring.spark.read.parquet((self.folder / name).pattern)
                for name in pointer.tables_of(self.folder)
            }
            of_lists, self.manifest["lists"] = checks.of_lists(tables["recommendations"], scoring)
            of_lists.append(checks.of_other_lists(tables, scoring))
        if not self.manifest["lists"]["lists"] and not self.settings.score.users_file:
            raise InputError(
                "no user can be given a list, as each has already seen every item that may be listed. Allow repeats "
                "with rules.repeats, or leave out the rows that do not mean seen with data.query"
            )
        of_age = comparison.of_age(scoring.dataset.manifest, input_modified, self.settings)
        self.checks += [checks.of_schemas(tables), *of_lists, *of_age]

    def decide(self, published: Folder | None) -> None:
        """Compare this run with the published one, and give it its verdict."""
        partial = bool(self.settings.score.users_file)
        if not erased_users.is_clean(self.output, self.scoring.dataset.manifest):
            self.checks.append(Check("erasure", False, "a user was erased while this run was in progress"))
        if published and not partial:
            earlier = Dataset(self.output.open("datasets", published.manifest["dataset"]))
            erased = comparison.Erasures.since(self.scoring.spark, earlier, self.scoring.erased)
            self.checks += comparison.against(self.manifest, published.manifest, self.settings, erased)
            self.checks += comparison.of_ids(self.scoring.spark, self.scoring.dataset, earlier, self.settings, erased)
        failed = any(not check.passed and not (check.forceable and self.settings.force) for check in self.checks)
        self.manifest |= {
            "checks": [asdict(check) for check in self.checks],
            "verdict": "refused" if failed else "partial" if partial else "passed",
            "previous_run": published and published.id,
        }

    def finish_and_publish(self, published: Folder | None) -> Folder:
        """A refused run is finished too, and its models are withdrawn unless the published run uses them."""
        verdict, models = self.manifest["verdict"], self.manifest["models"]
        if verdict == "refused" and not (published and published.manifest["models"] == models):
            pointer.withdraw(self.output, models)
        run = Folder.finish(self.folder, self.manifest)
        if verdict == "passed":
            try:
                pointer.point_at(self.output, run, self.settings.store.catalog_schema)
            except BaseException:
                with suppress(Exception):  # its manifest and report would say that it was published
                    if (current := self.output.current()) is None or current.id != run.id:
                        self.output.delete(self.folder)
                raise
        return run


def _manifest(scoring: ScoringRun, started: datetime) -> Manifest:
    trained = scoring.models.manifest
    wanted = {"model": scoring.champion, "split": "validation", "metric": "ndcg", "k": 10}
    libraries = {"spark": scoring.spark.version}
    for name in LIBRARIES:
        with suppress(metadata.PackageNotFoundError):  # Petastorm is optional
            libraries[name] = metadata.version(name)
    return {
        "started_at": started.isoformat(),
        "champion": scoring.champion,
        "beaten": baselines.ahead_of(scoring.champion, trained["metrics"]),
        "repeats_note": describe.barred_repeats(scoring.dataset, scoring.settings.rules),
        "quality": next((row for row in trained["metrics"] if wanted.items() <= row.items()), None),
        "split": trained["data"]["split"],
        "trained_rows": trained["data"]["counts"]["input_rows"],
        "models": scoring.models.id,
        "dataset": scoring.dataset.id,
        "data": scoring.dataset.manifest,
        "settings": json.loads(redact(scoring.settings.model_dump_json())),  # Spark's own settings are never recorded
        "libraries": libraries,
        "reader": trained["reader"],
    }
