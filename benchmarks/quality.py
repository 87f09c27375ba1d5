"""The default run's lists against tuned peers. Nothing here imports the product: it is run as a command.

python benchmarks/quality.py DATA [CASE...]

DATA holds ml-latest-small/ and movietweetings-100k/. A CASE is a data set and a protocol, such as
ml-latest-small:future; in place of the data set it may name any CSV of user, item, rating, timestamp. `future` cuts at
60, 70, 80 and 90% of the events, judges each cut on the tenth after it, and gives the product no options; `last` is
its last cut alone. `next` and `random` are also given to it as --split. The peers are tuned on the very rows that they
are judged on, which favours them. The product sees only the training rows.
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

CASES = [
    *(f"{name}:{kind}" for kind in ("future", "next") for name in ("ml-latest-small", "movietweetings-100k")),
    "ml-latest-small:random",
    "movietweetings-100k:last",
]
PEERS = "most rated", "trending", "implicit ALS", "EASE", "EASE, recent first", "sequential rules"
COLUMNS = ["user_id", "item_id", "rating", "timestamp"]


def load(data, name):
    options = {"names": COLUMNS, "dtype": {"user_id": str, "item_id": str}}
    if (Path(data) / name / "ratings.dat").exists():
        return pd.read_csv(Path(data) / name / "ratings.dat", sep="::", engine="python", **options)
    return pd.read_csv(name if name.endswith(".csv") else Path(data) / name / "ratings.csv", header=0, **options)


def folds(ratings, kind, seed=0):
    """Training and test rows."""
    rows = ratings.sample(frac=1, random_state=seed)
    if kind == "last":
        return folds(ratings, "future")[-1:]
    if kind == "future":
        times, cuts = rows["timestamp"], rows["timestamp"].quantile([0.6, 0.7, 0.8, 0.9, 1])
        return [(rows[times <= cut], rows[(times > cut) & (times <= end)]) for cut, end in itertools.pairwise(cuts)]
    if kind == "random":
        held = np.arange(len(rows)) < len(rows) // 5
    else:
        rows = rows.sort_values("timestamp", kind="stable")
        by_user = rows.groupby("user_id")["item_id"]
        held = (by_user.cumcount(ascending=False) < 5) & (by_user.transform("size") >= 10)
    return [(rows[~held], rows[held])]


def ndcg(lists, relevant, k=10):
    """For each user in `relevant`; both map a user to items."""
    discounts = 1 / np.log2(np.arange(2, k + 2))
    return np.array(
        [
            sum(gain for gain, item in zip(discounts, lists.get(user, ()), strict=False) if item in wanted)
            / discounts[: len(wanted)].sum()
            for user, wanted in relevant.items()
        ]
    )


def published(out, name="recommendations"):
    return pd.read_parquet(out / json.loads((out / "current.json").read_text())["tables"][name])


def as_lists(table, key="user_id", listed="item_id"):
    return table.sort_values("rank").groupby(key)[listed].agg(list).to_dict()


def product(train, *options):
    with tempfile.TemporaryDirectory() as scratch:
        file, out = Path(scratch, "ratings.csv"), Path(scratch, "out")
        train.to_csv(file, index=False)
        command = [sys.executable, "-m", "recsys_spark", "run", "--ratings", file, "--output", out]
        subprocess.run([*command, *options], check=True, stdout=sys.stderr)
        table = published(out)
    return as_lists(table), table["source"].mode()[0]


def sequential_rules(users, items, times, who, window, decay, damping):
    """An order-aware peer: how often each item followed another within `window` events, summed over the recent past."""
    order = np.lexsort((times, users))
    users, items, size = users[order], items[order], items.max() + 1
    follows = sparse.csr_matrix((size, size))
    for lag in range(1, window + 1):
        same = users[lag:] == users[:-lag]
        follows += sparse.csr_matrix(
            (np.full(same.sum(), 1 / lag), (items[:-lag][same], items[lag:][same])), (size, size)
        )
    counts = np.bincount(items)
    follows = sparse.diags(1 / (counts + 5)) @ follows @ sparse.diags(counts**-damping)
    later = np.searchsorted(users, users, "right") - np.arange(len(users)) - 1
    return (sparse.csr_matrix((decay**later, (users, items)))[who] @ follows).toarray()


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
        recent = matrix(0.8 ** train.groupby("user_id")["timestamp"].rank(ascending=False).sub(1).clip(upper=60))
        for penalty in (30, 100, 200, 400, 1000, 4000):
            inverse = linalg.inv(gram + np.float32(penalty) * np.eye(len(head), dtype=np.float32), assume_a="pos")
            scores = np.zeros((len(who), len(items)), np.float32)
            scores[:, head] = x[who][:, head] @ (inverse / -inverse.diagonal())
            yield "EASE", best(scores)
            scores[:, head] = recent[who][:, head] @ (inverse / -inverse.diagonal())
            yield "EASE, recent first", best(scores)
        for factors, penalty, alpha in itertools.product((16, 64), (10, 30, 100, 300), (1, 4, 16)):
            with threadpool_limits(1, "blas"):
                model = AlternatingLeastSquares(factors, penalty, alpha, iterations=10, random_state=0)
                model.fit(x, show_progress=False)
            yield "implicit ALS", best(model.user_factors[who] @ model.item_factors.T)
    for window, decay, damping in itertools.product((5, 20), (0.5, 0.8, 0.95), (0.0, 0.25)):
        yield "sequential rules", best(sequential_rules(rows, columns, train["timestamp"], who, window, decay, damping))


def compare(ratings, kind):
    """The user of each judged list, and its NDCG@10: the product's, and each peer's under its best settings."""
    liked, users, ours, champions, trials = 0.6 * ratings["rating"].max(), [], [], [], []
    for train, test in folds(ratings, kind):
        test = test[(test["rating"] > liked) & test["user_id"].isin(train["user_id"])]
        relevant = test.groupby("user_id")["item_id"].agg(set).to_dict()
        trials.append([(peer, ndcg(lists, relevant)) for peer, lists in peers(train, list(relevant), liked)])
        lists, champion = product(train, *["--split", kind] * (kind in ("next", "random")))
        users += relevant
        ours.append(ndcg(lists, relevant))
        champions.append(champion)
    found = {}
    for trial in zip(*trials, strict=True):  # one setting of one peer, at every cut
        peer, values = trial[0][0], np.concatenate([each for _, each in trial])
        found[peer] = max(found.get(peer, values), values, key=np.mean)
    return users, np.concatenate(ours), found, champions


def ratio_with_interval(users, ours, rival):
    """By a bootstrap over users, as a user may have several lists."""
    user = pd.factorize(np.array(users))[0]
    draws = np.random.default_rng(0).integers(user.max() + 1, size=(1000, user.max() + 1))
    mine, theirs = (np.bincount(user, each)[draws].sum(axis=1) for each in (ours, rival))
    low, high = np.quantile(mine / theirs, [0.025, 0.975])
    return f"{ours.mean() / rival.mean():.2f}x ({low:.2f} to {high:.2f})"


def main(data, *cases):
    header = ["Case", "Lists", *PEERS, "recsys-spark", "Champion", "Ratio (95%)"]
    print("|", " | ".join(header), "|\n|" + "---|" * len(header))
    for case in cases or CASES:
        name, kind = case.rsplit(":", 1)
        users, ours, found, champions = compare(load(data, name), kind)
        cells = [f"{each.mean():.4f}" for each in (*map(found.get, PEERS), ours)]
        ratio = ratio_with_interval(users, ours, max(found.values(), key=np.mean))
        print("|", " | ".join([case, f"{len(ours):,}", *cells, ", ".join(champions), ratio]), "|", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
