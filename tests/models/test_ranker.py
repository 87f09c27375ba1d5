"""The ranker's parts, and retrievers of the user's choice."""

import json

import numpy as np
import pytest
from planted import lists, manifest, table

from recsys_spark.models.neural import stream
from recsys_spark.models.ranker import conditional_logit
from recsys_spark.scoring.log_linear import MISSING


def test_the_choice_model_recovers_planted_powers(monkeypatch):
    monkeypatch.setattr(conditional_logit, "PENALTY", 1.0)
    random, lists, size = np.random.default_rng(6), 4000, 10
    features = random.lognormal(0, 2, (lists * size, 4)).astype(np.float32)
    features[:, 3] = MISSING
    planted = np.log1p(features[:, :3]) @ [1.5, -1, 0]  # the median of each is 1
    noisy = (planted + random.gumbel(size=len(planted))).reshape(lists, size)
    model, shares = conditional_logit.fit(
        conditional_logit.QueryGroups(features, (noisy == noisy.max(1, keepdims=True)).ravel(), np.full(lists, size))
    )
    np.testing.assert_allclose(model.weights, [1.5, -1, 0, 0], atol=0.07)
    assert shares.tolist() == pytest.approx([0.6, 0.4, 0, 0], abs=0.03)
    beyond, edge = (np.array([[value], [1], [1], [MISSING]], np.float32) for value in (1e30, features[:, 0].max()))
    assert model.predict(beyond) == model.predict(edge)


def test_a_plugin_and_a_network_can_be_its_only_retrievers_and_the_report_names_their_features(recsys, shop, tmp_path):
    settings = (
        "plugins=examples/item_knn.py",
        "ranker.retrievers=item_knn,ncf",
        "ranker.feature_models=most_picked",
        "ncf.epochs=1",
    )
    given = "--output", tmp_path, *(f"--set={each}" for each in settings)
    recsys("run", "--ratings", shop, "--models", "ranker", *given)
    frame, run = table(tmp_path), manifest(tmp_path)
    assert set(frame["source"]) == {"ranker"} and frame["because_item_id"].notna().mean() > 0.8
    assert np.mean(frame["user_id"].astype(int) % 4 == frame["item_id"].astype(int) % 4) > 0.9
    found = recsys("recommend", "--user", 3, *given, "--json").json()
    assert [row["item_id"] for row in found] == lists(frame)["3"]
    trained = json.loads((tmp_path / "models" / run["models"] / "manifest.json").read_text())
    importance = trained["feature_importance"]["ranker"]
    assert "ncf rank" in importance and not any(name.startswith(("ease", "als", "svd")) for name in importance)
    assert np.sum(list(importance.values()), axis=0).tolist() == pytest.approx([1, 1])
    assert "item_knn score" in (tmp_path / "runs" / run["run_id"] / "report.html").read_text()
    assert run["reader"] == stream.reader()


def test_a_ranker_cannot_retrieve_from_itself(recsys, shop, output):
    job = "train", "--ratings", shop, "--output", output, "--models", "ranker", "--set", "ranker.retrievers=ranker"
    assert "cannot be a part of itself" in recsys(*job, status=2).err
