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
from recsys_spark.core.interactions import COLUMNS
from recsys_spark.core.items import DAY
from recsys_spark.core.schema import IN_CATALOGUE, ITEM_ID, ITEM_IDX, USER_ID, USER_IDX
from recsys_spark.core.settings import Settings
from recsys_spark.core.tasks import ParquetFiles, releasing_broadcasts
from recsys_spark.core.terminal import log, timed
from recsys_spark.dataset import attributes, describe, index, item_table, item_totals, sample, split
from recsys_spark.dataset.dataset import Dataset, items_in_order
from recsys_spark.dataset.grouping import Grouping
from recsys_spark.dataset.plausibility import checked
from recsys_spark.ingest import clean, event_log, stage
from recsys_spark.ingest.columns import CATALOGUE, key
from recsys_spark.ingest.inputs import Inputs
from recsys_spark.ingest.kept_files import KeptFiles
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
    erased = erased_users.erased(output)
    described = [{"name": each.name, "fingerprint": each.fingerprint()} for each in inputs[:2] if each]
    fingerprints = [each["fingerprint"] for each in described]
    reading = settings.model_dump(include={"data", "events", "as_of"})
    input_key = key_of(fingerprints, inputs.users and inputs.users.fingerprint(), reading, erased.hashes)
    output.require_reachable(spark)
    split_key = key_of(settings.split.model_dump(), settings.seed) if split_it else None
    with output.locked():
        for folder in output.finished("datasets"):
            if folder.manifest["input_key"] == input_key and split_key in (None, folder.manifest["split_key"]):
                output.use(folder.location)
                log.info("the input has not changed: reusing dataset %s", folder.id)
                return _announced(checked(Dataset(folder), settings))

    identity = {"input_key": input_key, "split_key": split_key, "inputs": described, "erased_users": len(erased)}
    with output.attempt("datasets") as location, releasing_broadcasts():
        manifest = identity | _write(spark, settings, inputs, split_it, location, output, erased)
        checked(Dataset(Folder(location, manifest)), settings)
        dataset = Dataset(Folder.finish(location, manifest))
    return _announced(dataset)


def _announced(dataset: Dataset) -> Dataset:
    for label, text in describe.as_understood(dataset).items():
        log.info("%s: %s", label, text)
    return dataset


def _plain_ids(output: Output) -> tuple[str, ...]:
    """The roles whose IDs were not published as 7.0. For these, the input's 7.0 is the published run's 7."""
    published = output.current_if_readable()
    if not published:
        return ()
    dataset = Dataset(output.open("datasets", published.manifest["dataset"]))
    return tuple(role for role in (USER_ID, ITEM_ID) if not dataset.has_decimal_ids(role))


def _write(
    spark: SparkSession, settings: Settings, inputs: Inputs, split_it: bool, location: Location, output: Output,
    erased: erased_users.Erased,
) -> Manifest:  # fmt: skip
    (events, catalogue, _), scratch, timings = inputs, location / "_staged", dict[str, float]()
    with timed("read", timings):
        raw = erased.without(events.read(spark, scratch / "copies"))
        listed, ends_mid_line = None, bool(catalogue and catalogue.files and catalogue.files.ends_mid_line())
        if catalogue:
            cleaned = clean.catalogue(catalogue.read(spark, scratch / "catalogue-copies"))
            listed = stage.strictly(cleaned, catalogue, scratch / "items")
        item_columns = _with_rules_only(catalogue.described() if catalogue else [], settings.data.rules_only)
        reading = key_of(settings.model_dump(include={"data", "events"}), erased.hashes)
        kept = KeptFiles(output, events, reading, erased, scratch / "new-copies", settings.as_of)
        staged = event_log.staged(
            raw, events, settings, scratch / "events", location / "rejects", _plain_ids(output), kept
        )
    with timed("index", timings):
        user_ids = staged.pieces.select(USER_ID).distinct()
        item_ids = item_table.all_items(staged.items, listed, staged.decimal_ids[ITEM_ID])
        users, n_users = _indexed(user_ids, USER_ID, USER_IDX, staged.rows, location / "user_ids")
        _, n_items = _indexed(item_ids, ITEM_ID, ITEM_IDX, staged.rows, location / "items")
        n_listed = len(items_in_order(location, IN_CATALOGUE)[IN_CATALOGUE].drop_null()) if listed else 0
        described = None
        if inputs.users:
            decimal_ids = staged.decimal_ids[USER_ID]
            described = attributes.written(inputs.users, users, decimal_ids, erased, location, scratch / "users")
            users = users.join(described.table, USER_ID, "left")
    with timed("split", timings):
        plan = split.choose(staged, settings.split) if split_it else split.Plan("none")
        splitter = plan.splitter(settings.split, settings.seed)
        grouping = Grouping(staged.packing, items_in_order(location)[ITEM_ID], staged.scale.rated, splitter)
        found = _write_users(staged, users, grouping, plan, settings.seed, location)
        if staged.guests:
            grouping.of_guests(staged.guests).write.parquet((location / "guests").uri)
    scratch.delete()
    span = (staged.last_time or 0) - (staged.first_time or 0)
    visit = DAY if span >= 14 * DAY else 1.0 if span else 0.0
    with timed("popularity", timings):
        columns = [*COLUMNS, *[schema.KINDS] * staged.packing.keeps_kinds]
        tables = [(location / name).pattern for name in ("users", "guests")[: 1 + bool(staged.guests)]]
        everyone = ParquetFiles.of(spark, tables, columns)
        ends = [staged.last_time or 0.0, *plan.cuts]
        if plan.kind in ("random", "next"):
            ends = item_totals.slice_ends(everyone, settings.split.parts, staged.first_time)
        plain = found["events"] == found["rows"] and not staged.packing.keeps_kinds
        totals = item_totals.item_totals(everyone, staged.scale, ends, None if plain else visit)
        totals.write.parquet((location / "item_totals").uri)
        untimed = [name for name in columns if name not in (schema.TIMES, schema.SLICES)]
        distributions = describe.distributions(ParquetFiles.of(spark, tables[:1], untimed), staged.scale)
    return {
        "as_of": settings.as_of and settings.as_of.timestamp(),
        "catalogue_ends_mid_line": ends_mid_line,
        "columns": staged.columns,
        "item_columns": item_columns,
        "user_columns": inputs.users.described() if inputs.users else [],
        "attributes": described.described if described else [],
        "decimal_ids": staged.decimal_ids,
        "kinds": staged.kinds,
        "lists": list(grouping.types),
        "visit": visit,
        "bots": describe.bots(spark.read.parquet(tables[0]), distributions["sizes"]),
        "scale": asdict(staged.scale),
        "split": plan.kind,
        "validation_folds": plan.folds,
        "later_visits": plan.later_visits,
        "split_note": plan.note,
        "slice_ends": ends,
        "first_time": staged.first_time,
        "last_time": staged.last_time,
        "counts": staged.counts
        | {"users": n_users, "items": n_items, "catalogue_items": n_listed}
        | found
        | (described.counts if described else {"described_users": 0, "newcomers": 0}),
        "distributions": distributions,
        "staged": kept.used,
        "timings": timings,
    }


def _with_rules_only(columns: list[tuple[str, str]], names: tuple[str, ...]) -> list[tuple[str, str]]:
    others = [name for name, role in columns if role == CATALOGUE.others]
    if unknown := [name for name in names if key(name) not in map(key, others)]:
        raise InputError(
            f'data.rules_only: "{unknown[0]}" is no further column of the catalogue: {", ".join(others) or "none"}'
        )
    return [(name, "for rules" if name in others and key(name) in map(key, names) else role) for name, role in columns]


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


def _write_users(
    staged: event_log.Staged, users: DataFrame, grouping: Grouping, plan: split.Plan, seed: int, location: Location
) -> dict[str, int]:
    cores = users.sparkSession.sparkContext.defaultParallelism
    partitions = max(cores, 2 * -(-staged.rows // (2 * EVENTS_PER_PARTITION)))
    table = grouping.by_user(staged.pieces, users, partitions)
    table = sample.with_draws(table, seed).withColumn(schema.EVALUABLE, sample.evaluable(plan))
    held_out, seen = F.col(schema.NEWEST_SLICE) <= plan.folds, Observation()
    measures = {
        "events": F.sum(F.size(schema.ITEMS)),
        "rows": F.sum(schema.PAIRS),
        "distinct_events": F.sum(schema.DISTINCT_EVENTS),
        "held_out_users": F.count_if(held_out),
        "evaluable_users": F.count_if(held_out & F.col(schema.EVALUABLE)),
    }
    table = table.observe(seen, *(measure.alias(name) for name, measure in measures.items()))
    table.write.parquet((location / "users").uri)
    return seen.get
