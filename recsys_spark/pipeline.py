"""The nightly run."""

from datetime import datetime, timedelta

from pyspark.sql import SparkSession

from recsys_spark.config import Settings
from recsys_spark.data.dataset import Dataset
from recsys_spark.data.prepare import Inputs, prepare
from recsys_spark.evaluation import selection
from recsys_spark.scoring.night import Night
from recsys_spark.store import erasure, runs
from recsys_spark.store import models as saved
from recsys_spark.store.models import Models
from recsys_spark.store.output import Folder, Output, now
from recsys_spark.terminal import log


def run(spark: SparkSession, settings: Settings, output: Output, inputs: Inputs) -> Folder:
    """Preprocess, train unless the models are young enough, score, check and publish."""
    started = now()
    models = _young_models(settings, output)
    dataset = prepare(spark, settings, output, inputs, split_it=models is None)
    models = models or selection.train(spark, settings, output, dataset)
    return _score(spark, settings, output, inputs, dataset, models, started)


def train(spark: SparkSession, settings: Settings, output: Output, inputs: Inputs) -> Models:
    return selection.train(spark, settings, output, prepare(spark, settings, output, inputs))


def score(spark: SparkSession, settings: Settings, output: Output, inputs: Inputs) -> Folder:
    """Lists from the newest accepted models and tonight's ratings."""
    started, models = now(), saved.required(output, settings.as_of)
    dataset = prepare(spark, settings, output, inputs, split_it=False)
    return _score(spark, settings, output, inputs, dataset, models, started)


def _score(
    spark: SparkSession,
    settings: Settings,
    output: Output,
    inputs: Inputs,
    dataset: Dataset,
    models: Models,
    started: datetime,
) -> Folder:
    modified = max((file.modified() for file in inputs[0].files), default=None)
    with output.scratch() as scratch:
        night = Night(spark, settings, dataset, models, scratch, erasure.erased(output))
        with output.attempt("runs") as place:
            return runs.write(night, output, place, started, modified)


def _young_models(settings: Settings, output: Output) -> Models | None:
    days = settings.train.max_age_days
    models = saved.newest_accepted(output, settings.as_of) if days is not None else None
    if not models or models.manifest["recipe"] != selection.recipe(settings):
        return None
    if now() - datetime.fromisoformat(models.manifest["finished_at"]) >= timedelta(days=days or 0):
        return None
    log.info("models %s are younger than train.max_age_days: scoring only", models.id)
    return models
