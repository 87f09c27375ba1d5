"""A scoring run's output tables as DataFrames, from saved models and a prepared dataset."""

import uuid
from dataclasses import replace
from functools import cached_property

import numpy as np
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys_spark.batch import jobs
from recsys_spark.batch.arms import Arms
from recsys_spark.batch.bought_together import bought_together
from recsys_spark.batch.buy_again import buy_again
from recsys_spark.batch.fatigue import Fatigue
from recsys_spark.batch.old_stock import stock_of
from recsys_spark.batch.trending import Trending
from recsys_spark.core import schema
from recsys_spark.core.errors import InputError
from recsys_spark.core.schema import ITEM_ID, USER_ID
from recsys_spark.core.settings import LIST_FILE, Rules, Settings
from recsys_spark.core.terminal import log
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.describe import words
from recsys_spark.dataset.rule_tables import RuleTables
from recsys_spark.ingest.columns import USER_LIST
from recsys_spark.scoring import rules
from recsys_spark.scoring.engine import ScoringEngine
from recsys_spark.scoring.given_lists import GivenLists
from recsys_spark.scoring.lists import GROUP_TRENDING, POPULARITY
from recsys_spark.scoring.popular import ItemScores
from recsys_spark.scoring.scorer import Refresh, Scorer
from recsys_spark.scoring.similar import Neighbours
from recsys_spark.storage.erased_users import Erased
from recsys_spark.storage.location import Location
from recsys_spark.storage.output import Folder
from recsys_spark.training.saved import SavedModels

METRICS = "model string, split string, metric string, k int, value double, low double, high double"


class ScoringRun:
    def __init__(
        self,
        spark: SparkSession,
        settings: Settings,
        dataset: Dataset,
        models: SavedModels,
        scratch: Location,
        erased: Erased,
        published: Folder | None = None,
    ) -> None:
        """`published` is the run that fatigue and an experiment carry on from."""
        self.spark, self.settings, self.dataset, self.models = spark, settings, dataset, models
        self.names = [models.require(name) for name in dict.fromkeys(settings.models or models.names)]
        default = models.champion if models.champion in self.names else min(self.names, key=list(models.scorers).index)
        self.champion = models.require(settings.champion or default)
        self.names = list(dict.fromkeys([*self.names, self.champion, *map(models.require, settings.experiment.models)]))
        self.stock = stock_of(dataset, published)
        self.items, self.catalogue = dataset.items().with_old_stock(self.stock.old), dataset.frame(spark, "items")
        self.scorers = models.for_dataset(dataset, self.items)
        self.tables, self.erased = RuleTables(spark, dataset, scratch, settings.data.id_list_encoding), erased
        self.rules = replace(
            rules.resolve(settings.rules, dataset, self.tables, settings.as_of), old_stock=self.stock.old
        )
        self.trending = Trending(spark, dataset, self.scorers.get("trending"), settings.score.group_by)
        self.fatigue = Fatigue(self.tables, settings, published) if settings.rules.fatigue else None
        self.arms = Arms(self.tables, settings.experiment, published, erased) if settings.experiment.name else None
        self.scratch = scratch

    @cached_property
    def engine(self) -> ScoringEngine:
        others: dict[str, Scorer] = {LIST_FILE: GivenLists()} if self.settings.experiment.files else {}
        if by_group := self.trending.for_newcomers():
            others[GROUP_TRENDING] = by_group
        return ScoringEngine.of(
            self.scorers, self.dataset, self.items, self.settings.rules, self.rules, self.models.fallback, others
        )

    def select_users(self, wanted: DataFrame) -> None:
        """Score only these `user_id`s. One who is unknown still gets a list, unless erased."""
        self.users = self._with_rules(
            self.erased.without(wanted.select(USER_ID).dropna())
            .distinct()
            .join(self.dataset.everyone(self.spark), USER_ID, "left")
        )

    @cached_property
    def users(self) -> DataFrame:
        """The users to score, with their histories, their arms, and the items that rules hold back from each."""
        if path := self.settings.score.users_file:
            self.select_users(self.tables.read(path, USER_LIST))
            return self.users
        return self._with_rules(self.erased.without(self.dataset.everyone(self.spark)))

    def _with_rules(self, users: DataFrame) -> DataFrame:
        if self.fatigue:  # it takes several joins, and is read by each table and check
            folder = self.scratch / uuid.uuid4().hex
            self.fatigue.tired(users).write.parquet(folder.uri)
            users = users.join(self.spark.read.parquet(folder.pattern), USER_ID, "left")
        if self.rules.exclusions:
            users = users.join(self.rules.exclusions, USER_ID, "left")
        if self.arms:
            return self.arms.serving(users, self.champion)
        return users.withColumns({schema.ARM: F.lit(None).cast("string"), schema.SERVED_BY: F.lit(self.champion)})

    def lists(self) -> DataFrame:
        if self.settings.rules.repeats != self.models.manifest["repeats"]:
            log.warning("these models were chosen under another rules.repeats; training again would give better lists")
        users = jobs.with_learned(self.users, self.models, self.engine)
        return jobs.top_lists(users, self.engine, self.names, self.settings.top_n)

    def flattened(self, lists: DataFrame) -> DataFrame:
        return jobs.flattened(lists, self.catalogue, self.engine)

    def similar_items(self, model: str | None = None) -> DataFrame:
        limit = self.settings.score.similar_candidates
        neighbours = Neighbours.among(self.scorers, self.items, self.dataset.scale, self.rules.allowed, limit, model)
        return self._in_catalogue(jobs.similar_items(self.catalogue, neighbours, self.settings.top_n))

    def bought_together(self) -> DataFrame:
        return self._in_catalogue(
            bought_together(self.catalogue, self.dataset, self.rules.allowed, self.settings.top_n)
        )

    def _in_catalogue(self, table: DataFrame) -> DataFrame:
        """A withdrawn item has no list of its own."""
        if self.settings.rules.catalogue_only and not self.dataset.in_catalogue.all():
            listed = self.catalogue.where(F.col(schema.IN_CATALOGUE)).select(ITEM_ID)
            return table.join(F.broadcast(listed), ITEM_ID, "semi")
        return table

    def buy_again(self) -> DataFrame:
        users = self.users.where(F.col(schema.SERVED_BY).isNotNull())
        return buy_again(users, self.catalogue, self.dataset, self.engine, self.settings.rules, self.settings.top_n)

    def trending_items(self) -> DataFrame:
        return self.trending.table(self.catalogue, self.engine, self.settings.top_n)

    def popular_items(self) -> DataFrame:
        """The `popularity` model's list, with the rules applied."""
        popularity = self.scorers[POPULARITY]
        assert isinstance(popularity, ItemScores)
        items = self.engine.for_cold_user(POPULARITY, self.settings.top_n).items[0]
        items = items[items >= 0]
        described = self.dataset.catalogue.take(items)
        columns = {
            schema.RANK: (range(1, len(items) + 1), "int"),
            ITEM_ID: (described[ITEM_ID].to_pylist(), self.catalogue.schema[ITEM_ID].dataType.simpleString()),
            schema.BAYESIAN_AVERAGE: (
                popularity.scores[items].tolist() if self.dataset.scale.rated else [None] * len(items),
                "double",
            ),
            schema.RATING_COUNT: (self.items.count[items].astype(int).tolist(), "long"),
            **{name: (described[name].to_pylist(), "string") for name in (schema.TITLE, schema.GENRES)},
        }
        rows = list(zip(*(values for values, _ in columns.values()), strict=True))
        return jobs.local_frame(self.spark, rows, ", ".join(f"{name} {kind}" for name, (_, kind) in columns.items()))

    def metrics(self, more: list[dict]) -> DataFrame:
        rows = [
            tuple(row[name] for name in schema.TABLES["metrics"][:-1]) for row in self.models.manifest["metrics"] + more
        ]
        return jobs.local_frame(self.spark, rows, METRICS)

    def predictions(self, pairs: DataFrame, model: str | None) -> DataFrame:
        """Ratings predicted by `model`, or by the model with the lowest validation RMSE."""
        predictors = [name for name, scorer in self.scorers.items() if scorer.predicts_ratings]
        errors = {
            row["model"]: row["value"]
            for row in self.models.manifest["metrics"]
            if (row["split"], row["metric"]) == ("validation", "rmse")
        }
        if not predictors:
            raise InputError(
                f"these models were trained on {words(self.dataset).events}, so there is no rating to predict"
            )
        predictors.sort(key=lambda name: errors.get(name, np.inf))
        model = self.models.require(model or predictors[0])
        if model not in predictors:
            raise InputError(f"{model} ranks items and predicts no ratings; these do: {', '.join(predictors)}")
        items = self.items.with_unknown_item()
        refresh = Refresh(items, np.append(np.arange(len(self.items)), -1))
        scorers = {name: refresh(self.scorers[name]) for name in predictors}
        everything = np.ones(len(items), bool)
        engine = ScoringEngine.of(scorers, self.dataset, items, Rules(), rules.Resolved(everything, everything))
        return jobs.predictions(pairs, self.dataset, self.models, engine, model)
