"""`make package-test`: the main job from a wheel, outside the checkout, on the newest stack and on Petastorm's.

RECSYS_PETASTORM_PYTHON names a Python that Petastorm runs on. By default it is `python3.11`.
"""

import os
import subprocess
import sys
import sysconfig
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


def install(folder, python, *arguments):
    subprocess.run([python, "-m", "venv", folder / "env"], check=True)
    subprocess.run([folder / "env/bin/pip", "install", "--quiet", "--no-compile", *arguments], check=True, cwd=folder)


def run(folder):
    job = "--ratings", write(folder / "data", *planted()), "--output", "out", "--models", "ease,ncf,sasrec,ranker"
    job += "--set=ncf.epochs=2", "--set=sasrec.epochs=1", "--set=train.trials=1", "--set=ranker.lessons=1"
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


def test_a_wheel_from_the_git_url_runs_on_the_newest_stack_and_with_petastorm_on_the_oldest(tmp_path):
    url = f"git+file://localhost{ROOT}"  # older pips want a host
    subprocess.run([sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", tmp_path, url], check=True)
    wheel, new, old = next(tmp_path.glob("*.whl")), tmp_path / "new", tmp_path / "old"
    # The newest libraries are those that `make install` has just resolved, so they are borrowed.
    install(new, sys.executable, "--no-deps", wheel)
    (next(new.glob("env/lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python = os.environ.get("RECSYS_PETASTORM_PYTHON", "python3.11")
    install(old, python, f"{wheel}[petastorm]", "pyspark==3.5.*", "pytest")
    (newest, new_lists), (oldest, old_lists) = run(new), run(old)
    readers = (
        "-m",
        "pytest",
        "--quiet",
        "-p",
        "no:cacheprovider",
        ROOT / "tests/models/test_models.py",
        "-k",
        "petastorm",
    )
    environment = os.environ | {"PYSPARK_PYTHON": str(old / "env/bin/python")}
    found = subprocess.check_output([old / "env/bin/python", *readers], cwd=old, env=environment, text=True)
    assert "4 passed" in found and "skipped" not in found
    assert (newest["reader"], oldest["reader"]) == ("pyarrow", "petastorm") and "petastorm" not in newest["libraries"]
    assert (
        version(newest, "spark") >= (4, 1)
        and version(newest, "numpy") >= (2, 0)
        and version(newest, "pyarrow") > (14, 0)
    )
    assert version(oldest, "spark") == (3, 5)
    assert len(new_lists) == 240 and np.mean([new_lists[user] == old_lists[user] for user in new_lists]) > 0.97
