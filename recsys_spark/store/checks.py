"""What a run must pass before it is published. The lists are read back from disk, not taken on trust."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys_spark.config import Settings
from recsys_spark.data.dataset import Dataset
from recsys_spark.data.histories import Histories, from_pair_keys, pair_keys, ragged
from recsys_spark.data.items import DAY
from recsys_spark.schema import (
    DISTINCT_EVENTS,
    INPUT_EVENTS,
    ITEM_ID,
    ITEM_IDX,
    ITEMS,
    RANK,
    SCORE,
    SLICES,
    SOURCE,
    TABLES,
    TIMES,
    USER_ID,
    VALUES,
)
from recsys_spark.scoring.engine import barred
from recsys_spark.store.erasure import Erased
from recsys_spark.store.output import Manifest
from recsys_spark.tasks import mapped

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


class Erasures(NamedTuple):
    """What the users who were erased since a run held of its input."""

    users: int = 0
    rows: int = 0
    distinct: int = 0

    @classmethod
    def since(cls, spark: SparkSession, dataset: Dataset, erased: Erased) -> "Erasures":
        if dataset.manifest["erased_users"] >= len(erased):
            return cls()
        users = dataset.frame(spark)
        sizes = (name if name in users.columns else F.size(ITEMS) for name in (INPUT_EVENTS, DISTINCT_EVENTS))
        found = users.where(erased.among(users)).select(F.count("*"), *map(F.sum, sizes)).collect()[0]
        return cls(*(each or 0 for each in found))


def of_schemas(tables: dict[str, DataFrame]) -> Check:
    wrong = [name for name, columns in TABLES.items() if tuple(tables[name].columns) != columns]
    return Check("schemas", not wrong, f"wrong columns in {', '.join(wrong)}" if wrong else f"{len(TABLES)} tables")


def of_lists(
    table: DataFrame,
    users: DataFrame,
    catalogue: DataFrame,
    allowed: np.ndarray,
    genres: object,
    settings: Settings,
    champion: str,
) -> tuple[list[Check], dict[str, float]]:
    """The checks of `recommendations`, and the figures that the next run is compared with."""
    n, cap, repeats = settings.top_n, settings.rules.max_per_genre, settings.rules.repeats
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
    users = users.drop(VALUES, TIMES, SLICES)
    rows = users.withColumn("wanted", F.lit(1)).join(lists.hint("shuffle_hash"), USER_ID, "full").drop(USER_ID)

    def work(shared: tuple, batch: pa.RecordBatch) -> Iterator[dict]:
        allowed, genres = shared
        size = len(batch)
        indptr, banned = barred(Histories.of(*ragged(batch[ITEMS], np.int32)), batch, repeats)
        banned_rows = Histories.of(indptr, banned)
        ends, items = ragged(batch["listed_item"], np.int32)
        listed, (ranks, finite) = (
            Histories.of(ends, items),
            (ragged(batch[f"listed_{c}"], int)[1] for c in ("rank", "finite")),
        )
        who, lengths = listed.owners(), listed.counts
        due = np.minimum(n, allowed.sum() - banned_rows.sums(allowed[banned])) * batch["wanted"].fill_null(0).to_numpy()

        def distinct(values: np.ndarray) -> np.ndarray:
            return np.diff(from_pair_keys(np.unique(pair_keys(who, values)), size)[0])

        by_genre = Histories.of(ends, np.maximum(items, 0)).matrix(np.ones(len(items)), len(allowed)) @ genres
        faults = (
            (lengths > due) | (lengths < (np.minimum(due, 1) if cap else due)),  # a cap may leave a list short
            (distinct(ranks) != lengths) | (listed.sums((ranks < 1) | (ranks > lengths[who])) > 0),
            distinct(items) != lengths,
            listed.sums((items < 0) | ~allowed[items] | ~np.isnan(banned_rows.values_of(who, items))) > 0,
            by_genre.data > (cap or np.inf),
            listed.sums(1 - finite) > 0,
        )
        fallbacks = (lengths > 0) & (batch["own"].fill_null(0).to_numpy() == 0)
        counts = [*map(np.count_nonzero, (*faults, fallbacks)), np.count_nonzero(lengths)]
        yield {"counts": [counts], "items": pa.array([np.unique(items)], pa.list_(pa.int32()))}

    found = mapped(rows, (allowed, genres), work, "counts array<long>, items array<int>")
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


def of_age(data: Manifest, modified: float | None, settings: Settings) -> list[Check]:
    """By the newest row or, without timestamps, by when the files changed."""
    limit, newest = settings.checks.max_input_age_hours, data["last_time"] or modified
    if limit is None:
        return []
    if newest is None:
        return [Check("input age", False, "the input has no timestamps and no files to tell its age by", True)]
    hours = ((data["as_of"] or time.time()) - newest) / 3600
    return [Check("input age", hours <= limit, f"{hours:,.1f} hours old; the limit is {limit:g}", True)]


def against(run: Manifest, published: Manifest, settings: Settings, erased: Erasures = Erasures()) -> list[Check]:  # noqa: B008
    """Compare a run with the published one, less the users who were erased since. `--force` overrides these."""
    limits, checks = settings.checks, []

    def fall(name: str, now: float, before: float, limit: float, certain: bool = True) -> None:
        change = now / before - 1 if before > 0 else 0.0
        detail = f"{before:,.10g} to {now:,.10g} ({change:+.1%}); the limit is a fall of {limit:.0%}"
        checks.append(Check(name, bool(-change <= limit or not certain), detail, True))

    def rise(name: str, now: float, before: float, limit: float, of: str) -> None:
        detail = f"{before:.1%} to {now:.1%} of {of}; the limit is a rise of {100 * limit:g} points"
        checks.append(Check(name, now - before <= limit, detail, True))

    counts, before = run["data"]["counts"], published["data"]["counts"]
    # After nights with no run, a window that shrinks steadily has fallen further than it does in one.
    nights = ((run["data"]["last_time"] or 0) - (published["data"]["last_time"] or np.inf)) / DAY
    row_limit, user_limit = np.clip(1 + (nights - 1) / 5, 1, 3) * np.array([limits.max_row_drop, limits.max_user_drop])
    rows_before, distinct = (
        before["input_rows"] - erased.rows,
        "distinct_events" if "distinct_events" in before else "rows",
    )
    distinct_before = before[distinct] - erased.distinct
    lost_more_than_copies = counts[distinct] < (1 - row_limit) * distinct_before
    fall("input rows", counts["input_rows"], rows_before, row_limit, lost_more_than_copies)
    copies, copies_before = 1 - counts[distinct] / counts["input_rows"], 1 - distinct_before / max(rows_before, 1)
    rise("duplicate rows", copies, copies_before, limits.max_duplicate_rise, "rows are copies of others")
    fall("users", counts["users"], before["users"] - erased.users, user_limit)
    if counts.get("catalogue_items") and before.get("catalogue_items") and settings.rules.catalogue_only:
        fall("catalogue items", counts["catalogue_items"], before["catalogue_items"], limits.max_catalogue_drop)
    if run["models"] != published["models"]:
        # The published models may be a week old, so last night's input counts as enough too.
        enough = min(
            published["trained_rows"] - erased.rows, distinct_before if copies < copies_before else rows_before
        )
        fall("rows trained on", run["trained_rows"], enough, row_limit)
    if run["champion"] == published["champion"]:
        shorter = min(1, run["settings"]["top_n"] / published["settings"]["top_n"])
        fall(
            "items listed",
            run["lists"]["listed_items"],
            round(published["lists"]["listed_items"] * shorter),
            limits.max_coverage_drop,
        )
    quality, earlier = run["quality"], published["quality"]
    same_model = all(run[key] == published[key] for key in ("models", "champion"))  # then both are one figure
    if quality and earlier and run["split"] == published["split"] and not same_model:
        apart = quality["high"] < earlier["low"]  # a fall within the noise of few users is no collapse
        fall(
            "validation NDCG@10", round(quality["value"], 4), round(earlier["value"], 4), limits.max_quality_drop, apart
        )
    share, share_before = run["lists"]["fallback_share"], published["lists"]["fallback_share"]
    rise("fallback lists", share, share_before, limits.max_fallback_rise, "lists")
    if run["data"]["as_of"] and run["data"]["last_time"] < (published["data"]["last_time"] or 0):
        checks.append(Check("as of", False, "the published run is of a later date", True))
    if run["started_at"] < published["started_at"] and run["data"]["input_key"] != published["data"]["input_key"]:
        checks.append(Check("order", False, "a run that started later has published already", True))
    return checks
