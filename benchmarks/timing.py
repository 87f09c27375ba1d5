"""What the speed benchmarks share: their data, timing a piece of work, and printing a row."""

import argparse
import threading
import time
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import numpy as np
import psutil
from measure import WORK, generated

from recsys_spark import config
from recsys_spark.core import session
from recsys_spark.dataset import prepare
from recsys_spark.ingest.inputs import find_inputs
from recsys_spark.storage.output import Output
from recsys_spark.training import experiments

HERE = Path(__file__).parent
REAL = "ml-latest-small", "movietweetings-100k"
cleanup = ExitStack()
options = argparse.Namespace(data=None, repeats=3)  # speed.py fills this in


def ratings_of(data):
    if data in REAL:
        return next(Path(options.data, data).glob("ratings.*"))
    return generated(data, "--shape", data) / "ratings.csv"


@cache
def experiment_of(data, min_ratings=1):
    values = {"ratings": str(ratings_of(data)), "split": "random", "train.min_ratings": min_ratings}
    spark, settings, output = session.start(), config.build(values), Output(str(WORK / "out"))
    dataset = prepare.prepare(spark, settings, output, find_inputs(settings))
    return cleanup.enter_context(experiments.opened(spark, settings, output, dataset))


def timed(work, repeats=None):
    """The result, and (seconds, GiB added to this process at the peak)."""
    seconds, sizes, done = [], [psutil.Process().memory_info().rss], threading.Event()

    def watch():
        while not done.wait(0.05):
            sizes.append(psutil.Process().memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    for _ in range(repeats or options.repeats):
        started = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - started)
    done.set()
    return result, (np.median(seconds), (max(*sizes, psutil.Process().memory_info().rss) - sizes[0]) / 2**30)


def report(work, data, peer, theirs, ours, quality=""):
    cells = [
        f"{seconds:,.{2 if seconds < 10 else 0}f} s" + (f", {peak:.2f} GiB" if peak is not None else "")
        for seconds, peak in (theirs, ours)
    ]
    print(
        f"| {work} | {data} | {peer} | {cells[0]} | {cells[1]} | {theirs[0] / ours[0]:,.1f}x | {quality} |", flush=True
    )


def fewest_sweeps(error_after, target, tried):
    """The first number of sweeps whose error is no worse than the peer's, or else the last."""
    for sweeps in tried:
        if (error := error_after(sweeps)) <= target:
            break
    return sweeps, error


@cache
def sgemm_rate():
    square = np.ones((3000, 3000), np.float32)
    return 2e-9 * 3000**3 / timed(lambda: square @ square, 5)[1][0]
