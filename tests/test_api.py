from types import SimpleNamespace

import numpy as np
import pytest
from planted import lists, planted

from recsys_spark import api
from recsys_spark.core import session
from recsys_spark.models import registry

RATINGS, MOVIES = planted()


def test_dataframes_in_and_out_with_a_model_of_ones_own(spark, tmp_path):
    other = spark.newSession()
    other.conf.set("spark.sql.ansi.enabled", "false")
    before, ratings = other.sql("SET").collect(), other.createDataFrame(RATINGS)
    settings = {"plugins": ["examples/item_knn.py"], "champion": "item_knn"}
    fitted = api.fit(
        ratings, other.createDataFrame(MOVIES), models=["item_knn", "svd"], output=str(tmp_path), settings=settings
    )

    found = fitted.recommend(3).toPandas()
    assert len(found) == 720 and set(found["source"]) == {"item_knn"} and found["item_id"].dtype == np.int64
    assert np.mean(found["user_id"] % 4 == found["item_id"] % 4) > 0.95
    assert lists(api.load(other, str(tmp_path)).recommend(3).toPandas()) == lists(found)

    predicted = (
        fitted.predict(ratings)
        .toPandas()
        .merge(RATINGS, left_on=["user_id", "item_id"], right_on=["userId", "movieId"])
    )
    assert len(predicted) == len(RATINGS) and (predicted["prediction"] - predicted["rating"]).abs().mean() < 0.7
    assert [fitted.similar_items(2).count(), fitted.popular_items(4).count()] == [256, 4]
    assert fitted.metrics().where("metric = 'rmse' and split = 'test'").count() == 2

    newcomer = other.createDataFrame([(999, 2, 5, 1_700_000_000)], ratings.schema)
    tonight = fitted.with_ratings(ratings.union(newcomer)).recommend(3).where("user_id = 999").toPandas()
    assert (tonight["item_id"] % 4).tolist() == [2, 2, 2]
    with pytest.raises(api.InputError, match="predicts no ratings"):
        fitted.predict(newcomer, "item_knn")
    assert other.sql("SET").collect() == before and "item_knn" not in registry.MODELS


def test_a_session_with_large_arrow_types_gives_the_same_lists(spark):
    found = []
    for large in ("false", "true"):
        other = spark.newSession()
        other.conf.set("spark.sql.execution.arrow.useLargeVarTypes", large)
        ratings, movies = (other.createDataFrame(each.astype(str)) for each in (RATINGS, MOVIES))
        fitted = api.fit(ratings, movies, models=["als", "two_tower"], settings={"two_tower.epochs": 1})
        predicted = fitted.predict(ratings.limit(3)).toPandas()["prediction"].sort_values().tolist()
        found.append((lists(fitted.recommend(3).toPandas()), predicted, fitted.similar_items(1).count()))
    assert found[0] == found[1] and len(found[0][0]) == 240


def test_spark_connect_is_refused(monkeypatch, tmp_path):
    connected = type("SparkSession", (), {"__module__": "pyspark.sql.connect.session"})()
    monkeypatch.setenv("SPARK_REMOTE", "local")
    for call in (
        lambda: api.fit(SimpleNamespace(sparkSession=connected)),
        lambda: api.load(connected, str(tmp_path)),
        session.start,
    ):
        with pytest.raises(api.InputError, match="Spark Connect is not supported"):
            call()
