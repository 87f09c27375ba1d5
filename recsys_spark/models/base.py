"""The base classes of models. A model holds only its settings; `fit` returns a scorer."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Protocol, Self, TypeVar

from pydantic import Field

from recsys_spark.core.settings import Rules
from recsys_spark.core.settings_group import SettingsGroup
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.evaluation.metrics import Result
from recsys_spark.features.terms import Vocabulary
from recsys_spark.models.training import Training
from recsys_spark.scoring.scorer import Scorer

M = TypeVar("M", bound="Model")


class TuningContext(Protocol):
    """What a model may use to choose its settings. It has no access to the test events."""

    data: Training  # the training events of the newest validation fold
    validation_slices: tuple[int, ...]  # that fold's held-out slices
    curves: dict[str, list[dict[str, float]]]  # by network: the losses of each epoch

    def supports(self, name: str) -> bool:
        """Whether the data has what that model needs."""

    def tuned(self, name: str) -> "Model":
        """That model, with its settings chosen."""

    def result(self, model: "Model") -> Result:
        """A model's metrics on validation."""

    def ndcg(self, scorer: Scorer) -> float:
        """NDCG@10 on the newest fold, of a scorer that was fitted on `data`. NaN if there is nothing to judge by."""

    def search(self, model: M, objective: Callable[[Result], float] | None = None) -> M:
        """The model with its `searched` settings tuned on validation, for `objective` or else `model.objective`."""


class Model(SettingsGroup):
    name: ClassVar[str]
    needs: ClassVar[tuple[str, ...]] = ()  # required inputs: "ratings", "timestamps", "catalogue", "content"
    objective: ClassVar[str] = "ndcg"  # the metric that tuning optimises: "ndcg" or "rmse"
    cost: ClassVar[int] = 50  # of models that are equally good, the one with the lowest cost is champion
    in_one_task: ClassVar[bool] = True  # its fit needs neither Spark nor TensorFlow
    space: ClassVar[dict[str, Sequence[Any]]] = {}  # the search space: each setting's values to try, in order
    searched: ClassVar[tuple[str, ...]] = ()  # the part of the space that every training searches
    exhaustive: ClassVar[bool] = False  # for cheap fits: search the full grid instead of hill climbing
    only_if_named: ClassVar[bool] = False  # too slow to be a default part of another model
    starts_warm: ClassVar[bool] = False  # its fit uses `Training.warm_start`
    trials_refit: ClassVar[bool] = True  # a trial of its search costs a fit over the events

    def fit(self, data: Training) -> Scorer:
        raise NotImplementedError

    def floats_per_item(self, n_items: int) -> int:
        """Roughly how many floats a worker holds per item to score with this model, its indexes included."""
        return 2 * getattr(self, "factors", 1)

    def dependencies(self) -> tuple[str, ...]:
        """The names of the models that this one is built from, where the data supports them."""
        return ()

    @classmethod
    def missing_input(cls, dataset: Dataset) -> str | None:
        has = {
            "ratings": lambda: dataset.scale.rated,
            "timestamps": lambda: dataset.has_order,
            "catalogue": lambda: dataset.content.genre_names,
            "content": lambda: len(Vocabulary.of(dataset.content)),
        }
        return next((need for need in cls.needs if not has[need]()), None)

    @classmethod
    def has_items_to_list(cls, dataset: Dataset, rules: Rules) -> bool:
        """If not, it is trained only when it is asked for by name."""
        return True

    @classmethod
    def check_libraries(cls) -> None:
        """Raise an error if its fit needs a library that cannot be loaded. This runs before any model is fitted."""

    def with_params(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def tune(self, context: TuningContext) -> Self:
        """This model with its settings chosen on validation."""
        return context.search(self)

    def affects_fit(self, name: str, data: Training) -> bool:
        """Whether a searched setting can change anything on this data."""
        return name != "disliked" or data.scale.rated


class Composite(Model):
    """A model made of others. `tune` fills in `parts`, each with its own tuned settings."""

    in_one_task = False

    parts: tuple[Any, ...] = Field((), exclude=True)
