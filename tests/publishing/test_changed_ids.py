"""A night whose export writes its IDs another way."""

import pandas as pd
from planted import lists, planted, table, write

from recsys_spark.storage import erased_users
from recsys_spark.storage.output import Output

RATINGS, MOVIES = planted()
ALS = "--models", "als"


def test_new_ids_and_a_jump_in_items_are_refused(recsys, output, tmp_path):
    more = RATINGS.assign(movieId=RATINGS["movieId"] + 1000)
    rewritten = pd.concat([RATINGS, more]).assign(userId=lambda rows: "c" + rows["userId"].astype(str))
    folder = write(tmp_path / "in", rewritten, pd.concat([MOVIES, MOVIES.assign(movieId=MOVIES["movieId"] + 1000)]))
    err = recsys("score", "--ratings", folder, "--output", output, *ALS, status=3).err
    assert "user IDs: 100.0%" in err and "items with events: 120 to 240" in err and "item IDs" not in err


def test_ids_that_gain_a_decimal_are_the_same_users(recsys, output, tmp_path):
    before, folder = lists(table(output)), write(tmp_path / "in", RATINGS.astype({"userId": float}), MOVIES)
    recsys("score", "--ratings", folder, "--output", output, *ALS)
    assert lists(table(output)) == before


def test_an_erased_user_stays_out_under_either_spelling(spark, tmp_path):
    output = Output(str(tmp_path))
    erased_users.record(output, ["7", "8.0"])
    users = spark.createDataFrame([(each,) for each in ("7", "7.0", "8", "8.0", "70", "7.01")], "user_id string")
    assert [row[0] for row in erased_users.erased(output).without(users).collect()] == ["70", "7.01"]
