"""The nightly run: prepare, train, score, check, report, publish, clean up."""

from datetime import datetime, timedelta

from pyspark.sql import SparkSession

from recsys_spark.batch.scoring_run import ScoringRun
from recsys_spark.core.settings import Settings
from recsys_spark.core.tasks import releasing_broadcasts
from recsys_spark.core.terminal import log, timed
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.prepare import prepare
from recsys_spark.ingest.inputs import Inputs
from recsys_spark.publishing import pointer, retention
from recsys_spark.publishing.runs import DraftRun
from recsys_spark.report import run_page
from recsys_spark.storage import erased_users
from recsys_spark.storage.output import Folder, Output, now
from recsys_spark.training import saved
from recsys_spark.training import train as training
from recsys_spark.training.saved import SavedModels


def run(spark: SparkSession, settings: Settings, output: Output, inputs: Inputs) -> Folder:
    """Run every step. Training is skipped while the newest models are younger than `train.max_age_days`."""
    started = now()
    models = _recent_models(settings, output)
    dataset = prepare(spark, settings, output, inputs, split_it=models is None)
    models = models or training.train(spark, settings, output, dataset)
    return _score_and_publish(spark, settings, output, inputs, dataset, models, started)


def train(spark: SparkSession, settings: Settings, output: Output, inputs: Inputs) -> SavedModels:
    return training.train(spark, settings, output, prepare(spark, settings, output, inputs))


def score(spark: SparkSession, settings: Settings, output: Output, inputs: Inputs) -> Folder:
    """Run every step but training, with the newest accepted models."""
    started, models = now(), saved.required(output, settings.as_of)
    dataset = prepare(spark, settings, output, inputs, split_it=False)
    return _score_and_publish(spark, settings, output, inputs, dataset, models, started)


def _score_and_publish(
    spark: SparkSession,
    settings: Settings,
    output: Output,
    inputs: Inputs,
    dataset: Dataset,
    models: SavedModels,
    started: datetime,
) -> Folder:
    """Return the finished run. Its manifest's `verdict` is `passed` (and it is published), `refused` or `partial`."""
    with output.scratch() as scratch, output.attempt("runs") as folder, releasing_broadcasts():
        scoring = ScoringRun(spark, settings, dataset, models, scratch, erased_users.erased(output), output.current())
        draft = DraftRun(scoring, output, folder, started)
        draft.write_tables()
        draft.check_tables(inputs.events.modified())
        with output.locked():
            published = pointer.last_published(output)
            draft.decide(published)
            with timed("report", draft.timings):
                report = run_page.render(draft.manifest, folder, dataset, models, published)
                (folder / "report.html").write_text(report)
            finished = draft.finish_and_publish(published)
            retention.clean_up(output, settings.store, finished, any_erased=len(scoring.erased) > 0)
    return finished


def _recent_models(settings: Settings, output: Output) -> SavedModels | None:
    days = settings.train.max_age_days
    models = saved.newest_accepted(output, settings.as_of) if days is not None else None
    if not models or models.manifest["settings_hash"] != training.settings_hash(settings):
        return None
    if now() - datetime.fromisoformat(models.manifest["finished_at"]) >= timedelta(days=days or 0):
        return None
    log.info("models %s are younger than train.max_age_days: scoring only", models.id)
    return models
