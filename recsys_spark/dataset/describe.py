"""Small aggregates that describe a dataset."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow.compute as pc

from recsys_spark.core import schema
from recsys_spark.core.scale import Scale
from recsys_spark.dataset.dataset import Dataset

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

COLD = 5  # events; a user or item with fewer is cold
CORNER = 8


def distributions(users: "DataFrame", scale: Scale) -> dict[str, list[list[float]]]:
    """[value, how many] pairs: of the ratings in up to 41 levels, and of users by their number of events."""
    from pyspark.sql import functions as F

    values = users.select(F.explode(schema.VALUES).alias("value"))
    level = F.round(scale.to_unit(F.col("value")) * 40) if scale.rated else F.floor(F.log2(F.col("value") + 1))
    ratings = values.groupBy(level.cast("long").alias("level")).agg(
        F.min("value").cast("double").alias("value"), F.count("*")
    )
    sizes = users.groupBy(F.size(schema.ITEMS).cast("double")).count()
    rows = (
        ratings.drop("level").withColumn("of", F.lit("values")).union(sizes.withColumn("of", F.lit("sizes"))).collect()
    )
    return {name: sorted([round(row[0], 4), row[1]] for row in rows if row[2] == name) for name in ("values", "sizes")}


def _spread(values: np.ndarray, weights: np.ndarray) -> str:
    median = values[np.searchsorted(np.cumsum(weights), weights.sum() / 2)]
    mean = values @ weights / weights.sum()
    return f"min {values[0]:,.0f}, median {median:,.0f}, mean {mean:,.1f}, max {values[-1]:,.0f}"


def facts(dataset: Dataset) -> dict[str, Any]:
    counts, scale, items = dataset.counts, dataset.scale, dataset.items()
    sizes, users = np.array(dataset.manifest["distributions"]["sizes"]).T
    rated = items.count[items.count > 0].astype(float)
    return {
        "Feedback": f"{scale.feedback} from {scale.low:g} to {scale.high:g}, mean {items.mean:.2f}",
        "Events read": f"{counts['input_rows']:,}"
        + (f", and {counts['rejected_rows']:,} bad rows set aside" if counts["rejected_rows"] else ""),
        "Distinct pairs": f"{counts['rows']:,}",
        "Users": f"{counts['users']:,}",
        "Items": f"{counts['items']:,}, of which {len(rated):,} have events",
        "Sparsity": f"{1 - counts['rows'] / (counts['users'] * len(rated)):.3%} of the matrix is empty",
        "Events per user": _spread(sizes, users),
        "Events per item": _spread(*np.unique(rated, return_counts=True)),
        "Cold users": f"{users[sizes < COLD].sum():,.0f} have fewer than {COLD} events",
        "Cold items": f"{(items.count < COLD).sum():,} have fewer than {COLD} events",
    }


def corner(dataset: Dataset) -> tuple[list[str], list[list[Any]]]:
    """A corner of the rating matrix, the first users against the most rated items, as a header and rows."""
    users, items = dataset.users(pc.field(schema.USER_IDX) < CORNER), dataset.items().most_rated(CORNER)
    values = users.values_of(np.repeat(np.arange(len(users)), len(items)), np.tile(items, len(users)))
    names = dataset.user_ids(users.user_idx)[schema.USER_ID].to_pylist()
    header = ["user \\ item", *map(str, dataset.catalogue[schema.ITEM_ID].take(items).to_pylist())]
    return header, [[name, *row] for name, row in zip(names, values.reshape(len(users), -1).tolist(), strict=True)]
