"""What a run publishes, and the commands that read it."""

import json

import duckdb
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from planted import RATED_ITEMS, current, lists, planted, table, write

from recsys_spark.storage.output import Output
from recsys_spark.training import saved

COLUMNS = {
    "recommendations": "user_id rank item_id score source because_item_id title genres run_id generated_at rebuy arm",
    "model_recommendations": "model user_id rank item_id score source run_id",
    "similar_items": "item_id rank similar_item_id score source run_id",
    "popular_items": "rank item_id bayesian_average rating_count title genres run_id",
    "bought_together": "item_id rank other_item_id score orders run_id",
    "buy_again": "user_id rank item_id score last_bought_at title run_id",
    "trending_items": "group_by group rank item_id score title run_id",
    "metrics": "model split metric k value low high run_id",
}
RATINGS, MOVIES = planted()
SEEN = set(zip(RATINGS["userId"].astype(str), RATINGS["movieId"].astype(str), strict=True))


@pytest.mark.parametrize("name", COLUMNS)
def test_spark_pandas_and_duckdb_read_the_same_table(spark, output, name):
    path, frame = output / current(output)["tables"][name], table(output, name)
    assert list(frame.columns) == spark.read.parquet(str(path)).columns == COLUMNS[name].split()
    assert len(frame) == spark.read.parquet(str(path)).count() == len(duckdb.read_parquet(f"{path}/*.parquet"))
    assert set(frame["run_id"]) == (set() if name == "buy_again" else {current(output)["run_id"]})  # no repeats


def test_every_user_has_ten_unseen_items_with_titles_and_reasons(published):
    frame = table(published)
    assert frame.groupby("user_id")["rank"].agg(sorted).tolist() == [list(range(1, 11))] * 240
    assert not SEEN & set(zip(frame["user_id"], frame["item_id"], strict=True))
    assert set(zip(frame["user_id"], frame["because_item_id"], strict=True)) <= SEEN
    assert frame["title"].tolist() == MOVIES["title"][frame["item_id"].astype(int)].tolist()
    assert np.mean(frame["user_id"].astype(int) % 4 == frame["item_id"].astype(int) % 4) > 0.9
    file = next((published / current(published)["tables"]["recommendations"]).glob("*.parquet"))
    assert str(pq.read_schema(file).field("generated_at").type) == "timestamp[us, tz=UTC]"
    by_model = table(published, "model_recommendations")
    assert by_model["model"].value_counts().to_dict() == dict.fromkeys(
        ["als", "svd", "ncf", "ease", "popularity"], 2400
    )
    assert lists(by_model[by_model["model"] == "als"]) == lists(frame)


def test_popular_items_are_the_bayesian_averages(published):
    groups = RATINGS.groupby("movieId")["rating"]
    weight = groups.size().quantile(0.9)
    expected = ((groups.sum() + weight * RATINGS["rating"].mean()) / (groups.size() + weight)).nlargest(10)
    found = table(published, "popular_items").sort_values("rank")
    assert found["bayesian_average"].tolist() == pytest.approx(expected.tolist())
    assert found["rating_count"].tolist() == groups.size()[found["item_id"].astype(int)].tolist()


def test_similar_items_cover_the_catalogue_and_unrated_ones_by_content(published, recsys):
    frame = table(published, "similar_items").astype({"item_id": int, "similar_item_id": int})
    assert frame.groupby("item_id").size().to_dict() == dict.fromkeys(MOVIES["movieId"], 10)
    assert (frame["item_id"] != frame["similar_item_id"]).all()
    assert (frame["item_id"] % 4 == frame["similar_item_id"] % 4).mean() > 0.95
    assert (frame["source"] == np.where(frame["item_id"] < RATED_ITEMS, "als", "content")).all()
    found, own = (
        recsys("similar", "--item", 5, "--output", published, "--json").json(),
        frame[frame["item_id"] == 5].sort_values("rank"),
    )
    assert [int(row["item_id"]) for row in found] == own["similar_item_id"].tolist()
    assert [row["distance"] for row in found] == pytest.approx((2 - 2 * own["score"]).tolist(), abs=1e-6)


def test_look_ups_agree_with_the_published_tables(published, recsys):
    def items(*args):
        answer = recsys("recommend", *args, "--output", published, "--json")
        return [row["item_id"] for row in answer.json()], answer.err

    by_model = table(published, "model_recommendations")
    for model, rows in by_model.groupby("model"):
        assert items("--user", 17, "--model", model)[0] == lists(rows)["17"]
    stranger, note = items("--user", "nobody")
    assert len(stranger) == 10 and "unknown" in note
    popular = table(published, "popular_items").sort_values("rank")["item_id"].tolist()
    assert items("--user", "nobody", "--model", "popularity")[0] == popular
    assert {int(item) % 4 for item in items("--liked", "1,5,9", "-n", 3)[0]} == {1}
    drama, note = items("--profile", "drama=5,Horror=1")
    assert {int(item) % 4 for item in drama} == {2} and " within Drama" in note
    history = recsys("history", "--user", 17, "--output", published, "--json").json()
    own = RATINGS[RATINGS["userId"] == 17].sort_values("timestamp", ascending=False)
    assert [(int(row["item_id"]), row["rating"]) for row in history] == list(
        zip(own["movieId"], own["rating"], strict=True)
    )
    assert "<b>Film</b> [red]" in recsys("recommend", "--user", 17, "--output", published).out


@pytest.mark.parametrize("model", ["svd", "ncf"])
def test_predict_answers_every_pair_in_order_on_the_ratings_scale(output, recsys, tmp_path, model):
    pairs = [("1", "1"), ("1", "2"), ("ghost", "1"), ("1", "ghost"), ("ghost", "ghost"), ("1", "1")]
    pd.DataFrame(pairs, columns=["user", "item"]).to_csv(tmp_path / "pairs.csv", index=False)
    recsys(
        "predict",
        "--pairs",
        tmp_path / "pairs.csv",
        "--model",
        model,
        "--to",
        tmp_path / "p.parquet",
        "--output",
        output,
    )
    found = pd.read_parquet(tmp_path / "p.parquet")
    assert list(zip(found["user_id"], found["item_id"], strict=True)) == pairs
    predicted, mean = found["prediction"], RATINGS["rating"].mean()
    of_item = RATINGS.groupby("movieId")["rating"]
    weight = of_item.size().quantile(0.9)
    averages, own = (of_item.sum() + weight * mean) / (of_item.size() + weight), RATINGS[RATINGS["userId"] == 1]
    assert predicted[0] == predicted[5] > 4 and predicted[1] < 2.5  # user 1 loves item 1's genre, and not item 2's
    assert predicted[[2, 4]].tolist() == pytest.approx([averages[1], mean])
    assert predicted[3] == pytest.approx(mean + (own["rating"] - own["movieId"].map(averages)).sum() / (len(own) + 3))


def test_tonights_users_and_items_count_without_a_refit(output, recsys, tmp_path):
    before, later = lists(table(output)), RATINGS["timestamp"].max() + 1
    picks = [
        (0, int(before["0"][0]), 5, later),
        (1, 999, 5, later),
        *((500, item, 5, later) for item in (3, 7, 11)),
        (501, 999, 5, later),
    ]
    ratings = pd.concat([RATINGS, pd.DataFrame(picks, columns=RATINGS.columns)])
    ratings.to_parquet(tmp_path / "ratings.parquet")  # the IDs are now numbers
    recsys("score", "--ratings", tmp_path / "ratings.parquet", "--output", output)
    frame, by_model = table(output), table(output, "model_recommendations")
    assert frame["user_id"].dtype == np.int64 and frame["title"].isna().all()
    assert int(before["0"][0]) not in lists(frame)[0] and lists(frame)[2] == list(map(int, before["2"]))
    assert {item % 4 for item in lists(frame)[500][:5]} == {3}
    assert set(frame["source"][frame["user_id"] == 501]) == {saved.newest_accepted(Output(str(output))).fallback}
    sources = by_model[by_model["model"] == "ncf"].groupby("user_id")["source"].first()
    assert sources[2] == "ncf" and sources[500] not in ("ncf", "popularity")
    live = table(output, "metrics").query("split == 'live' and metric == 'ndcg' and k == 10")
    assert live["value"].tolist() == [0.5]  # user 0 took their first item; user 1 took none


def test_rules_apply_before_the_cut(output, recsys, shop, tmp_path):
    before = lists(table(output))
    (tmp_path / "exclude.csv").write_text(f"user_id,item_id\n0,{before['0'][0]}\n")
    (tmp_path / "block.txt").write_text("8\n9\n")
    rules = "block=4,5", f"block_file={tmp_path}/block.txt", f"exclude_file={tmp_path}/exclude.csv", "where=price > 1.2"
    rules += "max_per_genre=4", "new_item_slots=1"
    recsys("score", "--ratings", shop, "--output", output, *(f"--set=rules.{rule}" for rule in rules))
    frame = table(output)
    assert len(frame) == 2400 and frame.groupby(["user_id", "genres"]).size().max() == 4
    assert before["0"][0] not in lists(frame)["0"]
    assert (frame["source"] == "new_item").tolist() == (frame["rank"] == 10).tolist()
    for name in ("recommendations", "model_recommendations", "popular_items"):
        assert not set(table(output, name)["item_id"]) & set("0124589")
    assert [row["item_id"] for row in recsys("recommend", "--user", 0, "--output", output, "--json").json()] == lists(
        frame
    )["0"]
    assert "blocked" in recsys("rollback", "--output", output, status=3).err


def test_scoring_some_users_never_replaces_the_table(output, recsys, shop, tmp_path):
    before = current(output)
    (tmp_path / "users.csv").write_text("user_id\n3\nghost\n")
    rules = "allow=" + ",".join(map(str, range(3, 128, 4))), "repeats=true", "min_item_ratings=1"
    recsys(
        "score",
        "--ratings",
        shop,
        "--output",
        output,
        "-n",
        50,
        "--set",
        f"score.users_file={tmp_path}/users.csv",
        *(f"--set=rules.{rule}" for rule in rules),
    )
    run = json.loads((output / "status.json").read_text())["run_id"]
    found = lists(pd.read_parquet(output / "runs" / run / "recommendations"))
    assert {user: set(items) for user, items in found.items()} == {
        user: set(map(str, range(3, 120, 4))) for user in ("3", "ghost")
    }
    assert current(output) == before


def test_sampling_narrows_training_only(recsys, tmp_path):
    ratings = RATINGS[(RATINGS["userId"] < 100) | (RATINGS.index % 24 < 6)]
    done = recsys(
        "run",
        "--ratings",
        write(tmp_path, ratings),
        "--output",
        tmp_path / "out",
        "--config",
        "conf/large.toml",
        "--set",
        "train.min_ratings=10",
        "--set",
        "ncf.epochs=1",
    )
    sources = table(tmp_path / "out").astype({"user_id": int}).groupby("user_id")["source"].first()
    assert (
        "the 100 users" in done.err
        and set(sources[:100]) == {"ncf"}
        and set(sources[100:]) == {"als"}
        and len(sources) == 240
    )
