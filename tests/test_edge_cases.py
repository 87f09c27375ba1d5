"""Data that breaks other recommenders, through the default set of models."""

import pandas as pd
import pytest
from planted import lists, table, write

COLUMNS = ["userId", "movieId", "rating", "timestamp"]


@pytest.fixture
def run(recsys, tmp_path):
    def listed(rows, movies=None, columns=COLUMNS, *args):
        ratings = write(tmp_path / "in", pd.DataFrame(rows, columns=columns), movies)
        recsys("run", "--ratings", ratings, "--output", tmp_path / "out", *args)
        return table(tmp_path / "out")

    return listed


def test_users_who_rated_everything_or_all_but_three_with_all_ratings_equal(run):
    rows = [(user, item, 3, 10**9 + item) for user, count in enumerate([20, 17, 2]) for item in range(count)]
    found = lists(run(rows))
    assert "0" not in found and sorted(found["1"]) == ["17", "18", "19"] and len(found["2"]) == 10


def test_one_user_and_a_catalogue_that_lacks_one_item_and_repeats_another(run):
    movies = pd.DataFrame({"movieId": [1, 3, 3], "title": ["One", None, "Three"], "genres": "A", "release.date": 1})
    found = run([(1, 1, 5, 10**9), (1, 2, 1, 10**9 + 1)], movies)
    assert found[["user_id", "item_id", "title"]].to_numpy().tolist() == [["1", "3", "Three"]]


def test_one_item_that_everyone_has_gives_no_lists_and_so_is_not_published(recsys, tmp_path):
    clicks = write(tmp_path / "in", pd.DataFrame([("a", "x"), ("b", "x"), ("b", "x")], columns=COLUMNS[:2]))
    assert "no user can be given a list" in recsys("run", "--ratings", clicks, "--output", tmp_path, status=2).err
    assert not (tmp_path / "current.json").exists()


def test_play_counts_and_uuids(run):
    users = [f"123e4567-e89b-12d3-a456-4266141740{user:02}" for user in range(40)]
    rows = [
        (user, 2**33 + 2 * ((at + step) % 12) + at % 2, 1 + step * 300)
        for at, user in enumerate(users)
        for step in range(8)
    ]
    found = run(rows, None, ["user", "track", "plays"], "--top-n", 2)
    assert [int(item) % 2 for user in users for item in lists(found)[user]] == [0, 0, 1, 1] * 20
