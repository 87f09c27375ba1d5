"""The checks that a run must pass before it is published. They read the written lists back from disk."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from recsys_spark.batch.scoring_run import ScoringRun
from recsys_spark.core.interactions import Interactions, from_pair_keys, pair_keys, ragged
from recsys_spark.core.schema import (
    GIVEN,
    GROUP,
    GROUP_BY,
    ITEM_ID,
    ITEM_IDX,
    KINDS,
    LISTED,
    RANK,
    SCORE,
    SERVED_BY,
    SLICES,
    SOURCE,
    TABLES,
    TIMES,
    TIRED,
    USER_ID,
    VALUES,
)
from recsys_spark.core.tasks import mapped
from recsys_spark.scoring.lists import PROMOTION

MOST_LISTED = 10  # items and genres, for the report
# The columns that say whose list a row is in.
KEYS = {
    "similar_items": (ITEM_ID,),
    "bought_together": (ITEM_ID,),
    "buy_again": (USER_ID,),
    "trending_items": (GROUP_BY, GROUP),
}
FAULTS = {
    "every user has a full list": "users have a list that is missing, short or too long",
    "ranks are in order": "lists do not run 1, 2, 3, ...",
    "no item is repeated": "lists hold an item twice",
    "no seen or barred item": "lists hold an item that is seen, barred or unknown",
    "genres are within their cap": "lists break rules.max_per_genre",
    "scores are finite": "lists have a score that is missing, NaN or infinite",
}


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    detail: str
    forceable: bool = False


def of_schemas(tables: dict[str, DataFrame]) -> Check:
    needed = {*tables, *LISTED, "metrics"}
    wrong = [
        name
        for name in TABLES
        if name in needed and (name not in tables or tuple(tables[name].columns) != TABLES[name])
    ]
    return Check("schemas", not wrong, f"wrong columns in {', '.join(wrong)}" if wrong else f"{len(tables)} tables")


def of_lists(table: DataFrame, scoring: ScoringRun) -> tuple[list[Check], dict[str, Any]]:
    """The checks of `recommendations`, and the figures that are reported, and that the next run is compared with."""
    n, cap, users = scoring.settings.top_n, scoring.settings.rules.max_per_genre, scoring.users
    entry = F.struct(
        F.coalesce(RANK, F.lit(0)).alias("rank"),
        F.coalesce(ITEM_IDX, F.lit(-1)).alias("item"),
        _is_finite().cast("int").alias("finite"),
    )
    lists = (
        table.join(F.broadcast(scoring.catalogue.select(ITEM_ID, ITEM_IDX)), ITEM_ID, "left")
        .groupBy(USER_ID)
        .agg(F.collect_list(entry).alias("list"), F.collect_set(SOURCE).alias("sources"))
        .select(
            USER_ID, "sources", *(F.col("list")[name].alias(f"listed_{name}") for name in ("rank", "item", "finite"))
        )
    )
    users = users.withColumn(
        "resting", F.col(TIRED).isNotNull() & (F.col(SERVED_BY) == "repeat") if TIRED in users.columns else F.lit(False)
    )
    users = users.drop(TIMES, SLICES, TIRED, GIVEN, *[VALUES] * (KINDS not in users.columns))  # not needed
    rows = users.join(lists.hint("shuffle_hash"), USER_ID, "full")
    # It is no failure of a model if promotions fill its list, or if all that `repeat` has for a user is tired.
    own = F.array_contains("sources", F.col(SERVED_BY)) | F.array_contains("sources", PROMOTION) | F.col("resting")
    rows = rows.withColumns({"wanted": F.col(SERVED_BY).isNotNull(), "own": F.coalesce(own, F.lit(False))})

    def work(shared: tuple, rows: pa.RecordBatch) -> Iterator[dict]:
        engine, genres = shared
        batch, (ends, items) = engine.batch(rows), ragged(rows["listed_item"], np.int32)
        listed = Interactions.of(ends, items)
        ranks, finite = (ragged(rows[f"listed_{name}"], int)[1] for name in ("rank", "finite"))
        wanted, own = (rows[name].to_numpy(zero_copy_only=False) for name in ("wanted", "own"))
        row_indices, lengths, expected = listed.row_indices(), listed.counts, np.minimum(n, batch.listable()) * wanted

        def distinct(values: np.ndarray) -> np.ndarray:
            return np.diff(from_pair_keys(np.unique(pair_keys(row_indices, values)), len(rows))[0])

        by_genre = Interactions.of(ends, np.maximum(items, 0)).matrix(np.ones(len(items)), len(batch.allowed)) @ genres
        faults = (
            (lengths > expected) | (lengths < (np.minimum(expected, 1) if cap else expected)),  # a cap may cut it short
            (distinct(ranks) != lengths) | (listed.sums((ranks < 1) | (ranks > lengths[row_indices])) > 0),
            distinct(items) != lengths,
            listed.sums(~batch.may_list(row_indices, items)) > 0,
            by_genre.data > (cap or np.inf),
            listed.sums(1 - finite) > 0,
        )
        personal = (lengths > 0) & (batch.users.counts > 0)  # a user with no events is expected to get a fallback
        totals = list(map(np.count_nonzero, (*faults, personal & ~own, personal, lengths)))
        keys, counts = np.unique(items[items >= 0], return_counts=True)
        yield {"key": np.r_[np.arange(-len(totals), 0), keys], "count": np.r_[totals, counts]}

    # A negative key is one of the totals, and any other is an item.
    engine, content, n_totals = scoring.engine.without_models(), scoring.items.content, len(FAULTS) + 3
    found = mapped(rows.drop(USER_ID, "sources"), (engine, content.genres), work, "key long, count long")
    keys, counts = (
        found.groupBy("key")
        .agg(F.sum("count").alias("count"))
        .agg(F.collect_list("key"), F.collect_list("count"))
        .collect()[0]
    )
    sums = np.zeros(len(engine.allowed) + n_totals, np.int64)
    sums[keys] = counts
    times_listed, (*faults, fallbacks, personal, n_lists) = sums[:-n_totals], sums[-n_totals:].tolist()
    checks = [
        Check(name, not count, f"{count:,} {fault}" if count else f"{n_lists:,} lists")
        for (name, fault), count in zip(FAULTS.items(), faults, strict=True)
        if cap or "genre" not in name
    ]
    most, by_genre = np.argsort(-times_listed, kind="stable")[:MOST_LISTED], times_listed @ content.genres
    return checks, {
        "lists": n_lists,
        "listed_items": int(np.count_nonzero(times_listed)),
        "fallback_share": fallbacks / max(personal, 1),
        "most_listed": [[int(item), int(times_listed[item])] for item in most if times_listed[item]],
        "genre_shares": [
            [int(genre), float(by_genre[genre] / times_listed.sum())]
            for genre in np.argsort(-by_genre, kind="stable")[:MOST_LISTED]
            if by_genre[genre]
        ],
    }


def _is_finite() -> Column:
    return F.coalesce(F.abs(SCORE) < float("inf"), F.lit(False))


def of_other_lists(tables: dict[str, DataFrame], scoring: ScoringRun) -> Check:
    """In each list of `KEYS`: ranks run 1, 2, 3, ..., scores are finite, and no item is repeated, barred or its own."""
    parts = [
        tables[name].select(
            F.lit(name).alias("name"),
            F.to_json(F.struct(*keys)).alias("key"),
            RANK,
            F.col(LISTED[name]).alias(ITEM_ID),
            (_is_finite() & (F.col(LISTED[name]) != F.col(ITEM_ID) if ITEM_ID in keys else F.lit(True))).alias("sound"),
        )
        for name, keys in KEYS.items()
    ]
    rows = reduce(DataFrame.union, parts).join(
        F.broadcast(scoring.catalogue.select(ITEM_ID, ITEM_IDX)), ITEM_ID, "left"
    )
    size, items = F.count("*"), F.collect_set(ITEM_IDX)
    in_order = (F.size(F.collect_set(RANK)) == size) & (F.min(RANK) == 1) & (F.max(RANK) == size)
    sound = F.bool_and("sound") & in_order & (F.size(items) == size) & (size <= scoring.settings.top_n)
    lists = rows.groupBy("name", "key").agg(sound.alias("sound"), items.alias("items"))
    entries = lists.select("name", "sound", F.explode_outer("items").alias("item"))
    found = entries.groupBy("name").agg(F.bool_and(F.coalesce("sound", F.lit(False))), F.collect_set("item")).collect()
    wrong = sorted(name for name, passed, listed in found if not (passed and scoring.rules.allowed[listed].all()))
    detail = (
        f"{', '.join(wrong)}: a list is out of order, or has a barred or repeated item, or a score that is not finite"
    )
    return Check("the other tables' lists", not wrong, detail if wrong else ", ".join(KEYS))
