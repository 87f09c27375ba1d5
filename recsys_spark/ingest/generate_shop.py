"""A synthetic shop's event log of one year, with a planted funnel and planted repeat purchases.

Customers view the products that they would have rated. They dislike the worst, put some of the others in the cart, and
buy most of those on their next weekly shopping day. A consumable is bought again every few weeks. A few purchases are
returned, and every twentieth customer is a guest.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import pyarrow as pa

from recsys_spark.ingest.generate import BLOCK, START, YEAR, YEARS, World

OPENING, WEEK = 1_704_067_200, 7 * 86_400  # 2024
CARTED, BOUGHT, BOUGHT_AGAIN, RETURNED = 0.6, 0.7, 0.85, 0.02  # the chance of each step
CONSUMABLES = 0.3
EVENTS_PER_VIEW = 2.2  # about
KINDS = "view", "dislike", "add_to_cart", "purchase", "return"
COUNTRIES = "France", "Germany", "Italy", "Spain"
DEPARTMENTS = "Bakery Bath Drinks Garden Gifts Kitchen Lighting Office Pantry Pets Toys Travel"
_FIRST = "Blue Classic Compact Daily Deluxe Fresh Large Mini Organic Rustic Spiced Striped"
_SECOND = "Basket Blend Candle Coffee Jar Kit Lamp Mug Notebook Soap Tea Towel"


@dataclass(frozen=True)
class Shop(World):
    files: ClassVar[tuple[str, ...]] = "events", "products", "customers"
    columns: ClassVar[str] = (
        "customer_id long, product_id long, event_type string, timestamp long, order_id long, quantity int, "
        "price double"
    )

    @cached_property
    def products(self) -> tuple[np.ndarray, np.ndarray]:
        """Each product's price, and the weeks that it lasts: 0 if it is bought only once."""
        random, size = np.random.default_rng([self.seed, 0, 2]), len(self.quality)
        return random.lognormal(2, 0.7, size).round(2), random.integers(1, 7, size) * (
            random.random(size) < CONSUMABLES
        )

    def events(self, block: int) -> pa.RecordBatch:
        random, (prices, lasts) = np.random.default_rng([self.seed, block, 3]), self.products
        users, items, stars, times = (column.to_numpy() for column in super().events(block).columns)
        viewed = OPENING + (times - START) // YEARS
        carted = np.flatnonzero((stars >= 3) & (random.random(len(users)) < CARTED))
        first = carted[random.random(len(carted)) < BOUGHT]
        gaps = lasts[items[first] - 1]
        purchases = np.where(gaps > 0, random.geometric(1 - BOUGHT_AGAIN, len(first)), 1)
        bought, number = (
            np.repeat(first, purchases),
            np.arange(purchases.sum()) - np.repeat(np.cumsum(purchases) - purchases, purchases),
        )
        hour = OPENING + users[bought] * 7919 % WEEK  # each customer shops at their own time of the week
        weeks = (viewed[bought] + 60 - hour) // WEEK + 1 + number * np.repeat(gaps, purchases)
        paid, orders, quantities = hour + weeks * WEEK, 1000 * users[bought] + weeks, random.integers(1, 4, len(bought))
        back, disliked = np.flatnonzero(random.random(len(bought)) < RETURNED), np.flatnonzero(stars == 1)
        steps: list[tuple] = [  # by kind: the views that they follow from, their times, orders and quantities
            (np.arange(len(users)), viewed, 0, 1),
            (disliked, viewed[disliked] + 30, 0, 1),
            (carted, viewed[carted] + 60, 0, 1),
            (bought, paid, orders, quantities),
            (bought[back], paid[back] + WEEK // 2, orders[back], quantities[back]),
        ]
        views, when, order, quantity = (
            np.concatenate([np.broadcast_to(step[at], len(step[0])) for step in steps]) for at in range(4)
        )
        kind = np.repeat(np.arange(len(steps)), [len(step[0]) for step in steps])
        columns = [
            pa.array(users[views], mask=users[views] % 20 == 0),
            items[views],
            pa.array(KINDS).take(kind),
            when,
            pa.array(order, mask=order == 0),
            quantity.astype(np.int32),
            prices[items[views] - 1],
        ]
        rows = np.lexsort((when, users[views]))
        table = pa.record_batch(columns, [column.split()[0] for column in self.columns.split(", ")])
        return table.take(rows[when[rows] < OPENING + YEAR])

    def side_tables(self) -> list[pa.Table]:
        return [self.catalogue(), self.users()]

    def users(self) -> pa.Table:
        """Each customer's country, which leans with their taste. One in fifty has signed up and done nothing yet."""
        size, factors = len(self.counts), self.centres.shape[1]
        blocks = range(-(-size // BLOCK))
        tastes = np.vstack(
            [np.random.default_rng([self.seed, block]).normal(size=(BLOCK, factors)) for block in blocks]
        )
        ids = np.arange(1, size + size // 50 + 1)
        leaning = np.append(2 * (tastes[:size, 0] > 0) + (tastes[:size, -1] > 0), ids[size:] % 4)
        return pa.table({"customer_id": ids, "country": np.array(COUNTRIES)[leaning]}).filter(ids % 20 > 0)

    def catalogue(self) -> pa.Table:
        (prices, lasts), numbers = self.products, np.arange(len(self.quality))
        first, second, departments = (np.array(words.split()) for words in (_FIRST, _SECOND, DEPARTMENTS))
        cluster = np.repeat(np.arange(len(self.edges) - 1), np.diff(self.edges))[np.argsort(self.members)]
        names = zip(first[numbers % 12], second[(numbers + numbers // 12) % 12], numbers + 1, strict=True)
        return pa.table(
            {
                "product_id": numbers + 1,
                "name": [" ".join(map(str, name)) for name in names],
                "category": departments[cluster % len(departments)],
                "price": prices,
                "consumable": lasts > 0,
            }
        )
