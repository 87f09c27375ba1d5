"""The distributed jobs. Item data is broadcast; each user's history and vectors are columns of that user's row."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys_spark.core import schema
from recsys_spark.core.ids import converted_column
from recsys_spark.core.interactions import as_lists, offsets, ragged
from recsys_spark.core.schema import (
    ARM,
    BECAUSE,
    ITEM_ID,
    ITEM_IDX,
    MODEL,
    PREDICTION,
    RANK,
    SCORE,
    SERVED_BY,
    SOURCE,
    USER_ID,
)
from recsys_spark.core.settings import LIST_FILE
from recsys_spark.core.tasks import declared, mapped
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.scoring.engine import ScoringEngine, learned_column
from recsys_spark.scoring.lists import BATCH_USERS
from recsys_spark.scoring.similar import Neighbours
from recsys_spark.training.saved import SavedModels


def with_learned(users: DataFrame, models: SavedModels, engine: ScoringEngine) -> DataFrame:
    for key in engine.widths:
        table = users.sparkSession.read.parquet((models.location / "users" / key).pattern)
        vectors = table.select(F.col(USER_ID).alias("trained_id"), F.col("vector").alias(learned_column(key)))
        user = converted_column(users, USER_ID, table.schema[USER_ID].dataType)
        users = users.join(vectors, user == vectors["trained_id"], "left").drop("trained_id")
    return users


def top_lists(users: DataFrame, engine: ScoringEngine, names: list[str], n: int) -> DataFrame:
    """A row for each user and model, with its list as arrays. `flattened` expands it to one row per item.

    `users` has `arm`, and `served_by`: the model whose list is `published` for that user, and explained.
    """

    def work(engine: ScoringEngine, rows: pa.RecordBatch) -> Iterator[dict]:
        everyone, served_by = engine.batch(rows), rows[SERVED_BY].to_numpy(zero_copy_only=False)
        for name in (*names, LIST_FILE):
            served = served_by == name
            some = np.flatnonzero(served | (name != LIST_FILE))
            if len(some):
                lists = engine.builder.lists(name, everyone.take(some), n, explain=served.any())
                filled = lists.items >= 0
                columns = lists.items, lists.scores, lists.sources, lists.because, lists.rebuys
                arrays = as_lists(offsets(lists.lengths), *(column[filled] for column in columns))
                keys = rows[USER_ID].take(some), rows[ARM].take(some), pa.repeat(name, len(some)), served[some]
                yield {str(at): column for at, column in enumerate([*keys, *arrays])}

    keys = f"{declared(users, USER_ID)}, {ARM} string, {MODEL} string, published boolean"
    lists = "items array<int>, scores array<float>, sources array<smallint>, reasons array<int>, rebuys array<tinyint>"
    depth = engine.builder.rules.depth(n) if engine.builder.rules else n
    size = min(BATCH_USERS, 50_000 // depth)  # a reranker's memory grows with users times candidates
    return mapped(users, engine, work, f"{keys}, {lists}", size)


def _named(position: Column, names: list[str]) -> Column:
    return F.array(*map(F.lit, names))[position.cast("int")]


def with_ids(rows: DataFrame, catalogue: DataFrame, key: str, name: str, *more: str, how: str = "inner") -> DataFrame:
    """Add the ID, as `name`, and `more` of the catalogue's columns, of the item whose index is in `key`."""
    return rows.join(
        F.broadcast(catalogue.select(F.col(ITEM_IDX).alias(key), F.col(ITEM_ID).alias(name), *more)), key, how
    )


def flattened(lists: DataFrame, catalogue: DataFrame, engine: ScoringEngine) -> DataFrame:
    """`model, user_id, rank, item_id, score, source, because_item_id, title, genres, rebuy, arm`"""
    at = F.col("at")
    rows = lists.select("*", F.posexplode("items").alias("at", ITEM_IDX)).select(
        MODEL,
        USER_ID,
        ARM,
        ITEM_IDX,
        (at + 1).alias(RANK),
        F.col("scores")[at].cast("double").alias(SCORE),
        _named(F.col("sources")[at], engine.builder.sources).alias(SOURCE),
        F.col("reasons")[at].alias("reason"),
        (F.col("rebuys")[at] > 0).alias(schema.REBUY),
    )
    rows = with_ids(rows, catalogue, ITEM_IDX, ITEM_ID, schema.TITLE, schema.GENRES)
    rows = with_ids(rows, catalogue, "reason", BECAUSE, how="left")
    return rows.select(
        MODEL, USER_ID, RANK, ITEM_ID, SCORE, SOURCE, BECAUSE, schema.TITLE, schema.GENRES, schema.REBUY, ARM
    )


def local_frame(spark: SparkSession, rows: list[tuple], columns: str) -> DataFrame:
    """A small table that was worked out on the driver."""
    return spark.createDataFrame(spark.sparkContext.parallelize(rows, 1), columns).where(F.lit(bool(rows)))


def similar_items(catalogue: DataFrame, neighbours: Neighbours, n: int) -> DataFrame:
    """`item_id, rank, similar_item_id, score, source`"""

    def work(neighbours: Neighbours, rows: pa.RecordBatch) -> Iterator[dict]:
        own = rows["id"].to_numpy().astype(np.int32)
        items, scores, sources = neighbours.of(own, n)
        row, position = np.nonzero(items >= 0)
        columns = (
            own[row],
            position.astype(np.int32) + 1,
            items[row, position],
            scores[row, position].astype(float),
            sources[row],
        )
        yield dict(zip("abcde", columns, strict=True))

    spark = catalogue.sparkSession
    tasks = max(spark.sparkContext.defaultParallelism, neighbours.n_items // 50_000)
    columns = f"own int, {RANK} int, other int, {SCORE} double, space int"
    rows = mapped(spark.range(neighbours.n_items, numPartitions=tasks), neighbours, work, columns, BATCH_USERS)
    rows = with_ids(with_ids(rows, catalogue, "own", ITEM_ID), catalogue, "other", schema.SIMILAR)
    return rows.select(ITEM_ID, RANK, schema.SIMILAR, SCORE, _named(F.col("space"), neighbours.names).alias(SOURCE))


def predictions(
    pairs: DataFrame, dataset: Dataset, models: SavedModels, engine: ScoringEngine, model: str
) -> DataFrame:
    """Add a `prediction` to `pairs`, whose `row` column is unique. Unknown items map to the engine's last item."""
    spark, unknown = pairs.sparkSession, len(engine.allowed) - 1
    users, catalogue = dataset.frame(spark).select(USER_ID, *dataset.columns), dataset.frame(spark, "items")
    user, item = (
        converted_column(pairs, name, table.schema[name].dataType, dataset.has_decimal_ids(name))
        for name, table in ((USER_ID, users), (ITEM_ID, catalogue))
    )
    asked = (
        pairs.select("row", user.alias(USER_ID), item.alias(ITEM_ID))
        .join(F.broadcast(catalogue.select(ITEM_ID, ITEM_IDX)), ITEM_ID, "left")
        .groupBy(USER_ID)
        .agg(F.collect_list(F.struct("row", F.coalesce(ITEM_IDX, F.lit(unknown)).alias("item"))).alias("asked"))
        .select(USER_ID, F.col("asked.row").alias("rows"), F.col("asked.item").alias("asked"))
    )

    def work(engine: ScoringEngine, rows: pa.RecordBatch) -> Iterator[dict]:
        indptr, items = ragged(rows["asked"], np.int32)
        row_indices = np.repeat(np.arange(len(rows)), np.diff(indptr))
        values = engine.builder.predict(model, engine.batch(rows), row_indices, items, engine.scale)
        yield {"row": rows["rows"].flatten(), PREDICTION: values.astype(float)}

    rows = with_learned(asked.join(users, USER_ID, "left"), models, engine)
    return pairs.join(mapped(rows, engine, work, f"row long, {PREDICTION} double", BATCH_USERS), "row")
