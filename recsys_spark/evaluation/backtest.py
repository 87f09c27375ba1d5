"""Backtest: the published lists, evaluated on the events that their users have had since."""

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from recsys_spark.core import events, schema
from recsys_spark.core.ids import converted_column, positions
from recsys_spark.core.interactions import Interactions
from recsys_spark.core.schema import ITEM_ID, RANK, USER_ID
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.evaluation import metrics
from recsys_spark.evaluation.metrics import MAIN_CUT, Result
from recsys_spark.storage.output import Folder


def live_metrics(
    spark: SparkSession, published: Folder | None, dataset: Dataset, repeatable: np.ndarray, max_users: int
) -> list[dict]:
    """Rows for the `metrics` table, under the split `live`; none if nobody has come back."""
    since = published and published.manifest["data"]["last_time"]
    if not published or not since or (dataset.manifest["last_time"] or 0) <= since:
        return []
    table, users_now = spark.read.parquet((published.location / "recommendations").pattern), dataset.frame(spark)
    lists = (
        table.where(F.col(RANK) <= MAIN_CUT)
        .groupBy(USER_ID)
        .agg(F.array_sort(F.collect_list(F.struct(RANK, ITEM_ID))).alias("listed"))
    )
    user = converted_column(users_now, USER_ID, table.schema[USER_ID].dataType).alias(USER_ID)
    returned = users_now.where(F.array_max(schema.TIMES) > since).select(user, schema.DRAW, *dataset.columns)
    sample = returned.join(lists, USER_ID).orderBy(schema.DRAW).limit(max_users)
    frame = sample.select(*dataset.columns, F.col("listed")[ITEM_ID].alias("listed")).toPandas()
    if frame.empty:
        return []
    table = pa.Table.from_pandas(frame)
    users, listed = Interactions.from_arrow(table), table["listed"].combine_chunks()
    history = events.as_pairs(users.where(users.times <= since), dataset.scale.rated)
    picked = events.targets(users.where(users.times > since), dataset.scale.rated)
    picked = picked.where(
        dataset.scale.liked(picked.values) & ~events.among(picked, events.barred(history, repeatable))
    )
    items = np.full((len(users), MAIN_CUT), -1)
    filled = np.arange(MAIN_CUT) < listed.value_lengths().to_numpy()[:, None]
    items[filled] = positions(listed.flatten(), dataset.catalogue[ITEM_ID])
    hits = ~np.isnan(picked.values_of(np.repeat(np.arange(len(users)), MAIN_CUT), items.ravel()))
    return Result(metrics.ranking(hits.reshape(items.shape), picked.counts)).rows(
        published.manifest["champion"], "live"
    )
