"""The product and its peers side by side. Prints a Markdown table.

python benchmarks/speed.py [--data FOLDER] [--repeats 3] [WORK:DATA ...]

WORK is a function below. DATA is a shape of `recsys generate` (1m, 5m, 10m, 33m), or a real set in --data.
A time is the median of the repeats. Memory is the most that the work added to this process; for a whole command,
it is the peak of all its processes together.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from measure import RECSYS, WORK, generated, measure
from scipy import sparse
from threadpoolctl import threadpool_limits

from recsys_spark import config, session
from recsys_spark.data import prepare
from recsys_spark.evaluation import workshop
from recsys_spark.models.registry import MODELS
from recsys_spark.scoring import topn
from recsys_spark.scoring.lists import BATCH_USERS
from recsys_spark.scoring.night import Night
from recsys_spark.scoring.scorer import Batch
from recsys_spark.store import models as saved
from recsys_spark.store.output import Output
from recsys_spark.threads import CORES, thread_map

HERE = Path(__file__).parent
REAL = "ml-latest-small", "movietweetings-100k"
EVERYTHING = [
    *(f"{work}:{data}" for work in ("svd", "nmf", "bayesian_mf") for data in (*REAL, "1m")),
    *(
        "als:1m",
        "als:10m",
        "als:33m",
        "top_n:10m",
        "ncf_error:1m",
        *(f"shortlist:{data}" for data in REAL),
        "ncf:33m",
        "spark:5m",
        "spark:10m",
        "spark:33m",
    ),
]
cleanup = ExitStack()


def ratings_of(data):
    if data in REAL:
        return next(Path(args.data, data).glob("ratings.*"))
    return generated(data, "--shape", data) / "ratings.csv"


@cache
def shop_of(data, min_ratings=1):
    values = {"ratings": str(ratings_of(data)), "split": "random", "train.min_ratings": min_ratings}
    spark, settings, output = session.start(), config.build(values), Output(str(WORK / "out"))
    dataset = prepare.prepare(spark, settings, output, prepare.sources(settings))
    return cleanup.enter_context(workshop.opened(spark, settings, output, dataset))


def timed(work, repeats=None):
    """The result, and (seconds, GiB added to this process at the peak)."""
    seconds, sizes, done = [], [psutil.Process().memory_info().rss], threading.Event()

    def watch():
        while not done.wait(0.05):
            sizes.append(psutil.Process().memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    for _ in range(repeats or args.repeats):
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


def als_loss(rows, users, items, penalty, alpha=5):
    """Hu, Koren and Volinsky's loss for each row of the data."""
    dots = topn.pair_dots(users, rows.owners(), items, rows.items).astype(np.float64)
    everywhere = np.sum((users.T @ users).astype(np.float64) * (items.T @ items))
    observed = np.sum((1 + alpha) * (1 - dots) ** 2 - dots**2)
    return (everywhere + observed + penalty * (np.square(users).sum() + np.square(items).sum())) / len(dots)


def our_als(data, target, penalty, judged_penalty):
    shop = shop_of(data)
    training = shop.corpus.of(shop.corpus.dataset.slices)

    def fit(sweeps):
        return MODELS["als"](sweeps=sweeps, regularization=penalty, confidence=5, disliked=1).factorise(training)

    sweeps, loss = fewest_sweeps(lambda n: als_loss(training.rows, *fit(n), judged_penalty), target, range(2, 16))
    return timed(lambda: fit(sweeps))[1], f"loss {target:.4f}; ours {loss:.4f} after {sweeps} sweeps"


@cache
def implicit_fit(data):
    from implicit.cpu.als import AlternatingLeastSquares

    rows = shop_of(data).corpus.users
    matrix = rows.matrix(np.full(len(rows.items), 6, np.float32), shop_of(data).corpus.dataset.counts["items"])

    def fit():
        model = AlternatingLeastSquares(64, 40, iterations=10, num_threads=CORES, random_state=0)
        model.fit(matrix, show_progress=False)
        return model

    with threadpool_limits(1, "blas"):
        return rows, matrix, *timed(fit)


def als(data):
    rows, _, model, theirs = implicit_fit(data)
    report(
        "`als` fit",
        data,
        "implicit",
        theirs,
        *our_als(data, als_loss(rows, model.user_factors, model.item_factors, 40), 40, 40),
    )


def top_n(data):
    rows, matrix, model, _ = implicit_fit(data)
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
    model.item_factors = fitted


@cache
def sgemm_rate():
    square = np.ones((3000, 3000), np.float32)
    return 2e-9 * 3000**3 / timed(lambda: square @ square, 5)[1][0]


def spark(data):
    """One run of the plain script gives the peer's figure for the fit, the scoring job and the whole process."""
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
        dataset = prepare.Dataset(output.open("datasets", models.manifest["dataset"]))

        def score():
            night = Night(session.start(), settings, dataset, models, output.begin("scratch"))
            night.flattened(night.lists()).write.parquet(f"{folder}/ours", mode="overwrite")

        report(
            "scoring job",
            data,
            "`recommendForAllUsers`",
            (seconds["recommend"], None),
            (timed(score)[1][0], None),
            "ours leaves out seen items",
        )

        shop, sides = shop_of(data), []
        known = (
            shop.corpus.dataset.user_ids(shop.corpus.users.user_idx)["user_id"],
            shop.corpus.dataset.catalogue["item_id"],
        )
        for side, ids in zip(("users", "items"), known, strict=True):
            sides.append(
                np.stack(pd.read_parquet(f"{folder}/{side}").set_index("id")["features"][ids.to_numpy().astype(int)])
            )
        # Spark scales its penalty by each row's count, so the two are compared on the loss without any penalty.
        target = als_loss(shop.corpus.users, *sides, 0)
        report("`als` fit", data, "Spark ALS", (seconds["fit"], None), *our_als(data, target, 5, 0))


def held_out(data):
    """Training rows, a judge on a random fifth, and both as frames."""
    shop = shop_of(data)
    slices = shop.corpus.dataset.slices
    training, judge = shop.corpus.of(slices[2:]), shop.judge(slices[2:], slices[:2])
    frames = (
        pd.DataFrame({"u": r.user_idx[r.owners()], "i": r.items, "r": r.values}) for r in (training.rows, judge.truth)
    )
    return training, judge, *frames


def rating_fit(name, data, peer, theirs, predictions, tried):
    training, judge, _, test = held_out(data)
    target = np.sqrt(np.mean((np.clip(predictions, training.scale.low, training.scale.high) - test["r"]) ** 2))
    model = MODELS[name]().settle(shop_of(data).bench(training.slices))  # on a part of the training rows
    sweeps, error = fewest_sweeps(lambda n: -judge.merit(model.but(sweeps=n).fit(training), "rmse"), target, tried)
    default = -judge.merit(model.fit(training), "rmse")
    quality = f"RMSE {target:.4f}; ours {error:.4f} after {sweeps} sweeps, {default:.4f} by default"
    report(f"`{name}` fit", data, peer, theirs, timed(lambda: model.but(sweeps=sweeps).fit(training))[1], quality)


def surprise_fit(name, data, peer, make):
    import surprise

    training, _, train, test = held_out(data)
    reader = surprise.Reader(rating_scale=(training.scale.low, training.scale.high))
    rows = surprise.Dataset.load_from_df(train, reader).build_full_trainset()
    model, theirs = timed(lambda: make(surprise).fit(rows), None if data in REAL else 1)
    predictions = [model.predict(u, i).est for u, i in zip(test["u"], test["i"], strict=True)]
    rating_fit(name, data, peer, theirs, predictions, (2, 3, 5, 7, 10))


def svd(data):
    surprise_fit("svd", data, "Surprise", lambda surprise: surprise.SVD(random_state=0))
    tuned = (
        {"n_epochs": 60, "lr_all": 0.01, "reg_all": 0.1}
        if data != "1m"
        else {"n_factors": 30, "n_epochs": 40, "lr_all": 0.01, "reg_all": 0.05}
    )
    if data == REAL[1]:
        tuned = {"n_factors": 20, "n_epochs": 30, "reg_all": 0.1}
    surprise_fit("svd", data, "Surprise, tuned", lambda surprise: surprise.SVD(random_state=0, **tuned))


def nmf(data):
    surprise_fit("nmf", data, "Surprise", lambda surprise: surprise.NMF(random_state=0))


def bayesian_mf(data):
    import myfm

    _, _, train, test = held_out(data)
    n_users, n_items = (max(train[c].max(), test[c].max()) + 1 for c in "ui")

    def one_hot(rows):
        columns = np.c_[rows["u"], n_users + rows["i"]].ravel()
        return sparse.csr_matrix(
            (np.ones(len(columns)), columns, np.arange(0, len(columns) + 1, 2)), (len(rows), n_users + n_items)
        )

    def fit():
        model = myfm.MyFMRegressor(rank=16, random_seed=0)
        model.fit(one_hot(train), train["r"], n_iter=200, n_kept_samples=190, group_shapes=[n_users, n_items])
        return model

    model, theirs = timed(fit, 1)
    rating_fit("bayesian_mf", data, "myFM", theirs, model.predict(one_hot(test)), (5, 10, 20, 40, 80))


def large_ncf(**changes):
    return config.build(config.read_toml(str(HERE.parent / "conf/large.toml"))).model("ncf").but(**changes)


def notebook_ncf(shop, training):
    """The same network as it is usually written: `model.fit`, dense Adam, an L2 layer penalty and a `Sequence`."""
    from recsys_spark.models.neural.backend import keras

    counts, rows = shop.corpus.dataset.counts, training.rows
    inputs = [keras.Input((), dtype="int32") for _ in range(2)]
    sides = [
        keras.layers.Embedding(counts[side], 128, embeddings_regularizer=keras.regularizers.L2(1e-6))(each)
        for side, each in zip(("users", "items"), inputs, strict=True)
    ]
    x = keras.layers.Concatenate()(sides)
    for width in large_ncf().layers:
        x = keras.layers.Dense(width, "relu")(x)
    model = keras.Model(inputs, keras.layers.Dense(1, "sigmoid")(x))
    model.compile("adam", "mse")
    users, order = rows.user_idx[rows.owners()].astype(np.int32), np.random.default_rng(0).permutation(len(rows.items))

    class Batches(keras.utils.Sequence):
        def __len__(self):
            return len(order) // 4096

        def __getitem__(self, at):
            some = order[at * 4096 : (at + 1) * 4096]
            return (users[some], rows.items[some]), training.scale.to_unit(rows.values[some])

    return model, Batches()


def ncf_error(data):
    bench = shop_of(data).bench(shop_of(data).corpus.dataset.slices[1:])
    (model, batches), truth, errors = notebook_ncf(shop_of(data), bench.data), bench.judge.truth, []

    def fit():
        for _ in range(10):
            model.fit(batches, verbose=0)
            unit = model.predict([truth.user_idx[truth.owners()], truth.items], 65_536, verbose=0)[:, 0]
            errors.append(np.sqrt(np.mean((bench.data.scale.from_unit(unit) - truth.values) ** 2)))

    theirs, (settled, ours) = timed(fit, 1)[1], timed(lambda: large_ncf().settle(bench), 1)
    error = -bench.judge.merit(bench.data.fitted(settled), "rmse")
    report(
        "`ncf`, up to 10 epochs",
        data,
        "`model.fit`",
        theirs,
        ours,
        f"best validation RMSE {min(errors):.4f}; ours {error:.4f}",
    )


def ncf(data):
    shop = shop_of(data)
    training, counts = shop.corpus.of(shop.corpus.dataset.slices), shop.corpus.dataset.counts
    model, batches = notebook_ncf(shop, training)
    model.fit(batches, steps_per_epoch=3, verbose=0)
    seconds, peak = timed(lambda: model.fit(batches, steps_per_epoch=15, verbose=0))[1]
    assert training.cluster.shuffled_files
    learner = large_ncf(epochs=1).learner(training)
    ours, rates = timed(lambda: learner.train(()), 1)[1], [15 * 4096 / seconds]
    quality = f"{rates[0]:,.0f} rows/s, from 15 steps; ours {counts['rows'] / ours[0]:,.0f}"
    report("`ncf`, one epoch", data, "`model.fit`", (counts["rows"] / rates[0], peak), ours, quality)

    items = np.arange(counts["items"], dtype=np.int32)
    seconds, peak = timed(
        lambda: [model.predict([np.full_like(items, user), items], 8192, verbose=0) for user in range(10)]
    )[1]

    def lists(scorer, users):
        pieces = np.array_split(users, len(users) // BATCH_USERS + 1)
        return np.concatenate(
            thread_map(lambda some: scorer.top(Batch.unseen(training.rows.take(some), len(items)), 10)[0], pieces)
        )

    scorer, sketching = timed(learner.scorer, 1)
    found, ours = timed(lambda: lists(scorer, np.arange(counts["users"])), 1)
    some = np.arange(0, counts["users"], counts["users"] // 100)
    exact = lists(replace(scorer, shortlist=0), some)
    same = np.mean([len(set(a) & set(b)) / 10 for a, b in zip(found[some], exact, strict=True)])
    theirs = seconds / 10 * counts["users"], peak
    report(
        "`ncf` top-10",
        data,
        "`model.predict`",
        theirs,
        (ours[0] + sketching[0], ours[1]),
        f"peer from 10 users; {same:.1%} of the exact top 10",
    )


def shortlist(data):
    """What a shortlist costs a network in NDCG@10."""
    bench = shop_of(data).bench(shop_of(data).corpus.dataset.slices[1:])
    for name in ("ncf", "neural_mf", "ncf_implicit"):
        exact = bench.data.fitted(MODELS[name](shortlist=0).settle(bench))
        short = exact.with_shortlist(200, exact.user_side.vectors[:: len(exact.user_side.vectors) // 96])
        (full, theirs), (cut, ours) = (
            timed(lambda each=each: bench.judge.merit(each, "ndcg"), 1) for each in (exact, short)
        )
        report(
            f"`{name}` lists, shortlist of 200",
            data,
            "every item",
            theirs,
            ours,
            f"NDCG@10 {full:.4f}; shortlisted {cut:.4f}",
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a folder that holds the real sets")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("works", nargs="*", default=EVERYTHING)
    args = parser.parse_args()
    print(f"`sgemm`: {sgemm_rate():.0f} GFLOP/s on {CORES} cores\n")
    print("| Work | Data | Peer | Peer's time | Ours | Ratio | Quality |\n|" + "---|" * 7)
    with cleanup:
        for work, data in (each.split(":") for each in args.works):
            if args.data or data not in REAL:
                globals()[work](data)
