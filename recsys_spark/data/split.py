"""Splits, as numbered slices: 0 is the test rows, 1 validation, and the rest training.

The training rows go on being cut the same way (2, 3, ...), so a model that needs held-out rows of its own, and
cross-validation, get slices shaped like the test. A slice depends on the row and the seed, never on partitioning.
"""

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from recsys_spark.data.scale import Scale
from recsys_spark.schema import ITEM_IDX, RATING, SLICE, TIMESTAMP, USER_ID, USER_IDX

CUT_SAMPLE = 200_000


def _hash(seed: int) -> Column:
    return F.xxhash64(F.lit(seed), USER_IDX, ITEM_IDX)


def at_random(rows: DataFrame, parts: int, seed: int) -> DataFrame:
    return rows.withColumn(SLICE, F.pmod(_hash(seed), F.lit(parts)).cast("byte"))


def by_next(rows: DataFrame, parts: int, holdout: int, seed: int) -> DataFrame:
    """Each slice takes the last `holdout` rows of every user who has twice as many left."""
    user = Window.partitionBy(USER_IDX, USER_ID).orderBy(F.desc(TIMESTAMP), _hash(seed), ITEM_IDX)
    block = F.floor((F.row_number().over(user) - 1) / holdout)
    total = F.count("*").over(user.rowsBetween(Window.unboundedPreceding, Window.unboundedFollowing))
    held = F.when(total - block * holdout >= 2 * holdout, block)
    return rows.withColumn(SLICE, F.least(held, F.lit(parts - 1)).cast("byte"))


def by_time(rows: DataFrame, cuts: list[float]) -> DataFrame:
    """`cuts` falls: slice 0 is everything after `cuts[0]`."""
    return rows.withColumn(SLICE, sum(((F.col(TIMESTAMP) <= cut).cast("int") for cut in cuts), F.lit(0)).cast("byte"))


def time_cuts(events: DataFrame, parts: int, n_rows: int) -> list[float]:
    """Exact quantiles of a sample taken by hash. Spark's approximate ones depend on partitioning."""
    one_in = -(-n_rows // CUT_SAMPLE)
    sample = events.where(F.pmod(F.xxhash64(TIMESTAMP, F.col(USER_ID).cast("string")), F.lit(one_in)) == 0)
    shares = F.array(*(F.lit(1 - part / parts) for part in range(1, parts)))
    return sample.agg(F.percentile(TIMESTAMP, shares)).collect()[0][0] or [0.0] * (parts - 1)


def returning_users(events: DataFrame, cuts: list[float], scale: Scale) -> int:
    """Users who like something in the validation period and were known before it."""
    time = F.col(TIMESTAMP)
    judged = F.max((time > cuts[1]) & (time <= cuts[0]) & scale.liked(F.col(RATING)))
    return events.groupBy(USER_ID).agg((judged & (F.min(time) <= cuts[1])).alias("back")).where("back").count()
