"""The commands that run the main job, or a part of it."""

import shlex
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pyspark.sql import SparkSession

from recsys_spark import config, pipeline
from recsys_spark.core import schema, session
from recsys_spark.core.errors import InputError, NotPublished, redact
from recsys_spark.core.settings import Settings
from recsys_spark.core.terminal import log, plain, print_table
from recsys_spark.dataset import prepare
from recsys_spark.dataset.describe import as_understood
from recsys_spark.evaluation import baselines
from recsys_spark.ingest.inputs import Inputs, find_inputs
from recsys_spark.publishing.erasure import users_to_erase
from recsys_spark.publishing.export import exporting
from recsys_spark.report.tables import comparison
from recsys_spark.storage import erased_users, status
from recsys_spark.storage.output import Folder, Output
from recsys_spark.training import saved
from recsys_spark.training.saved import SavedModels

Job = tuple[SparkSession, Settings, Output, Inputs]


@contextmanager
def _attempt(args: Namespace, values: dict[str, Any]) -> Iterator[tuple[Job, dict[str, Any]]]:
    if not values.keys() & {"ratings", "output"}:  # say what to pass, without leaving a folder behind
        find_inputs(config.load(values))
    with session.if_submitted():  # only a session knows which file system a bare path is on
        output = Output(str(values.get("output", Settings.model_fields["output"].default)))
        with status.recorded(output, args.command) as record:
            settings = config.load(values)
            inputs = find_inputs(settings)
            if args.command == "score":
                saved.required(output, settings.as_of)
            with session.running(inputs.small) as spark:
                yield (spark, settings, output, inputs), record


def preprocess(args: Namespace, values: dict[str, Any]) -> None:
    with _attempt(args, values) as (job, _):
        dataset = prepare.prepare(*job)
    print(f"Prepared {as_understood(dataset)['Read']} in {dataset.location}")


def train(args: Namespace, values: dict[str, Any]) -> None:
    with _attempt(args, values) as (job, _):
        models = pipeline.train(*job)
    _print_comparison(models)
    if beaten := baselines.ahead_of(models.champion, models.manifest["metrics"]):
        print(beaten)
    print(f"Saved in {models.location}\nNext: recsys score, with the same input and output")


def run(args: Namespace, values: dict[str, Any]) -> None:
    with _attempt(args, values) as (job, record):
        finished = pipeline.run(*job)
        _print_comparison(SavedModels(job[2].open("models", finished.manifest["models"])))
        _conclude(finished, job, record)


def score(args: Namespace, values: dict[str, Any]) -> None:
    with _attempt(args, values) as (job, record):
        _conclude(pipeline.score(*job), job, record)


def erase(args: Namespace, values: dict[str, Any]) -> None:
    with session.if_submitted():
        if not (named := Output(config.load(values).output)).ours("datasets"):
            raise InputError(f"{named.root} holds no data to erase from; pass the --output of your nightly run")
        with _attempt(args, values | {"score.users_file": None}) as (job, record):
            spark, settings, output, inputs = job
            erased_users.record(output, users_to_erase(spark, output, inputs, args.user, settings.force))
            job = spark, exporting.inherited(settings, output), output, inputs
            finished = pipeline.run(*job)
            if finished.manifest["verdict"] == "refused":
                log.warning("the erasure is recorded, but the stored tables hold these users until a run is published")
            _conclude(finished, job, record)
    print("Everything stored from before the erasure is deleted. Later runs drop these users from their input.")


def _print_comparison(models: SavedModels) -> None:
    manifest = models.manifest
    if manifest["metrics"]:
        title = f"On the test events of the `{manifest['data']['split']}` split:"
        print_table(*comparison(manifest["metrics"], "test"), title=title)
    print(f"Champion: {models.champion} ({manifest['champion_reason']})")
    print(f"New users get: {models.fallback}")


def _conclude(finished: Folder, job: Job, record: dict[str, Any]) -> None:
    """Say how the run ended, and export it if it was published."""
    _, settings, output, _ = job
    manifest, record["run_id"] = finished.manifest, finished.id
    failed = "".join(f"\n  {check['name']}: {check['detail']}" for check in manifest["checks"] if not check["passed"])
    if manifest["verdict"] == "refused":
        forceable = all(check["forceable"] for check in manifest["checks"] if not check["passed"])
        raise NotPublished(
            f"run {finished.id} was not published, and the published run is unchanged:{failed}\n"
            f"See {finished.location / 'report.html'}" + ("; --force publishes anyway" if forceable else "")
        )
    lists = f"{manifest['lists']['lists']:,} lists by {manifest['champion']}"
    print(
        f"Published {lists}" if manifest["verdict"] == "passed" else f"Wrote {lists} for the given users; not published"
    )
    for note in filter(
        None, (manifest["beaten"], manifest["repeats_note"], *(manifest["experiment"] or {}).get("notes", ()))
    ):
        print(plain(note))
    if failed:
        print(f"--force overrode:{failed}")
    print(f"  tables  {finished.location}\n  report  {finished.location / 'report.html'}")
    if manifest["verdict"] == "passed":
        first = job[0].read.parquet((finished.location / "recommendations").pattern).select(schema.USER_ID).head()
        user = shlex.quote(str(first[0])) if first else "ID"
        print(plain(f"Next: recsys recommend --user {user} --output {shlex.quote(redact(settings.output))}"))
        exporting.follow(output, settings.export)
