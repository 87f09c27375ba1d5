"""The Python interface: DataFrames in and out, on your own Spark session, which is neither reconfigured nor stopped."""

import atexit
import shutil
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys_spark import config
from recsys_spark.batch.audience import audience
from recsys_spark.batch.jobs import local_frame
from recsys_spark.batch.scoring_run import ScoringRun
from recsys_spark.core import schema, session
from recsys_spark.core.errors import InputError
from recsys_spark.core.settings import Experiment
from recsys_spark.core.settings_group import setting
from recsys_spark.dataset import prepare
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.ingest import stage
from recsys_spark.ingest.columns import PAIRS, USER_LIST
from recsys_spark.ingest.inputs import find_inputs
from recsys_spark.ingest.read import Source
from recsys_spark.models.base import Model
from recsys_spark.models.registry import register
from recsys_spark.models.training import Training
from recsys_spark.publishing import published_rules
from recsys_spark.storage import erased_users
from recsys_spark.storage.output import Output
from recsys_spark.training import saved
from recsys_spark.training import train as training
from recsys_spark.training.saved import SavedModels

__all__ = ["InputError", "Model", "Recommender", "Training", "fit", "load", "register", "setting"]

Ids = DataFrame | Iterable[Any] | str | int


class Recommender:
    """Fitted models, and the ratings that give each user's history. Make one with `fit` or `load`."""

    def __init__(
        self, spark: SparkSession, values: dict[str, Any], output: Output, models: SavedModels, dataset: Dataset
    ) -> None:
        self._spark, self._values, self._output, self._models, self._dataset = spark, values, output, models, dataset

    @property
    def champion(self) -> str:
        return self._models.champion

    @property
    def models(self) -> list[str]:
        """The models that `recsys score` scores, the best on validation first. On large data, those are a few."""
        return list(self._models.names)

    def _scoring_run(self, model: str | None = None, **changes: Any) -> ScoringRun:
        # The DataFrames are lazy, so the files they read must stay until retention clears the scratch folder.
        settings = config.load(self._values | changes)
        settings = settings.model_copy(update={"experiment": Experiment()})  # only published runs enrol users
        if model:  # any saved model can be used, even if the settings do not name its plug-in
            settings = settings.model_copy(update={"models": (model,), "champion": model})
        scratch, erased = self._output.begin("scratch"), erased_users.erased(self._output)
        return ScoringRun(
            self._spark, settings, self._dataset, self._models, scratch, erased, self._output.current_if_readable()
        )

    def with_ratings(
        self, ratings: DataFrame, items: DataFrame | None = None, users: DataFrame | None = None
    ) -> "Recommender":
        """The same models, scoring from these ratings. New users and events are used without a refit."""
        settings = config.load(self._values)
        inputs = find_inputs(settings, ratings, items, users)
        dataset = prepare.prepare(self._spark, settings, self._output, inputs, split_it=False)
        return Recommender(self._spark, self._values, self._output, self._models, dataset)

    def recommend(self, n: int = 10, model: str | None = None, users: Ids | None = None) -> DataFrame:
        """`user_id, rank, item_id, score, source, because_item_id, title, genres, rebuy` of `users`, or of all."""
        scoring = self._for_users(self._scoring_run(model or self.champion, top_n=n), users)
        return scoring.flattened(scoring.lists()).drop(schema.MODEL, schema.ARM)

    def _for_users(self, scoring: ScoringRun, users: Ids | None) -> ScoringRun:
        if users is not None:
            table = (
                users
                if isinstance(users, DataFrame)
                else local_frame(self._spark, [(each,) for each in _texts(users)], "user_id string")
            )
            staged = stage.id_table(self._spark, Source.of(table, USER_LIST), scoring.scratch / "users")
            own = scoring.tables.with_own_ids(staged.withColumn("given", F.col(schema.USER_ID)))
            if bad := own.where(F.col(schema.USER_ID).isNull()).head():
                raise InputError(f'the user_id "{bad["given"]}" is not a number, as those of the events are')
            scoring.select_users(own)
        return scoring

    def buy_again(self, n: int = 10, users: Ids | None = None) -> DataFrame:
        """`user_id, rank, item_id, score, last_bought_at, title`: what is due."""
        return self._for_users(self._scoring_run(top_n=n), users).buy_again()

    def bought_together(self, n: int = 10) -> DataFrame:
        """`item_id, rank, other_item_id, score, orders`"""
        return self._scoring_run(top_n=n).bought_together()

    def trending_items(self, n: int = 10) -> DataFrame:
        """`group_by, group, rank, item_id, score, title`: overall, by genre, and by the users' attributes."""
        return self._scoring_run(top_n=n).trending_items()

    def audience(self, items: Iterable[Any] | str | int, n: int = 1000) -> DataFrame:
        """`item_id, rank, user_id, score`: the users likeliest to take each item, within any published run's rules."""
        scoring = self._scoring_run()
        published_rules.add_to(scoring, self._output)
        return audience(scoring, _texts(items), n)

    def predict(self, pairs: DataFrame, model: str | None = None) -> DataFrame:
        """`user_id, item_id, prediction`, by `model` or by the one with the lowest validation RMSE."""
        staged = stage.id_table(self._spark, Source.of(pairs, PAIRS), self._output.begin("scratch") / "pairs")
        return self._scoring_run().predictions(staged, model).select(schema.USER_ID, schema.ITEM_ID, schema.PREDICTION)

    def similar_items(self, n: int = 10, model: str | None = None) -> DataFrame:
        """`item_id, rank, similar_item_id, score, source`; the score is a cosine."""
        return self._scoring_run(top_n=n).similar_items(
            model if model == "content" else model and self._models.require(model)
        )

    def popular_items(self, n: int = 10) -> DataFrame:
        """`rank, item_id, bayesian_average, rating_count, title, genres`: the `popularity` model's list."""
        return self._scoring_run(top_n=n).popular_items().orderBy(F.col(schema.RANK))

    def metrics(self) -> DataFrame:
        """`model, split, metric, k, value, low, high`, on the validation and the test events."""
        return self._scoring_run().metrics([])


def _texts(ids: Iterable[Any] | str | int) -> list[str]:
    return [str(each) for each in (ids if isinstance(ids, Iterable) and not isinstance(ids, str) else [ids])]


def _classic(spark: SparkSession) -> SparkSession:
    if type(spark).__module__.startswith("pyspark.sql.connect"):
        raise InputError(session.CONNECT_REFUSAL)
    return spark


def fit(
    ratings: DataFrame,
    items: DataFrame | None = None,
    *,
    users: DataFrame | None = None,
    models: Sequence[str] = (),
    output: str | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Recommender:
    """Train, evaluate, choose the champion and refit on all the ratings.

    `users` holds their attributes. `settings` takes the names of `--set`, such as `{"als.factors": 128}`. Datasets and
    models are kept under `output`; without it, in a temporary folder that lasts as long as the process, which only a
    local session can use.
    """
    spark = _classic(ratings.sparkSession)
    if output is None:
        if not str(spark.sparkContext.master).startswith("local"):
            raise InputError("on a cluster, pass output=: a folder that the executors can reach")
        output = tempfile.mkdtemp(prefix="recsys-")
        atexit.register(shutil.rmtree, output, ignore_errors=True)
        output = f"file://{output}"
    values = config.flatten(settings or {}) | ({"models": models} if models else {})
    built, store = config.load(values), Output(output)
    dataset = prepare.prepare(spark, built, store, find_inputs(built, ratings, items, users))
    return Recommender(spark, values, store, training.train(spark, built, store, dataset), dataset)


def load(spark: SparkSession, output: str, settings: Mapping[str, Any] | None = None) -> Recommender:
    """The newest accepted models under `output`, with the ratings that they were trained on."""
    spark, values, store = _classic(spark), config.flatten(settings or {}), Output(output)
    store.require_reachable(spark)
    models = saved.required(store, config.load(values).as_of)
    return Recommender(spark, values, store, models, Dataset(store.open("datasets", models.manifest["dataset"])))
