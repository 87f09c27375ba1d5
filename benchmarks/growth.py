"""How time and memory grow, on generated data of awkward shapes.

python benchmarks/growth.py [users] [items] [events] [shop] [skew] [jobs]
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from measure import RECSYS, by_stage, generated

FIRST_TIME = 1_300_000_000


def shaped(users, items, ratings):
    return generated(f"{users}x{items}", "--users", users, "--movies", items, "--density", ratings / users / items)


def users(scratch):
    """Scoring 300,000 and then 3,000,000 users with the same default models."""
    by_stage([*RECSYS, "train", "--ratings", shaped(30_000, 20_000, 300_000), "--output", scratch])
    for count in (300_000, 3_000_000):
        by_stage([*RECSYS, "score", "--ratings", shaped(count, 20_000, 10 * count), "--output", scratch, "--force"])


def items(scratch):
    """The default run on a million items."""
    by_stage([*RECSYS, "run", "--ratings", shaped(30_000, 1_000_000, 3_000_000), "--output", scratch])


def events(scratch):
    """`als` and `ease`, fitted in Spark, on 130 million ratings in Parquet."""
    size = "--users", 1_300_000, "--movies", 83_000, "--density", 100 / 83_000
    file = generated("130m", *size, "--format", "parquet") / "ratings.parquet"
    brief = "--set=train.trials=1", "--set=als.sweeps=3"
    by_stage([*RECSYS, "run", "--ratings", file, "--output", scratch, "--models=als,ease", *brief])


def shop(scratch):
    """What the shop's tables add to a run on 33 million generated events."""
    folder = generated("shop-33m", "--shop", "--shape", "33m")
    files = {"--ratings": "events", "--items": "products", "--users": "customers"}
    by_stage(
        [*RECSYS, "run", *(f"{option}={folder / name}.csv" for option, name in files.items()), "--output", scratch]
    )


def skew(scratch):
    """The default run on 1m, plus one user with 500,000 items and one item with 500,000 users."""
    file, random = scratch / "ratings.csv", np.random.default_rng(0)
    many, one = np.arange(500_000) + 1, np.zeros(500_000, int)
    stars, times = random.integers(1, 6, 1_000_000), FIRST_TIME + random.integers(4 * 10**8, size=1_000_000)
    file.write_bytes((generated("1m", "--shape", "1m") / "ratings.csv").read_bytes())
    with file.open("a") as stream:
        np.savetxt(stream, np.c_[np.r_[one, many], np.r_[many, one], stars, times], "%d", ",")
    by_stage([*RECSYS, "run", "--ratings", file, "--output", scratch / "out"])


def jobs(scratch):
    """Spark's own count of the default run's jobs, shuffles and scans of the input."""
    options = {"enabled": "true", "dir": scratch.as_uri(), "compress": "false", "rolling.enabled": "false"}
    (scratch / "spark-defaults.conf").write_text("".join(f"spark.eventLog.{k} {v}\n" for k, v in options.items()))
    command = [*RECSYS, "run", "--ratings", generated("small") / "ratings.csv", "--output", scratch / "out"]
    by_stage(command, env=os.environ | {"SPARK_CONF_DIR": str(scratch)})
    events = [json.loads(line) for line in next(scratch.glob("local-*")).read_text().splitlines()]
    stages = [json.dumps(event) for event in events if event["Event"] == "SparkListenerStageCompleted"]
    print(sum(event["Event"] == "SparkListenerJobStart" for event in events), "jobs")
    for label, sign in (("shuffles", "shuffle.write.bytesWritten"), ("scans of the input", "Scan csv")):
        print(sum(sign in stage for stage in stages), label)


if __name__ == "__main__":
    for name in sys.argv[1:] or ("users", "items", "events", "shop", "skew", "jobs"):
        print(f"\n{globals()[name].__doc__}", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            globals()[name](Path(folder))
