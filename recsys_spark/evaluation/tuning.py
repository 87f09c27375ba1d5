"""`recsys tune`: a grid, or a budgeted search by Optuna, judged on the validation rows."""

import itertools
import time
from dataclasses import replace
from typing import Any

from pyspark.sql import SparkSession

from recsys_spark import config
from recsys_spark.errors import InputError
from recsys_spark.evaluation.validation import Validation
from recsys_spark.evaluation.workshop import Bench
from recsys_spark.models.base import Model
from recsys_spark.tasks import broadcast
from recsys_spark.terminal import log
from recsys_spark.threads import one_thread

TASK_ROWS = 5_000_000  # a larger matrix is not copied to executors
WAVE = 4  # trials that Optuna proposes at a time: fixed, so that the search repeats on any cluster

Trial = dict[str, Any]


def _outcome(model: Model, validation: Validation) -> tuple[float, float]:
    started = time.perf_counter()
    return abs(validation.merit(validation.fit(model), model.objective)), time.perf_counter() - started


class Tuner:
    def __init__(self, spark: SparkSession, bench: Bench) -> None:
        self.spark, self.bench, self.settings = spark, bench, bench.workshop.settings
        corpus, folds = bench.workshop.corpus, bench.validation.folds
        self.shared = None
        if len(corpus.users.items) <= TASK_ROWS:
            bare = replace(corpus, cluster=None, fits={}, _recent=((), {}))
            self.shared = broadcast(spark, Validation([(bare.of(data.slices), judge) for data, judge in folds]))

    def _run(self, name: str, points: list[dict[str, Any]]) -> list[Trial]:
        given, bench, shared = self.settings.given.get(name, {}), self.bench, self.shared
        models = [config.build({name: given | point}).model(name) for point in points]
        if not bench.validation.can_tell(models[0].objective):
            raise InputError("the split leaves no validation rows to tune by; try --split random")

        def in_task(model: Model) -> tuple[float, float]:
            assert shared is not None
            with one_thread():
                return _outcome(model, shared.value)

        if not models[0].in_one_task:
            outcomes = [self._on_driver(model) for model in models]
        elif shared is None:
            outcomes = [_outcome(model, bench.validation) for model in models]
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
        """A network stops early, and a composite needs its parts."""
        started, bench = time.perf_counter(), self.bench
        settled = model.settle(bench)
        merit = bench.validation.merit(bench.validation.fitted(settled), model.objective)
        bench.validation.forget(settled)
        return abs(merit), time.perf_counter() - started

    def grid(self, name: str, axes: dict[str, list[str]]) -> list[Trial]:
        return self._run(name, [dict(zip(axes, point, strict=True)) for point in itertools.product(*axes.values())])

    def search(self, name: str, budget: int) -> list[Trial]:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        model = self.settings.model(name)
        space = {key: list(values) for key, values in model.space.items() if key not in model.model_fields_set}
        if not space:
            raise InputError(f"{name} has no setting left to search; name one with --grid")
        sampler = optuna.samplers.TPESampler(seed=self.settings.seed, n_startup_trials=2 * WAVE)
        study = optuna.create_study(direction="minimize" if model.objective == "rmse" else "maximize", sampler=sampler)
        study.enqueue_trial(
            {key: each.index(getattr(model, key)) for key, each in space.items() if getattr(model, key) in each}
        )
        done: dict[tuple, Trial] = {}
        for start in range(0, budget, WAVE):
            asked = [study.ask() for _ in range(min(WAVE, budget - start))]
            points = [
                tuple(each[trial.suggest_int(key, 0, len(each) - 1)] for key, each in space.items()) for trial in asked
            ]
            if new := [point for point in dict.fromkeys(points) if point not in done]:
                done |= zip(new, self._run(name, [dict(zip(space, point, strict=True)) for point in new]), strict=True)
            for trial, point in zip(asked, points, strict=True):
                study.tell(trial, done[point]["value"])
        return list(done.values())


def best_of(trials: list[Trial]) -> dict[str, Trial]:
    """By model."""
    ranked = sorted(trials, key=lambda trial: trial["value"] if trial["metric"] == "rmse" else -trial["value"])
    names = dict.fromkeys(trial["model"] for trial in trials)
    return {name: next(trial for trial in ranked if trial["model"] == name) for name in names}
