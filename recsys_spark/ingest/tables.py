"""Files as DataFrames. Each has the files' columns in order, and then `ADDED`."""

import re
from functools import reduce

from pyspark.sql import Column, DataFrame, DataFrameReader, SparkSession
from pyspark.sql import functions as F

from recsys_spark.ingest.columns import Head
from recsys_spark.ingest.layout import Layout

FILE, PROBLEM = "_file", "_problem"
ADDED = FILE, PROBLEM


def _reader(spark: SparkSession) -> DataFrameReader:
    options = {
        "__globPaths__": "false",  # the files are found already, and Hadoop cannot glob a name with a colon
        # Hadoop's usual local file system refuses a name with a colon, and a file edited since its .crc was written.
        "fs.file.impl": "org.apache.hadoop.fs.RawLocalFileSystem",
        "fs.file.impl.disable.cache": "true",
        "timeZone": "UTC",  # of times in the names of partitions
    }
    return spark.read.options(**options)


def quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def column(table: DataFrame, name: str) -> Column:
    return table[quoted(name)]


def with_added(table: DataFrame, file: Column) -> DataFrame:
    return table.select("*", file.alias(FILE), F.lit(None).cast("string").alias(PROBLEM))


def self_describing(spark: SparkSession, paths: list[str], kind: str, root: str | None) -> DataFrame:
    """Parquet, ORC or JSON Lines. Spark reads the partitions' folders below `root`, with their types."""
    reader = _reader(spark).options(**{"basePath": root} if root else {})
    if kind != "json":
        return with_added(reader.option("mergeSchema", len(paths) > 1).load(paths, kind), F.input_file_name())
    table = with_added(
        reader.json(paths, primitivesAsString=True, columnNameOfCorruptRecord="_broken"), F.input_file_name()
    )
    if "_broken" not in table.columns:
        return table
    problem = F.concat(F.lit('"'), F.substring("_broken", 1, 100), F.lit('" is not JSON, or is too long'))
    return table.withColumn(PROBLEM, problem).drop("_broken")


def with_partitions(table: DataFrame, names: list[str]) -> DataFrame:
    """Add a column for each of these names, from folders such as `date=2024-01-01`."""
    for name in names:
        text = F.regexp_extract(F.url_decode(F.regexp_replace(FILE, r"\+", "%2B")), f"/\\Q{name}\\E=([^/]*)/", 1)
        value = F.url_decode(F.regexp_replace(F.regexp_replace(text, r"%(?![0-9A-F]{2})", "%25"), r"\+", "%2B"))
        table = table.select(*(column(table, each) for each in table.columns[:-2]), value.alias(name), *ADDED)
    return table


def _like_a_row(found: Layout, head: Head) -> str:
    """A pattern for a line break and then a row, with digits where the first rows have them."""
    separator = re.escape(found.delimiter)
    numeric = [
        bool(head.values(at)) and all(re.match(r"-?\d", each) for each in head.values(at))
        for at in range(len(found.names))
    ]
    numeric[0] |= not any(numeric)  # with no digits at all, any text over several lines would match
    return "\n" + separator.join((r'[" ]*-?\d' if digits else "") + f"[^\n{separator}]*" for digits in numeric)


def delimited(spark: SparkSession, paths: list[str], found: Layout, head: Head) -> DataFrame:
    """The columns are called c0, c1, ..., since a header may repeat a name or leave one out."""
    width = len(found.names)
    aligned = found.delimiter == " " and not found.quoted  # a run of spaces is one separator
    table = _reader(spark).csv(
        paths,
        schema=", ".join(f"c{at} string" for at in range(width + 1)),  # one more, to see rows that are too long
        sep="\x1f" if aligned else found.delimiter,
        quote="" if found.delimiter == "::" else '"',
        escape='"',
        multiLine=found.quoted,  # otherwise a large file is split among tasks
        lineSep=found.line_end if found.quoted else None,  # unset, Spark uses the first line's ending for all
        ignoreLeadingWhiteSpace=True,
        ignoreTrailingWhiteSpace=True,
    )
    if aligned:
        table = table.select(*(F.get(F.split("c0", " +"), at).alias(name) for at, name in enumerate(table.columns)))
    columns = [table[name] for name in table.columns]
    table = table.where(F.coalesce(*(F.nullif(column, F.lit("")) for column in columns[:2]), *columns[2:]) != "")
    for row in found.skipped:  # wherever they are: joined files repeat their header
        same = [column.eqNullSafe(F.lit(text or None)) for column, text in zip(columns, row, strict=False)]
        same[0] = same[0] | columns[0].eqNullSafe("\ufeff" + row[0])
        table = table.where(~reduce(Column.__and__, same + [column.isNull() for column in columns[len(row) :]]))
    problem = F.when(columns[-1] != "", F.lit(f"more than {width} fields; quote any that holds the separator"))
    if found.quoted and found.delimiter != "::":
        runaway = F.concat_ws("", *columns).rlike(_like_a_row(found, head))
        problem = problem.when(runaway, "a quote is left open, and takes in the rows after it")
    return table.select(*columns[:-1], F.input_file_name().alias(FILE), problem.alias(PROBLEM))
