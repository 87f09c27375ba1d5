"""Items by what the catalogue says of them, and which of those with no events are new."""

import json
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from recsys_spark.batch.old_stock import FIRST_SEEN, stock_of
from recsys_spark.core.errors import InputError
from recsys_spark.core.interactions import Interactions
from recsys_spark.core.items import DAY, ItemStats
from recsys_spark.core.scale import Scale
from recsys_spark.dataset.item_content import content_of
from recsys_spark.scoring.content import ContentProfile, SpreadOut
from recsys_spark.scoring.scorer import Batch
from recsys_spark.scoring.similar import Neighbours
from recsys_spark.storage.location import locate

CLICKS, NOW = Scale.of("clicks", 1, 1), 1_700_000_000.0  # 2023-11-14


def stats(counts, now=NOW, **columns):
    size, counts = len(counts), np.array(counts, np.float32)
    blanks = {
        "title": pa.nulls(size, pa.string()),
        "genres": pa.nulls(size, pa.string()),
        "year": pa.nulls(size, pa.int32()),
    }
    content = content_of(
        pa.table(blanks | columns), {"item_columns": [("stock", "for rules")], "inputs": [1, 2], "as_of": NOW}
    )
    never = np.full(size, np.nan)
    return ItemStats(content, counts, counts, counts, np.zeros((size, 8)), never, never, now, np.zeros((size, 3)))


def nearest(**columns):
    items = stats([0] * 6, **columns)
    return Neighbours.among({}, items, CLICKS, np.ones(6, bool), 10).of(np.arange(6), 1)[0][:, 0].tolist()


EMBEDDINGS = np.random.default_rng(0).normal(size=(3, 80))[[0, 1, 2, 2, 1, 0]] + np.eye(6, 80)


@pytest.mark.parametrize(
    "columns",
    [
        {
            "title": ["Red MUG", "tea towel", "Cake case", "cake stand", "Towels, set of 2", "mug"],
            "genres": ["Home"] * 6,
        },
        {"title": ["緑茶", "白米", "毛布", "毛布カバー", "白米五合", "緑茶葉"]},
        {"brand": ["Acme", "Bolt & Co", "Crux", "crux", "bolt & co", "ACME"], "stock": [1, 1, 50, 50, 900, 900]},
        {"price": ["0.5", "12", "900", "1000", "11.5", "0.55"]},
        {"description": [f"a thing that is made of {each}" for each in "oak tin wool wool tin oak".split()]},
        {"tags": [["a"], ["b"], ["c", "x"], ["c"], ["b", "y"], ["a"]]},
        {"embedding": EMBEDDINGS.tolist()},
        {"vector": [json.dumps(each) for each in EMBEDDINGS.tolist()]},
    ],
    ids=lambda columns: next(iter(columns)),
)
def test_each_kind_of_column_finds_an_items_twin(columns):
    assert nearest(**columns) == [5, 4, 3, 2, 1, 0]


def test_of_equal_items_the_popular_are_nearest_and_not_the_lowest_ids():
    items = stats([0, 1, 1, 90, 50, 1], genres=["Tea"] * 5 + ["Rice"])
    found, cosines, _ = Neighbours.among({}, items, CLICKS, np.ones(6, bool), 10).of(np.array([0]), 2)
    assert found.tolist() == [[3, 4]] and cosines[0].tolist() == pytest.approx([1, 1], abs=1e-4)


def test_a_ragged_embedding_is_refused_and_other_odd_columns_are_not():
    with pytest.raises(InputError, match="embedding vector must be blank, or hold the same count"):
        nearest(vector=[*EMBEDDINGS[:5].tolist(), [1.0, 2.0]])
    odd = {"photo": [b"\xff"] * 6, "box": [{"width": 1}] * 6, "nothing": pa.nulls(6, pa.string())}
    assert nearest(sizes=[[1.5], [2.0], [3.0, 4.0], [3.0], [2.0], [1.5]], **odd) == [5, 4, 3, 2, 1, 0]


def test_slots_are_spread_though_one_new_item_is_like_the_best_sellers():
    genres = ["Gift|Tea", "Gift|Rice"] * 10 + ["Gift|Tea|Rice"] + ["Tea"] * 4 + ["Rice"] * 4
    items = stats([10] * 20 + [0] * 9, genres=genres)
    taken = np.sort(np.random.default_rng(0).random((400, 10)).argsort()[:, :3]) * 2 + np.arange(400)[:, None] % 2
    batch = Batch.unseen(Interactions.of(np.arange(401) * 3, taken.ravel()), 29).only(items.new)
    found = SpreadOut.of(ContentProfile.of_cosines(items, CLICKS), items).top(batch, 1)[0][:, 0]
    assert np.bincount(found).max() < 0.25 * 400 and len(set(found)) >= 8
    assert all(("Tea", "Rice")[user % 2] in genres[item] for user, item in enumerate(found))


def test_a_date_in_the_catalogue_tells_old_stock():
    added = ["2023-11-01", "2021-01-01 10:00", None, "2023-11-01", "1600000000", "2024-02-01"]
    assert stats([0, 0, 0, 4, 0, 0], **{"Date added": added}).new.tolist() == [True, False, True, False, False, False]


def test_without_dates_the_runs_before_tell_old_stock(tmp_path):
    def night(ids, day):
        items, run = (
            stats([each == "x" and day > 2 for each in ids], NOW + day * DAY),
            SimpleNamespace(location=locate(str(tmp_path))),
        )
        dataset = SimpleNamespace(
            items=lambda: items, catalogue={"item_id": pa.chunked_array([ids])}, manifest={"last_time": items.now}
        )
        stock = stock_of(dataset, run)
        (run.location / FIRST_SEEN).write_table(stock.first_seen)
        return "".join(np.array(ids)[items.with_old_stock(stock.old).new])

    assert [night(list(ids), day) for ids, day in (("b", 0), ("b", 1), ("abc", 2), ("abcd", 30), ("abcd", 70))] == [
        "b",
        "b",
        "ac",
        "acd",
        "d",
    ]
    (tmp_path / FIRST_SEEN / "part-00000.parquet").unlink()
    (tmp_path / FIRST_SEEN).rmdir()
    assert [night(list(ids), day) for ids, day in (("b", 0), ("bx", 1), ("bx", 3))] == ["b", "x", ""]  # x has sold
