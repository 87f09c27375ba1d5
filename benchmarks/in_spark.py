"""Fits in Spark: their lists against the driver's, and `als` against Spark ALS.

python benchmarks/in_spark.py quality EVENTS.csv
python benchmarks/in_spark.py speed SHAPE
"""

import sys
import tempfile
import time
from contextlib import contextmanager

import numpy as np
from measure import WORK, generated
from pyspark.ml.recommendation import ALS

from recsys_spark import config
from recsys_spark.core import session
from recsys_spark.core.threads import CORES
from recsys_spark.dataset import prepare
from recsys_spark.ingest.inputs import find_inputs
from recsys_spark.models import als, factors
from recsys_spark.models.registry import MODELS
from recsys_spark.scoring.vectors import ImplicitFactors
from recsys_spark.scoring.weighting import Weighting
from recsys_spark.storage.output import Output
from recsys_spark.training import experiments

PEER_SWEEPS = 6  # its fewest that reach 99% of its NDCG@10 after ten, by `speed.py spark_als:5m`
PENALTY = 160  # what the search of `als` chooses at 33m


@contextmanager
def context_of(values, output, share):
    """With room on the driver for this share of the events."""
    spark, settings = session.start(), config.build(values)
    dataset = prepare.prepare(spark, settings, output, find_inputs(settings))
    settings = config.build(values | {"train.max_rows": int(share * dataset.counts["events"])})
    with experiments.opened(spark, settings, output, dataset) as experiment:
        yield experiment.context(dataset.slices[1:])


def quality(file, *settings):
    """Validation NDCG@10 with default settings: on the driver, and with room for a twentieth of the events."""
    values, found = {"ratings": file} | config.assignments(list(settings), "a setting"), {}
    with tempfile.TemporaryDirectory() as folder:
        for share in (100, 0.05):
            with context_of(values, Output(folder), share) as context:
                for name in filter(context.supports, ("als", "svd", "ease", "sequence", "graph", "repeat", "content")):
                    found.setdefault(name, []).append(context.ndcg(MODELS[name]().fit(context.data)))
    for name, (whole, in_spark) in found.items():
        print(f"| `{name}` | {whole:.4f} | {in_spark:.4f} | {in_spark / whole:.1%} |")


def speed(shape):
    """Each side starts from cached pairs. Both are judged by folding users in, each with its own penalty."""
    values = {"ratings": str(generated(shape, "--shape", shape) / "ratings.csv"), "split": "random"}
    with context_of(values, Output(str(WORK / "out")), 0.05) as context:
        data = context.data
        events = data.cluster.rows(data.slices, data.cap).selectExpr("user_idx user", "item_idx item", "1.0 rating")
        events.cache().count()
        events.sparkSession.sparkContext.setCheckpointDir(str(WORK / "checkpoints"))
        started = time.perf_counter()
        options = {"numUserBlocks": CORES, "numItemBlocks": CORES, "implicitPrefs": True, "seed": 0}
        model = ALS(rank=64, maxIter=PEER_SWEEPS, regParam=0.05, alpha=5, **options).fit(events)
        theirs, table = time.perf_counter() - started, model.itemFactors.toPandas()
        events.sparkSession.catalog.clearCache()
        items = np.zeros((data.n_items, 64), np.float32)
        items[table["id"]] = np.stack(table["features"])
        prior, spread = als.eigenbasis(items), factors.spread(items, data.counts)
        target = context.ndcg(ImplicitFactors(items, data.known, prior, spread, Weighting(data.scale), 5, 0.05))
        print(f"Spark ALS: NDCG@10 {target:.4f} after {PEER_SWEEPS} sweeps, in {theirs:.0f} s", flush=True)
        for sweeps in range(2, 7):
            started = time.perf_counter()
            scorer = MODELS["als"](sweeps=sweeps, disliked=1, regularization=PENALTY).fit(data)
            ours, value = time.perf_counter() - started, context.ndcg(scorer)
            print(f"als in Spark: {value:.4f} after {sweeps}, in {ours:.0f} s: {theirs / ours:.1f}x", flush=True)
            if value >= target:
                break


if __name__ == "__main__":
    {"quality": quality, "speed": speed}[sys.argv[1]](*sys.argv[2:])
