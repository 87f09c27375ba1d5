"""A model is its settings; fitting gives a scorer."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

from pydantic import Field

from recsys_spark.data.dataset import Dataset
from recsys_spark.models.training import Training
from recsys_spark.scoring.scorer import Scorer
from recsys_spark.section import Section

if TYPE_CHECKING:
    from recsys_spark.evaluation.judge import Judge
    from recsys_spark.evaluation.validation import Validation


class Bench(Protocol):
    """What a model may use to settle its settings. The test rows are not here."""

    validation: "Validation"
    data: Training  # the training rows of the newest fold
    judge: "Judge"  # scores on that fold's validation rows
    curves: dict[str, list[dict[str, float]]]  # by network: the losses of each epoch

    def trials(self, n_settings: int) -> int: ...

    def suits(self, name: str) -> bool: ...

    def settled(self, name: str) -> "Model": ...


class Model(Section):
    name: ClassVar[str]
    needs: ClassVar[tuple[str, ...]] = ()  # of "ratings", "timestamps" and "catalogue"
    objective: ClassVar[str] = "ndcg"  # what its settings are chosen by: "ndcg" or "rmse"
    cost: ClassVar[int] = 50  # of models that are equally good, the one with the lowest cost is champion
    in_one_task: ClassVar[bool] = True  # its fit needs neither Spark nor TensorFlow
    space: ClassVar[dict[str, Sequence[Any]]] = {}  # values to try, in order
    searched: ClassVar[tuple[str, ...]] = ()  # the part of the space that every training searches

    def fit(self, data: Training) -> Scorer:
        raise NotImplementedError

    def floats_per_item(self) -> int:
        """About how much of the broadcast each item takes."""
        return 2 * getattr(self, "factors", 1)

    def made_of(self) -> tuple[str, ...]:
        """The other models that it holds, where they suit the data."""
        return ()

    @classmethod
    def lacks(cls, dataset: Dataset) -> str | None:
        has = {
            "ratings": dataset.scale.rated,
            "timestamps": dataset.timed and dataset.manifest["first_time"] != dataset.manifest["last_time"],
            "catalogue": bool(dataset.content.genre_names),
        }
        return next((need for need in cls.needs if not has[need]), None)

    @classmethod
    def check_libraries(cls) -> None:
        """Raise an error if its fit needs a library that cannot be loaded. This runs before any model is fitted."""

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def settle(self, bench: Bench) -> Self:
        """Climb along each searched setting that the user left alone. One trial is reserved for each of them."""
        names = [name for name in self.searched if name not in self.model_fields_set and self.matters(name, bench.data)]
        validation, left = bench.validation, bench.trials(len(names)) - 1
        if not names or not left or not validation.can_tell(self.objective):
            return self
        best, best_scorers = self, validation.fitted(self)
        best_merit = validation.merit(best_scorers, self.objective)
        for position, name in enumerate(names):
            values, reserved = list(self.space[name]), max(min(len(names) - 1 - position, left - 1), 0)
            for step in (1, -1):
                start = at = values.index(getattr(best, name))
                while 0 <= at + step < len(values) and left > reserved:
                    left -= 1
                    trial = best.but(**{name: values[at + step]})
                    scorers = validation.fit(trial)
                    if (merit := validation.merit(scorers, self.objective)) <= best_merit:
                        break
                    best, best_scorers, best_merit, at = trial, scorers, merit, at + step
                if at != start:
                    break
        validation.remember(best, best_scorers)
        return best

    def matters(self, name: str, data: Training) -> bool:
        """Whether a searched setting can change anything on this data."""
        return name != "disliked" or data.scale.rated


class Composite(Model):
    """A model made of others. `settle` fills in `parts`, each with its own settled settings."""

    in_one_task = False

    parts: tuple[Any, ...] = Field((), exclude=True)
