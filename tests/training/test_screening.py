"""On large data, which a lowered threshold stands in for, a default run leaves out what cannot win or help."""

import json

import numpy as np
import pandas as pd
import pytest
from planted import DAY, START, current, manifest, table, write

from recsys_spark.training import model_set


@pytest.fixture
def run(recsys, tmp_path, monkeypatch):
    """Each user walks along a ring of items, a step a day. Their ratings say nothing."""
    monkeypatch.setattr(model_set, "LARGE", 1000)
    random = np.random.default_rng(0)
    rows = [
        (user, (start + step) % 300, random.integers(3, 6), START + (day + step) * DAY)
        for user, (start, day) in enumerate(random.integers(300, size=(900, 2)) // [1, 10])
        for step in range(20)
    ]
    ratings = write(tmp_path / "in", pd.DataFrame(rows, columns=["user", "item", "rating", "timestamp"]))

    def call(*options):
        recsys("run", "--ratings", ratings, "--output", tmp_path / "out", "--set=split.min_returning_users=9", *options)
        return json.loads(
            (tmp_path / "out/models" / manifest(tmp_path / "out")["models"] / "manifest.json").read_text()
        )

    return call


def test_a_hopeless_model_is_not_trained_or_searched_and_the_report_says_so(run, recsys, tmp_path):
    trained, out = run(), tmp_path / "out"
    assert "fit ncf" not in trained["timings"] and trained["model_settings"]["svd"]["factors"] == 31
    assert set(table(out, "model_recommendations")["model"]) == {trained["champion"], "als", "svd"}
    assert manifest(out)["quality"]["value"] > 0.8
    report = (out / "runs" / current(out)["run_id"] / "report.html").read_text()
    assert "ncf was not trained" in report and "Not searched" in report
    assert recsys("recommend", "--user", 1, "--model", "trending", "--output", out, "--json").json()


def test_named_models_run_whole(run, tmp_path):
    trained = run("--models=svd,ncf,sequence", "--set=ncf.epochs=1")
    assert not trained["notes"] and {"refit svd", "refit ncf"} <= trained["timings"].keys()
    assert set(table(tmp_path / "out", "model_recommendations")["model"]) == {"svd", "ncf", "sequence"}
