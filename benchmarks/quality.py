"""The default run's lists against tuned peers. Nothing here imports the product: it is run as a command.

python benchmarks/quality.py DATA [CASE...]

DATA holds ml-latest-small/ and movietweetings-100k/. A CASE is a data set and a split, such as ml-latest-small:next;
in place of the data set it may name any CSV of user, item, rating, timestamp. The peers are tuned on the very rows that
they are judged on, which favours them. The product sees only the training rows.
"""

import itertools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from implicit.cpu.als import AlternatingLeastSquares
from scipy import linalg, sparse
from threadpoolctl import threadpool_limits

CASES = "ml-latest-small:next movietweetings-100k:next movietweetings-100k:time ml-latest-small:random".split()
COLUMNS = ["user_id", "item_id", "rating", "timestamp"]
DISCOUNTS = 1 / np.log2(np.arange(2, 12))


def load(data, name):
    options = {"names": COLUMNS, "dtype": {"user_id": str, "item_id": str}}
    if (Path(data) / name / "ratings.dat").exists():
        return pd.read_csv(Path(data) / name / "ratings.dat", sep="::", engine="python", **options)
    return pd.read_csv(name if name.endswith(".csv") else Path(data) / name / "ratings.csv", header=0, **options)


def split(ratings, kind, seed=0):
    rows = ratings.sample(frac=1, random_state=seed)
    if kind == "random":
        held = np.arange(len(rows)) < len(rows) // 5
    elif kind == "time":
        held = rows["timestamp"] > rows["timestamp"].quantile(0.9)
    else:
        rows = rows.sort_values("timestamp", kind="stable")
        by_user = rows.groupby("user_id")["item_id"]
        held = (by_user.cumcount(ascending=False) < 5) & (by_user.transform("size") >= 10)
    return rows[~held], rows[held]


def ndcg(lists, relevant):
    """For each user in `relevant`; both map a user to items."""
    return np.array(
        [
            sum(gain for gain, item in zip(DISCOUNTS, lists.get(user, ()), strict=False) if item in wanted)
            / DISCOUNTS[: len(wanted)].sum()
            for user, wanted in relevant.items()
        ]
    )


def product(train, kind):
    with tempfile.TemporaryDirectory() as scratch:
        file, out = Path(scratch, "ratings.csv"), Path(scratch, "out")
        train.to_csv(file, index=False)
        command = [sys.executable, "-m", "recsys_spark", "run", "--ratings", file, "--output", out, "--split", kind]
        subprocess.run(command, check=True, stdout=sys.stderr)
        table = pd.read_parquet(out / json.loads((out / "current.json").read_text())["tables"]["recommendations"])
    return table.sort_values("rank").groupby("user_id")["item_id"].agg(list).to_dict(), table["source"].mode()[0]


def peers(train, judged, liked):
    """Each peer's lists, under each of its settings."""
    (rows, users), (columns, items) = pd.factorize(train["user_id"]), pd.factorize(train["item_id"])
    who = users.get_indexer(judged)

    def matrix(values):
        found = sparse.csr_matrix((np.asarray(values, np.float32), (rows, columns)))
        found.eliminate_zeros()
        return found

    seen = matrix(np.ones(len(train)))

    def best(scores):
        scores = np.array(np.broadcast_to(scores, (len(who), len(items))), np.float32)
        scores[seen[who].nonzero()] = -np.inf
        top = np.argpartition(-scores, 10, axis=1)[:, :10]
        top = np.take_along_axis(top, np.argsort(-np.take_along_axis(scores, top, 1), axis=1), 1)
        return dict(zip(judged, items.to_numpy()[top], strict=True))

    age = (train["timestamp"].max() - train["timestamp"]) / 86_400
    for positive in (np.ones(len(train)), train["rating"] > liked):
        x = matrix(positive)
        yield "most rated", best(x.sum(axis=0))
        for days in (0.5, 1, 2, 4, 7, 14, 30, 90, 365, 1500):
            yield "trending", best(np.bincount(columns, positive * 0.5 ** (age / days)))
        head = np.flatnonzero(seen.getnnz(axis=0) >= 2)  # an item with one rating never reaches a list
        gram = (x[:, head].T @ x[:, head]).toarray()
        for penalty in (30, 100, 200, 400, 1000, 4000):
            inverse = linalg.inv(gram + np.float32(penalty) * np.eye(len(head), dtype=np.float32), assume_a="pos")
            scores = np.zeros((len(who), len(items)), np.float32)
            scores[:, head] = x[who][:, head] @ (inverse / -inverse.diagonal())
            yield "EASE", best(scores)
        for factors, penalty, alpha in itertools.product((16, 64), (10, 30, 100, 300), (1, 4, 16)):
            with threadpool_limits(1, "blas"):
                model = AlternatingLeastSquares(factors, penalty, alpha, iterations=10, random_state=0)
                model.fit(x, show_progress=False)
            yield "implicit ALS", best(model.user_factors[who] @ model.item_factors.T)


def main(data, *cases):
    print(
        "| Case | Users | most rated | trending | implicit ALS | EASE | recsys-spark | Champion | Ratio (95%) |\n|"
        + "---|" * 9
    )
    for case in cases or CASES:
        name, kind = case.rsplit(":", 1)
        ratings = load(data, name)
        (train, test), liked = split(ratings, kind), 0.6 * ratings["rating"].max()
        test = test[(test["rating"] > liked) & test["user_id"].isin(train["user_id"])]
        relevant = test.groupby("user_id")["item_id"].agg(set).to_dict()
        found = {}
        for peer, lists in peers(train, list(relevant), liked):
            found[peer] = max(found.get(peer, np.zeros(1)), ndcg(lists, relevant), key=np.mean)
        lists, champion = product(train, kind)
        ours, rival = ndcg(lists, relevant), max(found.values(), key=np.mean)
        draws = np.random.default_rng(0).integers(len(ours), size=(1000, len(ours)))
        low, high = np.quantile(ours[draws].mean(axis=1) / rival[draws].mean(axis=1), [0.025, 0.975])
        cells = [f"{found[peer].mean():.4f}" for peer in ("most rated", "trending", "implicit ALS", "EASE")]
        ratio = f"{ours.mean() / rival.mean():.2f}x ({low:.2f} to {high:.2f})"
        print("|", " | ".join([case, f"{len(ours):,}", *cells, f"{ours.mean():.4f}", champion, ratio]), "|", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
