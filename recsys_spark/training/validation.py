"""Validation over one or more folds, each with its own fit."""

from dataclasses import dataclass

from recsys_spark.evaluation.evaluator import Evaluator
from recsys_spark.evaluation.metrics import Result
from recsys_spark.models.base import Model
from recsys_spark.models.training import Training
from recsys_spark.scoring.scorer import Scorer


@dataclass(frozen=True)
class Validation:
    folds: list[tuple[Training, Evaluator]]  # the newest first

    def can_evaluate(self, objective: str) -> bool:
        return any(evaluator.can_evaluate(objective) for _, evaluator in self.folds)

    def fit(self, model: Model) -> list[Scorer]:
        """A scorer for each fold. New fits are not cached."""
        return [data.fitted(model, keep=False) for data, _ in self.folds]

    def fitted(self, model: Model) -> list[Scorer]:
        """A scorer for each fold, fitted once and then cached."""
        return [data.fitted(model) for data, _ in self.folds]

    def remember(self, model: Model, scorers: list[Scorer]) -> None:
        for (data, _), scorer in zip(self.folds, scorers, strict=True):
            data.remember(model, scorer)

    def forget(self, *models: Model) -> None:
        for data, _ in self.folds:
            data.forget(*models)

    def results(self, fits: list[list[Scorer]], objective: str | None = None) -> list[Result]:
        """Each fit's metrics, pooled over the folds. A fit is a list of one scorer per fold."""
        by_fold = [
            evaluator.results([fit[at] for fit in fits], objective) for at, (_, evaluator) in enumerate(self.folds)
        ]
        return [Result.pooled(list(folds)) for folds in zip(*by_fold, strict=True)]

    def objective_value(self, fit: list[Scorer], objective: str) -> float:
        """Higher is better."""
        return self.results([fit], objective)[0].objective_value(objective)
