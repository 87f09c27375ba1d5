"""What a run chooses when it is given no options: the split, the search, and the list for new users."""

import numpy as np
import pandas as pd
import pytest
from planted import DAY, START, lists, manifest, planted, returning, table, write

from recsys_spark import config
from recsys_spark.core.interactions import Interactions
from recsys_spark.dataset import prepare
from recsys_spark.dataset.holdout import hold_out
from recsys_spark.ingest.inputs import find_inputs
from recsys_spark.storage.output import Output


@pytest.mark.parametrize(
    ("ratings", "values", "expected"),
    [
        (returning()[0], {"split.min_returning_users": 20}, ("time", 1, False)),
        (returning()[0], {"split.min_returning_users": 100}, ("time", 2, True)),
        (returning()[0], {}, ("time", 4, True)),
        (planted()[0], {}, ("next", 1, False)),
    ],
)
def test_the_split_follows_later_days_unless_hardly_anyone_returns(spark, tmp_path, ratings, values, expected):
    settings = config.build(values | {"ratings": str(write(tmp_path / "in", ratings))})
    dataset = prepare.prepare(spark, settings, Output(str(tmp_path / "out")), find_inputs(settings))
    assert (dataset.split, dataset.validation_folds, dataset.later_visits) == expected
    assert ("Hardly anyone returns" in str(dataset.manifest["split_note"])) == (dataset.split == "next")


def test_a_first_visit_is_history_and_a_later_day_is_the_target():
    times, slices = np.array([0, 5 * DAY, 5 * DAY, 5 * DAY + 60, 6 * DAY, 9 * DAY]), np.array([2, 1, 1, 1, 1, 0])
    users = Interactions(np.arange(2), np.array([0, 2, 6]), np.arange(6), np.ones(6), times, slices)
    assert [each.items.tolist() for each in hold_out(users, (2,), (1,), True, True)] == [[0, 2, 3], [1, 4]]
    assert [each.items.tolist() for each in hold_out(users, (2,), (1,), False, True)] == [[0], [1, 2, 3, 4]]


def test_the_champion_is_the_model_for_later_days_and_new_users_get_what_is_trending(recsys, tmp_path):
    """A first sitting follows one taste. Later days follow the hits of the month. Old classics are rated highest."""
    random, rows = np.random.default_rng(0), []
    for user in range(400):
        day = int(random.integers(300))
        rows += [
            (user, 20 * (user % 5) + item, 5, START + day * DAY + at)
            for at, item in enumerate(random.permutation(20)[:14])
        ]
        if user % 2:
            later = day + int(random.integers(1, 5))
            rows += [(user, 100 + 3 * (later // 60) + at, 4, START + later * DAY + at) for at in range(3)]
    ratings = pd.DataFrame(rows, columns=["userId", "movieId", "rating", "timestamp"])
    common = "--output", tmp_path / "out"
    done = recsys("run", "--ratings", write(tmp_path / "in", ratings), *common, "--models", "ease,trending")
    assert manifest(tmp_path / "out")["champion"] == "trending" and "validation pools" in done.err
    found = recsys("recommend", "--user", "new", *common, "--json").json()
    assert {"112", "113", "114"} <= {row["item_id"] for row in found}
    assert table(tmp_path / "out", "popular_items")["item_id"].astype(int).max() < 100

    done = recsys("score", "--ratings", tmp_path / "in", *common, "--set", "champion=ease", "--force")
    assert "The baseline trending beats ease" in done.out
    report = next((tmp_path / "out/runs").glob(f"{manifest(tmp_path / 'out')['run_id']}/report.html"))
    assert "The baseline trending beats ease" in report.read_text()


def test_the_small_config_says_that_a_baseline_beats_its_network(recsys, shop, tmp_path):
    done = recsys(
        "train", "--config", "conf/small.toml", "--set", "ncf.epochs=2", "--ratings", shop, "--output", tmp_path
    )
    assert "The baseline als beats ncf" in done.out


def test_of_equal_scores_the_most_picked_comes_first(recsys, tmp_path):
    rows = [(user, item, 1) for item in range(12) for user in range(item + 1)] + [(99, 0, 1)]
    ratings = write(tmp_path / "in", pd.DataFrame(rows, columns=["user", "item", "rating"]))
    recsys("run", "--ratings", ratings, "--output", tmp_path / "out", "--models", "popularity", "-n", 3)
    assert table(tmp_path / "out", "popular_items")["item_id"].tolist() == ["11", "10", "9"]
    assert lists(table(tmp_path / "out"))["99"] == ["11", "10", "9"]
