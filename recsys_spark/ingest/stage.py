"""Writing an input's typed rows to Parquet. Bad rows stop the run, or are set aside."""

from pyspark.sql import DataFrame, Observation, SparkSession
from pyspark.sql import functions as F

from recsys_spark.core.errors import InputError
from recsys_spark.core.schema import FIELDS, PROBLEM, SOURCE_FILE, TIMESTAMP
from recsys_spark.ingest import clean, times
from recsys_spark.ingest.read import Source
from recsys_spark.storage.location import Location

# Staged rows are read once or twice and deleted, so nothing is spent on making them small.
STAGING = {"compression": "none", "parquet.enable.dictionary": "false", "parquet.block.size": str(32 << 20)}
# Spark fuses a row's checks into one method. Java compiles none of over 8,000 bytes, which then runs 5x slower.
_METHOD_LIMIT = "spark.sql.codegen.hugeMethodLimit"


def checked_write(table: DataFrame, folder: Location, source: Source) -> DataFrame:
    """Write rows that come straight from an input, and read them back."""
    conf = table.sparkSession.conf
    before = conf.get(_METHOD_LIMIT, None)
    conf.set(_METHOD_LIMIT, "8000")
    try:
        with source.as_input_errors():
            table.write.options(**STAGING).parquet(folder.uri, mode="overwrite")
    finally:
        if before is None:
            conf.unset(_METHOD_LIMIT)
        else:
            conf.set(_METHOD_LIMIT, before)
    return table.sparkSession.read.schema(table.schema).parquet(folder.pattern)


def refuse_bad_rows(table: DataFrame, source: Source, bad: int, total: int, tolerated: float | None) -> None:
    """The message has a line for each kind of problem, with its count and an example."""
    if bad > (tolerated or 0) * total:
        kinds = table.where(F.col(PROBLEM).isNotNull()).groupBy(F.regexp_replace(PROBLEM, '(?s)".*"', "").alias("kind"))
        found = kinds.agg(F.count("*").alias("n"), F.first(F.struct(SOURCE_FILE, FIELDS, PROBLEM))).collect()
        found.sort(key=lambda row: (-row["n"], row["kind"]))
        examples = [source.describe(*row[2]) for row in found]
        share = f"{bad:,} of {total:,} rows are bad"
        share += "" if tolerated is None else "; data.max_bad_share sets a share of them aside"
        if len(found) == 1:
            raise InputError(f"{examples[0]} ({share})")
        lines = (f"\n  {row['n']:,} like {example}" for row, example in zip(found, examples, strict=True))
        raise InputError(f"{share}:{''.join(lines)}")


def strictly(table: DataFrame, source: Source, folder: Location) -> DataFrame:
    """Stage a side input, such as the catalogue. Any bad row is an error."""
    seen = Observation()
    staged = checked_write(
        table.observe(seen, F.count(PROBLEM).alias("bad"), F.count("*").alias("all")), folder, source
    )
    refuse_bad_rows(staged, source, seen.get["bad"], seen.get["all"], None)
    return staged.drop(PROBLEM, SOURCE_FILE, FIELDS)


def id_table(spark: SparkSession, source: Source, folder: Location, time_format: str | None = None) -> DataFrame:
    """Read and stage a table of IDs; see `clean.side_table`."""
    raw = source.read(spark, folder / "copies")
    sample = [text for each in source.readings for text in each.values(TIMESTAMP)]
    pattern = (
        times.pattern_of(sample, lambda: raw, source.name) if sample and not time_format else None
    ) or time_format
    return strictly(clean.side_table(raw, source.kind, pattern), source, folder / "rows")
