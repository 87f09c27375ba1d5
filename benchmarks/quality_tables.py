"""`bought_together`, `buy_again` and `recsys audience` on an order export, against plain SQL's answers.

python benchmarks/quality_tables.py DATA [PERIODS_BACK]

The data and the cut are those of quality_shop.py. Each table is judged on the 28 days after the cut.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from measure import RECSYS
from quality import as_lists, ndcg, published, ratio_with_interval
from quality_shop import COLUMNS, periods, purchases
from scipy import sparse

AUDIENCE, FEWEST_BUYERS = 100, 5


def report(name, keys, ours, theirs):
    ratio = ratio_with_interval(keys, ours, theirs)
    print(f"| {name} | {len(ours):,} | {theirs.mean():.4f} | {ours.mean():.4f} | {ratio} |")


def baskets(given, later, out):
    """One product of each later order is shown, and the rest of the order is to be listed."""
    lines = given[given["Quantity"] > 0].drop_duplicates(["InvoiceNo", "StockCode"])
    (orders, _), (columns, items) = pd.factorize(lines["InvoiceNo"]), pd.factorize(lines["StockCode"])
    x = sparse.csr_matrix((np.ones(len(lines)), (orders, columns)))
    counts = (x.T @ x).toarray() * (1 - np.eye(len(items)))
    plain = dict(zip(items, items.to_numpy()[np.argsort(-counts, axis=1, kind="stable")[:, :10]], strict=True))
    ours = as_lists(published(out, "bought_together"), "item_id", "other_item_id")
    held = later[later["Quantity"] > 0].sample(frac=1, random_state=0).groupby("InvoiceNo")["StockCode"].unique()
    held = {order: found for order, found in held.items() if len(found) > 1 and found[0] in plain}
    relevant = {order: set(found[1:]) for order, found in held.items()}
    values = (
        ndcg({order: lists.get(found[0], ()) for order, found in held.items()}, relevant) for lists in (ours, plain)
    )
    report("`bought_together` against co-counts, NDCG@10", list(held), *values)
    most = [pd.Series(np.concatenate(list(lists.values()))).value_counts().iloc[0] for lists in (plain, ours)]
    print("| Lists that hold the commonest partner | | {:,} | {:,} | |".format(*most))


def main(data, periods_back=0):
    given, later = periods(data, periods_back)
    train, test = purchases(given), purchases(later)
    had = pd.MultiIndex.from_frame(test[["user", "item"]]).isin(pd.MultiIndex.from_frame(train[["user", "item"]]))
    new = test[~had & test["user"].isin(train["user"]) & test["item"].isin(train["item"])]
    buyers = {
        item: users for item, users in new.groupby("item")["user"].agg(set).items() if len(users) >= FEWEST_BUYERS
    }
    buyers = dict(list(buyers.items())[:: len(buyers) // 300 + 1])
    with tempfile.TemporaryDirectory() as scratch:
        file, out, to = (Path(scratch, name) for name in ("orders.csv", "out", "audience.parquet"))
        given.to_csv(file, index=False)
        run = "run", "--ratings", file, f"--set=data.columns={COLUMNS}"
        for command in (run, ("audience", "--item", ",".join(buyers), "-n", str(AUDIENCE), "--to", to)):
            subprocess.run([*RECSYS, *command, "--output", out], check=True, stdout=sys.stderr)
        print("| Table | Cases | Plain | recsys-spark | Ratio (95%) |\n|---|---|---|---|---|")
        baskets(given, later, out)

        again = test[had].groupby("user")["item"].agg(set).to_dict()
        counts = (
            train.groupby(["user", "item"])["time"].agg(["size", "max"]).sort_values(["size", "max"], ascending=False)
        )
        most_bought = counts.reset_index().groupby("user")["item"].agg(list).to_dict()
        ours = ndcg(as_lists(published(out, "buy_again")), again)
        report("`buy_again` against most bought, NDCG@10", list(again), ours, ndcg(most_bought, again))

        owners, found = train.groupby("item")["user"].agg(set), as_lists(pd.read_parquet(to), "item_id", "user_id")
        recent = (train[train["time"] > train["time"].max() - pd.Timedelta(days=days)] for days in (30, 90, 180, 999))
        busiest = [
            np.array([len(users & set(order[~order.isin(owners[item])][:AUDIENCE])) for item, users in buyers.items()])
            for order in (rows["user"].value_counts().index for rows in recent)
        ]
        ours = np.array([len(users & set(found[item])) for item, users in buyers.items()])
        report(
            f"`audience` against the busiest, new buyers in {AUDIENCE}", list(buyers), ours, max(busiest, key=np.sum)
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
