"""Loading what training needs, and tuning each model's settings on validation events."""

import operator
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.core import schema
from recsys_spark.core.errors import InputError
from recsys_spark.core.interactions import Interactions
from recsys_spark.core.settings import Settings, Train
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

    from recsys_spark.models.spark_matrix import SparkMatrix

USER_COST = 10  # a user's own vectors take about as much memory as this many events
FEWEST_SAMPLED = 50  # users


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
    from recsys_spark.core.tasks import releasing_broadcasts
    from recsys_spark.models.spark_events import SparkEvents
    from recsys_spark.models.spark_matrix import SparkMatrix

    train, timings = settings.train, dict[str, float]()
    listing = listing or listing_of(spark, settings, output, dataset)
    with releasing_broadcasts(), ExitStack() as cleanup:
        with timed("load", timings):
            share, in_spark = _share_within_budget(dataset, train), None
            if share is not None:
                log.info("the events are past train.max_rows, so models are fitted in Spark")
                in_spark = SparkMatrix(spark, dataset, train.min_ratings, cleanup)
            active = (pc.field(schema.ACTIVITY) >= train.min_ratings) & (pc.field(schema.DRAW) < (share or 1))
            samples = [active, *_evaluation_samples(dataset, train.judged_users, every_slice)]
            users, evaluated, *others = _loaded(dataset, in_spark, samples)
        scratch = cleanup.enter_context(output.scratch())
        cluster = SparkEvents(spark, dataset, scratch, cleanup, train.min_ratings, settings.seed)
        loaded = LoadedDataset(dataset, users, listing, settings.seed, train.min_ratings, cluster, in_spark)
        yield Experiment(settings, loaded, evaluated, others[0] if others else evaluated, timings)


def _share_within_budget(dataset: Dataset, train: Train) -> float | None:
    """The share of the users that the driver samples; None if it has room for all."""
    sizes, users = np.array(dataset.manifest["distributions"]["sizes"]).T
    users = users * (sizes >= train.min_ratings)
    if not users.any():
        raise InputError("no user is left to train on: lower train.min_ratings")
    if users.sum() < dataset.counts["users"]:
        log.info("training on the %s users with %d or more events", f"{users.sum():,.0f}", train.min_ratings)
    share = train.max_rows / (users @ (sizes + USER_COST))
    return None if share >= 1 else max(share, max(train.judged_users, FEWEST_SAMPLED) / users.sum())


def _evaluation_samples(dataset: Dataset, size: int, every_slice: bool) -> list[pc.Expression]:
    """Seeded samples of the users with held-out events: of those who can be evaluated and, under `time`, of all."""
    held_out = pc.field(schema.NEWEST_SLICE) <= (len(dataset.slices) if every_slice else dataset.validation_folds)

    def drawn(among: str) -> pc.Expression:
        return held_out & (pc.field(schema.DRAW) < size / max(dataset.counts["users" if every_slice else among], 1))

    evaluable = drawn("evaluable_users") & pc.field(schema.EVALUABLE)
    return [evaluable, drawn("held_out_users")] if dataset.split == "time" else [evaluable]


def _loaded(dataset: Dataset, in_spark: "SparkMatrix | None", samples: list[pc.Expression]) -> list[Interactions]:
    """Each sample's users in the order of their indices, from one pass over the users' table."""
    columns = [*dataset.columns, schema.ACTIVITY, schema.DRAW, schema.NEWEST_SLICE, schema.EVALUABLE]
    read = in_spark.users if in_spark else (dataset.location / "users").read_table
    table = read(columns, reduce(operator.or_, samples)).sort_by(schema.USER_IDX)
    sizes = (len(table.select(columns[-4:]).filter(each)) for each in samples)
    found = [
        Interactions.from_arrow(table if size == len(table) else table.filter(each))
        for each, size in zip(samples, sizes, strict=True)
    ]
    del table
    pa.default_memory_pool().release_unused()
    return found
