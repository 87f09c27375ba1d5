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


class Bench(Protocol):
    """What a model may use to settle its settings. The test rows are not here."""

    data: Training  # the training rows
    judge: "Judge"  # scores on the validation rows
    trials: int
    curves: dict[str, list[dict[str, float]]]  # by network: the losses of each epoch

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

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def settle(self, bench: Bench) -> Self:
        """Climb along each searched setting that the user left alone, for at most `bench.trials` fits."""
        names = [name for name in self.searched if name not in self.model_fields_set and self.matters(name, bench.data)]
        if not names or bench.trials < 2 or not bench.judge.can_tell(self.objective):
            return self
        best, left = self, bench.trials - 1
        best_scorer = bench.data.fitted(self)
        best_merit = bench.judge.merit(best_scorer, self.objective)
        for position, name in enumerate(names):
            values = list(self.space[name])
            for step in (1, -1):
                start = at = values.index(getattr(best, name))
                while 0 <= at + step < len(values) and left > min(len(names) - 1 - position, left - 1) and left:
                    left -= 1
                    trial = best.but(**{name: values[at + step]})
                    scorer = trial.fit(bench.data)
                    if (merit := bench.judge.merit(scorer, self.objective)) <= best_merit:
                        break
                    best, best_scorer, best_merit, at = trial, scorer, merit, at + step
                if at != start:
                    break
        bench.data.remember(best, best_scorer)
        return best

    def matters(self, name: str, data: Training) -> bool:
        """Whether a searched setting can change anything on this data."""
        return name != "disliked" or data.scale.rated


class Composite(Model):
    """A model made of others. `settle` fills in `parts`, each with its own settled settings."""

    in_one_task = False

    parts: tuple[Any, ...] = Field((), exclude=True)
