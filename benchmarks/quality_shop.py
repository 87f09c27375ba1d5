"""The default run's lists on an order export, against tuned baselines. The product is run as a command.

python benchmarks/quality_shop.py DATA [PERIODS_BACK]

DATA holds online-retail/orders.csv.gz. The product gets the export as it is, up to 28 days before its end; with
PERIODS_BACK, so many periods of 28 days are first cut off. Lists are judged on what customers known by then buy in
those 28 days, without guests and returns. The baselines are tuned on the very rows that they are judged on.
"""

import itertools
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from implicit.cpu.als import AlternatingLeastSquares
from quality import ndcg, product, ratio_with_interval
from scipy import sparse
from threadpoolctl import threadpool_limits

PERIOD = pd.Timedelta(days=28)
COLUMNS = (
    "user_id:CustomerID,item_id:StockCode,count:Quantity,timestamp:InvoiceDate,order_id:InvoiceNo,title:Description"
)


def purchases(export):
    """One row for each customer, product and time."""
    rows = export[export["CustomerID"].notna() & (export["Quantity"] > 0)]
    return rows[["CustomerID", "StockCode", "InvoiceDate"]].drop_duplicates().set_axis(["user", "item", "time"], axis=1)


def baselines(train, judged, repeats):
    """Each baseline's lists, under each of its settings."""
    (rows, users), (columns, items) = pd.factorize(train["user"]), pd.factorize(train["item"])
    who, age = users.get_indexer(judged), (train["time"].max() - train["time"]).dt.total_seconds().to_numpy() / 86_400

    def matrix(days):
        return sparse.csr_matrix((0.5 ** (age / days), (rows, columns)), dtype=np.float32)

    def best(scores):
        scores = np.array(np.broadcast_to(scores, (len(who), len(items))), np.float32)
        if not repeats:
            scores[matrix(np.inf)[who].nonzero()] = -np.inf
        return dict(zip(judged, items.to_numpy()[np.argsort(-scores, axis=1)[:, :10]], strict=True))

    for days in (3, 7, 14, 30, 90):
        yield "trending", best(matrix(days).sum(axis=0))
    for days in (30, 60, 120, 240, np.inf):
        own, trend = matrix(days).toarray(), np.asarray(matrix(14).sum(axis=0))
        if repeats:
            yield "own most bought", best(own[who] + 1e-3 * trend / trend.max())
        unit = own / np.linalg.norm(own, axis=1, keepdims=True)
        nearest = np.argsort(-(unit[who] @ unit.T), axis=1)[:, 1:]
        for size in (30, 100, 300):
            neighbours = np.stack([unit[each].mean(axis=0) for each in nearest[:, :size]])
            for share in (0.3, 0.5, 0.7, 0.85) if repeats else (1,):
                yield "with nearest customers", best((1 - share) * unit[who] + share * neighbours)
    for days, factors, penalty, alpha in itertools.product((60, np.inf), (64, 128), (10, 100), (4, 16)):
        with threadpool_limits(1, "blas"):
            model = AlternatingLeastSquares(factors, penalty, alpha, iterations=10, random_state=0)
            model.fit(matrix(days).log1p(), show_progress=False)
        yield "implicit ALS", best(model.user_factors[who] @ model.item_factors.T)


def periods(data, periods_back):
    """The export up to the cut, and its 28 days after that."""
    ids = dict.fromkeys(("CustomerID", "StockCode", "InvoiceNo"), str)
    export = pd.read_csv(Path(data, "online-retail/orders.csv.gz"), dtype=ids, parse_dates=["InvoiceDate"])
    times = export["InvoiceDate"]
    end = times.max() - int(periods_back) * PERIOD
    return export[times <= end - PERIOD], export[(times > end - PERIOD) & (times <= end)]


def main(data, periods_back=0):
    given, later = periods(data, periods_back)
    train, test = purchases(given), purchases(later)
    test = test[test["user"].isin(train["user"])]
    new = test[
        ~pd.MultiIndex.from_frame(test[["user", "item"]]).isin(pd.MultiIndex.from_frame(train[["user", "item"]]))
    ]
    names = "trending", "implicit ALS", "own most bought", "with nearest customers"
    header = ["Purchases", "Lists", *names, "recsys-spark", "Champion", "Ratio (95%)"]
    print("|", " | ".join(header), "|\n|" + "---|" * len(header))
    for label, wanted, repeats in (("all", test, True), ("new to the customer", new, False)):
        relevant, found = wanted.groupby("user")["item"].agg(set).to_dict(), {}
        for name, lists in baselines(train, list(relevant), repeats):
            values = ndcg(lists, relevant)
            found[name] = max(found.get(name, values), values, key=np.mean)
        lists, champion = product(given, f"--set=data.columns={COLUMNS}", *["--set=rules.repeats=true"] * repeats)
        ours = ndcg(lists, relevant)
        cells = [f"{found[name].mean():.4f}" if name in found else "" for name in names]
        ratio = ratio_with_interval(list(relevant), ours, max(found.values(), key=np.mean))
        print(
            "|", " | ".join([label, f"{len(ours):,}", *cells, f"{ours.mean():.4f}", champion, ratio]), "|", flush=True
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
