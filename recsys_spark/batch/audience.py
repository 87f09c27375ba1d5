"""The users who are likeliest to take an item. Every user is scored for it, whatever their own list holds."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from recsys_spark.batch.jobs import with_ids, with_learned
from recsys_spark.batch.scoring_run import ScoringRun
from recsys_spark.core.errors import InputError
from recsys_spark.core.ids import positions
from recsys_spark.core.schema import ITEM_ID, ITEM_IDX, RANK, SCORE, USER_ID
from recsys_spark.core.tasks import declared, mapped
from recsys_spark.scoring.audience import Audience
from recsys_spark.scoring.engine import ScoringEngine
from recsys_spark.scoring.lists import BATCH_USERS

MAX_ITEMS = 1000


def audience(scoring: ScoringRun, ids: list[str], n: int) -> DataFrame:
    """`item_id, rank, user_id, score`. Users for whom the rules bar an item are left out of its audience."""
    if n < 1 or not 0 < len(ids) <= MAX_ITEMS:
        raise InputError(f"an audience needs from 1 to {MAX_ITEMS:,} items, and at least one user for each")
    items = positions(ids, scoring.dataset.catalogue[ITEM_ID])
    for text, item in zip(ids, items, strict=True):
        if item < 0:
            raise InputError(f'there is no item "{text}"')
        if not scoring.rules.allowed[item]:
            raise InputError(f'the item "{text}" may not be listed: it is withdrawn, or a rule bars it')
    items = np.unique(items)

    def work(shared: tuple[ScoringEngine, Audience], rows: pa.RecordBatch) -> Iterator[dict]:
        batch = shared[0].batch(rows)
        users, asked = np.repeat(np.arange(len(batch)), len(items)), np.tile(items, len(batch))
        scores = np.where(batch.may_list(users, asked), shared[1].scores(batch, users, asked), -np.inf)
        floors = np.sort(scores.reshape(len(batch), -1), axis=0)[-min(n, len(batch))]
        kept = (scores >= np.tile(floors, len(batch))) & (scores > -np.inf)
        yield {USER_ID: rows[USER_ID].take(users[kept]), ITEM_IDX: asked[kept], SCORE: scores[kept].astype(float)}

    scorer = Audience.of(scoring.scorers, scoring.items, scoring.dataset.scale, scoring.dataset.counts["users"])
    users, size = with_learned(scoring.users, scoring.models, scoring.engine), min(BATCH_USERS, 50_000 // len(items))
    columns = f"{declared(users, USER_ID)}, {ITEM_IDX} int, {SCORE} double"
    rows = mapped(users, (scoring.engine, scorer), work, columns, size)
    rank = F.row_number().over(Window.partitionBy(ITEM_IDX).orderBy(F.desc(SCORE), USER_ID))
    best = rows.withColumn(RANK, rank).where(F.col(RANK) <= n)
    return with_ids(best, scoring.catalogue, ITEM_IDX, ITEM_ID).select(ITEM_ID, RANK, USER_ID, SCORE)
