"""`recsys tune`: a grid, or a budgeted search by Optuna, evaluated on the validation events."""

import time
from dataclasses import replace
from typing import Any

from pyspark.sql import SparkSession

from recsys_spark.core.errors import InputError
from recsys_spark.core.tasks import broadcast
from recsys_spark.core.terminal import log
from recsys_spark.core.threads import one_thread
from recsys_spark.models import registry
from recsys_spark.models.base import Model
from recsys_spark.models.training import Cache
from recsys_spark.training import search
from recsys_spark.training.experiments import Experiment
from recsys_spark.training.validation import Validation

MAX_BROADCAST_EVENTS = 5_000_000  # a larger matrix is not copied to executors

Trial = dict[str, Any]


def _outcome(model: Model, validation: Validation) -> tuple[float, float]:
    started = time.perf_counter()
    return abs(validation.objective_value(validation.fit(model), model.objective)), time.perf_counter() - started


class Tuner:
    def __init__(self, spark: SparkSession, experiment: Experiment) -> None:
        loaded, self.spark, self.settings = experiment.loaded, spark, experiment.settings
        self.context, self.shared = experiment.context(loaded.dataset.slices[1:]), None
        if not loaded.in_spark and len(loaded.users.items) <= MAX_BROADCAST_EVENTS:
            bare, folds = replace(loaded, cluster=None, cache=Cache()), self.context.validation.folds
            self.shared = broadcast(spark, Validation([(bare.of(data.slices), evaluator) for data, evaluator in folds]))

    def _run(self, name: str, points: list[search.Point]) -> list[Trial]:
        context, shared = self.context, self.shared
        models = [registry.configured(name, self.settings, point) for point in points]
        if not context.validation.can_evaluate(models[0].objective):
            raise InputError("the split leaves no validation events to tune by; try --split random")

        def in_task(model: Model) -> tuple[float, float]:
            assert shared is not None
            with one_thread():
                return _outcome(model, shared.value)

        if not models[0].in_one_task:
            outcomes = [self._on_driver(model) for model in models]
        elif shared is None:
            outcomes = [_outcome(model, context.validation) for model in models]
        else:
            outcomes = self.spark.sparkContext.parallelize(models, len(models)).map(in_task).collect()
        trials = [
            {
                "model": name,
                "settings": model.model_dump(mode="json", include=set(point)),
                "metric": model.objective,
                "value": value,
                "seconds": seconds,
            }
            for model, point, (value, seconds) in zip(models, points, outcomes, strict=True)
        ]
        for trial in trials:
            log.info("%s %s: %s %.4f", name, trial["settings"], trial["metric"], trial["value"])
        return trials

    def _on_driver(self, model: Model) -> tuple[float, float]:
        """Run a trial through `tune`, which gives a network early stopping and a composite its parts."""
        started, context = time.perf_counter(), self.context
        tuned = model.tune(context)
        objective_value = context.validation.objective_value(context.validation.fitted(tuned), model.objective)
        context.validation.forget(tuned)
        return abs(objective_value), time.perf_counter() - started

    def tune(self, name: str, axes: search.Space | None, budget: int) -> list[Trial]:
        """Try every combination of `axes` or, without them, `budget` points of the model's own space."""
        model, trials = registry.configured(name, self.settings), list[Trial]()
        space = {key: values for key, values in model.space.items() if key not in model.model_fields_set}
        if axes is None and not space:
            raise InputError(f"{name} has no setting left to search; name one with --grid")

        def evaluate(points: list[search.Point]) -> list[float]:
            trials.extend(self._run(name, points))
            return list(map(_objective_value, trials[-len(points) :]))

        start = {key: getattr(model, key) for key in space}
        search.search(
            search.parzen(space, start, budget, self.settings.seed) if axes is None else search.grid(axes), evaluate
        )
        return trials


def _objective_value(trial: Trial) -> float:
    return -trial["value"] if trial["metric"] == "rmse" else trial["value"]


def best_of(trials: list[Trial]) -> dict[str, Trial]:
    """The best trial of each model."""
    ranked = sorted(trials, key=_objective_value, reverse=True)
    names = dict.fromkeys(trial["model"] for trial in trials)
    return {name: next(trial for trial in ranked if trial["model"] == name) for name in names}
