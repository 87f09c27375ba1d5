"""Loading what training needs, and settling each model's settings on validation rows."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import pyarrow.compute as pc

from recsys_spark import schema
from recsys_spark.config import Settings
from recsys_spark.data.dataset import Dataset
from recsys_spark.data.histories import Histories
from recsys_spark.errors import InputError
from recsys_spark.evaluation.judge import Judge
from recsys_spark.evaluation.validation import Validation
from recsys_spark.models import registry
from recsys_spark.models.base import Model
from recsys_spark.models.popularity import Popularity
from recsys_spark.models.training import Corpus
from recsys_spark.store.output import Output
from recsys_spark.terminal import log, timed

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

DEFAULT_MODELS = "popularity", "trending", "als", "ease", "sequence", "svd", "bayesian_mf", "ncf", "ranker"
_NEEDS = {"ratings": "ratings, not clicks or counts", "timestamps": "timestamps", "catalogue": "genres: pass --items"}


def model_names(settings: Settings, dataset: Dataset) -> list[str]:
    """The models asked for or, by default, those that suit the data. Refuses at once what would not fit."""
    names = list(settings.models) or [name for name in DEFAULT_MODELS if not registry.find(name).lacks(dataset)]
    if not settings.models and dataset.counts["rows"] > 5_000_000 and "bayesian_mf" in names:
        names.remove("bayesian_mf")  # it would take a fifth of the run, and seldom gives the best lists
    names = list(dict.fromkeys([*names, *filter(None, [settings.champion])]))
    for name in names:
        _require(name, dataset)
        registry.find(name).check_libraries()
    parts = {
        part for name in names for part in settings.model(name).made_of() if not registry.find(part).lacks(dataset)
    }
    floats = sum(settings.model(name).floats_per_item() for name in {*names, *parts})
    megabytes = 4 * dataset.counts["items"] * floats / 1e6
    if megabytes > settings.train.max_model_mb:
        raise InputError(
            f"these models would broadcast about {megabytes:,.0f} MB for {dataset.counts['items']:,} items. "
            "Name fewer with --models, lower their factors, or raise train.max_model_mb"
        )
    return names


def _require(name: str, dataset: Dataset) -> None:
    if lack := registry.find(name).lacks(dataset):
        raise InputError(f"the model {name} needs {_NEEDS[lack]}")


@dataclass
class Workshop:
    """The rows that are trained on, and a sample of all users to judge by."""

    settings: Settings
    corpus: Corpus
    judged: Histories
    everyone: Histories  # a sample that also holds the users who came only once
    timings: dict[str, float]

    def judge(self, known: tuple[int, ...], held: tuple[int, ...], cold_users: bool = False) -> Judge:
        popularity = self.settings.model("popularity")
        assert isinstance(popularity, Popularity)
        users = self.everyone if cold_users else self.judged
        return Judge(self.corpus.dataset, users, known, held, popularity, cold_users)

    def validation(self, slices: tuple[int, ...], cold_users: bool = False) -> Validation:
        """Each of the newest of these slices is predicted from those before it."""
        folds = [
            (data, self.judge(data.slices, slices[at : at + 1], cold_users))
            for at in range(min(self.corpus.dataset.validation_folds, len(slices) - 1))
            if self.corpus.users.within((data := self.corpus.of(slices[at + 1 :])).slices).any()
        ]
        return Validation(folds or [(self.corpus.of(slices), self.judge(slices, ()))])  # too little to hold any out

    def bench(self, slices: tuple[int, ...]) -> "Bench":
        return Bench(self, self.validation(slices))


@dataclass
class Bench:
    workshop: Workshop
    validation: Validation
    curves: dict[str, list[dict[str, float]]] = field(default_factory=dict)
    models: dict[str, Model] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.data, self.judge = self.validation.folds[0]

    def trials(self, n_settings: int) -> int:
        """How many fits a search may make. By default, enough to move each setting once and one of them twice."""
        by_size = min(16_000_000 // max(len(self.data.rows.items), 1), 8) // len(self.validation.folds)
        return self.workshop.settings.train.trials or max(by_size, n_settings + 2)

    def suits(self, name: str) -> bool:
        return not registry.find(name).lacks(self.workshop.corpus.dataset)

    def settled(self, name: str) -> Model:
        """The model with its settings chosen, and fitted on the training rows."""
        if name not in self.models:
            _require(name, self.workshop.corpus.dataset)
            with timed(f"fit {name}", self.workshop.timings):
                self.models[name] = self.workshop.settings.model(name).settle(self)
                self.validation.fitted(self.models[name])
        return self.models[name]


@contextmanager
def opened(
    spark: "SparkSession", settings: Settings, output: Output, dataset: Dataset, every_slice: bool = False
) -> Iterator[Workshop]:
    from recsys_spark.data import sample
    from recsys_spark.models.cluster import Cluster

    counts, train, timings = dataset.counts, settings.train, dict[str, float]()
    with ExitStack() as cleanup:
        with timed("load", timings):
            activity = float(train.min_ratings)
            if counts["rows"] + sample.USER_COST * counts["users"] > train.max_rows:
                activity = max(activity, sample.activity_within(dataset.frame(spark), train.max_rows))
            users = dataset.users(pc.field(schema.ACTIVITY) >= activity)
            if not len(users):
                raise InputError("no user is left to train on: lower train.min_ratings, or raise train.max_rows")
            if len(users) < counts["users"]:
                log.info("training on the %s users with %d or more rows", f"{len(users):,}", activity)
            judged, everyone = _evaluation_samples(dataset, train.judged_users, every_slice)
        scratch = cleanup.enter_context(output.scratch())
        cluster = Cluster(spark, dataset, scratch, cleanup, train.min_ratings, activity, settings.seed)
        corpus = Corpus(dataset, users, settings.seed, train.min_ratings, cluster)
        yield Workshop(settings, corpus, judged, everyone, timings)


def _evaluation_samples(dataset: Dataset, size: int, every_slice: bool) -> tuple[Histories, Histories]:
    """Seeded samples of the users with held-out events: of those who can be evaluated, and of all."""
    held_out = pc.field(schema.NEWEST_SLICE) <= (len(dataset.slices) if every_slice else dataset.validation_folds)

    def drawn(among: str) -> pc.Expression:
        return held_out & (pc.field(schema.DRAW) < size / max(dataset.counts["users" if every_slice else among], 1))

    judged = dataset.users(drawn("evaluable_users") & pc.field(schema.EVALUABLE))
    return judged, dataset.users(drawn("held_out_users")) if dataset.split == "time" else judged
