"""`als`, the top-N kernel and the scoring job, against implicit and Spark ALS."""

import json
import subprocess
import sys
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
from measure import RECSYS, WORK, measure
from pyspark.ml.recommendation import ALS
from threadpoolctl import threadpool_limits
from timing import HERE, experiment_of, fewest_sweeps, ratings_of, report, sgemm_rate, timed

from recsys_spark import config
from recsys_spark.batch.scoring_run import ScoringRun
from recsys_spark.core import session
from recsys_spark.core.threads import CORES, thread_map
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.kernels import topn
from recsys_spark.models.registry import MODELS
from recsys_spark.scoring.lists import BATCH_USERS
from recsys_spark.scoring.scorer import Batch
from recsys_spark.storage import erased_users
from recsys_spark.storage.output import Output
from recsys_spark.training import saved

SWEEPS, EVALUATED_USERS = 10, 5000


def held_out_ndcg(data):
    """The training events, and a function from users' and items' vectors to NDCG@10 on a random tenth."""
    loaded = experiment_of(data).loaded
    training, held = loaded.of(loaded.dataset.slices[1:]), loaded.users.in_slices((0,))
    held = held.where(training.scale.liked(held.values))
    users = np.random.default_rng(0).permutation(np.flatnonzero(held.counts * training.rows.counts))[:EVALUATED_USERS]
    seen, relevant = (
        each.take(users).matrix(np.ones(each.counts[users].sum(), bool), training.n_items)
        for each in (training.rows, held)
    )
    discounts = 1 / np.log2(np.arange(2, 12))

    def ndcg(user_vectors, item_vectors):
        gains = []
        for some in np.array_split(np.arange(len(users)), 20):
            scores = user_vectors[users[some]] @ item_vectors.T
            scores[seen[some].nonzero()] = -np.inf
            top = np.argpartition(-scores, 10, axis=1)[:, :10]
            top = np.take_along_axis(top, np.argsort(-np.take_along_axis(scores, top, 1), axis=1), 1)
            gains.append(np.take_along_axis(relevant[some].toarray(), top, 1) @ discounts)
        return np.mean(np.concatenate(gains) / np.cumsum(discounts)[np.minimum(held.counts[users], 10) - 1])

    return training, ndcg


def to_the_same_quality(data, peer, their_fit, repeats=None, vectors=lambda fit: fit):
    """Each side is timed at its fewest sweeps that reach 99% of what the weaker side reaches in ten."""
    training, ndcg = held_out_ndcg(data)

    def our_fit(sweeps):
        with MODELS["als"](sweeps=sweeps, regularization=40, confidence=5, disliked=1).factorised(training) as fit:
            return fit[0].only.vectors, fit[1]

    @cache
    def quality(fit, sweeps):
        result = fit(sweeps)
        return ndcg(*(vectors(result) if fit is their_fit else result))

    target, costs, notes = 0.99 * min(quality(fit, SWEEPS) for fit in (their_fit, our_fit)), [], []
    for fit, times in ((their_fit, repeats), (our_fit, None)):
        sweeps, error = fewest_sweeps(lambda n, fit=fit: -quality(fit, n), -target, range(1, SWEEPS + 1))
        costs.append(timed(partial(fit, sweeps), times)[1])
        notes.append(f"{-error:.4f} after {sweeps} sweeps ({quality(fit, SWEEPS):.4f} after ten)")
    report("`als` fit", data, peer, *costs, "NDCG@10 " + "; ours ".join(notes))


def implicit_fit(matrix, sweeps):
    from implicit.cpu.als import AlternatingLeastSquares

    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(64, 40, iterations=sweeps, num_threads=CORES, random_state=0)
        model.fit(matrix, show_progress=False)
    return model


def confidences(events, n_items):
    return events.matrix(np.full(len(events.items), 6, np.float32), n_items)


def als(data):
    training = held_out_ndcg(data)[0]
    fit = partial(implicit_fit, confidences(training.rows, training.n_items))
    to_the_same_quality(data, "implicit", fit, vectors=lambda model: (model.user_factors, model.item_factors))


def spark_als(data):
    """With the settings of plain_spark.py, from events that are cached already."""
    training = held_out_ndcg(data)[0]
    events = (
        training.cluster.rows(training.slices, training.cap)
        .selectExpr("user_idx user", "item_idx item", "1.0 rating")
        .cache()
    )
    events.count()
    events.sparkSession.sparkContext.setCheckpointDir(str(WORK / "checkpoints"))

    def fit(sweeps):
        return ALS(
            rank=64,
            maxIter=sweeps,
            regParam=0.05,
            implicitPrefs=True,
            alpha=5,
            numUserBlocks=CORES,
            numItemBlocks=CORES,
            seed=0,
        ).fit(events)

    def vectors(model):
        for factors, size in ((model.userFactors, len(training.rows)), (model.itemFactors, training.n_items)):
            table, out = factors.toPandas(), np.zeros((size, model.rank), np.float32)
            out[table["id"]] = np.stack(table["features"])
            yield out

    to_the_same_quality(data, "Spark ALS", fit, 1, vectors)


def top_n(data):
    loaded = experiment_of(data).loaded
    rows, matrix = loaded.users, confidences(loaded.users, loaded.dataset.counts["items"])
    model = implicit_fit(matrix, SWEEPS)
    users, fitted = model.user_factors, model.item_factors
    level = np.random.default_rng(0).standard_normal(fitted.shape, np.float32)
    for label, items in (("", fitted), (", equal norms", level / np.linalg.norm(level, axis=1, keepdims=True))):
        model.item_factors = items
        for n in (10, 100):

            def ours(items=items, n=n):
                index = topn.ByNorm.of(items, np.ones(len(items), bool))

                def piece(start):
                    span = slice(start, start + 4 * BATCH_USERS)
                    batch = Batch(range(len(users))[span], None, (rows.indptr[start : span.stop + 1], rows.items))
                    return topn.of_vectors(batch, users[span], index, n)[1]

                return np.concatenate(thread_map(piece, range(0, len(users), 4 * BATCH_USERS)))

            runs = []
            for blas in (1, CORES):  # whichever suits implicit
                with threadpool_limits(blas, "blas"):
                    runs.append(timed(lambda n=n: model.recommend(np.arange(len(users)), matrix, n)[1], 1))
            (expected, theirs), (found, cost) = min(runs, key=lambda run: run[1]), timed(ours)
            same = np.isclose(found, expected, atol=1e-4).mean()
            speed = f"; {2e-9 * users.size * len(items) / cost[0] / sgemm_rate():.0%} of `sgemm`" if label else ""
            report(f"top-{n} kernel{label}", data, "implicit", theirs, cost, f"{same:.2%} of scores equal{speed}")


def spark(data):
    """One run of the plain script gives the peer's figure for the scoring job and the whole process."""
    file, quiet = ratings_of(data), {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        whole = measure([sys.executable, HERE / "plain_spark.py", file, folder], **quiet)
        seconds = json.loads(Path(folder, "seconds.json").read_text())
        ours = measure([*RECSYS, "run", "--ratings", file, "--output", f"{folder}/out", "--models", "als"], **quiet)
        report(
            "`recsys run --models als`", data, "PySpark script", whole, ours, "ours also tunes, evaluates and checks"
        )

        output, settings = Output(f"{folder}/out"), config.build({})
        models = saved.required(output)
        dataset = Dataset(output.open("datasets", models.manifest["dataset"]))

        def score():
            scoring = ScoringRun(
                session.start(), settings, dataset, models, output.begin("scratch"), erased_users.erased(output)
            )
            scoring.flattened(scoring.lists()).write.parquet(f"{folder}/ours", mode="overwrite")

        report(
            "scoring job",
            data,
            "`recommendForAllUsers`",
            (seconds["recommend"], None),
            (timed(score)[1][0], None),
            "ours leaves out seen items",
        )
