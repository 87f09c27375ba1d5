"""The one pass over the events: they are typed, checked, counted and packed, and written to Parquet."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from pyspark.sql import Column, DataFrame, Observation
from pyspark.sql import functions as F

from recsys_spark.core.errors import InputError
from recsys_spark.core.events import GOAL, RETURN
from recsys_spark.core.ids import respelled
from recsys_spark.core.items import DAY
from recsys_spark.core.scale import Scale
from recsys_spark.core.schema import (
    COUNT,
    EVENT,
    EVENTS,
    FIELDS,
    GENRES,
    ITEM_ID,
    ORDER_ID,
    PRICE,
    PROBLEM,
    RATING,
    SOURCE_FILE,
    TALLY,
    TIMESTAMP,
    TITLE,
    USER_ID,
)
from recsys_spark.core.settings import Data, Settings
from recsys_spark.core.terminal import log
from recsys_spark.ingest import clean, ignored, stage, times
from recsys_spark.ingest.event_kinds import Kinds, key, refuse_unknown, weights_of
from recsys_spark.ingest.kept_files import KeptFiles
from recsys_spark.ingest.packing import Packing
from recsys_spark.ingest.read import Source
from recsys_spark.storage.location import Location

YEAR_1980 = 315_532_800  # a Unix time that has lost a digit is earlier than this
_BAD_ROW = f"{SOURCE_FILE} string, {FIELDS} array<string>, {PROBLEM} string"


@dataclass(frozen=True)
class Staged:
    pieces: DataFrame  # `user_id, events`: see packing.py
    guests: DataFrame | None  # `events`
    items: DataFrame  # `item_id`, with any `title` and `genres` and their `count`; an item may have several rows
    packing: Packing
    scale: Scale
    counts: dict[str, int]
    first_time: float | None
    last_time: float | None
    columns: list[tuple[str, str]]  # each column's name, and how it was read
    kinds: list[dict]  # each kind of event's name, number of events, weight and code
    decimal_ids: dict[str, bool]  # by role: whether whole numbers are written as 7.0

    @property
    def rows(self) -> int:
        """The events of users who are not guests."""
        return self.counts["input_rows"]


def staged(
    raw: DataFrame, source: Source, settings: Settings, scratch: Location, rejects: Location,
    plain_ids: tuple[str, ...] = (), kept: KeptFiles | None = None,
) -> Staged:  # fmt: skip
    """IDs keep their spelling, unless both 7 and 7.0 occur or their role is in `plain_ids`: then they are plain."""
    data, reading = settings.data, source.readings[0]
    for each in source.readings:
        ignored.check_head(each, data, source.name)
    feedback = clean.feedback_of(reading, settings, source.name)
    with source.as_input_errors():
        sample = [text for each in source.readings for text in each.values(TIMESTAMP)]
        pattern = data.time_format or (times.pattern_of(sample, lambda: raw, source.name) if sample else None)
    weights = weights_of(settings.events)
    left_out = [kind for kind, weight in weights.items() if weight == 0]
    semicolons = bool(source.files and source.files.has_semicolons())
    extras = [role for role in (EVENT, ORDER_ID, PRICE, TITLE, GENRES) if role in raw.columns]
    packing = Packing(tuple(extras), feedback == "ratings", weights)

    def write(rows: DataFrame, folder: Location) -> tuple[DataFrame, dict]:
        marked, suspicions = ignored.measured(rows, reading, data)
        typed, seen = clean.events(marked, feedback, data, pattern, semicolons, left_out), Observation()
        in_time = F.col(TIMESTAMP) < settings.as_of.timestamp() if settings.as_of else F.lit(True)
        wanted = F.col(PROBLEM).isNull() & in_time
        measures = _measures(wanted, PRICE in rows.columns) | suspicions | {"cut": F.count_if(~in_time)}
        typed = typed.observe(seen, *(measure.alias(name) for name, measure in measures.items()))
        # As one string: Spark takes time quadratic in a batch's size to hand Arrow a column of null arrays.
        bad_row = F.when(F.col(PROBLEM).isNotNull(), F.to_json(F.struct(SOURCE_FILE, FIELDS, PROBLEM)))
        rows = typed.select(
            USER_ID, ITEM_ID, F.when(wanted, F.col(RATING)).alias(RATING), TIMESTAMP, *extras, bad_row.alias(PROBLEM)
        )
        return stage.checked_write(packing.packed(rows.fillna(0.0, [TIMESTAMP])), folder, source), seen.get

    from_parts = kept and kept.staged(raw, write, (feedback, pattern, semicolons, *weights))
    table, found = from_parts or write(raw, scratch)
    ignored.check_all(raw, found, reading, data, source.name)
    if found.get("all") and found["untimed"] == found["all"]:
        source.ignore(TIMESTAMP)
        return staged(raw.drop(TIMESTAMP), source, settings, scratch, rejects, plain_ids, kept)

    tallies: dict[str, int] = {}
    for name, count in table.select(TALLY, COUNT).dropna().collect():
        tallies[name] = tallies.get(name, 0) + count
    by_kind = {name.removeprefix("kind:"): n for name, n in sorted(tallies.items()) if name.startswith("kind:")}
    if by_kind:
        refuse_unknown(by_kind, settings, reading.name(EVENT))
    bad = table.select(PROBLEM).dropna().select(F.from_json(PROBLEM, _BAD_ROW).alias("row")).select("row.*")
    stage.refuse_bad_rows(bad, source, found.get("bad", 0), found.get("all", 0), data.max_bad_share)
    if not found.get("rows"):
        raise InputError(f"{source.name} holds no rows" + (f" from before {settings.as_of}" if settings.as_of else ""))
    if found["bad"]:
        bad.write.parquet(rejects.uri)
        log.warning("%s bad rows were set aside in %s", f"{found['bad']:,}", rejects)
    _check_times(found, data, source.name)
    kinds = Kinds.of(by_kind, settings.events, reading.name(EVENT)) if EVENT in extras else None
    if tallies["events"] == tallies["guests"]:
        raise InputError(
            f'every row of {source.name} is a guest\'s: "{reading.name(USER_ID)}" is empty or in data.guests'
        )

    described = [_kind(name, n, kinds) for name, n in by_kind.items()] if kinds else []
    negative = 0 if packing.rated else found["negative"]
    keeps_kinds = bool(negative or found["unrated"] or any(each["code"] not in (GOAL, None) for each in described))
    table, decimal_ids = _with_one_spelling(table, tallies, plain_ids)
    for role in {RATING, COUNT} & set(raw.columns) - {clean.value_role(raw.columns, feedback)}:
        if not (role == COUNT and negative):  # with clicks, its sign still marks a return
            source.ignore(role)
    pieces = table.where(F.col(EVENTS).isNotNull())
    return Staged(
        pieces.select(USER_ID, EVENTS).dropna(),
        pieces.where(F.col(USER_ID).isNull()).select(EVENTS) if tallies["guests"] else None,
        table.where(F.col(ITEM_ID).isNotNull()).drop(USER_ID, PROBLEM, EVENTS, TALLY),
        replace(packing, kinds=kinds, keeps_kinds=keeps_kinds),
        _scale(found, feedback, data, source.name),
        _counts(found, tallies, max(negative, sum(each["events"] for each in described if each["code"] == RETURN))),
        found["first"],
        found["last"],
        [(name, f"{role} ({pattern})" if pattern and role == TIMESTAMP else role) for name, role in source.described()],
        described,
        decimal_ids,
    )


def _counts(found: Mapping, tallies: Mapping[str, int], returns: int) -> dict[str, int]:
    return {
        "input_rows": tallies["events"] - tallies["guests"],
        "rejected_rows": found["bad"],
        "guest_rows": tallies["guests"],
        "returns": returns,
        "unrated_rows": found["unrated"],
        "unpriced_rows": found["rows"] - found.get("priced", found["rows"]),
    }


def _with_one_spelling(
    table: DataFrame, tallies: Mapping[str, int], plain_ids: tuple[str, ...]
) -> tuple[DataFrame, dict[str, bool]]:
    """The staged rows, and whether each role's whole numbers are still written as 7.0."""
    decimal_ids = {}
    for role in (USER_ID, ITEM_ID):
        decimal_ids[role] = bool(tallies.get(f"decimal {role}"))
        if decimal_ids[role] and (tallies[f"plain {role}"] or role in plain_ids):
            log.info("%s is written both as 7 and as 7.0: each is read as 7", role)
            table, decimal_ids[role] = table.withColumn(role, respelled(F.col(role))), False
    return table, decimal_ids


def _kind(name: str, events: int, kinds: Kinds) -> dict:
    return {
        "name": name,
        "events": events,
        "weight": kinds.weights.get(key(name), 0.0),
        "code": kinds.codes.get(key(name)),
    }


def _measures(wanted: Column, priced: bool) -> dict[str, Column]:
    value, when = F.when(wanted, F.col(RATING)), F.when(wanted, F.col(TIMESTAMP))
    return {
        "all": F.count("*"),
        "bad": F.count(PROBLEM),
        "untimed": F.count_if(F.col(PROBLEM) == clean.NO_TIME),
        "rows": F.count(value),
        "unrated": F.count_if(F.isnan(value)),
        "negative": F.count_if(value < 0),
        "future": F.count_if(when > time.time() + 2 * DAY),
        "early": F.count_if(when < YEAR_1980),
        "low": F.min(F.nanvl(value, F.lit(None))),
        "high": F.max(F.nanvl(value, F.lit(None))),
        "first": F.min(when),
        "last": F.max(when),
    } | ({"priced": F.count(F.when(wanted, F.col(PRICE)))} if priced else {})


def _scale(found: Mapping, feedback: str, data: Data, where: str) -> Scale:
    if found["high"] is None:
        raise InputError(f"every rating in {where} is the mark of data.unrated")
    low, high = data.scale or (float(f"{found[end]:.7g}") for end in ("low", "high"))  # float32, as it was written
    if feedback == "ratings" and high > 100 and not (data.feedback or data.scale):
        raise InputError(
            f"the ratings in {where} reach {high:g}. Say what they are with --set data.feedback=counts or "
            f'data.feedback=ratings, or data.unrated={high:g} if that means "not rated"; or correct data.columns'
        )
    return Scale.of(feedback, low, high, data.liked_above)


def _check_times(found: Mapping, data: Data, where: str) -> None:
    """A few stray times would become "now" or the first event, and make all the others look old or alike."""
    first, last, few = found["first"] or 0, found["last"] or 0, 0.05 * found["rows"]
    if data.time_format is None and first > times.UNIX_EPOCH_DAY and last < 60_000:
        raise InputError(
            f"the times in {where}, such as {first:g}, may be a spreadsheet's day numbers. "
            "Pass --set data.time_format=spreadsheet, or data.time_format=unix if they are seconds"
        )
    if 0 < found["future"] < few:
        raise InputError(
            f"{found['future']:,} rows of {where} are dated in the future, up to Unix time {last:.0f}. "
            "Correct them, or leave them out by giving tomorrow's date to --as-of"
        )
    if data.time_format is None and 0 < found["early"] <= max(few, 1) and first >= 0 and last > 3 * YEAR_1980:
        raise InputError(
            f"{found['early']:,} rows of {where} date from {datetime.fromtimestamp(first, UTC):%Y} (Unix time "
            f"{first:.0f}), decades before the rest: the file may be cut off, or such a time may mean unknown. "
            "Correct them, or leave them out with data.query. If they are right, pass --set data.time_format=unix"
        )
