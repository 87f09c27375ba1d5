import numpy as np
import pyarrow as pa
import pytest
from chispa import assert_df_equality
from pyspark.sql import functions as F

from recsys_spark.data import clean, index, popularity, sample, split
from recsys_spark.data.items import Content, Items
from recsys_spark.data.scale import Scale

ROWS = "user_idx int, user_id string, item_idx int, rating float, timestamp double"


def same(found, rows, columns):
    assert_df_equality(
        found, found.sparkSession.createDataFrame(rows, columns), ignore_row_order=True, ignore_nullable=True
    )


@pytest.fixture(scope="module")
def rows(spark):
    """User u has u + 1 rows, two at each time."""
    return spark.createDataFrame(
        [(u, str(u), i, 1.0 + i % 5, float(i // 2)) for u in range(60) for i in range(u + 1)], ROWS
    )


def test_the_latest_rating_counts_then_the_highest_and_counts_add_up(spark):
    columns = "user_id string, item_id string, rating float, timestamp double"
    events = spark.createDataFrame(
        [("a", "x", 5.0, 1.0), ("a", "x", 2.0, 9.0), ("a", "y", 1.0, 3.0), ("a", "y", 4.0, 3.0)], columns
    )
    same(clean.one_row_a_pair(events, rated=True), [("a", "x", 2.0, 9.0), ("a", "y", 4.0, 3.0)], columns)
    same(clean.one_row_a_pair(events, rated=False), [("a", "x", 7.0, 9.0), ("a", "y", 5.0, 3.0)], columns)


@pytest.mark.parametrize(
    ("kind", "ids"), [("string", ["0", "2", "0012", "12", "NA", "100"]), ("long", [3, 20, 2**40, 2**62])]
)
def test_indices_are_contiguous_and_the_same_under_any_partitioning(spark, kind, ids):
    for partitions in (1, 5):
        distinct = spark.createDataFrame([(each,) for each in reversed(ids)], f"id {kind}").repartition(partitions)
        ordered = index.in_order(distinct, "id").cache()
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


@pytest.mark.parametrize(
    "cut",
    [
        lambda r: split.at_random(r, 10, 1),
        lambda r: split.by_next(r, 10, 5, 1),
        lambda r: split.by_time(r, [20.0, 10.0]),
    ],
)
def test_a_split_keeps_every_row_once_whatever_the_partitioning(rows, cut):
    assert_df_equality(cut(rows.coalesce(1)), cut(rows.orderBy(F.rand(1)).repartition(7)), ignore_row_order=True)
    assert_df_equality(cut(rows).drop("slice"), rows, ignore_row_order=True)


def test_a_random_split_is_about_80_10_10(rows):
    shares = split.at_random(rows, 10, 1).toPandas()["slice"].value_counts(normalize=True)
    assert shares[[0, 1]].tolist() == pytest.approx([0.1, 0.1], abs=0.02)


def test_next_holds_out_the_last_five_of_users_with_ten(rows):
    found = split.by_next(rows, 10, 5, 1).toPandas()
    test, rest = (found[side].groupby("user_idx")["timestamp"] for side in (found["slice"] == 0, found["slice"] > 0))
    assert test.size().to_dict() == dict.fromkeys(range(9, 60), 5)
    assert (test.min() >= rest.max()[9:]).all()
    assert set(found["user_idx"][found["slice"] == 1]) == set(range(14, 60))
    at_the_cut = found[
        (found["slice"] == 0) & (found["user_idx"] % 2 == 1) & (found["timestamp"] == (found["user_idx"] - 4) // 2)
    ]
    assert set(at_the_cut["item_idx"] % 2) == {0, 1}  # a tie goes either way, not by item


def test_time_holds_out_the_last_tenth(spark):
    events = spark.range(101).select(F.col("id").alias("user_id"), F.col("id").cast("double").alias("timestamp"))
    found = split.by_time(events, split.time_cuts(events, 10, 101)).toPandas()
    assert found["timestamp"][found["slice"] == 0].tolist() == list(range(91, 101))


def test_histories_hold_every_row_and_sampling_keeps_the_active(rows):
    sliced = split.at_random(rows, 10, 1)
    users = sample.histories(sliced, 1)
    assert_df_equality(sample.flat(users), sliced.drop("user_id"), ignore_row_order=True, ignore_nullable=True)
    same(sample.active_users(users, 59).select("user_idx"), [(58,), (59,)], "user_idx int")
    assert sample.activity_within(users, 70 + 69) == 59


def test_bayesian_average_of_a_worked_example_leaves_out_other_slices(spark):
    columns = "item_idx int, rating float, timestamp double, slice byte"
    day = 86_400.0
    rows = spark.createDataFrame([(0, 5.0, 0.0, 1), (1, 2.0, day, 1), (1, 2.0, 0.0, 2), (1, 5.0, 2 * day, 0)], columns)
    ends = [2 * day, day, 0.0]
    totals = pa.Table.from_pandas(popularity.item_totals(rows, Scale.of("ratings", 1, 5), ends).toPandas())
    items = Items.over(Content((), None, np.zeros(3)), totals, (1, 2), ends)
    assert items.bayesian_average(2).tolist() == pytest.approx([(5 + 6) / 3, (4 + 6) / 4, 3])
    assert items.decayed[:, 1].tolist() == pytest.approx([0.5, 1.5, 0])
