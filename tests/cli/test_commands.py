"""The commands that study the data, and bad settings."""

import json
import tomllib

import pandas as pd
import pytest
from planted import manifest


def test_describe_evaluate_and_tune(recsys, shop, output):
    common = "--ratings", shop, "--output", output
    described = recsys("describe", *common).out
    assert "5,760" in described and "80.000% of the matrix is empty" in described

    recsys("evaluate", *common, "--models", "svd,ease,popularity", "--folds", 3)
    found = (
        pd.read_parquet(max((output / "reports").iterdir()) / "metrics")
        .set_index(["metric", "k", "model"])
        .sort_index()
    )
    assert found.loc["rmse"].droplevel(0).loc["svd", "high"] < found.loc["rmse"].droplevel(0).loc["popularity", "low"]
    assert found.loc[("ndcg", 10, "ease"), "low"] > 3 * found.loc[("ndcg", 10, "popularity"), "high"]

    recsys("evaluate", *common, "--models", "sequence,popularity", "--sampled")
    found = pd.read_parquet(max((output / "reports").iterdir()) / "metrics").query("metric == 'sampled_hit_rate'")
    assert found.set_index("model")["value"].round(0).to_dict() == {"sequence": 1, "popularity": 0}

    recsys("tune", *common, "--models", "svd,nmf", "--grid", "factors=1,8", "--to", output / "best.toml")
    best = tomllib.loads((output / "best.toml").read_text())
    assert best["svd"] == best["nmf"] == {"factors": 8}
    assert len(pd.read_parquet(max((output / "reports").iterdir()) / "trials")) == 4
    recsys("train", "--config", output / "best.toml")
    assert (
        json.loads((max((output / "models").iterdir()) / "manifest.json").read_text())["model_settings"]["svd"][
            "factors"
        ]
        == 8
    )

    recsys("tune", *common, "--models", "ease", "--trials", 6)
    assert 2 <= len(pd.read_parquet(max((output / "reports").iterdir()) / "trials")) <= 6


def test_models_too_large_to_broadcast_are_refused_before_any_fit_parts_and_all(recsys, shop, output):
    big = ["--set", "als.factors=1024", "--set", "train.max_model_mb=1"]  # 128 items by 2,048 floats
    err = recsys("train", "--ratings", shop, "--output", output, "--models", "ranker,als", *big, status=2).err
    assert "train.max_model_mb" in err and "fit " not in err


def test_generate_has_the_stated_shape_and_repeats(recsys, tmp_path):
    recsys("generate", "--output", tmp_path / "a")
    recsys("generate", "--output", tmp_path / "b", "--format", "parquet")
    ratings = pd.read_csv(tmp_path / "a/ratings.csv")
    assert len(ratings.drop_duplicates(["userId", "movieId"])) == len(ratings) == 200 * 50 * 0.15
    assert ratings["userId"].nunique() == 200 and set(ratings["rating"]) == {1, 2, 3, 4, 5}
    assert (pd.read_parquet(tmp_path / "b/ratings.parquet").to_numpy() == ratings.to_numpy()).all()
    assert pd.read_csv(tmp_path / "a/movies.csv").shape == (50, 4)
    assert "already" in recsys("generate", "--output", tmp_path / "a", status=2).err


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["run", "--ratings", "nowhere.csv"], "nowhere.csv: no such file"),
        (["run"], "pass --ratings"),
        (["run", "--set", "als.factrs=3"], 'did you mean "als.factors"'),
        (["run", "--set", "min_ratings=3"], 'did you mean "train.min_ratings"'),
        (["run", "--set", "als.factors=many"], 'als.factors = "many"'),
        (["run", "--top-n", "1001"], "less than or equal to 1000"),
        (["run", "--models", "easy"], 'did you mean "ease"'),
        (["recommend", "--user", "1", "--model", "nmf"], "was not trained"),
        (["similar", "--item", "ghost"], 'no item "ghost"'),
        (["rollback"], "none to go back to"),
    ],
)
def test_bad_settings_exit_2_with_one_line_and_publish_nothing(recsys, output, args, message):
    before = manifest(output)
    err = recsys(*args, "--output", output, status=2).err
    assert message in err and len(err.splitlines()) == 1 and manifest(output) == before
