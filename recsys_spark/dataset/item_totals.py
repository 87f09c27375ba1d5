"""The sums behind popularity, by item and slice, so that held-out events can be left out of any count."""

import math

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.core.items import DAY, HALF_LIVES
from recsys_spark.core.scale import Scale
from recsys_spark.core.schema import ITEM_IDX, RATING, SLICE, TIMESTAMP


def slice_ends(rows: DataFrame, parts: int, first_time: float | None) -> list[float]:
    """The last time in each slice. With a shared end, a held-out event would set "now" for the training events."""
    ends = {} if first_time is None else {row[0]: row[1] for row in rows.groupBy(SLICE).max(TIMESTAMP).collect()}
    return [ends.get(at, first_time or 0.0) for at in range(parts)]


def item_totals(rows: DataFrame, scale: Scale, ends: list[float]) -> DataFrame:
    """The sums that `ItemStats.over` adds up. An event of slice s is decayed to the time `ends[s]`."""
    age = F.array(*map(F.lit, ends))[F.col(SLICE).cast("int")] - F.col(TIMESTAMP)
    rates = [math.log(2) / (days * DAY) for days in HALF_LIVES]
    return rows.groupBy(ITEM_IDX, SLICE).agg(
        F.count("*").alias("users"),
        F.count_if(scale.liked(F.col(RATING))).alias("liked"),
        F.sum(RATING).alias("total"),
        F.min(TIMESTAMP).alias("first"),
        F.max(TIMESTAMP).alias("last"),
        *(F.sum(F.exp(-rate * age)).alias(f"decayed_{at}") for at, rate in enumerate(rates)),
    )
