"""The columns by which users are sampled, and their events as shuffled rows."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from recsys_spark.core import schema
from recsys_spark.core.events import GOAL
from recsys_spark.core.schema import ACTIVITY, DRAW, ITEM_IDX, RATING, SLICE, TIMESTAMP, USER_IDX
from recsys_spark.dataset.holdout import VISIT
from recsys_spark.dataset.split import Plan

_LISTS = {schema.ITEMS: ITEM_IDX, schema.VALUES: RATING, schema.TIMES: TIMESTAMP, schema.SLICES: SLICE}


def with_draws(users: DataFrame, seed: int) -> DataFrame:
    """The users' table with the columns that sampling uses."""
    draw = F.pmod(F.xxhash64(F.lit(seed), USER_IDX), F.lit(2**24)) / 2**24
    return users.withColumns(
        {DRAW: draw, ACTIVITY: F.size(schema.ITEMS) + draw, schema.NEWEST_SLICE: F.array_min(schema.SLICES)}
    )


def evaluable(plan: Plan) -> Column:
    """Whether a user can have both a history and held-out events. Under `time`, a one-time user cannot."""
    if plan.later_visits:
        return F.array_max(schema.TIMES) >= F.array_min(schema.TIMES) + VISIT
    return F.array_max(schema.SLICES) > F.array_min(schema.SLICES) if plan.kind == "time" else F.lit(True)


def flat(users: DataFrame) -> DataFrame:
    """One row per event, but for returns and unrated ones: `user_idx, item_idx, rating, timestamp, slice`."""
    exploded = users.select("*", F.posexplode(schema.ITEMS).alias("at", ITEM_IDX))
    if schema.KINDS in users.columns:
        exploded = exploded.where(F.col(schema.KINDS)[F.col("at")] >= GOAL)
    others = (F.col(name)[F.col("at")].alias(field) for name, field in list(_LISTS.items())[1:])
    return exploded.select(USER_IDX, ITEM_IDX, *others)


def active_users(users: DataFrame, min_activity: float) -> DataFrame:
    return users.where(F.col(ACTIVITY) >= min_activity)


def shuffled(rows: DataFrame, files: int, seed: int) -> DataFrame:
    """The events in a seeded random order that does not depend on how they were partitioned."""
    order = F.xxhash64(F.lit(seed + 1), USER_IDX, ITEM_IDX)
    ordered = rows.repartition(files, order).sortWithinPartitions(order, TIMESTAMP, RATING)
    return ordered.select(USER_IDX, ITEM_IDX, RATING, SLICE)
