"""A small shop whose baskets, habits and countries are planted."""

import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from planted import DAY, START

from recsys_spark.cli import main as cli

END = START + 200 * DAY


def planted_orders():
    """Customer c is in country c % 2 and buys mostly that half of products 1 to 80. Product 2k + 1 comes with 2k + 2.

    Product 0 is in nine orders of ten. Everyone buys 81 every 30 days, and 82 every 10 days.
    """
    random, rows = np.random.default_rng(0), []
    for customer in range(200):
        for day in random.choice(190, 6, replace=False):
            pairs = random.choice(20, 2, replace=False) + 20 * ((customer + (random.random() < 0.1)) % 2)
            products = [*(2 * pairs + 1), *(2 * pairs + 2), *[0] * (random.random() < 0.9)]
            rows += [(customer, each, START + day * DAY, f"{customer}-{day}", 1) for each in products]
        for product, gap, last in ((81, 30, 29), (82, 10, 0)) if customer % 2 else ((81, 30, 1), (82, 10, 9)):
            rows += [
                (customer, product, END - (last + k * gap) * DAY, f"{customer}-{product}-{k}", 1) for k in range(3)
            ]
    rows += [(999, each, END - DAY, "wholesale", 1) for each in (1, 41, *range(100, 1098))]
    rows += [(None, each, END - DAY, f"guest-{order}", 1) for order in range(4) for each in (90, 91)]
    rows += [(7, 92, END - 3 * DAY, "sent back", 1), (7, 93, END - 3 * DAY, "sent back", 1), (7, 93, END, "refund", -1)]
    orders = pd.DataFrame(rows, columns=["customer_id", "product_id", "timestamp", "order_id", "quantity"])
    return orders.astype({"customer_id": "Int64"}).assign(price=2.5)


@pytest.fixture(scope="session")
def store(spark, tmp_path_factory):
    folder, orders = tmp_path_factory.mktemp("orders"), planted_orders()
    ids = np.arange(1098)
    genres = np.where(ids > 80, "Other", np.where(ids > 40, "South", "North"))
    orders.to_csv(folder / "orders.csv", index=False)
    pd.DataFrame({"product_id": ids, "name": [f"Product {each}" for each in ids], "category": genres}).to_csv(
        folder / "products.csv", index=False
    )
    customers = np.r_[:200, 500, 501]
    countries = np.where(customers % 2, "Spain", "Norway")
    pd.DataFrame({"Customer ID": customers, "Country": countries, "e-mail": customers * 7}).to_csv(
        folder / "customers.csv", index=False
    )
    job = ["--ratings", folder / "orders.csv", "--items", folder / "products.csv", "--users", folder / "customers.csv"]
    job += ["--set=train.trials=1", "--set=champion=ranker", "--models=ranker,als", "--set=als.regularization=3"]
    job += ["--set=ranker.retrievers=als,trending"]
    assert cli.main(["run", *map(str, job), f"--output={folder / 'out'}"]) == 0
    return SimpleNamespace(folder=folder, job=job, orders=orders, output=folder / "out", end=END)


@pytest.fixture
def output(store, tmp_path):
    """A copy to change."""
    return shutil.copytree(store.output, tmp_path / "out")
