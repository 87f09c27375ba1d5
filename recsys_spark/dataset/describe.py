"""Small aggregates that describe a dataset."""

import re
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from recsys_spark.core import schema
from recsys_spark.core.events import GOAL, RETURN, as_pairs, kinds_of
from recsys_spark.core.interactions import Interactions
from recsys_spark.core.items import DAY, MANY_REPEATS
from recsys_spark.core.scale import Scale
from recsys_spark.core.settings import Rules
from recsys_spark.dataset.bots import event_limit
from recsys_spark.dataset.dataset import Dataset

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from recsys_spark.core.tasks import ParquetFiles

COLD = 5  # events; a user or item with fewer is cold
CORNER = 8
NAMED_BOTS = 5
EPOCH = datetime(1970, 1, 1)


def distributions(users: "ParquetFiles", scale: Scale) -> dict[str, list[list[float]]]:
    """[value, how many] pairs: of the ratings in up to 41 levels, and of users by their number of events."""
    from pyspark.sql import functions as F

    from recsys_spark.core.tasks import mapped

    def work(_: None, rows: pa.RecordBatch) -> Iterator[dict]:
        events = Interactions.from_arrow(rows)
        values, counts = np.unique(events.values[kinds_of(events) >= GOAL].astype(float), return_counts=True)
        levels = (
            scale.to_unit(values) * 4000 if scale.rated else np.sign(values) * np.floor(np.log2(np.abs(values) + 1))
        )
        levels, first = np.unique(np.round(levels), return_index=True)
        sizes, users = np.unique(events.counts.astype(float), return_counts=True)
        yield {"of": ["sizes"] * len(sizes), "level": sizes, "value": sizes, "n": users}
        if len(first):
            counts = np.add.reduceat(counts, first)
            yield {
                "of": ["values"] * len(first),
                "level": levels.astype(float) + 0,
                "value": values[first],
                "n": counts,
            }

    parts = mapped(users, None, work, "of string, level double, value double, n long", 1 << 16)
    rows = parts.groupBy("of", "level").agg(F.min("value"), F.sum("n")).collect()
    found = {name: sorted([round(row[2], 4), row[3]] for row in rows if row[0] == name) for name in ("values", "sizes")}
    if scale.rated and len(found["values"]) > 41:
        levels, counts = np.array(found["values"]).T
        starts = np.unique(np.round(scale.to_unit(levels) * 40), return_index=True)[1]
        found["values"] = [
            [levels[at].item(), int(n)] for at, n in zip(starts, np.add.reduceat(counts, starts), strict=True)
        ]
    return found


def _spread(values: np.ndarray, weights: np.ndarray) -> str:
    median = values[np.searchsorted(np.cumsum(weights), weights.sum() / 2)]
    mean = values @ weights / weights.sum()
    return f"min {values[0]:,.0f}, median {median:,.0f}, mean {mean:,.1f}, max {values[-1]:,.0f}"


def bots(users: "DataFrame", sizes: list[list[float]]) -> dict[str, Any] | None:
    """The accounts whose weight in training is capped: how many, and the largest with their numbers of events."""
    from pyspark.sql import functions as F

    events, counts = np.array(sizes).T
    limit = event_limit(events, counts)
    if events[-1] <= limit:
        return None
    heavy = users.select(F.col(schema.USER_ID).cast("string"), F.floor(schema.ACTIVITY).alias("n")).where(
        F.col("n") > limit
    )
    largest = heavy.orderBy(F.desc("n"), schema.USER_ID).head(NAMED_BOTS)
    return {"limit": limit, "count": int(counts[events > limit].sum()), "largest": [list(row) for row in largest]}


class Words(NamedTuple):
    users: str
    items: str
    events: str


def words(dataset: Dataset) -> Words:
    """What to call the data: a shop has customers and products."""
    manifest = dataset.manifest
    goal = [kind["name"].lower() for kind in manifest["kinds"] if kind["code"] == GOAL]
    sells = {schema.ORDERS, schema.PRICES} & set(manifest["lists"]) or re.search("purchas|buy|order", "".join(goal))
    if dataset.scale.rated:
        return Words("users", "items", "ratings")
    if sells or dataset.counts["returns"]:
        return Words("customers", "products", "events" if dataset.has_other_kinds else "order lines")
    return Words("users", "items", "events")


def _feedback(dataset: Dataset) -> str:
    scale, kinds = dataset.scale, dataset.manifest["kinds"]
    if scale.rated:
        return f"ratings from {scale.low:g} to {scale.high:g}, mean {dataset.items().mean:.2f}"
    roles = {GOAL: ", the goal", RETURN: ", cancels the goal"}
    weighed = [
        f"{kind['events']:,} {kind['name']} (weight {kind['weight']:g}{roles.get(kind['code'], '')})" for kind in kinds
    ]
    counted = f", with counts up to {scale.high:,.10g}" if scale.feedback == "counts" else ""
    return ", ".join(weighed) or f"{words(dataset).events}{counted or ', which all count alike'}"


def as_understood(dataset: Dataset) -> dict[str, str]:
    """How the input was read, and what in it is treated specially. Every run shows this."""
    manifest, counts, called = dataset.manifest, dataset.counts, words(dataset)
    found = {
        label: ", ".join(f"{name}: {role}" for name, role in manifest[key])
        for label, key in (
            ("Columns", "columns"),
            ("Catalogue's columns", "item_columns"),
            ("Users' columns", "user_columns"),
        )
    }
    found["Feedback"] = _feedback(dataset)
    found["Read"] = (
        f"{counts['input_rows']:,} {called.events} of {counts['users']:,} {called.users}; "
        f"{counts['items']:,} {called.items}"
    )
    found["First and last event"] = "there are no times"
    if dataset.timed:
        ends = (EPOCH + timedelta(seconds=manifest[end]) for end in ("first_time", "last_time"))
        found["First and last event"] = "{:%Y-%m-%d %H:%M} and {:%Y-%m-%d %H:%M} UTC".format(*ends)
        if dataset.has_order and 0 < manifest["last_time"] < DAY:
            found["First and last event"] += ". If the times are day numbers, pass --set data.time_format=days"
    special = {
        "Guests": ("guest_rows", f"more rows count for the {called.items}' statistics, and get no list"),
        "No events yet": ("newcomers", f"more {called.users}, who get a list too"),
        "Returns": ("returns", "rows, which cancel the earlier purchases that they match"),
        "Seen, not rated": ("unrated_rows", "rows"),
        "No price": ("unpriced_rows", "rows"),
        "Bad rows": ("rejected_rows", "were set aside"),
    }
    found |= {label: f"{counts[key]:,} {text}" for label, (key, text) in special.items() if counts[key]}
    if counts["described_users"] and (missing := counts["users"] + counts["newcomers"] - counts["described_users"]):
        found["No attributes"] = f"{missing:,} {called.users} with events are not in --users"
    if heavy := manifest["bots"]:
        named = ", ".join(f'"{user}" ({events:,})' for user, events in heavy["largest"])
        found["Bots or very heavy accounts"] = (
            f"{heavy['count']:,} with over {heavy['limit']:,} events, whose weight in training is capped: {named}"
        )
    if dataset.repeat_share:
        found["Repeats"] = (
            f"{dataset.repeat_share:.0%} of the goal's events" if manifest["kinds"] else f"{dataset.repeat_share:.0%}"
        )
    return {label: text for label, text in found.items() if text}


def barred_repeats(dataset: Dataset, rules: Rules) -> str | None:
    if rules.repeats or dataset.repeat_share < MANY_REPEATS:
        return None
    called = words(dataset)
    return (
        f"{dataset.repeat_share:.0%} of what {called.users} take is a repeat, and the lists leave out {called.items} "
        "that they already have. To list those too, pass --set rules.repeats=true"
    )


def facts(dataset: Dataset) -> dict[str, Any]:
    counts, items, called = dataset.counts, dataset.items(), words(dataset)
    sizes, users = np.array(dataset.manifest["distributions"]["sizes"]).T
    rated = items.count[items.count > 0].astype(float)
    return as_understood(dataset) | {
        "Distinct pairs": f"{counts['rows']:,}",
        f"{called.items.capitalize()} with events": f"{len(rated):,}",
        "Sparsity": f"{1 - counts['rows'] / (counts['users'] * max(len(rated), 1)):.3%} of the matrix is empty",
        f"Events per {called.users[:-1]}": _spread(sizes, users),
        f"{called.users.capitalize()} per {called.items[:-1]}": _spread(*np.unique(rated, return_counts=True)),
        f"Cold {called.users}": f"{users[sizes < COLD].sum():,.0f} have fewer than {COLD} events",
        f"Cold {called.items}": f"{(items.count < COLD).sum():,} have fewer than {COLD} {called.users}",
    }


def corner(dataset: Dataset) -> tuple[list[str], list[list[Any]]]:
    """A corner of the rating matrix, the first users against the most rated items, as a header and rows."""
    users = as_pairs(dataset.users(np.arange(CORNER)), dataset.scale.rated)
    items = dataset.items().most_rated(CORNER)
    values = users.values_of(np.repeat(np.arange(len(users)), len(items)), np.tile(items, len(users)))
    names = dataset.user_ids(users.user_idx)[schema.USER_ID].to_pylist()
    header = ["user \\ item", *map(str, dataset.catalogue[schema.ITEM_ID].take(items).to_pylist())]
    return header, [[name, *row] for name, row in zip(names, values.reshape(len(users), -1).tolist(), strict=True)]
