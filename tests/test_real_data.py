"""Quality on real ratings. RECSYS_DATA names a folder that holds ml-latest-small and movietweetings-100k."""

import os
from pathlib import Path

import pandas as pd
import pytest
from planted import table

DATA = Path(os.environ.get("RECSYS_DATA", ""))
pytestmark = pytest.mark.skipif("RECSYS_DATA" not in os.environ, reason="RECSYS_DATA is not set")


def figures(output, metric):
    rows = table(output, "metrics").query("split == 'test' and metric == @metric and k != 5")
    return rows.set_index("model")["value"]


def test_rating_error_on_movielens(recsys, tmp_path):
    limits = {"svd": 0.87, "ncf": 0.88, "nmf": 0.90, "neural_mf": 0.88, "two_tower": 0.91, "bayesian_mf": 0.841}
    recsys(
        "run",
        "--ratings",
        DATA / "ml-latest-small",
        "--output",
        tmp_path,
        "--split",
        "random",
        "--models",
        ",".join(limits),
    )
    assert (figures(tmp_path, "rmse")[list(limits)] <= pd.Series(limits)).all()
    adventures = recsys("recommend", "--profile", "Adventure=5,Fantasy=5", "--output", tmp_path, "--json").json()
    assert {row["source"] for row in adventures} == {"two_tower"}
    assert sum("Adventure" in row["genres"] or "Fantasy" in row["genres"] for row in adventures) >= 7


def test_the_default_run_on_movietweetings(recsys, tmp_path):
    recsys("run", "--ratings", DATA / "movietweetings-100k", "--output", tmp_path)
    found, ndcg = table(tmp_path), figures(tmp_path, "ndcg")
    assert len(found) == 16_554 * 10 and found["item_id"].str.len().eq(7).all() and found["title"].notna().all()
    assert ndcg[found["source"].mode()[0]] > 1.5 * ndcg[["als", "ease"]].max()
    assert {row["source"] for row in recsys("recommend", "--user", "new", "--output", tmp_path, "--json").json()} == {
        "trending"
    }
