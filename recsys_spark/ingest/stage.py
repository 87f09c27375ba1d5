"""The one pass over the input: typed rows go to Parquet, packed, and bad rows stop the run or are set aside."""

from dataclasses import dataclass
from datetime import datetime

from pyspark.sql import DataFrame, Observation, SparkSession
from pyspark.sql import functions as F

from recsys_spark.core.errors import InputError
from recsys_spark.core.scale import Scale
from recsys_spark.core.schema import EVENTS, FIELDS, ITEM_ID, PROBLEM, RATING, SOURCE_FILE, TIMESTAMP, USER_ID
from recsys_spark.core.settings import Data
from recsys_spark.core.terminal import log
from recsys_spark.ingest import clean, packing
from recsys_spark.ingest.read import Source
from recsys_spark.storage.location import Location

# Staged rows are read once or twice and deleted, so nothing is spent on making them small.
STAGING = {"compression": "none", "parquet.enable.dictionary": "false", "parquet.block.size": str(32 << 20)}
_BAD_ROW = f"{SOURCE_FILE} string, {FIELDS} array<string>, {PROBLEM} string"


@dataclass(frozen=True)
class Staged:
    pieces: DataFrame  # `user_id, events`: see packing.py
    item_ids: DataFrame  # with repeats
    scale: Scale
    rows: int
    rejected: int
    first_time: float | None
    last_time: float | None


def checked_write(table: DataFrame, folder: Location, source: Source) -> DataFrame:
    """Write rows that come straight from an input, and read them back."""
    with source.as_input_errors():
        table.write.options(**STAGING).parquet(folder.uri, mode="overwrite")
    return table.sparkSession.read.schema(table.schema).parquet(folder.pattern)


def refuse_bad_rows(table: DataFrame, source: Source, bad: int, total: int, tolerated: float | None) -> None:
    if bad > (tolerated or 0) * total:
        row = table.where(F.col(PROBLEM).isNotNull()).head()
        assert row is not None
        message = source.describe(row[SOURCE_FILE], row[FIELDS], row[PROBLEM])
        advice = "" if tolerated is None else "; data.max_bad_share sets a share of them aside"
        raise InputError(f"{message} ({bad:,} of {total:,} rows are bad{advice})")


def strictly(table: DataFrame, source: Source, folder: Location) -> DataFrame:
    """Stage a side input, such as the catalogue. Any bad row is an error."""
    seen = Observation()
    staged = checked_write(
        table.observe(seen, F.count(PROBLEM).alias("bad"), F.count("*").alias("all")), folder, source
    )
    refuse_bad_rows(staged, source, seen.get["bad"], seen.get["all"], None)
    return staged.drop(PROBLEM, SOURCE_FILE, FIELDS)


def id_table(spark: SparkSession, source: Source, folder: Location) -> DataFrame:
    """A list of users, items or pairs, with `row`, which increases in the file's order."""
    raw = source.read(spark, folder / "copies")
    problem = F.coalesce(PROBLEM, *(clean.id_problem(raw, name) for name in source.kind.roles))
    row = F.monotonically_increasing_id().alias("row")
    return strictly(
        raw.select(*source.kind.roles, row, problem.alias(PROBLEM), SOURCE_FILE, FIELDS), source, folder / "rows"
    )


def ratings(
    raw: DataFrame, source: Source, data: Data, as_of: datetime | None, scratch: Location, rejects: Location
) -> Staged:
    feedback = clean.feedback_of(raw, data.feedback, data.columns is not None, source.name)
    if as_of and TIMESTAMP not in raw.columns:
        raise InputError(f"--as-of needs timestamps, and {source.name} has none")
    wanted = F.col(PROBLEM).isNull() & (F.col(TIMESTAMP) < as_of.timestamp() if as_of else F.lit(True))
    value, time = F.when(wanted, F.col(RATING)), F.when(wanted, F.col(TIMESTAMP))
    measures = {
        "all": F.count("*"),
        "bad": F.count(PROBLEM),
        "untimed": F.count_if(F.col(PROBLEM) == clean.NO_TIME),
        "rows": F.count(value),
        "future": F.count_if(time > datetime.now().timestamp() + 2 * 86_400),
        "low": F.min(value),
        "high": F.max(value),
        "first": F.min(time),
        "last": F.max(time),
    }
    seen = Observation()
    typed = clean.events(raw, feedback, data.time_format, data.scale)
    typed = typed.observe(seen, *(measure.alias(name) for name, measure in measures.items()))
    # As one string: Spark takes time quadratic in a batch's size to hand Arrow a column of null arrays.
    bad_row = F.when(F.col(PROBLEM).isNotNull(), F.to_json(F.struct(SOURCE_FILE, FIELDS, PROBLEM)))
    rows = typed.select(USER_ID, ITEM_ID, value.alias(RATING), TIMESTAMP, bad_row.alias(PROBLEM))
    table = checked_write(packing.packed(rows.fillna(0.0, [TIMESTAMP])), scratch, source)
    bad = table.select(PROBLEM).dropna().select(F.from_json(PROBLEM, _BAD_ROW).alias("row")).select("row.*")
    found = seen.get
    if found.get("all") and found["untimed"] == found["all"]:
        return ratings(raw.drop(TIMESTAMP), source, data, as_of, scratch, rejects)
    refuse_bad_rows(bad, source, found.get("bad", 0), found.get("all", 0), data.max_bad_share)
    if not found.get("rows"):
        raise InputError(f"{source.name} holds no rows" + (f" from before {as_of}" if as_of else ""))
    if found["bad"]:
        bad.write.parquet(rejects.uri)
        log.warning("%s bad rows were set aside in %s", f"{found['bad']:,}", rejects)
    low, high = data.scale or (float(f"{found[end]:.7g}") for end in ("low", "high"))  # float32, as it was written
    if feedback == "ratings" and high > 100 and not (data.feedback or data.scale):
        raise InputError(
            f"the ratings in {source.name} reach {high:g}. Say what they are with --set data.feedback=counts "
            "or data.feedback=ratings, or correct the order of the columns with --set data.columns=..."
        )
    if data.time_format is None and (found["first"] or 0) > clean.UNIX_EPOCH_DAY and found["last"] < 60_000:
        raise InputError(
            f"the times in {source.name}, such as {found['first']:g}, may be a spreadsheet's day numbers. "
            "Pass --set data.time_format=spreadsheet, or data.time_format=unix if they are seconds"
        )
    if 0 < found["future"] < 0.05 * found["rows"]:  # they would become "now", and make everything else look old
        raise InputError(
            f"{found['future']:,} rows of {source.name} are dated in the future, up to Unix time {found['last']:.0f}. "
            "Correct them, or leave them out by giving tomorrow's date to --as-of"
        )
    pieces, item_ids = table.select(USER_ID, EVENTS).dropna(), table.select(ITEM_ID).dropna()
    scale = Scale.of(feedback, low, high, data.liked_above)
    return Staged(pieces, item_ids, scale, found["rows"], found["bad"], found["first"], found["last"])
