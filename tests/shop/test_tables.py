"""The shop's tables and calls, against what was planted."""

import json

import numpy as np
import pandas as pd
import pytest
from planted import lists, manifest, table

from recsys_spark import api
from recsys_spark.batch.scoring_run import ScoringRun
from recsys_spark.core import schema
from recsys_spark.core.interactions import Interactions, offsets
from recsys_spark.ingest import clean
from recsys_spark.kernels import baskets


def test_partners_are_the_formula_written_out():
    random = np.random.default_rng(0)
    x = random.random((300, 25)) < np.linspace(0.02, 0.6, 25)
    x, allowed = x[x.sum(axis=1) > 1], np.arange(25) != 3
    days = random.random(len(x)) * 300
    weighted = x.T * (0.1 + 0.5 ** (days / 60)) / np.sqrt(x.sum(axis=1) - 1)
    together, own = (weighted @ x) * (1 - np.eye(25)), weighted.sum(axis=1)
    expected = (together / own[:, None] - 1.2 * together.sum(axis=0) / (own.sum() - own)) * allowed
    rows = Interactions.of(offsets(x.sum(axis=1)), np.nonzero(x)[1])
    ((items, ranks, others, scores, orders),) = baskets.partners(rows, days, np.arange(25), allowed, 3)
    np.testing.assert_array_equal(others, np.argsort(-expected, axis=1)[items, ranks - 1])
    np.testing.assert_allclose(scores, expected[items, others], atol=1e-6)
    np.testing.assert_array_equal(orders, (x[:, items] & x[:, others]).sum(axis=0))
    assert len(items) == (expected > 0).sum(axis=1).clip(max=3).sum() > 30


def test_bought_together_finds_the_pairs_and_not_the_best_seller_or_the_wholesalers_order(store):
    found = table(store.output, "bought_together").astype({"item_id": int, "other_item_id": int})
    first = found[found["rank"] == 1].set_index("item_id")
    assert [first.at[item, "other_item_id"] for item in range(1, 81)] == [(item - 1 ^ 1) + 1 for item in range(1, 81)]
    assert first.at[2, "orders"] == (store.orders["product_id"] == 2).sum()
    assert (found["other_item_id"] == 0).sum() < 8 and found["other_item_id"].max() < 100
    assert first.loc[90, ["other_item_id", "orders"]].tolist() == [91, 4]  # guests' orders count
    assert 92 not in first.index  # its partner was returned


def test_liked_completes_a_basket(store, recsys):
    found = recsys("recommend", "--liked", "1,43", "--output", store.output, "--json").json()
    assert {(row["item_id"], row["because_item_id"]) for row in found[:2]} == {("2", "1"), ("44", "43")}
    assert len({row["item_id"] for row in found} - {"1", "43"}) == 10


def test_buy_again_puts_what_is_due_first_and_gives_the_last_purchase(store):
    found = table(store.output, "buy_again").astype({"user_id": int, "item_id": int})
    ranks = found.pivot(index="user_id", columns="item_id", values="rank").loc[:199].fillna(99)
    assert ((ranks[81] < ranks[82]) == (ranks.index % 2 == 1)).all()
    last = store.orders.groupby(["customer_id", "product_id"])["timestamp"].max()
    expected = last.loc[pd.MultiIndex.from_frame(found[["user_id", "item_id"]])]
    assert [time.timestamp() for time in found["last_bought_at"]] == expected.tolist()
    assert 999 not in set(found.loc[found["item_id"] >= 100, "user_id"])  # nobody has bought those twice


def test_trending_by_genre_and_country_and_a_newcomer_gets_their_countrys_list(store, recsys):
    found = table(store.output, "trending_items").astype({"item_id": int}).sort_values("rank")
    by_group = found.groupby(["group_by", "group"])["item_id"].agg(list)
    assert set(by_group.index.levels[0]) == {"overall", "genre", "Country"}
    assert set(by_group["overall", "all"][:3]) == {0, 81, 82} and all(
        40 < each <= 80 for each in by_group["genre", "South"]
    )
    assert all(each <= 40 for each in by_group["Country", "Norway"][3:]) and min(by_group["Country", "Spain"][3:]) > 40
    for user, country in (("500", "Norway"), ("501", "Spain")):
        expected = list(map(str, by_group["Country", country]))
        looked_up = recsys("recommend", "--user", user, "--output", store.output, "--json").json()
        assert lists(table(store.output))[user] == [row["item_id"] for row in looked_up] == expected


def test_an_attribute_that_tells_is_a_feature_of_the_ranker_and_is_needed_to_score(store, recsys, output):
    trained = json.loads((store.output / "models" / manifest(store.output)["models"] / "manifest.json").read_text())
    features = " ".join(trained["feature_importance"]["ranker"])
    assert "popularity by Country score" in features
    assert "pass --users" in recsys("score", *store.job[:4], "--output", output, status=2).err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("customer_id,country\n1,Spain\n1,Norway\n", 'the user "1" two values of country'),
        ("customer_id,country\nA1,Spain\n", "no user of the events is in"),
        ("customer_id,country,Country\n1,Spain,Spain\n", "two columns called"),
        ("name,country\nAda,Spain\n", "data.user_columns"),
    ],
)
def test_a_bad_users_file_is_refused(store, recsys, tmp_path, text, message):
    (tmp_path / "users.csv").write_text(text)
    job = *store.job[:2], "--users", tmp_path / "users.csv", "--output", tmp_path / "out"
    assert message in recsys("preprocess", *job, status=2).err


def test_an_audience_is_of_the_items_country_and_lacks_its_buyers(store, recsys, tmp_path):
    ask = "audience", "--output", store.output, "--to", tmp_path / "to.parquet"
    recsys(*ask, "--item", "5,45", "-n", 30)
    found = pd.read_parquet(tmp_path / "to.parquet")
    assert list(found) == ["item_id", "rank", "user_id", "score"] and found["rank"].tolist() == [*range(1, 31)] * 2
    for item, country in ((5, 0), (45, 1)):
        users = found.loc[found["item_id"] == str(item), "user_id"].astype(int)
        assert (users % 2 == country).mean() > 0.9
        assert not set(users) & set(store.orders.loc[store.orders["product_id"] == item, "customer_id"])
    assert 'no item "x"' in recsys(*ask, "--item", "x", status=2).err
    assert "may not be listed" in recsys(*ask, "--item", "5", "--set", "rules.block=5", status=2).err


def test_each_call_gives_its_published_table(store, spark):
    fitted = api.load(spark, str(store.output))
    for name in ("buy_again", "bought_together", "trending_items"):
        columns = list(schema.TABLES[name][:3])
        found, published = getattr(fitted, name)().toPandas(), table(store.output, name)
        assert list(found) == list(published)[:-1]
        assert sorted(found[columns].values.tolist()) == sorted(published[columns].values.tolist())
    published = lists(table(store.output))
    some = lists(fitted.recommend(users=[3, "500", "unknown"]).toPandas())
    assert [some["3"], some["500"], len(some["unknown"]), len(some)] == [published["3"], published["500"], 10, 3]
    assert set(fitted.buy_again(users=spark.createDataFrame([(4,)], "user_id int")).toPandas()["user_id"]) == {"4"}
    assert fitted.audience(5, 7).count() == 7


def test_erasing_reaches_the_new_tables_and_a_user_with_no_events(store, recsys, output):
    job = [*store.job[:6], "--models=als", "--set=train.trials=1", "--set=rules.fatigue=1"]
    recsys("erase", "--user", "3,500", *job, "--output", output)
    for file in output.rglob("*.parquet"):
        found = pd.read_parquet(file)
        assert "user_id" not in found or not {"3", "500"} & set(found["user_id"]), file
    assert {"4", "501"} <= set(table(output)["user_id"])


def test_a_bad_side_table_is_not_published(store, recsys, output, monkeypatch):
    sound = ScoringRun.bought_together
    monkeypatch.setattr(ScoringRun, "bought_together", lambda run: sound(run).where("rank <> 2"))
    err = recsys("score", *store.job[:6], "--models=als", "--output", output, "--force", status=3).err
    assert "bought_together: a list is out of order" in err


def test_codes_that_look_like_numbers_are_groups_of_their_own(spark):
    zones = spark.createDataFrame(
        [(each,) for each in ("1", "1.0", "1D", "1d ", "1F", "1E2", "100", "1.0E+02", "NaN")], "zone string"
    )
    values = [row[0] for row in zones.select(clean.attribute_values(zones, "zone")[1]).collect()]
    assert pd.factorize(np.array(values, float))[0].tolist() == [0, 0, 1, 1, 2, 3, 4, 4, -1]
