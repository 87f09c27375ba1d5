"""`make package-test`: the main job from a clean environment outside the checkout, on Spark 4.0 and on 3.5."""

import subprocess
import sys
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from planted import lists, manifest, planted, table, write

ROOT = Path(__file__).parents[2]


def install_and_run(folder, *requirements):
    venv.create(folder / "env", with_pip=True)
    subprocess.run(
        [folder / "env/bin/pip", "install", "--quiet", "--no-compile", *requirements], check=True, cwd=folder
    )
    job = (
        "--ratings",
        write(folder / "data", *planted()),
        "--output",
        "out",
        "--models",
        "als,ncf",
        "--set",
        "ncf.epochs=2",
    )
    subprocess.run([folder / "env/bin/recsys", "run", *job], check=True, cwd=folder)
    return manifest(folder / "out")["libraries"]["spark"][:3], lists(table(folder / "out"))


def test_a_wheel_and_a_git_url_each_run_the_main_job(tmp_path):
    subprocess.run([sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", tmp_path, ROOT], check=True)
    with ThreadPoolExecutor(2) as pool:
        wheel = pool.submit(install_and_run, tmp_path / "wheel", next(tmp_path.glob("*.whl")))
        git = pool.submit(install_and_run, tmp_path / "git", f"git+{ROOT.as_uri()}", "pyspark==3.5.*")
    assert (wheel.result()[0], git.result()[0]) == ("4.0", "3.5")
    assert len(wheel.result()[1]) == 240 and wheel.result()[1] == git.result()[1]
