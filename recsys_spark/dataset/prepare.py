"""Preprocessing: read, clean, describe, index, split and count, with one pass over the input."""

import hashlib
import json
from dataclasses import asdict
from functools import cache
from pathlib import Path

from pyspark.sql import DataFrame, Observation, SparkSession
from pyspark.sql import functions as F

from recsys_spark.core import schema
from recsys_spark.core.errors import InputError
from recsys_spark.core.ids import converted_column
from recsys_spark.core.schema import GENRES, IN_CATALOGUE, ITEM_ID, ITEM_IDX, TITLE, USER_ID, USER_IDX, YEAR
from recsys_spark.core.settings import Settings
from recsys_spark.core.terminal import log, timed
from recsys_spark.dataset import describe, grouping, index, item_totals, sample, split
from recsys_spark.dataset.dataset import Dataset, items_in_order
from recsys_spark.dataset.plausibility import checked
from recsys_spark.ingest import clean, stage
from recsys_spark.ingest.inputs import Inputs
from recsys_spark.storage import erased_users
from recsys_spark.storage.location import Location
from recsys_spark.storage.output import Folder, Manifest, Output

MAX_ITEMS = 5_000_000
EVENTS_PER_PARTITION = 1_000_000


@cache
def _code_version() -> str:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def key_of(*parts: object) -> str:
    """A stage is reused only under the same key: the same input, settings and code."""
    return hashlib.sha256(json.dumps([_code_version(), *parts], sort_keys=True, default=str).encode()).hexdigest()


def prepare(spark: SparkSession, settings: Settings, output: Output, inputs: Inputs, split_it: bool = True) -> Dataset:
    """Prepare the dataset, or reuse an earlier one if nothing has changed. Scoring alone needs no split."""
    ratings, erased = inputs[0], erased_users.erased(output)
    described = [{"name": each.name, "fingerprint": each.fingerprint()} for each in inputs if each]
    fingerprints = [each["fingerprint"] for each in described]
    input_key = key_of(fingerprints, settings.data.model_dump(), settings.as_of, erased.hashes)
    output.require_reachable(spark)
    split_key = key_of(settings.split.model_dump(), settings.seed) if split_it else None
    with output.locked():
        for folder in output.finished("datasets"):
            if folder.manifest["input_key"] == input_key and split_key in (None, folder.manifest["split_key"]):
                output.use(folder.location)
                log.info("the input has not changed: reusing dataset %s", folder.id)
                return checked(Dataset(folder), settings)

    identity = {"input_key": input_key, "split_key": split_key, "inputs": described, "erased_users": len(erased)}
    with output.attempt("datasets") as location:
        raw = erased.without(ratings.read(spark, location / "_staged" / "copies"))
        manifest = identity | _write(spark, settings, raw, inputs, split_it, location)
        checked(Dataset(Folder(location, manifest)), settings)
        dataset = Dataset(Folder.finish(location, manifest))
    log.info("{rows:,} pairs, {users:,} users, {items:,} items".format(**dataset.counts) + f"; split: {dataset.split}")
    return dataset


def _write(
    spark: SparkSession, settings: Settings, raw: DataFrame, inputs: Inputs, split_it: bool, location: Location
) -> Manifest:
    (ratings, catalogue), scratch, timings = inputs, location / "_staged", dict[str, float]()
    with timed("read", timings):
        staged = stage.ratings(raw, ratings, settings.data, settings.as_of, scratch / "ratings", location / "rejects")
        listed = None
        if catalogue:
            cleaned = clean.catalogue(catalogue.read(spark, scratch / "catalogue-copies"))
            listed = stage.strictly(cleaned, catalogue, scratch / "items")
    with timed("index", timings):
        user_ids, item_ids = staged.pieces.select(USER_ID).distinct(), _all_items(staged.item_ids, listed)
        users, n_users = _indexed(user_ids, USER_ID, USER_IDX, staged.rows, location / "user_ids")
        _, n_items = _indexed(item_ids, ITEM_ID, ITEM_IDX, staged.rows, location / "items")
        n_listed = len(items_in_order(location, IN_CATALOGUE)[IN_CATALOGUE].drop_null()) if listed else 0
    with timed("split", timings):
        plan = split.choose(staged, settings.split) if split_it else split.Plan("none")
        found = _write_users(staged, users, plan, settings, location)
    scratch.delete()
    with timed("popularity", timings):
        user_table = spark.read.parquet((location / "users").pattern)
        ends = [staged.last_time or 0.0, *plan.cuts]
        if plan.kind in ("random", "next"):
            ends = item_totals.slice_ends(sample.flat(user_table), settings.split.parts, staged.first_time)
        item_totals.item_totals(sample.flat(user_table), staged.scale, ends).write.parquet(
            (location / "item_totals").uri
        )
        distributions = describe.distributions(user_table, staged.scale)
    return {
        "as_of": settings.as_of and settings.as_of.timestamp(),
        "catalogue_ends_mid_line": bool(catalogue and catalogue.ends_mid_line),
        "scale": asdict(staged.scale),
        "split": plan.kind,
        "validation_folds": plan.folds,
        "later_visits": plan.later_visits,
        "split_note": plan.note,
        "slice_ends": ends,
        "first_time": staged.first_time,
        "last_time": staged.last_time,
        "counts": {"input_rows": staged.rows, "rejected_rows": staged.rejected, "users": n_users, "items": n_items}
        | {"catalogue_items": n_listed}
        | found,
        "distributions": distributions,
        "timings": timings,
    }


def _indexed(distinct: DataFrame, name: str, index_name: str, n_rows: int, location: Location) -> tuple[DataFrame, int]:
    """Write the map between raw IDs and dense indices. Returns it and its size."""
    ordered = index.in_order(distinct, name, 1 + n_rows // (20 * EVENTS_PER_PARTITION)).persist()
    try:
        table, count = index.numbered(ordered, index_name)
        if name == ITEM_ID and count > MAX_ITEMS:
            raise InputError(f"there are {count:,} items, and the limit is {MAX_ITEMS:,}. Are the columns in order?")
        table.write.parquet(location.uri)
    finally:
        ordered.unpersist()
    return distinct.sparkSession.read.schema(table.schema).parquet(location.pattern), count


def _all_items(event_items: DataFrame, catalogue: DataFrame | None) -> DataFrame:
    """Every item that is rated or listed, once. For an item listed twice, the row with more values wins."""
    rated = event_items.distinct()
    if catalogue is None:
        return rated.select(ITEM_ID, *(F.lit(None).cast(kind).alias(name) for name, kind in _BLANK.items()))
    others = [*_BLANK, *(name for name in catalogue.columns if name not in (ITEM_ID, ITEM_IDX, IN_CATALOGUE, *_BLANK))]
    fields = [catalogue["`" + name.replace("`", "``") + "`"] for name in others]
    fullness = sum((field.isNotNull().cast("int") for field in fields), F.lit(0))
    order = F.struct(fullness, *(field.cast("string") for field in fields))
    item = converted_column(catalogue, ITEM_ID, event_items.schema[ITEM_ID].dataType)
    unusable = (
        catalogue.where(item.isNull()).head() if catalogue.schema[ITEM_ID] != event_items.schema[ITEM_ID] else None
    )
    if unusable:
        raise InputError(f'the catalogue\'s item_id "{unusable[ITEM_ID]}" is not a number, as those of the ratings are')
    once = catalogue.groupBy(item.alias(ITEM_ID)).agg(F.max_by(F.struct(*fields), order).alias("row"))
    return rated.join(once.select(ITEM_ID, "row.*", F.lit(True).alias(IN_CATALOGUE)), ITEM_ID, "full")


_BLANK = {TITLE: "string", GENRES: "string", YEAR: "int"}


def _write_users(
    staged: stage.Staged, users: DataFrame, plan: split.Plan, settings: Settings, location: Location
) -> dict[str, int]:
    cores = users.sparkSession.sparkContext.defaultParallelism
    partitions = cores * -(-staged.rows // (cores * EVENTS_PER_PARTITION))
    item_ids, splitter = items_in_order(location)[ITEM_ID], plan.splitter(settings.split, settings.seed)
    table = grouping.by_user(staged.pieces, users, item_ids, staged.scale.rated, splitter, partitions)
    table = sample.with_draws(table, settings.seed).withColumn(schema.EVALUABLE, sample.evaluable(plan))
    held_out, seen = F.col(schema.NEWEST_SLICE) <= plan.folds, Observation()
    measures = {
        "rows": F.sum(F.size(schema.ITEMS)),
        "distinct_events": F.sum(schema.DISTINCT_EVENTS),
        "held_out_users": F.count_if(held_out),
        "evaluable_users": F.count_if(held_out & F.col(schema.EVALUABLE)),
    }
    table = table.observe(seen, *(measure.alias(name) for name, measure in measures.items()))
    table.write.parquet((location / "users").uri)
    return seen.get
