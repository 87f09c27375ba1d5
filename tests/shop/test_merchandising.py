"""Stock by country, promotions, fatigue and variety, in tables and in look-ups."""

from datetime import UTC, datetime, timedelta

import pandas as pd
import pytest
from planted import DAY, lists, table

from recsys_spark import config
from recsys_spark.core.errors import InputError


@pytest.fixture
def score(store, recsys, output):
    def call(*settings, day=1, status=0):
        options = [f"--set={each}" for each in settings]
        job = *store.job[:6], "--models=als", "--as-of", store.end + day * DAY, "--output", output, "--force"
        result = recsys("score", *job, *options, status=status)
        return result if status else lists(table(output))

    return call


def looked_up(recsys, output, user, *options):
    found = recsys("recommend", "--user", user, "--output", output, "--json", *options).json()
    return [row["item_id"] for row in found]


def test_a_stock_out_bars_an_item_for_one_country_everywhere(score, recsys, output, tmp_path):
    gone = [str(item) for item in (*range(0, 30), 81)]
    pd.DataFrame({"country": "norway", "sku": gone}).to_csv(tmp_path / "stock.csv", index=False)
    (tmp_path / "owned.csv").write_text("user_id,item_id\n" + "".join(f"{user},5\n" for user in range(1, 100)))
    found = score(f"rules.unavailable_file={tmp_path / 'stock.csv'}", f"rules.exclude_file={tmp_path / 'owned.csv'}")
    (tmp_path / "owned.csv").write_text("user_id,item_id\n101,5\n")
    more = "--set", f"rules.exclude_file={tmp_path / 'owned.csv'}"
    recsys("audience", "--item", 5, "--output", output, "--to", tmp_path / "to.parquet", *more)
    users = pd.read_parquet(tmp_path / "to.parquet")["user_id"].astype(int)
    assert len(users) > 30 and users.min() > 101 and (users % 2 == 1).all()
    for name in ("recommendations", "buy_again"):
        rows = table(output, name).query("item_id in @gone")
        assert len(rows) and (rows["user_id"].astype(int) % 2 == 1).all()
    assert not set(table(output, "trending_items").query("group == 'Norway'")["item_id"]) & set(gone)
    assert {len(items) for items in found.values()} == {10}
    assert [looked_up(recsys, output, user) for user in ("2", "500")] == [found["2"], found["500"]]
    assert "now unavailable" in recsys("rollback", "--output", output, status=3).err
    (tmp_path / "stock.csv").write_text("region,sku\nNorway,1\n")
    assert "They have Country" in score(f"rules.unavailable_file={tmp_path / 'stock.csv'}", status=2).err


def test_promotions_reserve_slots_and_boost_between_their_dates(store, score, recsys, output):
    day, plain = (
        datetime.fromtimestamp(store.end + DAY, UTC).date(),
        lists(table(output, "model_recommendations").query("model == 'als'")),
    )
    boosted = pd.Series([items[-1] for items in plain.values()]).mode()[0]
    during = score(
        f'rules.promotions={{where = "product_id between 1000 and 1004", slots = 2, end = {day}}}, '
        f'{{where = "product_id = {boosted}", boost = 10, start = {day}}}, '
        f'{{where = "product_id = 1010", slots = 1, end = {day - timedelta(1)}}}, '
        f'{{where = "product_id = 1011", slots = 1, start = {day + timedelta(1)}}}'
    )
    del during["999"]  # the wholesaler has them all
    assert all(sum(int(item) >= 1000 for item in items) == 2 for items in during.values())
    assert set(table(output).query("source == 'promotion'")["item_id"]) <= set(map(str, range(1000, 1005)))
    had_it = [user for user in during if boosted in plain[user] and int(user) < 200]
    assert len(had_it) > 5 and all(during[user][0] == boosted for user in had_it)
    assert looked_up(recsys, output, "2") == during["2"]


@pytest.mark.parametrize(
    "promotions",
    [
        '{where = "true"}',
        '{where = "true", slots = 6}, {where = "false", slots = 5}',
        '{where = "true", bost = 2}',
        "{where",
    ],
)
def test_a_promotion_that_cannot_work_is_refused(promotions):
    with pytest.raises(InputError, match="rules"):
        config.build({"rules.promotions": promotions})


def test_what_was_listed_on_two_days_gives_way_and_comes_back(score, recsys, output):
    rules = "rules.fatigue=2", "rules.fatigue_days=3"
    first = score(*rules, day=1)
    rested = score(*rules, day=3)  # the first lists stood for two days
    assert not any(set(first[user]) & set(items) for user, items in rested.items())
    assert looked_up(recsys, output, "2") == rested["2"]
    assert score(*rules, day=5) == first  # only one of their days is still within three


def test_impressions_tire_an_item_unless_it_was_taken_since(store, score, output, tmp_path):
    rules = "rules.repeats=true", "rules.fatigue=2"
    shown = [(user, 82, store.end - days * DAY) for user in (0, 1) for days in (2, 3)]  # user 1 bought 82 afterwards
    shown += [(2, 82, store.end - DAY), (2, 82, store.end - 40 * DAY)]
    frame = pd.DataFrame(shown, columns=["customer_id", "product_id", "time"])
    frame.assign(time=pd.to_datetime(frame["time"], unit="s").dt.strftime("%d/%m/%Y %H:%M")).to_csv(
        tmp_path / "shown.csv", index=False
    )
    found = score(*rules, f"rules.impressions_file={tmp_path / 'shown.csv'}")
    assert ["82" in found[user] for user in "012"] == [False, True, True]
    rows = table(output)
    bought = set(store.orders.dropna().astype(str)[["customer_id", "product_id"]].itertuples(index=False, name=None))
    assert rows.loc[rows["rebuy"], "because_item_id"].isna().all() and rows["rebuy"].any()
    assert (rows["because_item_id"] != rows["item_id"]).all()
    bought.remove(("7", "93"))  # it was returned
    assert rows["rebuy"].tolist() == [pair in bought for pair in zip(rows["user_id"], rows["item_id"], strict=True)]


def test_variety_by_similarity_parts_the_products_that_come_in_pairs(store, recsys):
    def pairs(*options):
        found = (looked_up(recsys, store.output, user, *options) for user in range(6))
        return sum(10 - len({(int(item) + 1) // 2 for item in items}) for items in found)

    assert pairs("--set=rules.diversity=0.6", "--set=rules.diversity_by=similarity") < 0.5 * pairs()
