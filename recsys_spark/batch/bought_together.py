"""The `bought_together` table. A basket is an order or, without one, what a user bought or liked on one day."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
from pandas.util import hash_array
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.batch.jobs import with_ids
from recsys_spark.core import events as event_math
from recsys_spark.core.interactions import Interactions, from_pair_keys, offsets, pair_keys, ragged
from recsys_spark.core.items import DAY
from recsys_spark.core.scale import Scale
from recsys_spark.core.schema import DRAW, ITEM_ID, ITEMS, KINDS, ORDERS, OTHER, RANK, SCORE, TIMES, USER_IDX, VALUES
from recsys_spark.core.tasks import ParquetFiles, mapped
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.kernels.baskets import MAX_BASKET, partners

MAX_EVENTS = 100_000_000  # a task holds every basket; beyond this, those of a sample of the users
EVENTS_PER_TASK = 1_000_000
_BASKET = np.dtype([("size", "<i4"), ("time", "<f8")])
_PACKED = "baskets binary, lines binary"


def _packed(basket: np.ndarray, items: np.ndarray, times: np.ndarray) -> Iterator[dict]:
    """Lines, each with its basket's number, as bytes. Spark's cost is per row."""
    latest = np.full(basket.max(initial=-1) + 1, -np.inf)
    np.maximum.at(latest, basket, times)
    indptr, lines = from_pair_keys(np.unique(pair_keys(basket, items)), len(latest))
    sizes = np.diff(indptr)
    kept = (sizes > 1) & (sizes <= MAX_BASKET)
    baskets = np.rec.fromarrays([sizes[kept], latest[kept]], dtype=_BASKET)
    yield {"baskets": [baskets.tobytes()], "lines": [lines[np.repeat(kept, sizes)].tobytes()]}


def _of_users(scale: Scale, timed: bool, share: float, rows: pa.RecordBatch) -> Iterator[dict]:
    rows = rows.filter(rows[DRAW].to_numpy() < share) if share < 1 else rows
    events = Interactions.from_arrow(rows)
    net = event_math.running(events, scale.rated).net
    orders = ragged(rows[ORDERS], np.int64)[1] if ORDERS in rows.schema.names else np.zeros(len(net), np.int64)
    kept = (event_math.kinds_of(events) == event_math.GOAL) & scale.liked(net) & ((orders != 0) | timed)
    times = events.times[kept]
    labels = pa.array(np.where(orders[kept] != 0, orders[kept], (times // DAY).astype(np.int64))).dictionary_encode()
    baskets = pa.array(pair_keys(events.row_indices()[kept], labels.indices.to_numpy())).dictionary_encode()
    return _packed(baskets.indices.to_numpy(), events.items[kept], times)


def _of_guests(_: None, rows: pa.RecordBatch) -> Iterator[dict]:
    indptr, items = ragged(rows[ITEMS], np.int32)
    basket = np.repeat(np.arange(len(rows)), np.diff(indptr))
    return _packed(basket, items, rows[TIMES].to_numpy()[basket])


def _baskets(catalogue: DataFrame, dataset: Dataset) -> DataFrame:
    spark, lists = catalogue.sparkSession, dataset.manifest["lists"]
    share = MAX_EVENTS / (dataset.counts["events"] + dataset.counts["guest_rows"])
    columns = [USER_IDX, DRAW, ITEMS, VALUES, TIMES, *(name for name in (KINDS, ORDERS) if name in lists)]
    users = ParquetFiles.of(spark, [(dataset.location / "users").pattern], columns)
    packed = mapped(users, share, partial(_of_users, dataset.scale, dataset.timed), _PACKED)
    packed = packed.where(F.lit(dataset.timed or ORDERS in lists))
    if not (dataset.counts["guest_rows"] and ORDERS in lists):
        return packed
    order, guests = F.col(ORDERS)[0], dataset.frame(spark, "guests")
    bought = dataset.scale.liked(F.col(VALUES)[0]) & (
        F.col(KINDS)[0] == event_math.GOAL if KINDS in lists else F.lit(True)
    )
    lines = guests.where(bought & (order != 0) & (F.pmod(order, F.lit(1000)) < 1000 * share))
    orders = lines.groupBy(order).agg(F.collect_set(F.col(ITEMS)[0]).alias(ITEMS), F.max(F.col(TIMES)[0]).alias(TIMES))
    return packed.union(mapped(orders.select(ITEMS, TIMES), None, _of_guests, _PACKED))


def bought_together(catalogue: DataFrame, dataset: Dataset, allowed: np.ndarray, n: int) -> DataFrame:
    """`item_id, rank, other_item_id, score, orders`. Each task finds the partners of its share of the items."""
    cores, now = catalogue.sparkSession.sparkContext.defaultParallelism, dataset.items().now
    tasks = min(cores, 1 + dataset.counts["events"] // EVENTS_PER_TASK)

    def work(allowed: np.ndarray, rows: pa.RecordBatch) -> Iterator[dict]:
        pieces = rows["pieces"].flatten()
        found: np.ndarray = np.frombuffer(b"".join(pieces.field("baskets").to_pylist()), _BASKET)
        lines = np.frombuffer(b"".join(pieces.field("lines").to_pylist()), np.int32)
        if len(found):
            baskets = Interactions.of(offsets(found["size"]), lines)
            # Sums depend on their order in the last bits, and the pieces arrive in any order.
            order = np.lexsort((np.add.reduceat(hash_array(lines), baskets.indptr[:-1]), found["time"]))
            own = np.arange(rows["task"][0].as_py(), len(allowed), tasks)
            for columns in partners(baskets.take(order), (now - found["time"][order]) / DAY, own, allowed, n):
                yield dict(zip("abcde", columns, strict=True))

    copies = _baskets(catalogue, dataset).select(
        F.struct("*").alias("piece"), F.explode(F.sequence(F.lit(0), F.lit(tasks - 1))).alias("task")
    )
    # With many more partitions than tasks, two tasks seldom share one.
    gathered = copies.repartition(8 * tasks - 7, "task").groupBy("task").agg(F.collect_list("piece").alias("pieces"))
    rows = mapped(gathered, allowed, work, f"own int, {RANK} int, other int, {SCORE} double, {ORDERS} long", 1)
    rows = with_ids(with_ids(rows, catalogue, "own", ITEM_ID), catalogue, "other", OTHER)
    return rows.select(ITEM_ID, RANK, OTHER, SCORE, ORDERS)
