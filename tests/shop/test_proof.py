"""`recsys compare`, and experiments."""

import hashlib

import numpy as np
import pandas as pd
import pytest
from planted import DAY, lists, manifest, table

from recsys_spark.core.settings import Experiment
from recsys_spark.evaluation import ab_test


def as_file(path, by_user, first_rank=1):
    rows = [(user, item, rank) for user, items in by_user.items() for rank, item in enumerate(items, first_rank)]
    pd.DataFrame(rows, columns=["user_id", "item_id", "rank"]).sample(frac=1, random_state=0).to_csv(path, index=False)
    return path


def test_compare_judges_files_as_a_reader_would_by_hand(store, recsys, output, tmp_path):
    cut, orders = store.end - 60 * DAY, store.orders.dropna().query("product_id != 93")
    had, later = (
        rows.groupby("customer_id")["product_id"].agg(set) for _, rows in orders.groupby(orders["timestamp"] >= cut)
    )
    wanted = {user: later[user] - had[user] for user in had.index.intersection(later.index) if later[user] - had[user]}
    oracle = as_file(tmp_path / "oracle.v2.csv", {user: sorted(items) for user, items in wanted.items()}, first_rank=0)
    same = as_file(tmp_path / "als.csv.gz", dict.fromkeys(range(150), (100, 3, 5000)))
    before = sorted(output.glob("models/*"))
    job = *store.job[:4], "--models=als", "--set=train.trials=1", "--as-of", cut, "--output", output
    out = recsys("compare", "--lists", f"{oracle},{same}", *job).out
    found = pd.read_parquet(next(output.glob("reports/*/metrics"))).query("metric == 'ndcg' and k == 10")
    gains = 1 / np.log2(np.arange(2, 12))
    by_hand = np.mean(
        [gains[1] * (3 in items and user < 150) / gains[: len(items)].sum() for user, items in wanted.items()]
    )
    assert found.set_index("model")["value"][["oracle.v2", "als"]].tolist() == pytest.approx([1, by_hand])
    assert "oracle.v2 is better than als (ours)" in out and "als (ours) is better than als" in out
    assert f"als has no list for {sum(user >= 150 for user in wanted)} of them" in out and "unknown products" in out
    assert sorted(output.glob("models/*")) == before


def test_arms_are_served_stay_put_and_a_planted_lift_is_found(store, recsys, output, tmp_path):
    old = as_file(tmp_path / "old.csv", dict.fromkeys(range(200), (1001, 1000)))
    arms = "--set=experiment.name=spring", f"--set=experiment.arms=control:none,old:{old},ours:champion"
    job = *store.job[2:6], "--models=als", "--output", output
    recsys("score", *store.job[:2], *job, *arms)
    arm_of = table(output, "arms").set_index("user_id")["arm"]
    draws = [int(hashlib.sha256(f"spring:{user}".encode()).hexdigest()[:13], 16) / 16**13 for user in arm_of.index]
    assert arm_of.tolist() == [("control", "old", "ours")[int(3 * draw)] for draw in draws]
    rows = table(output)
    assert rows.groupby("user_id")["arm"].first().to_dict() == arm_of[arm_of != "control"].to_dict()
    assert not set(table(output, "buy_again")["user_id"]) & set(arm_of.index[arm_of == "control"])
    for arm, expected in (("control", []), ("old", ["1001", "1000"]), ("ours", None)):
        user = min(arm_of.index[arm_of == arm])
        found = [row["item_id"] for row in recsys("recommend", "--user", user, "--output", output, "--json").json()]
        assert found == lists(rows).get(user, []) and (expected is None or found[:2] == expected)

    buyers = [int(user) for at, (user, arm) in enumerate(arm_of.items()) if arm == "ours" or at % 4 == 0]
    more = pd.DataFrame(
        {
            "customer_id": buyers,
            "product_id": 5,
            "timestamp": store.end + 3 * DAY,
            "order_id": "x",
            "quantity": 2,
            "price": 4.0,
        }
    )
    returned = more.assign(quantity=-1, timestamp=store.end + 4 * DAY)
    pd.concat([store.orders, more, returned]).to_csv(tmp_path / "later.csv", index=False)
    out = recsys("score", "--ratings", tmp_path / "later.csv", *job, *arms).out
    results = table(output, "arm_results").set_index(["metric", "arm"])
    converted = pd.Series(arm_of.index.astype(int).isin(buyers), arm_of.to_numpy()).groupby(level=0).mean()
    assert results.loc["conversion", "value"].to_dict() == pytest.approx(converted.to_dict())
    assert results.loc["revenue", "value"].to_dict() == pytest.approx((4 * converted).to_dict())
    assert results.at[("conversion", "ours"), "difference_low"] > 0.5
    assert "too early" in out and "fit their shares" in out and "; higher" in out
    assert table(output, "arms").set_index("user_id")["arm"].to_dict() == arm_of.to_dict()
    assert "Since enrolment" in (output / "runs" / manifest(output)["run_id"] / "report.html").read_text()
    shares = "--set=experiment.shares=control:1,old:1,ours:5"
    assert "new experiment.name" in recsys("score", *store.job[:2], *job, *arms, shares, status=2).err


@pytest.mark.parametrize("n_arms", [2, 4])
def test_equal_arms_differ_one_time_in_twenty(n_arms):
    random, arms = np.random.default_rng(0), dict.fromkeys("abcd"[:n_arms], "none")
    experiment, alarms = Experiment(name="same", arms=arms), {"conversion": 0, "revenue": 0}
    for _ in range(1500):
        bought = random.random((n_arms, 1000)) < 0.2
        outcomes = {"conversion": bought, "revenue": bought * random.lognormal(3, 1, bought.shape)}
        totals = {
            name: {arm: ab_test.Totals(len(x), x.sum(), x @ (1.0 * x)) for arm, x in zip(arms, values, strict=True)}
            for name, values in outcomes.items()
        }
        rows = [row for row in ab_test.results(experiment, totals) if row["arm"] != "a"]
        for metric in {row["metric"] for row in rows if not row["difference_low"] < 0 < row["difference_high"]}:
            alarms[metric] += 1
    assert all(0.03 < count / 1500 < 0.065 for count in alarms.values()), alarms


def test_arms_of_the_wrong_size_are_called_out():
    totals = {"conversion": {"a": ab_test.Totals(5200, 10, 10), "b": ab_test.Totals(4800, 10, 10)}}
    found = ab_test.summary(Experiment(name="x", arms="a:none,b:als"), totals, 0, 14 * DAY)
    assert found["sizes_p_value"] == pytest.approx(6.334e-5, rel=1e-3)  # four standard deviations
    assert "do NOT fit" in found["notes"][1] and "too early" not in " ".join(found["notes"])
