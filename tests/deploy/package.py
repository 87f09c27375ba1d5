"""`make package-test`: the main job from clean environments outside the checkout, on the newest and the oldest stack.

RECSYS_NEWEST_PYTHON names the Python for the newest stack. By default it is the one that runs this test.
"""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from planted import lists, manifest, planted, table, write

ROOT = Path(__file__).parents[2]
ORDERS = """customer,sku,title,action,quantity,price,invoice,date,country
1.0,a,Tea,purchase,1,2.5,A,13/01/2024,UK
1.0,b,Mug,purchase,2,4,A,13/01/2024,UK
1.0,a,Tea,purchase,1,2.5,B,13/02/2024,UK
1.0,b,Mug,purchase,-2,4,C,14/02/2024,UK
2.0,b,Mug,view,,4,,15/02/2024,DE
,a,Tea,purchase,1,2.5,D,16/02/2024,UK
"""


def install_and_run(folder, python, *requirements):
    subprocess.run([python, "-m", "venv", folder / "env"], check=True)
    subprocess.run(
        [folder / "env/bin/pip", "install", "--quiet", "--no-compile", *requirements], check=True, cwd=folder
    )
    job = "--ratings", write(folder / "data", *planted()), "--output", "out", "--set", "ncf.epochs=2"
    environment = os.environ | {"PYSPARK_PYTHON": str(folder / "env/bin/python")}
    subprocess.run([folder / "env/bin/recsys", "run", *job], check=True, cwd=folder, env=environment)
    subprocess.run([folder / "env/bin/recsys", "recommend", "--user", "1", "--output", "out"], check=True, cwd=folder)
    (folder / "orders.csv").write_text(ORDERS)
    shop = "--ratings", "orders.csv", "--output", "shop", "--models", "repeat", "--set", "rules.repeats=true", "-n", "1"
    subprocess.run([folder / "env/bin/recsys", "run", *shop], check=True, cwd=folder, env=environment)
    assert table(folder / "shop").set_index("user_id")["title"].to_dict() == {"1.0": "Tea", "2.0": "Mug"}
    by_model = table(folder / "out", "model_recommendations")
    return manifest(folder / "out"), lists(by_model[by_model["model"] == "ease"])


def version(run, library):
    return tuple(map(int, run["libraries"][library].split(".")[:2]))


def test_a_wheel_runs_on_the_newest_stack_and_a_git_url_with_petastorm_on_the_oldest(tmp_path):
    subprocess.run([sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", tmp_path, ROOT], check=True)
    python, with_petastorm = (
        os.environ.get("RECSYS_NEWEST_PYTHON", sys.executable),
        f"recsys-spark[petastorm] @ git+file://localhost{ROOT}",  # older pips want a host
    )
    with ThreadPoolExecutor(2) as pool:
        wheel = pool.submit(install_and_run, tmp_path / "wheel", python, next(tmp_path.glob("*.whl")))
        git = pool.submit(install_and_run, tmp_path / "git", sys.executable, with_petastorm, "pyspark==3.5.*")
    (newest, new_lists), (oldest, old_lists) = wheel.result(), git.result()
    assert (newest["reader"], oldest["reader"]) == ("pyarrow", "petastorm") and "petastorm" not in newest["libraries"]
    assert (
        version(newest, "spark") >= (4, 1)
        and version(newest, "numpy") >= (2, 0)
        and version(newest, "pyarrow") > (14, 0)
    )
    assert version(oldest, "spark") == (3, 5)
    assert len(new_lists) == 240 and np.mean([new_lists[user] == old_lists[user] for user in new_lists]) > 0.97
