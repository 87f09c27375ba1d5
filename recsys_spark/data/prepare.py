"""Preprocessing: read, clean, describe, index, split and count, with one pass over the input."""

import hashlib
import json
from dataclasses import asdict
from functools import cache
from pathlib import Path

import numpy as np
from pyspark.sql import DataFrame, Observation, SparkSession
from pyspark.sql import functions as F

from recsys_spark import schema
from recsys_spark.config import Settings
from recsys_spark.data import clean, describe, grouping, index, movielens, popularity, sample, split, stage
from recsys_spark.data.dataset import Dataset, items_in_order
from recsys_spark.data.items import HALF_LIVES
from recsys_spark.data.layout import CATALOGUE, RATINGS
from recsys_spark.data.read import Source
from recsys_spark.errors import InputError
from recsys_spark.schema import GENRES, IN_CATALOGUE, ITEM_ID, ITEM_IDX, TITLE, USER_ID, USER_IDX, YEAR
from recsys_spark.store import erasure
from recsys_spark.store.output import Folder, Manifest, Output
from recsys_spark.store.storage import Location, locate
from recsys_spark.terminal import log, timed

MAX_ITEMS = 5_000_000
ROWS_A_PARTITION = 1_000_000
FEW_ITEMS = 10  # a catalogue that lacks fewer is never taken to be cut off

Inputs = tuple[Source, Source | None]  # the ratings and the catalogue


@cache
def _code_version() -> str:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def key_of(*parts: object) -> str:
    """A stage is reused only under the same key: the same input, settings and code."""
    return hashlib.sha256(json.dumps([_code_version(), *parts], sort_keys=True, default=str).encode()).hexdigest()


def sources(settings: Settings, ratings: DataFrame | None = None, items: DataFrame | None = None) -> Inputs:
    given, catalogue, data = ratings or settings.ratings, items or settings.items, settings.data
    if given is None:
        raise InputError("no input is named: pass --ratings PATH or --config FILE, or put a recsys.toml here")
    if catalogue is None and isinstance(given, str) and movielens.member(locate(given), CATALOGUE):
        catalogue = given
    return (
        Source.of(given, RATINGS, data.columns, data.encoding),
        Source.of(catalogue, CATALOGUE, data.item_columns, data.encoding) if catalogue else None,
    )


def prepare(spark: SparkSession, settings: Settings, output: Output, inputs: Inputs, split_it: bool = True) -> Dataset:
    """The dataset for these inputs: one prepared before, if nothing has changed. Scoring alone needs no split."""
    ratings, erased = inputs[0], erasure.erased(output)
    described = [{"name": each.name, "fingerprint": each.fingerprint()} for each in inputs if each]
    prints = [each["fingerprint"] for each in described]
    input_key = key_of(prints, settings.data.model_dump(), settings.as_of, erased.hashes)
    output.require_reachable(spark)
    split_key = key_of(settings.split.model_dump(), settings.seed) if split_it else None
    with output.locked():
        for folder in output.finished("datasets"):
            if folder.manifest["input_key"] == input_key and split_key in (None, folder.manifest["split_key"]):
                output.use(folder.place)
                log.info("the input has not changed: reusing dataset %s", folder.id)
                return _checked(Dataset(folder), settings)

    identity = {"input_key": input_key, "split_key": split_key, "inputs": described, "erased_users": len(erased)}
    with output.attempt("datasets") as place:
        raw = erased.without(ratings.read(spark, place / "_staged" / "copies"))
        manifest = identity | _write(spark, settings, raw, inputs, split_it, place)
        _checked(Dataset(Folder(place, manifest)), settings)
        dataset = Dataset(Folder.finish(place, manifest))
    log.info("{rows:,} rows, {users:,} users, {items:,} items".format(**dataset.counts) + f"; split: {dataset.split}")
    return dataset


def _write(
    spark: SparkSession, settings: Settings, raw: DataFrame, inputs: Inputs, split_it: bool, place: Location
) -> Manifest:
    (ratings, catalogue), scratch, timings = inputs, place / "_staged", dict[str, float]()
    with timed("read", timings):
        staged = stage.ratings(raw, ratings, settings.data, settings.as_of, scratch / "ratings", place / "rejects")
        listed = None
        if catalogue:
            cleaned = clean.catalogue(catalogue.read(spark, scratch / "catalogue-copies"))
            listed = stage.strictly(cleaned, catalogue, scratch / "items")
    with timed("index", timings):
        user_ids, item_ids = staged.pieces.select(USER_ID).distinct(), _all_items(staged.item_ids, listed)
        users, n_users = _indexed(user_ids, USER_ID, USER_IDX, staged.rows, place / "user_ids")
        _, n_items = _indexed(item_ids, ITEM_ID, ITEM_IDX, staged.rows, place / "items")
        n_listed = len(items_in_order(place, IN_CATALOGUE)[IN_CATALOGUE].drop_null()) if listed else 0
    with timed("split", timings):
        plan = split.choose(staged, settings.split) if split_it else split.Plan("none")
        found = _write_users(staged, users, plan, settings, place)
    scratch.delete()
    with timed("popularity", timings):
        histories = spark.read.parquet((place / "users").pattern)
        ends = [staged.last_time or 0.0, *plan.cuts]
        if plan.kind in ("random", "next"):
            ends = popularity.slice_ends(sample.flat(histories), settings.split.parts, staged.first_time)
        popularity.item_totals(sample.flat(histories), staged.scale, ends).write.parquet((place / "item_totals").uri)
        distributions = describe.distributions(histories, staged.scale)
    return {
        "as_of": settings.as_of and settings.as_of.timestamp(),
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


def _indexed(distinct: DataFrame, name: str, index_name: str, n_rows: int, place: Location) -> tuple[DataFrame, int]:
    """Write an ID map, which serves both ways."""
    ordered = index.in_order(distinct, name, 1 + n_rows // (20 * ROWS_A_PARTITION)).persist()
    try:
        table, count = index.numbered(ordered, index_name)
        if name == ITEM_ID and count > MAX_ITEMS:
            raise InputError(f"there are {count:,} items, and the limit is {MAX_ITEMS:,}. Are the columns in order?")
        table.write.parquet(place.uri)
    finally:
        ordered.unpersist()
    return distinct.sparkSession.read.schema(table.schema).parquet(place.pattern), count


def _all_items(met: DataFrame, catalogue: DataFrame | None) -> DataFrame:
    """Every item that is rated or listed, once. Of an item listed twice, the fuller row counts."""
    rated = met.distinct()
    if catalogue is None:
        return rated.select(ITEM_ID, *(F.lit(None).cast(kind).alias(name) for name, kind in _BLANK.items()))
    others = [*_BLANK, *(name for name in catalogue.columns if name not in (ITEM_ID, ITEM_IDX, IN_CATALOGUE, *_BLANK))]
    fields = [catalogue["`" + name.replace("`", "``") + "`"] for name in others]
    fullness = sum((field.isNotNull().cast("int") for field in fields), F.lit(0))
    order = F.struct(fullness, *(field.cast("string") for field in fields))
    item = clean.as_id(ITEM_ID, catalogue, met.schema[ITEM_ID].dataType)
    unusable = catalogue.where(item.isNull()).head() if catalogue.schema[ITEM_ID] != met.schema[ITEM_ID] else None
    if unusable:
        raise InputError(f'the catalogue\'s item_id "{unusable[ITEM_ID]}" is not a number, as those of the ratings are')
    once = catalogue.groupBy(item.alias(ITEM_ID)).agg(F.max_by(F.struct(*fields), order).alias("row"))
    return rated.join(once.select(ITEM_ID, "row.*", F.lit(True).alias(IN_CATALOGUE)), ITEM_ID, "full")


_BLANK = {TITLE: "string", GENRES: "string", YEAR: "int"}


def _write_users(
    staged: stage.Staged, users: DataFrame, plan: split.Plan, settings: Settings, place: Location
) -> dict[str, int]:
    cores = users.sparkSession.sparkContext.defaultParallelism
    partitions = cores * -(-staged.rows // (cores * ROWS_A_PARTITION))
    item_ids, splitter = items_in_order(place)[ITEM_ID], plan.splitter(settings.split, settings.seed)
    table = grouping.histories(staged.pieces, users, item_ids, staged.scale.rated, splitter, partitions)
    table = sample.with_draws(table, settings.seed).withColumn(schema.EVALUABLE, sample.evaluable(plan))
    held_out, seen = F.col(schema.NEWEST_SLICE) <= plan.folds, Observation()
    measures = {
        "rows": F.sum(F.size(schema.ITEMS)),
        "distinct_events": F.sum(schema.DISTINCT_EVENTS),
        "held_out_users": F.count_if(held_out),
        "evaluable_users": F.count_if(held_out & F.col(schema.EVALUABLE)),
    }
    table = table.observe(seen, *(measure.alias(name) for name, measure in measures.items()))
    table.write.parquet((place / "users").uri)
    return seen.get


def _checked(dataset: Dataset, settings: Settings) -> Dataset:
    """Refuse what reads without an error and would still give nonsense."""
    items, scale = dataset.items(), dataset.scale
    if items.liked.sum() < 0.002 * items.count.sum() and settings.data.liked_above is None and scale.rated:
        raise InputError(
            f"the ratings run from {scale.low:g} to {scale.high:g}, yet only {items.liked.sum():.0f} are above "
            f"{scale.liked_above:g}. If {scale.high:g} is a stray value, set data.scale=LOW,HIGH to find it; "
            "if not, set data.liked_above"
        )
    listed, rated, ids = dataset.in_catalogue, items.count > 0, dataset.catalogue[ITEM_ID]
    if not listed.any():
        raise InputError("the catalogue holds no items")
    if not listed[rated].any():
        examples = [ids[int(each.argmax())] for each in (rated, listed)]
        raise InputError('no rated item is in the catalogue: IDs such as "{}" against "{}"'.format(*examples))
    if settings.rules.catalogue_only and (~listed).sum() >= FEW_ITEMS:
        # Withdrawn items are scattered and stop selling. A file that is cut off lacks current ones, or its last IDs.
        recent, last = items.decayed[:, HALF_LIVES.index(7)], int(np.flatnonzero(listed)[-1])
        shares = {
            "of recent events are of items that it lacks": recent[~listed].sum() / recent.sum(),
            f'of the rated items come after its last ID, "{ids[last]}"': rated[last + 1 :].sum() / rated.sum(),
        }
        for what, share in shares.items():
            if share > settings.data.max_uncatalogued_share:
                raise InputError(
                    f"the catalogue looks cut off: {share:.0%} {what}. If it is only a partial list of titles, set "
                    "rules.catalogue_only=false; if those items are withdrawn, raise data.max_uncatalogued_share"
                )
    return dataset
