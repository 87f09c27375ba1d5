"""Pairs, returns and item statistics against a plain replay of the events."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from recsys_spark.core import events
from recsys_spark.core.events import GOAL, RETURN
from recsys_spark.core.interactions import Interactions, as_lists, offsets
from recsys_spark.core.items import DAY, ItemContent, ItemStats
from recsys_spark.core.scale import Scale
from recsys_spark.dataset import item_totals
from recsys_spark.dataset.bots import Cap, event_limit

USERS, ITEMS, VIEW, DISLIKE = 12, 6, 1, 2


def log(seed):
    """Rows of user, item, time, kind and value, in stored order."""
    random = np.random.default_rng(seed)
    kinds = random.choice([GOAL, GOAL, RETURN, VIEW, DISLIKE], 300)
    values = random.integers(1, 4, 300) * np.where(kinds == DISLIKE, -5, 1)
    days = random.permutation(300) / 2
    return sorted(
        zip(random.integers(USERS, size=300), random.integers(ITEMS, size=300), days * DAY, kinds, values, strict=True)
    )


def stored(rows):
    users, items, times, kinds, values = map(np.array, zip(*rows, strict=True))
    columns = items.astype(np.int32), values.astype(np.float32), times, (times < 100 * DAY).astype(np.int8)
    return Interactions(np.arange(USERS), offsets(np.bincount(users, minlength=USERS)), *columns, kinds.astype(np.int8))


def replayed(rows):
    """By pair: the time, kind and value of each unit left. A return takes back the latest units bought."""
    left = {}
    for user, item, time, kind, value in rows:
        units = left.setdefault((user, item), [])
        for _ in range(abs(value)):
            bought = [unit for unit in units if unit[1] == GOAL]
            if kind != RETURN:
                units.append((time, kind, np.sign(value)))
            elif bought:
                units.remove(bought[-1])
    return {pair: units for pair, units in left.items() if units}


@pytest.mark.parametrize("seed", range(5))
def test_pairs_and_what_is_barred_equal_a_replay(seed):
    pairs, expected = events.as_pairs(stored(log(seed)), rated=False), replayed(log(seed))
    found = zip(pairs.row_indices(), pairs.items, pairs.values, pairs.times, strict=True)
    totals = {pair: (sum(unit[2] for unit in units), units[-1][0]) for pair, units in expected.items()}
    assert {(user, item): (value, time) for user, item, value, time in found} == totals
    barred = Interactions.of(*events.barred(pairs, repeatable=np.arange(ITEMS) < 2))
    had = {pair for pair, units in expected.items() if pair[1] >= 2 and any(unit[1] == GOAL for unit in units)}
    assert set(zip(barred.row_indices(), barred.items, strict=True)) == had | {p for p in totals if totals[p][0] < 0}


def test_item_statistics_of_the_past_know_nothing_of_later_returns_and_repeats(spark):
    found, ends = stored(log(0)), [150 * DAY, 100 * DAY]
    lists = as_lists(found.indptr, found.items, found.values, found.times, found.slices, found.kinds)
    rows = zip(range(USERS), *(each.to_pylist() for each in lists), strict=True)
    columns = "user_idx int, items array<int>, values array<float>, times array<double>"
    columns += ", slices array<byte>, kinds array<byte>"
    totals = item_totals.item_totals(spark.createDataFrame(rows, columns), Scale.of("counts", 1, 3), ends, 10 * DAY)
    totals = pa.Table.from_pandas(totals.toPandas())
    for slices, now in (((1,), ends[1]), ((0, 1), ends[0])):
        items = ItemStats.over(ItemContent((), None, np.zeros(ITEMS)), totals, slices, ends)
        past = [row for row in log(0) if row[2] < now]
        for item in range(ITEMS):
            own = [units for pair, units in replayed(past).items() if pair[1] == item and sum(u[2] for u in units) >= 0]
            assert (items.count[item], items.total[item]) == (len(own), sum(u[2] for units in own for u in units))
            assert items.decayed[item, 4] == pytest.approx(
                sum(0.5 ** ((now - units[-1][0]) / 30 / DAY) for units in own), abs=1e-5
            )
            visits = {(row[0], row[2] // (10 * DAY)) for row in past if row[1] == item and row[3] == GOAL}
            counts = np.bincount([user for user, _ in visits], minlength=1)
            assert items.repeats[item].tolist() == [(counts > 0).sum(), (counts > 1).sum(), (counts - 1).clip(0).sum()]


def test_a_bots_row_is_cut_and_its_weights_are_ordinary():
    items = np.r_[np.tile([0, 1], 30), np.repeat(np.arange(50), 4)]
    clicks = Interactions.of(offsets(np.array([2] * 30 + [200])), items)
    clicks.times[:] = np.arange(len(items))
    pairs = events.as_pairs(clicks, rated=False)
    capped = Cap.of(pairs, False, Counter(pairs.events.counts.tolist())).applied(pairs)
    assert capped.counts.tolist() == [2] * 30 + [25] and set(capped.values) == {1} and capped.items[-25] == 25


@pytest.mark.parametrize("limit", [1, 7, 29, 30])
def test_the_latest_entries_are_those_of_a_full_sort(limit):
    random = np.random.default_rng(limit)
    pairs = Interactions.of(np.arange(0, 150, 30), np.tile(np.arange(30), 4))
    pairs.times[:] = random.integers(6, size=120)
    order = np.lexsort((pairs.items.astype(np.int64) * 2_654_435_761 % 2**32, pairs.times, pairs.row_indices()))
    expected = np.ones(120, bool)
    expected[order.reshape(4, 30)[1:, : 30 - limit]] = False
    np.testing.assert_array_equal(pairs.latest(np.arange(1, 4), limit), expected)


def test_a_crowd_of_one_time_visitors_makes_no_regular_a_bot():
    sizes, regulars = np.array([1, 20, 100, 600]), np.array([0, 850, 100, 50])
    crowd = np.array([500_000, 0, 0, 0])
    assert event_limit(sizes, regulars + crowd) == event_limit(sizes, regulars) == 6000
