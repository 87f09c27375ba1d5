"""The `buy_again` table: what each user has bought, ranked by how due it is. See models/repeat.py for the score."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.batch.jobs import with_ids
from recsys_spark.core.schema import ITEM_ID, ITEM_IDX, LAST_BOUGHT_AT, RANK, SCORE, TITLE, USER_ID
from recsys_spark.core.settings import Rules
from recsys_spark.core.tasks import declared, mapped
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.scoring.engine import ScoringEngine
from recsys_spark.scoring.own_items import Repeats


def scorer_of(dataset: Dataset) -> Repeats:
    return Repeats(120.0, 0.75, 1.0, dataset.visit, first_gap=30.0, interest=0.0).for_items(dataset.items())


def buy_again(
    users: DataFrame, catalogue: DataFrame, dataset: Dataset, engine: ScoringEngine, rules: Rules, n: int
) -> DataFrame:
    """`user_id, rank, item_id, score, last_bought_at, title`, of items that somebody has bought more than once.

    Listing repeats is this table's purpose, so `rules.repeats` limits it only if that is a condition.
    """
    allowed = engine.allowed & (dataset.items().repeats[:, 1] > 0) & (not dataset.scale.rated)
    if isinstance(rules.repeats, str):
        allowed &= engine.repeatable

    def work(shared: tuple[ScoringEngine, Repeats], rows: pa.RecordBatch) -> Iterator[dict]:
        batch = shared[0].batch(rows)
        items, scores = shared[1].top(batch, n)
        row, at = np.nonzero(items >= 0)
        last = shared[1].own(batch).last_purchase[batch.users.find(row, items[row, at])]
        columns = rows[USER_ID].take(row), at.astype(np.int32) + 1, items[row, at], scores[row, at].astype(float), last
        yield dict(zip("abcde", columns, strict=True))

    shared = replace(engine.without_models(), allowed=allowed, repeatable=np.ones_like(allowed)), scorer_of(dataset)
    columns = f"{declared(users, USER_ID)}, {RANK} int, {ITEM_IDX} int, {SCORE} double, last double"
    rows = with_ids(
        mapped(users, shared, work, columns).where(F.lit(bool(allowed.any()))), catalogue, ITEM_IDX, ITEM_ID, TITLE
    )
    last = F.when(F.lit(dataset.timed), F.timestamp_seconds("last"))
    return rows.select(USER_ID, RANK, ITEM_ID, SCORE, last.alias(LAST_BOUGHT_AT), TITLE)
