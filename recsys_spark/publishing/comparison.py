"""Checking a run against the published one, and the age of its input. `--force` overrides these checks."""

import time
from typing import NamedTuple

import numpy as np
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from recsys_spark.core.ids import converted_column, positions
from recsys_spark.core.items import DAY
from recsys_spark.core.schema import DISTINCT_EVENTS, INPUT_EVENTS, ITEM_ID, ITEMS, USER_ID
from recsys_spark.core.settings import Settings
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.publishing.checks import Check
from recsys_spark.storage.erased_users import Erased
from recsys_spark.storage.output import Manifest


class Erasures(NamedTuple):
    """How much of a run's input belonged to users who have been erased since."""

    users: int = 0
    rows: int = 0
    distinct: int = 0
    described: int = 0  # at most this many of them were in `--users`

    @classmethod
    def since(cls, spark: SparkSession, dataset: Dataset, erased: Erased) -> "Erasures":
        if dataset.manifest["erased_users"] >= len(erased):
            return cls()
        users = dataset.frame(spark)
        sizes = (name if name in users.columns else F.size(ITEMS) for name in (INPUT_EVENTS, DISTINCT_EVENTS))
        found = users.where(erased.among(users)).select(F.count("*"), *map(F.sum, sizes)).collect()[0]
        return cls(found[0], found[1] or 0, found[2] or 0, len(erased) - dataset.manifest["erased_users"])


def of_age(data: Manifest, modified: float | None, settings: Settings) -> list[Check]:
    """Check the input's age: that of the newest event or, without timestamps, of the files' last change."""
    limit, newest = settings.checks.max_input_age_hours, data["last_time"] or modified
    if limit is None:
        return []
    if newest is None:
        return [Check("input age", False, "the input has no timestamps and no files to tell its age by", True)]
    hours = ((data["as_of"] or time.time()) - newest) / 3600
    return [Check("input age", hours <= limit, f"{hours:,.1f} hours old; the limit is {limit:g}", True)]


def of_ids(
    spark: SparkSession, dataset: Dataset, earlier: Dataset, settings: Settings, erased: Erasures
) -> list[Check]:
    """Whether the input is of the same users and items as the published run's. An export that rewrites IDs is not."""
    if dataset.id == earlier.id:
        return []
    items, items_before = (each.catalogue[ITEM_ID].filter(each.items().count > 0) for each in (dataset, earlier))
    users, users_before = (each.frame(spark, "user_ids") for each in (dataset, earlier))
    as_now = converted_column(users_before, USER_ID, users.schema[USER_ID].dataType).alias("as_now")
    gone = users_before.select(as_now).join(users, F.col("as_now") == users[USER_ID], "anti")
    lost = {
        "user": (gone.count() - erased.users) / max(earlier.counts["users"] - erased.users, 1),
        "item": float(np.mean(positions(items_before, dataset.catalogue[ITEM_ID]) < 0)),
    }
    limit, checks = settings.checks.max_lost_ids, []
    for name, share in lost.items():
        detail = f"{max(share, 0):.1%} of the published run's {name}s are not in the input; the limit is {limit:.0%}"
        checks.append(Check(f"{name} IDs", bool(share <= limit), detail, True))
    jump, limit = (
        max(len(items), len(items_before)) / min(len(items), len(items_before)) - 1,
        settings.checks.max_item_jump,
    )
    detail = f"{len(items_before):,} to {len(items):,}; the limit is a factor of {1 + limit:g}"
    return [*checks, Check("items with events", jump <= limit, detail, True)]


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
    # A steadily shrinking input window loses more over several days without a run, so the limits widen with the gap.
    days = ((run["data"]["last_time"] or 0) - (published["data"]["last_time"] or np.inf)) / DAY
    row_limit, user_limit = np.clip(1 + (days - 1) / 5, 1, 3) * np.array([limits.max_row_drop, limits.max_user_drop])
    rows_before, distinct = (
        before["input_rows"] - erased.rows,
        "distinct_events" if before["distinct_events"] else "rows",
    )
    distinct_before = before[distinct] - erased.distinct
    lost_more_than_copies = counts[distinct] < (1 - row_limit) * distinct_before
    fall("input rows", counts["input_rows"], rows_before, row_limit, lost_more_than_copies)
    copies, copies_before = 1 - counts[distinct] / counts["input_rows"], 1 - distinct_before / max(rows_before, 1)
    rise("duplicate rows", copies, copies_before, limits.max_duplicate_rise, "rows are copies of others")
    fall("users", counts["users"], before["users"] - erased.users, user_limit)
    if before["described_users"]:
        fall("users in --users", counts["described_users"], before["described_users"] - erased.described, user_limit)
    # A run may go without its catalogue, unless that would bring withdrawn items back.
    needed = counts["catalogue_items"] or before["catalogue_items"] < before["items"]
    if before["catalogue_items"] and needed and settings.rules.catalogue_only:
        fall("catalogue items", counts["catalogue_items"], before["catalogue_items"], limits.max_catalogue_drop)
    if run["models"] != published["models"]:
        # The published models may be a week old, so matching the published run's input size is also enough.
        enough = min(
            published["trained_rows"] - erased.rows, distinct_before if copies < copies_before else rows_before
        )
        fall("rows trained on", run["trained_rows"], enough, row_limit)
    same_arms = run["settings"]["experiment"]["arms"] == published["settings"].get("experiment", {}).get("arms")
    if run["champion"] == published["champion"] and same_arms:
        shorter = min(1, run["settings"]["top_n"] / published["settings"]["top_n"])
        fall(
            "items listed",
            run["lists"]["listed_items"],
            round(published["lists"]["listed_items"] * shorter),
            limits.max_coverage_drop,
        )
    quality, earlier = run["quality"], published["quality"]
    same_model = all(run[key] == published[key] for key in ("models", "champion"))  # then the two NDCGs are identical
    if quality and earlier and run["split"] == published["split"] and not same_model:
        apart = quality["high"] < earlier["low"]  # a fall counts only if the intervals do not overlap
        fall(
            "validation NDCG@10", round(quality["value"], 4), round(earlier["value"], 4), limits.max_quality_drop, apart
        )
    share, share_before = run["lists"]["fallback_share"], published["lists"]["fallback_share"]
    if same_arms:
        rise("fallback lists", share, share_before, limits.max_fallback_rise, "lists")
    if run["data"]["as_of"] and run["data"]["as_of"] <= (published["data"]["last_time"] or 0):
        checks.append(Check("as of", False, "the published run is of a later date", True))
    if run["started_at"] < published["started_at"] and run["data"]["input_key"] != published["data"]["input_key"]:
        checks.append(Check("order", False, "a run that started later has published already", True))
    return checks
