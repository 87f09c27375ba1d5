"""The checks that a run must pass before it is published. They read the written lists back from disk."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.core.events import as_pairs
from recsys_spark.core.interactions import Interactions, from_pair_keys, pair_keys, ragged
from recsys_spark.core.schema import (
    ITEM_ID,
    ITEM_IDX,
    KINDS,
    RANK,
    SCORE,
    SLICES,
    SOURCE,
    TABLES,
    TIMES,
    USER_ID,
    VALUES,
)
from recsys_spark.core.settings import Settings
from recsys_spark.core.tasks import mapped
from recsys_spark.scoring.engine import ScoringEngine, barred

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
    wrong = [name for name, columns in TABLES.items() if tuple(tables[name].columns) != columns]
    return Check("schemas", not wrong, f"wrong columns in {', '.join(wrong)}" if wrong else f"{len(TABLES)} tables")


def of_lists(
    table: DataFrame,
    users: DataFrame,
    catalogue: DataFrame,
    engine: ScoringEngine,
    genres: object,
    settings: Settings,
    champion: str,
) -> tuple[list[Check], dict[str, float]]:
    """The checks of `recommendations`, and the figures that the next run is compared with."""
    n, cap, rated = settings.top_n, settings.rules.max_per_genre, engine.scale.rated
    entry = F.struct(
        F.coalesce(RANK, F.lit(0)).alias("rank"),
        F.coalesce(ITEM_IDX, F.lit(-1)).alias("item"),
        F.coalesce(F.abs(SCORE) < float("inf"), F.lit(False)).cast("int").alias("finite"),
    )
    lists = (
        table.join(F.broadcast(catalogue.select(ITEM_ID, ITEM_IDX)), ITEM_ID, "left")
        .groupBy(USER_ID)
        .agg(F.collect_list(entry).alias("list"), F.count_if(F.col(SOURCE) == champion).alias("own"))
        .select(USER_ID, "own", *(F.col("list")[name].alias(f"listed_{name}") for name in ("rank", "item", "finite")))
    )
    users = users.drop(
        TIMES, SLICES, *[VALUES] * (KINDS not in users.columns)
    )  # what is barred does not depend on these
    rows = users.withColumn("wanted", F.lit(1)).join(lists.hint("shuffle_hash"), USER_ID, "full").drop(USER_ID)

    def work(shared: tuple, batch: pa.RecordBatch) -> Iterator[dict]:
        allowed, repeatable, genres = shared
        size = len(batch)
        indptr, banned = barred(as_pairs(Interactions.from_arrow(batch), rated), batch, repeatable)
        banned_rows = Interactions.of(indptr, banned)
        ends, items = ragged(batch["listed_item"], np.int32)
        listed, (ranks, finite) = (
            Interactions.of(ends, items),
            (ragged(batch[f"listed_{c}"], int)[1] for c in ("rank", "finite")),
        )
        row_indices, lengths = listed.row_indices(), listed.counts
        expected = (
            np.minimum(n, allowed.sum() - banned_rows.sums(allowed[banned])) * batch["wanted"].fill_null(0).to_numpy()
        )

        def distinct(values: np.ndarray) -> np.ndarray:
            return np.diff(from_pair_keys(np.unique(pair_keys(row_indices, values)), size)[0])

        by_genre = Interactions.of(ends, np.maximum(items, 0)).matrix(np.ones(len(items)), len(allowed)) @ genres
        faults = (
            (lengths > expected)
            | (lengths < (np.minimum(expected, 1) if cap else expected)),  # a cap may leave a list short
            (distinct(ranks) != lengths) | (listed.sums((ranks < 1) | (ranks > lengths[row_indices])) > 0),
            distinct(items) != lengths,
            listed.sums((items < 0) | ~allowed[items] | ~np.isnan(banned_rows.values_of(row_indices, items))) > 0,
            by_genre.data > (cap or np.inf),
            listed.sums(1 - finite) > 0,
        )
        fallbacks = (lengths > 0) & (batch["own"].fill_null(0).to_numpy() == 0)
        counts = [*map(np.count_nonzero, (*faults, fallbacks)), np.count_nonzero(lengths)]
        yield {"counts": [counts], "items": pa.array([np.unique(items)], pa.list_(pa.int32()))}

    found = mapped(rows, (engine.allowed, engine.repeatable, genres), work, "counts array<long>, items array<int>")
    first = F.coalesce("at", F.lit(0)) == 0
    totals = (F.sum(F.when(first, F.col("counts")[at])) for at in range(len(FAULTS) + 2))
    summary = found.select("counts", F.posexplode_outer("items").alias("at", "item")).agg(
        *totals, F.countDistinct("item")
    )
    *counts, fallbacks, n_lists, n_items = (each or 0 for each in summary.collect()[0])
    checks = [
        Check(name, not count, f"{count:,} {fault}" if count else f"{n_lists:,} lists")
        for (name, fault), count in zip(FAULTS.items(), counts, strict=True)
        if cap or "genre" not in name
    ]
    return checks, {"lists": n_lists, "listed_items": n_items, "fallback_share": fallbacks / max(n_lists, 1)}
