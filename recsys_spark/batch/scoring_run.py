"""A scoring run's output tables as DataFrames, from saved models and a prepared dataset."""

from functools import cached_property

import numpy as np
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys_spark.batch import jobs
from recsys_spark.core import schema
from recsys_spark.core.errors import InputError
from recsys_spark.core.schema import ITEM_ID, USER_ID
from recsys_spark.core.settings import Rules, Settings
from recsys_spark.core.terminal import log
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.describe import words
from recsys_spark.dataset.rule_tables import RuleTables
from recsys_spark.ingest.columns import USER_LIST
from recsys_spark.scoring import rules
from recsys_spark.scoring.engine import ScoringEngine
from recsys_spark.scoring.lists import POPULARITY
from recsys_spark.scoring.popular import ItemScores
from recsys_spark.scoring.scorer import Refresh
from recsys_spark.scoring.similar import Neighbours
from recsys_spark.storage.erased_users import Erased
from recsys_spark.storage.location import Location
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
    ) -> None:
        self.spark, self.settings, self.dataset, self.models = spark, settings, dataset, models
        self.names = [models.require(name) for name in dict.fromkeys(settings.models or models.names)]
        default = models.champion if models.champion in self.names else min(self.names, key=list(models.scorers).index)
        self.champion = models.require(settings.champion or default)
        self.names = list(dict.fromkeys([*self.names, self.champion]))
        self.items, self.catalogue = dataset.items(), dataset.frame(spark, "items")
        self.scorers = models.for_dataset(dataset, self.items)
        self.tables, self.erased = RuleTables(spark, dataset, scratch, settings.data.id_list_encoding), erased
        self.rules = rules.resolve(settings.rules, dataset, self.tables)
        if settings.rules.repeats != models.manifest["repeats"]:
            log.warning("these models were chosen under another rules.repeats; training again would give better lists")
        self.engine = ScoringEngine.of(
            self.scorers,
            dataset,
            self.items,
            settings.rules,
            self.rules.allowed,
            self.rules.repeatable,
            models.fallback,
        )

    @cached_property
    def users(self) -> DataFrame:
        """The users to score, with their histories and exclusions."""
        users = self.dataset.frame(self.spark).select(USER_ID, *self.dataset.columns)
        if path := self.settings.score.users_file:  # a user with no events still gets a list, unless erased
            wanted = self.erased.without(self.tables.read(path, USER_LIST).dropna())
            users = wanted.distinct().join(users, USER_ID, "left")
        return users.join(self.rules.exclusions, USER_ID, "left") if self.rules.exclusions else users

    def lists(self) -> DataFrame:
        users = jobs.with_learned(self.users, self.models, self.engine)
        return jobs.top_lists(users, self.engine, self.names, self.champion, self.settings.top_n)

    def flattened(self, lists: DataFrame) -> DataFrame:
        return jobs.flattened(lists, self.catalogue, self.engine)

    def similar_items(self, model: str | None = None) -> DataFrame:
        limit = self.settings.score.similar_candidates
        neighbours = Neighbours.among(self.scorers, self.items, self.dataset.scale, self.rules.allowed, limit, model)
        table = jobs.similar_items(self.catalogue, neighbours, self.settings.top_n)
        if self.settings.rules.catalogue_only and not self.dataset.in_catalogue.all():
            listed = self.catalogue.where(F.col(schema.IN_CATALOGUE)).select(ITEM_ID)
            return table.join(F.broadcast(listed), ITEM_ID, "semi")
        return table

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
        return self._frame(rows, ", ".join(f"{name} {kind}" for name, (_, kind) in columns.items()))

    def metrics(self, more: list[dict]) -> DataFrame:
        rows = [
            tuple(row[name] for name in schema.TABLES["metrics"][:-1]) for row in self.models.manifest["metrics"] + more
        ]
        return self._frame(rows, METRICS)

    def _frame(self, rows: list[tuple], columns: str) -> DataFrame:
        return self.spark.createDataFrame(self.spark.sparkContext.parallelize(rows, 1), columns)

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
        engine = ScoringEngine.of(scorers, self.dataset, items, Rules(), everything, everything)
        return jobs.predictions(pairs, self.dataset, self.models, engine, model)
