from functools import partial

import numpy as np
import pyarrow as pa
import pytest
from chispa import assert_df_equality
from pyspark.sql import functions as F

from recsys_spark.core.errors import InputError
from recsys_spark.core.interactions import COLUMNS
from recsys_spark.core.items import ItemContent, ItemStats
from recsys_spark.core.scale import Scale
from recsys_spark.dataset import grouping, index, item_totals, sample, split
from recsys_spark.ingest import packing

ROWS = "user_id string, item_id string, rating float, timestamp double"
PACKING = packing.Packing()


def same(found, rows, columns):
    assert_df_equality(
        found, found.sparkSession.createDataFrame(rows, columns), ignore_row_order=True, ignore_nullable=True
    )


def staged(events):
    """Pieces and the users' ID map. The IDs are numbers, and serve as their own indices."""
    table = PACKING.packed(events.withColumn("problem", F.lit(None).cast("string")))
    users = events.select(F.col("user_id").cast("int").alias("user_idx"), "user_id").distinct()
    return table.select("user_id", "events").dropna(), users


def grouped(events, splitter, rated=True, partitions=2):
    item_ids = pa.chunked_array([[str(item) for item in range(200)]])
    return grouping.Grouping(PACKING, item_ids, rated, splitter).by_user(*staged(events), partitions)


def sliced(events, splitter, **options):
    return sample.flat(grouped(events, splitter, **options))


AT_RANDOM, NEXT = partial(split.at_random, parts=10, seed=1), partial(split.by_next, parts=10, holdout=5, seed=1)


@pytest.fixture(scope="module")
def rows(spark):
    """User u has u + 1 rows, two at each time."""
    found = [(str(u), str(i), 1.0 + i % 5, float(i // 2)) for u in range(60) for i in range(u + 1)]
    return spark.createDataFrame(found, ROWS).cache()


def test_a_repeat_is_an_event_of_its_own_and_at_one_time_the_highest_rating_or_the_sum_counts(spark):
    found = [
        ("7", "1", 5.0, 1.0),
        ("7", "2", 1.0, 3.0),
        ("7", "2", 4.0, 3.0),
        ("7", "1", 2.0, 9.0),
        ("8", "2", -1.0, 0.0),
    ]
    events, columns = spark.createDataFrame(found, ROWS), "item_idx int, rating float, timestamp double"
    for rated, at_one_time in ((True, 4.0), (False, 5.0)):
        merged = sliced(events, AT_RANDOM, rated=rated).select("item_idx", "rating", "timestamp")
        same(merged, [(1, 5.0, 1.0), (1, 2.0, 9.0), (2, at_one_time, 3.0), (2, -1.0, 0.0)], columns)


def test_grouping_equals_sparks_own_across_many_chunks(spark, monkeypatch):
    monkeypatch.setattr(packing, "CHUNK", 1000)
    user, item, time = (F.pmod(F.hash("id", F.lit(size)), F.lit(size)) for size in (3000, 20, 4))
    columns = user.cast("string"), item.cast("string"), (F.col("id") % 7).cast("float"), time.cast("double")
    events = spark.range(50_000, numPartitions=2).select(*columns).toDF("user_id", "item_id", "rating", "timestamp")
    pair = (F.col(f"{side}_id").cast("int").alias(f"{side}_idx") for side in ("user", "item"))
    expected = events.groupBy(*pair, "timestamp").agg(F.max("rating").alias("rating"))
    expected = expected.select("user_idx", "item_idx", "rating", "timestamp")
    assert staged(events)[0].count() > 2 * 3000  # more than one piece for each user and task
    assert_df_equality(sliced(events, NEXT).drop("slice"), expected, ignore_row_order=True, ignore_nullable=True)


def test_items_with_one_hash_are_refused(rows, monkeypatch):
    monkeypatch.setattr(grouping, "item_keys", lambda ids: np.minimum(np.arange(len(ids)), 198))
    with pytest.raises(InputError, match="198, 199"):
        grouped(rows, NEXT)


@pytest.mark.parametrize(
    ("kind", "ids"), [("string", ["0", "2", "0012", "12", "NA", "100"]), ("long", [3, 20, 2**40, 2**62])]
)
def test_indices_are_contiguous_and_the_same_under_any_partitioning(spark, kind, ids):
    for partitions in (1, 5):
        distinct = spark.createDataFrame([(each,) for each in reversed(ids)], f"id {kind}").repartition(partitions)
        ordered = index.in_order(distinct, "id", partitions).cache()
        table, count = index.numbered(ordered, "idx")
        same(table, list(enumerate(ids)), f"idx int, id {kind}")
        assert count == len(ids)


def test_scaling_uses_the_datas_own_scale_and_inverts(spark):
    scale = Scale.of("ratings", -10, 10)
    ratings = spark.createDataFrame([(-10.0,), (5.0,), (10.0,)], "r double").withColumn(
        "unit", scale.to_unit(F.col("r"))
    )
    found = ratings.select("unit", scale.from_unit(F.col("unit")).alias("back"))
    same(found, [(0.0, -10.0), (0.75, 5.0), (1.0, 10.0)], "unit double, back double")
    assert [Scale.of("ratings", low, high).liked_above for low, high in ((0.5, 5), (0, 10))] == [3, 6]


@pytest.mark.parametrize("splitter", [AT_RANDOM, NEXT, partial(split.by_time, cuts=[20.0, 10.0])])
def test_a_split_keeps_every_row_once_whatever_the_partitioning(rows, splitter):
    whole = sliced(rows.coalesce(1), splitter, partitions=1)
    assert_df_equality(whole, sliced(rows.orderBy(F.rand(1)).repartition(5), splitter), ignore_row_order=True)
    pair = (F.col(f"{side}_id").cast("int").alias(f"{side}_idx") for side in ("user", "item"))
    given = rows.select(*pair, "rating", "timestamp")
    assert_df_equality(whole.drop("slice"), given, ignore_row_order=True, ignore_nullable=True)


def test_a_random_split_is_about_80_10_10(rows):
    shares = sliced(rows, AT_RANDOM).toPandas()["slice"].value_counts(normalize=True)
    assert shares[[0, 1]].tolist() == pytest.approx([0.1, 0.1], abs=0.02)


def test_next_holds_out_the_last_five_of_users_with_ten(rows):
    found = sliced(rows, NEXT).toPandas()
    test, rest = (found[side].groupby("user_idx")["timestamp"] for side in (found["slice"] == 0, found["slice"] > 0))
    assert test.size().to_dict() == dict.fromkeys(range(9, 60), 5)
    assert (test.min() >= rest.max()[9:]).all()
    assert set(found["user_idx"][found["slice"] == 1]) == set(range(14, 60))
    at_the_cut = found[
        (found["slice"] == 0) & (found["user_idx"] % 2 == 1) & (found["timestamp"] == (found["user_idx"] - 4) // 2)
    ]
    assert set(at_the_cut["item_idx"] % 2) == {0, 1}  # a tie goes either way, not by item


def test_time_holds_out_the_last_tenth(spark):
    events = spark.createDataFrame(
        [(str(time % 85), str(time), 1.0 + time % 5, float(time)) for time in range(101)], ROWS
    )
    pieces = staged(events)[0]
    cuts = split.time_cuts(pieces, PACKING, 10, 101)
    found = sliced(events, partial(split.by_time, cuts=cuts)).toPandas()
    assert sorted(found["timestamp"][found["slice"] == 0]) == list(range(91, 101))
    assert split.returning_users(pieces, PACKING, cuts, Scale.of("ratings", 1, 5)) == (
        2,
        [0] * 4,
    )  # at times 88 and 89, seconds later


def test_sampling_keeps_the_active(rows):
    users = sample.with_draws(grouped(rows, AT_RANDOM), 1)
    same(sample.active_users(users, 59).select("user_idx"), [(58,), (59,)], "user_idx int")


def test_bayesian_average_of_a_worked_example_leaves_out_other_slices(spark):
    columns = "item_idx int, rating float, timestamp double, slice byte"
    day = 86_400.0
    rows = spark.createDataFrame([(0, 5.0, 0.0, 1), (1, 2.0, day, 1), (1, 2.0, 0.0, 2), (1, 5.0, 2 * day, 0)], columns)
    lists = (F.array(name).alias(plural) for name, plural in zip(rows.columns, COLUMNS[1:], strict=True))
    rows = rows.select(F.lit(-1).alias("user_idx"), *lists)
    ends = [2 * day, day, 0.0]
    totals = pa.Table.from_pandas(item_totals.item_totals(rows, Scale.of("ratings", 1, 5), ends).toPandas())
    items = ItemStats.over(ItemContent((), None, np.zeros(3)), totals, (1, 2), ends)
    assert items.bayesian_average(2).tolist() == pytest.approx([(5 + 6) / 3, (4 + 6) / 4, 3])
    assert items.decayed[:, 1].tolist() == pytest.approx([0.5, 1.5, 0])
