"""Outputs of earlier formats must open, whole. Never change a folder in `stored/`: add one for each new format.

Each `format-N` was made by `recsys run` with every model, at its smallest, on `planted(users=60)`. Each `shop-N` is a
run with `rules.repeats=true` and `--users` on a small generated shop.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from planted import lists, planted, table, write

from recsys_spark import api
from recsys_spark.models.neural.backend import keras

STORED = Path(__file__).parents[1] / "stored"


@pytest.mark.parametrize("stored", sorted(STORED.glob("shop-*")), ids=lambda path: path.name)
def test_a_stored_shop_gives_its_stored_lists(stored, spark, tmp_path):
    output = shutil.copytree(stored, tmp_path / "out")
    found = lists(api.load(spark, str(output), {"rules.repeats": True}).recommend(3, "ranker").toPandas())
    before = lists(table(output, "model_recommendations").query("model == 'ranker'"))
    assert sum(before[user] == items for user, items in found.items()) >= 0.97 * len(before) > 50


@pytest.mark.parametrize("stored", sorted(STORED.glob("format-*")), ids=lambda path: path.name)
def test_stored_models_give_their_stored_lists(stored, recsys, tmp_path):
    output = shutil.copytree(stored, tmp_path / "out")
    before = dict(list(table(output, "model_recommendations").groupby("model")))
    assert len(before) >= 15 and len([keras.models.load_model(file) for file in output.glob("models/*/*.keras")]) >= 4
    look_up = [
        sys.executable,
        "-m",
        "recsys_spark",
        "recommend",
        "--user",
        "5",
        "-n",
        "3",
        "--output",
        output,
        "--json",
    ]
    found = json.loads(subprocess.check_output(look_up))  # a new process, which has imported nothing yet
    assert [row["item_id"] for row in found] == lists(table(output))["5"]

    recsys("score", "--ratings", write(tmp_path / "in", *planted(users=60)), "--output", output, "--top-n", 3)
    for model, rows in table(output, "model_recommendations").groupby("model"):
        same = [lists(before[model])[user] == items for user, items in lists(rows).items()]
        assert sum(same) >= 58, model  # another processor may round a near tie the other way
    assert "--items" in recsys("score", "--ratings", tmp_path / "in/ratings.csv", "--output", output, status=2).err
    recsys("rollback", "--output", output)
