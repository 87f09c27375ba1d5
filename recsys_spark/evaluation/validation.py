"""Validation over one or more folds, each with its own fit."""

from dataclasses import dataclass

from recsys_spark.evaluation.judge import Judge
from recsys_spark.evaluation.metrics import Result
from recsys_spark.models.base import Model
from recsys_spark.models.training import Training
from recsys_spark.scoring.scorer import Scorer


@dataclass(frozen=True)
class Validation:
    folds: list[tuple[Training, Judge]]  # the newest first

    def can_tell(self, objective: str) -> bool:
        return any(judge.can_tell(objective) for _, judge in self.folds)

    def fit(self, model: Model) -> list[Scorer]:
        """A scorer for each fold, which is not cached."""
        return [model.fit(data) for data, _ in self.folds]

    def fitted(self, model: Model) -> list[Scorer]:
        """A scorer for each fold, fitted once."""
        return [data.fitted(model) for data, _ in self.folds]

    def remember(self, model: Model, scorers: list[Scorer]) -> None:
        for (data, _), scorer in zip(self.folds, scorers, strict=True):
            data.remember(model, scorer)

    def forget(self, *models: Model) -> None:
        for data, _ in self.folds:
            data.forget(*models)

    def result(self, scorers: list[Scorer], objective: str | None = None) -> Result:
        pairs = zip(self.folds, scorers, strict=True)
        return Result.pooled([judge.result(scorer, objective) for (_, judge), scorer in pairs])

    def merit(self, scorers: list[Scorer], objective: str) -> float:
        """Higher is better."""
        return self.result(scorers, objective).merit(objective)
