"""Loading what training needs, and tuning each model's settings on validation events."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pyarrow.compute as pc

from recsys_spark.core import schema
from recsys_spark.core.errors import InputError
from recsys_spark.core.interactions import Interactions
from recsys_spark.core.settings import Settings
from recsys_spark.core.terminal import log, timed
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.evaluation.evaluator import Evaluator
from recsys_spark.evaluation.listing import Listing
from recsys_spark.models import registry
from recsys_spark.models.training import LoadedDataset, Training
from recsys_spark.scoring.lists import POPULARITY
from recsys_spark.scoring.rules import for_items_alone, needs_spark, resolve
from recsys_spark.storage.output import Output
from recsys_spark.training.context import ValidationContext
from recsys_spark.training.validation import Validation

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


@dataclass
class Experiment:
    """The events that are trained on, and samples of users to evaluate on."""

    settings: Settings
    loaded: LoadedDataset
    evaluated: Interactions
    everyone: Interactions  # a sample that also includes the users with only one visit
    timings: dict[str, float]

    def hold_out(self, slices: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The slices to fit on, and the newest to evaluate on. If that would leave nothing to fit, none is held out."""
        return (slices[1:], slices[:1]) if self.loaded.users.within(slices[1:]).any() else (slices, ())

    def evaluator(self, known: tuple[int, ...], held: tuple[int, ...], cold_users: bool = False) -> Evaluator:
        popularity = registry.configured(POPULARITY, self.settings).fit(self.loaded.of(known))
        users = self.everyone if cold_users else self.evaluated
        return Evaluator(self.loaded.dataset, users, known, held, popularity, self.loaded.listing, cold_users)

    def validation(self, slices: tuple[int, ...], cold_users: bool = False) -> Validation:
        """Validation folds: each holds out one of the newest slices, and trains on the slices before it."""
        folds: list[tuple[Training, Evaluator]] = []
        for _ in range(self.loaded.dataset.validation_folds):
            slices, held = self.hold_out(slices)
            if held or not folds:
                folds.append((self.loaded.of(slices), self.evaluator(slices, held, cold_users)))
        return Validation(folds)

    def context(self, slices: tuple[int, ...]) -> ValidationContext:
        return ValidationContext(self.settings, self.loaded.dataset, self.validation(slices), self.timings)


def listing_of(spark: "SparkSession", settings: Settings, output: Output, dataset: Dataset) -> Listing:
    from recsys_spark.dataset.rule_tables import RuleTables

    rules = for_items_alone(settings.rules).model_copy(update={"min_item_ratings": 0})
    with output.scratch() as scratch:
        tables = RuleTables(spark, dataset, scratch, settings.data.id_list_encoding) if needs_spark(rules) else None
        found = resolve(rules, dataset, tables)
    return Listing(settings.rules, found.allowed, found.repeatable)


@contextmanager
def opened(
    spark: "SparkSession", settings: Settings, output: Output, dataset: Dataset, every_slice: bool = False,
    listing: Listing | None = None,
) -> Iterator[Experiment]:  # fmt: skip
    from recsys_spark.dataset import sample
    from recsys_spark.models.spark_events import SparkEvents

    counts, train, timings = dataset.counts, settings.train, dict[str, float]()
    listing = listing or listing_of(spark, settings, output, dataset)
    with ExitStack() as cleanup:
        with timed("load", timings):
            activity = float(train.min_ratings)
            if counts["events"] + sample.USER_COST * counts["users"] > train.max_rows:
                activity = max(activity, sample.activity_within(dataset.frame(spark), train.max_rows))
            users = dataset.users(pc.field(schema.ACTIVITY) >= activity)
            if not len(users):
                raise InputError("no user is left to train on: lower train.min_ratings, or raise train.max_rows")
            if len(users) < counts["users"]:
                log.info("training on the %s users with %d or more events", f"{len(users):,}", activity)
            evaluated, everyone = _evaluation_samples(dataset, train.judged_users, every_slice)
        scratch = cleanup.enter_context(output.scratch())
        cluster = SparkEvents(spark, dataset, scratch, cleanup, train.min_ratings, activity, settings.seed)
        loaded = LoadedDataset(dataset, users, listing, settings.seed, train.min_ratings, cluster)
        yield Experiment(settings, loaded, evaluated, everyone, timings)


def _evaluation_samples(dataset: Dataset, size: int, every_slice: bool) -> tuple[Interactions, Interactions]:
    """Two seeded samples of the users with held-out events: one of those who can be evaluated, and one of all."""
    held_out = pc.field(schema.NEWEST_SLICE) <= (len(dataset.slices) if every_slice else dataset.validation_folds)

    def drawn(among: str) -> pc.Expression:
        return held_out & (pc.field(schema.DRAW) < size / max(dataset.counts["users" if every_slice else among], 1))

    evaluated = dataset.users(drawn("evaluable_users") & pc.field(schema.EVALUABLE))
    return evaluated, dataset.users(drawn("held_out_users")) if dataset.split == "time" else evaluated
