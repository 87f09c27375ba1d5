"""Whole runs against the plain Spark ALS script, one after the other, on generated ratings.

python benchmarks/speed_runs.py [large] [untimed] [nights]
python benchmarks/speed_runs.py release RECSYS FOLDER
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.csv
from measure import RECSYS, WORK, by_stage, generated, measure


def plain(file, scratch):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    seconds, peak = measure(
        [sys.executable, Path(__file__).with_name("plain_spark.py"), file, scratch / "peer"], **quiet
    )
    print(f"plain_spark.py: {seconds:.0f} s, peak {peak:.1f} GiB", flush=True)
    return seconds


def against(peer, label, *options):
    print(f"==> {label}: {peer / by_stage([*RECSYS, *options]):.2f}x", flush=True)


def large(scratch):
    """The default run, and `--models als`, on 33 million ratings."""
    file = generated("33m", "--shape", "33m") / "ratings.csv"
    peer = plain(file, scratch)
    against(peer, "default", "run", "--ratings", file, "--output", scratch / "default")
    against(peer, "als", "run", "--ratings", file, "--output", scratch / "als", "--models", "als")


def untimed(scratch):
    """The default run on 7 million ratings with no times."""
    folder = generated("7m", "--users", 70_000, "--movies", 25_000, "--density", 0.004)
    file = scratch / "ratings.csv"
    table = pyarrow.csv.read_csv(folder / "ratings.csv").drop(["timestamp"])
    pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(quoting_header="none"))
    against(plain(file, scratch), "default", "run", "--ratings", file, "--output", scratch / "out")


def nights(scratch, models="als"):
    """A score-only night with 1% more events in a new file, against the first night's preprocessing and scoring."""
    table = pyarrow.csv.read_csv(generated("33m", "--shape", "33m") / "ratings.csv")
    new = table["timestamp"].to_numpy() > np.quantile(table["timestamp"].to_numpy(), 0.99)
    (scratch / "in").mkdir()
    for file, rows in ((scratch / "in/old.csv", ~new), (scratch / "new.csv", new)):
        pyarrow.csv.write_csv(table.filter(rows), file, pyarrow.csv.WriteOptions(quoting_header="none"))
    del table
    job = "--ratings", scratch / "in", "--output", scratch / "out", "--models", models
    first = by_stage([*RECSYS, "preprocess", *job])
    by_stage([*RECSYS, "train", *job, "--set=train.trials=1"])
    first += by_stage([*RECSYS, "score", *job])
    shutil.move(scratch / "new.csv", scratch / "in")
    against(first, "the second night", "score", *job)


def release(scratch):
    """The default run on FOLDER, against that of RECSYS, the command of an earlier release."""
    recsys, folder = sys.argv[2:]
    earlier = by_stage([recsys, "run", "--ratings", folder, "--output", scratch / "earlier"])
    against(earlier, "default", "run", "--ratings", folder, "--output", scratch / "out")


if __name__ == "__main__":
    WORK.mkdir(exist_ok=True)
    for name in ["release"] if "release" in sys.argv else sys.argv[1:] or ("large", "untimed", "nights"):
        print(f"\n{globals()[name].__doc__}", flush=True)
        with tempfile.TemporaryDirectory(dir=WORK) as folder:
            globals()[name](Path(folder))
