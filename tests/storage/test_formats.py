"""Outputs of earlier formats must open, whole. Never change a folder in `stored/`: add one for each new format.

Each was made by `recsys run` with every model, at its smallest, on `planted(users=60)`.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from planted import lists, planted, table, write

from recsys_spark.models.neural.backend import keras


@pytest.mark.parametrize("stored", sorted((Path(__file__).parents[1] / "stored").iterdir()), ids=lambda path: path.name)
def test_stored_models_give_their_stored_lists(stored, recsys, tmp_path):
    output = shutil.copytree(stored, tmp_path / "out")
    before = dict(list(table(output, "model_recommendations").groupby("model")))
    assert len(before) >= 15 and len([keras.models.load_model(file) for file in output.glob("models/*/*.keras")]) == 4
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
