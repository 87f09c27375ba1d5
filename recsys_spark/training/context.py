"""Choosing each model's settings on validation."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from recsys_spark.core.errors import InputError
from recsys_spark.core.settings import Settings
from recsys_spark.core.terminal import timed
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.evaluation.metrics import Result
from recsys_spark.models import registry
from recsys_spark.models.base import M, Model
from recsys_spark.scoring.scorer import Scorer
from recsys_spark.training import model_set, search
from recsys_spark.training.validation import Validation


@dataclass
class ValidationContext:
    """The `TuningContext` that models are given."""

    settings: Settings
    dataset: Dataset
    validation: Validation
    timings: dict[str, float]
    curves: dict[str, list[dict[str, float]]] = field(default_factory=dict)
    models: dict[str, Model] = field(default_factory=dict)  # those tuned so far
    may_search: Callable[[Model], bool] = lambda model: True
    _started: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.data, self.evaluator = self.validation.folds[0]
        self.validation_slices = self.evaluator.validation_slices

    def supports(self, name: str) -> bool:
        return model_set.supported(name, self.settings, self.dataset)

    def tuned(self, name: str) -> Model:
        """The model with its settings chosen, and fitted on each fold."""
        if name not in self.models:
            if name in self._started:
                raise InputError(f"{name} cannot be a part of itself")
            self._started.add(name)
            model_set.require(name, self.settings, self.dataset)
            with timed(f"fit {name}", self.timings):
                self.models[name] = registry.configured(name, self.settings).tune(self)
                self.validation.fitted(self.models[name])
        return self.models[name]

    def tune_again(self, name: str) -> None:
        """Have the next `tuned` start over."""
        self._started.remove(name)
        del self.models[name]

    def result(self, model: Model) -> Result:
        return self.validation.results([self.validation.fitted(model)])[0]

    def ndcg(self, scorer: Scorer) -> float:
        return self.evaluator.result(scorer, "ndcg").value("ndcg")

    def trials(self, n_settings: int) -> int:
        """How many fits a search may make. The default is enough to step each setting once and one of them twice."""
        by_size = min(16_000_000 // max(self.data.n_pairs, 1), 8) // len(self.validation.folds)
        return self.settings.train.trials or max(by_size, n_settings + 2)

    def search(self, model: M, objective: Callable[[Result], float] | None = None) -> M:
        """Settings that the user gave are left alone. The best trial's fit is kept."""
        names = [name for name in model.searched if name not in model.model_fields_set]
        space = {name: model.space[name] for name in names if model.affects_fit(name, self.data)}
        budget = self.trials(len(space))
        if not space or (budget < 2 and not model.exhaustive) or not self.validation.can_evaluate(model.objective):
            return model
        if not self.may_search(model):
            return model
        best: list[tuple[float, M, list[Scorer]]] = []

        def evaluate(points: list[search.Point]) -> list[float]:
            trials = [model.with_params(**point) for point in points]
            fits = list(map(self.validation.fit, trials))
            results = self.validation.results(fits, model.objective)
            found = [objective(each) if objective else each.objective_value(model.objective) for each in results]
            values = np.nan_to_num(found, nan=-np.inf).tolist()
            best[:] = [max([*best, *zip(values, trials, fits, strict=True)], key=lambda trial: trial[0])]
            return values

        start = {name: getattr(model, name) for name in space}
        search.search(search.grid(space) if model.exhaustive else search.climb(space, start, budget), evaluate)
        ((_, tuned, fit),) = best
        self.validation.remember(tuned, fit)
        return tuned
