"""A generated shop, with its planted funnel and repeats, through the main job."""

import shutil

import numpy as np
import pandas as pd
import pytest
from planted import DAY, lists, manifest, table

from recsys_spark.cli import main as cli
from recsys_spark.core.events import as_pairs
from recsys_spark.core.interactions import Interactions
from recsys_spark.scoring.own_items import Repeats
from recsys_spark.scoring.scorer import Batch

MODELS = "--models", "repeat,als,ease,ranker,trending", "--set", "train.trials=3"


@pytest.fixture(scope="module")
def store(spark, tmp_path_factory):
    """The events up to four weeks before the end and after, and an output for each rule on repeats."""
    folder = tmp_path_factory.mktemp("store")
    sizes = "--users", "700", "--movies", "300", "--density", "0.08"
    assert cli.main(["generate", "--shop", *sizes, "--output", str(folder)]) == 0
    events = pd.read_csv(folder / "events.csv", dtype={"customer_id": str, "product_id": str})
    cut = events["timestamp"].max() - 28 * DAY
    job = "--ratings", folder / "events.csv", "--items", folder / "products.csv", "--as-of", cut, *MODELS
    for repeats in ("false", "true"):
        assert cli.main(["run", *map(str, job), f"--output={folder / repeats}", f"--set=rules.repeats={repeats}"]) == 0
    past, later = events[events["timestamp"] < cut], events[events["timestamp"] >= cut]
    return folder, job, past.dropna(subset="customer_id"), later.dropna(subset="customer_id")


def pairs(events, kind):
    return set(
        events.loc[events["event_type"] == kind, ["customer_id", "product_id"]].itertuples(index=False, name=None)
    )


def listed(output):
    return set(table(output)[["user_id", "item_id"]].itertuples(index=False, name=None))


def metric(output, model, name):
    rows = table(output, "metrics").query("model == @model and metric == @name and split == 'test' and k == 10")
    return rows["value"].item()


def test_what_was_carted_is_listed_and_what_was_bought_or_disliked_is_not(store):
    folder, _, past, later = store
    found, kept = listed(folder / "false"), pairs(past, "purchase") - pairs(past, "return")
    assert not found & (kept | pairs(past, "dislike"))
    about_to_buy = (pairs(later, "purchase") & pairs(past, "add_to_cart")) - pairs(past, "purchase")
    assert len(about_to_buy) > 30 and len(found & about_to_buy) > 0.9 * len(about_to_buy)
    assert set(table(folder / "false")["user_id"]) == set(past["customer_id"])
    assert "rules.repeats=true" in manifest(folder / "false")["repeats_note"]


def test_with_repeats_barred_a_rebuy_is_no_hit(store):
    folder = store[0]
    assert (
        metric(folder / "false", "ranker", "ndcg_repeat")
        < 0.02
        < 0.5
        < metric(folder / "true", "ranker", "ndcg_repeat")
    )
    assert metric(folder / "false", "ranker", "ndcg") == pytest.approx(metric(folder / "false", "ranker", "ndcg_new"))


def test_allowed_repeats_beat_each_customers_most_bought(store):
    folder, _, past, later = store
    bought = past[past["event_type"] == "purchase"].value_counts(["customer_id", "product_id"])
    most_bought, wanted = set(bought.groupby("customer_id").head(10).index), pairs(later, "purchase")
    assert len(listed(folder / "true") & wanted) > 1.1 * len(most_bought & wanted) > 100
    assert manifest(folder / "true")["repeats_note"] is None


def test_events_keep_their_time_kind_order_and_price(store):
    folder, _, past, _ = store
    run = manifest(folder / "true")
    users = pd.read_parquet(folder / "true" / "datasets" / run["dataset"] / "users")
    found = users.explode(["times", "kinds", "orders", "prices"])
    assert sorted(found["times"]) == sorted(past["timestamp"])
    purchases = past[past["event_type"] == "purchase"]
    assert found.loc[found["kinds"] == 0, "orders"].nunique() == purchases["order_id"].nunique()
    assert found.loc[found["kinds"] == 0, "prices"].astype(float).sum() == pytest.approx(purchases["price"].sum())
    page = (folder / "true" / "runs" / run["run_id"] / "report.html").read_text()
    assert "Sample customers" in page and "Guests" in page and "clicks" not in page


def test_the_report_leads_with_hits_and_what_is_listed(store):
    output = store[0] / "false"
    run, counts = manifest(output), table(output)["title"].value_counts()
    opening = (output / "runs" / run["run_id"] / "report.html").read_text().partition("<h2>Checks and quality")[0]
    assert f"{100 * metric(output, run['champion'], 'hit_rate'):.0f} in 100 customers" in opening
    assert f"<td>{counts.iloc[0] / run['lists']['lists']:.1%}</td>" in opening
    assert all(text in opening for text in ("simple baseline", "mix of genres", "rules in force", "NDCG@10 is 1 when"))


def test_a_condition_says_which_items_may_repeat_in_tables_and_look_ups(store, recsys, tmp_path):
    folder, job, past, _ = store
    output = shutil.copytree(folder / "true", tmp_path / "out")
    rules = (
        "--set",
        "rules.repeats=consumable = 'true' AND category <> 'Pets'",
        "--set",
        "rules.where=product_id <> '1'",
    )
    recsys("score", *job, "--output", output, *rules)
    products = pd.read_csv(folder / "products.csv", dtype={"product_id": str})
    again = listed(output) & pairs(past, "purchase") - pairs(past, "return")
    assert {item for _, item in again} <= set(products.query("consumable and category != 'Pets'")["product_id"])
    user = min(again)[0]
    found = recsys("recommend", "--user", user, "--output", output, "--json").json()
    assert [row["item_id"] for row in found] == lists(table(output))[user]
    history = recsys("history", "--user", user, "--output", output, "--json").json()
    assert sorted(row["event"] for row in history) == sorted(past.loc[past["customer_id"] == user, "event_type"])


def test_repeat_is_its_formula_on_a_worked_example():
    days, items = np.array([0, 10, 20, 5, 25]), np.array([0, 0, 0, 1, 2], np.int32)
    events = Interactions(
        np.zeros(1, int), np.array([0, 5]), items, np.ones(5, np.float32), days * float(DAY), np.zeros(5, np.int8)
    )
    scorer = Repeats(10.0, 0.8, 1.0, DAY, 25.0 * DAY, np.array([1, 1, 0.1, 1]))
    batch = Batch(as_pairs(events, rated=False), np.ones(4, bool), (np.array([0, 1]), np.array([1], np.int32)))
    found, scores = scorer.top(batch, 3)
    assert found.tolist() == [[0, 2, -1]]  # item 1 is barred, and item 3 is not the user's own
    expected = [(2**-2.5 + 2**-1.5 + 2**-0.5) * (1 - 0.8 * 0.5), 0.1]
    assert scores[0, :2].tolist() == pytest.approx(np.multiply(expected, 1 + 0.05 * np.log(2)))
