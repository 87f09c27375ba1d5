"""The distributed jobs. The item side is broadcast, and the user side rides with each user's row."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from recsys_spark import schema
from recsys_spark.data import clean
from recsys_spark.data.dataset import Dataset
from recsys_spark.data.histories import COLUMNS, as_lists, offsets, ragged
from recsys_spark.schema import BECAUSE, ITEM_ID, ITEM_IDX, MODEL, PREDICTION, RANK, SCORE, SOURCE, USER_ID
from recsys_spark.scoring.engine import Engine, learned_column
from recsys_spark.scoring.lists import BATCH_USERS
from recsys_spark.scoring.similar import Neighbours
from recsys_spark.store.models import Models
from recsys_spark.tasks import declared, mapped


def with_learned(users: DataFrame, models: Models, engine: Engine) -> DataFrame:
    kind = users.schema[USER_ID].dataType
    for key in engine.widths:
        table = users.sparkSession.read.parquet((models.place / "users" / key).pattern)
        user = clean.as_id(USER_ID, table, kind)
        same = user.cast("string") == F.col(USER_ID).cast("string")  # "012" and "12" are not both the number 12
        vectors = table.where(same).select(user.alias(USER_ID), F.col("vector").alias(learned_column(key)))
        users = users.join(vectors, USER_ID, "left")
    return users


def top_lists(users: DataFrame, engine: Engine, names: list[str], explained: str, n: int) -> DataFrame:
    """A row for each user and model, with its list as arrays. `flattened` makes a table of it."""

    def work(engine: Engine, rows: pa.RecordBatch) -> Iterator[dict]:
        batch = engine.batch(rows)
        for name in names:
            lists = engine.lister.lists(name, batch, n, explain=name == explained)
            filled, columns = lists.items >= 0, (lists.items, lists.scores, lists.sources, lists.because)
            arrays = as_lists(offsets(filled.sum(axis=1)), *(column[filled] for column in columns))
            yield {USER_ID: rows[USER_ID], MODEL: pa.repeat(name, len(rows))} | dict(zip("abcd", arrays, strict=True))

    lists = "items array<int>, scores array<float>, sources array<smallint>, reasons array<int>"
    size = min(BATCH_USERS, 50_000 // n)  # a reranker's memory grows with users times list length
    return mapped(users, engine, work, f"{declared(users, USER_ID)}, {MODEL} string, {lists}", size)


def _named(position: Column, names: list[str]) -> Column:
    return F.array(*map(F.lit, names))[position.cast("int")]


def _ids(catalogue: DataFrame, key: str, name: str) -> DataFrame:
    return F.broadcast(catalogue.select(F.col(ITEM_IDX).alias(key), F.col(ITEM_ID).alias(name)))


def flattened(lists: DataFrame, catalogue: DataFrame, engine: Engine) -> DataFrame:
    """`model, user_id, rank, item_id, score, source, because_item_id, title, genres`"""
    at = F.col("at")
    rows = lists.select("*", F.posexplode("items").alias("at", ITEM_IDX)).select(
        MODEL,
        USER_ID,
        ITEM_IDX,
        (at + 1).alias(RANK),
        F.col("scores")[at].cast("double").alias(SCORE),
        _named(F.col("sources")[at], engine.lister.sources).alias(SOURCE),
        F.col("reasons")[at].alias("reason"),
    )
    described = F.broadcast(catalogue.select(ITEM_IDX, ITEM_ID, schema.TITLE, schema.GENRES))
    rows = rows.join(described, ITEM_IDX).join(_ids(catalogue, "reason", BECAUSE), "reason", "left")
    return rows.select(MODEL, USER_ID, RANK, ITEM_ID, SCORE, SOURCE, BECAUSE, schema.TITLE, schema.GENRES)


def similar_items(catalogue: DataFrame, neighbours: Neighbours, n: int) -> DataFrame:
    """`item_id, rank, similar_item_id, score, source`"""

    def work(neighbours: Neighbours, rows: pa.RecordBatch) -> Iterator[dict]:
        own = rows["id"].to_numpy().astype(np.int32)
        items, scores, sources = neighbours.of(own, n)
        who, place = np.nonzero(items >= 0)
        columns = (
            own[who],
            place.astype(np.int32) + 1,
            items[who, place],
            scores[who, place].astype(float),
            sources[who],
        )
        yield dict(zip("abcde", columns, strict=True))

    spark = catalogue.sparkSession
    tasks = max(spark.sparkContext.defaultParallelism, neighbours.n_items // 50_000)
    columns = f"own int, {RANK} int, other int, {SCORE} double, space int"
    rows = mapped(spark.range(neighbours.n_items, numPartitions=tasks), neighbours, work, columns, BATCH_USERS)
    rows = rows.join(_ids(catalogue, "own", ITEM_ID), "own").join(_ids(catalogue, "other", schema.SIMILAR), "other")
    return rows.select(ITEM_ID, RANK, schema.SIMILAR, SCORE, _named(F.col("space"), neighbours.names).alias(SOURCE))


def predictions(pairs: DataFrame, dataset: Dataset, models: Models, engine: Engine, model: str) -> DataFrame:
    """`pairs`, whose `row` column is unique, with a `prediction`. The engine's last item stands for unknown ones."""
    spark, unknown = pairs.sparkSession, len(engine.allowed) - 1
    users, catalogue = dataset.frame(spark).select(USER_ID, *COLUMNS), dataset.frame(spark, "items")
    user, item = (
        clean.as_id(name, pairs, table.schema[name].dataType)
        for name, table in ((USER_ID, users), (ITEM_ID, catalogue))
    )
    asked = (
        pairs.select("row", user.alias(USER_ID), item.alias(ITEM_ID))
        .join(F.broadcast(catalogue.select(ITEM_ID, ITEM_IDX)), ITEM_ID, "left")
        .groupBy(USER_ID)
        .agg(F.collect_list(F.struct("row", F.coalesce(ITEM_IDX, F.lit(unknown)).alias("item"))).alias("asked"))
        .select(USER_ID, F.col("asked.row").alias("rows"), F.col("asked.item").alias("asked"))
    )

    def work(engine: Engine, rows: pa.RecordBatch) -> Iterator[dict]:
        indptr, items = ragged(rows["asked"], np.int32)
        owners = np.repeat(np.arange(len(rows)), np.diff(indptr))
        values = engine.lister.predict(model, engine.batch(rows), owners, items, engine.scale)
        yield {"row": rows["rows"].flatten(), PREDICTION: values.astype(float)}

    rows = with_learned(asked.join(users, USER_ID, "left"), models, engine)
    return pairs.join(mapped(rows, engine, work, f"row long, {PREDICTION} double", BATCH_USERS), "row")
