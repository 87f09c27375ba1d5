"""The published table on two sets with published records, and on products that have no events.

python benchmarks/quality_records.py DATA [gowalla] [beauty] [beauty-sasrec] [new-products] [-- OPTION...]

DATA holds light_gcn_gowalla/ (LightGCN's train.txt and test.txt), Beauty.txt and Beauty_item2attributes.json (from the
S3-Rec repository), and online-retail/. Any OPTIONs go to `recsys run`.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from quality import ndcg, product

DAY, LAST_DAY = 86_400, 1_400_000_000


def lines(file):
    return {user: items for user, *items in map(str.split, file.read_text().splitlines())}


def gowalla(data, scratch):
    train, test = (lines(data / "light_gcn_gowalla" / f"{name}.txt") for name in ("train", "test"))
    events = pd.DataFrame(
        [(user, item) for user, items in train.items() for item in items], columns=["user_id", "item_id"]
    )
    return events, {user: set(items) for user, items in test.items() if items}, 20, ["--top-n=20"]


def beauty(data, scratch):
    """The last item is the test. The others are a day apart, and end on the same day for everyone."""
    users, attributes = lines(data / "Beauty.txt"), json.loads((data / "Beauty_item2attributes.json").read_text())
    rows = [
        (user, item, LAST_DAY - DAY * back) for user, items in users.items() for back, item in enumerate(items[-2::-1])
    ]
    genres = ["|".join(map(str, each)) for each in attributes.values()]
    pd.DataFrame({"item_id": list(attributes), "genres": genres}).to_csv(scratch / "items.csv", index=False)
    events, options = (
        pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"]),
        ["--items", scratch / "items.csv"],
    )
    return events, {user: {items[-1]} for user, items in users.items()}, 10, [*options, "--split=next"]


def beauty_sasrec(data, scratch):
    *case, options = beauty(data, scratch)
    return *case, [*options, "--models=sasrec"]


def new_products(data, scratch):
    """300 products with 20 or more purchases are taken out of the events, and only they may be listed."""
    export = pd.read_csv(data / "online-retail/orders.csv.gz", dtype=dict.fromkeys(("CustomerID", "StockCode"), str))
    export = export[export["CustomerID"].notna() & (export["Quantity"] > 0)]
    by_product = export.groupby("StockCode")
    products = by_product.agg(title=("Description", "first"), price=("UnitPrice", "median"))
    products.to_csv(scratch / "items.csv")
    hidden = np.random.default_rng(0).choice(products.index[by_product.size() >= 20], 300, replace=False)
    is_hidden = export["StockCode"].isin(hidden)
    events = export.loc[~is_hidden, ["CustomerID", "StockCode", "InvoiceDate"]].drop_duplicates()
    relevant = export[is_hidden & export["CustomerID"].isin(events["CustomerID"])].groupby("CustomerID")["StockCode"]
    return (
        events,
        relevant.agg(set).to_dict(),
        10,
        ["--items", scratch / "items.csv", f"--set=rules.allow={','.join(hidden)}"],
    )


def main(data, *args):
    cases, more = (args[: args.index("--")], args[args.index("--") + 1 :]) if "--" in args else (args, ())
    print("| Case | Lists | NDCG | Champion | Seconds |\n|---|---|---|---|---|")
    for case in cases or ("gowalla", "beauty", "beauty-sasrec", "new-products"):
        with tempfile.TemporaryDirectory() as scratch:
            events, relevant, k, options = globals()[case.replace("-", "_")](Path(data), Path(scratch))
            started = time.perf_counter()
            lists, champion = product(events, *options, *more)
        seconds, value = time.perf_counter() - started, ndcg(lists, relevant, k).mean()
        print(f"| {case} | {len(relevant):,} | {value:.4f} at {k} | {champion} | {seconds:.0f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
