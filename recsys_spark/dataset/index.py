"""Dense indices for raw IDs."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F


def _natural_order(name: str) -> list[Column]:
    """Numbers by value whether they are typed as text or not, so that CSV and Parquet index alike."""
    text = F.expr(f"trim(LEADING '0' FROM cast({name} as string))")
    return [F.length(text), text, F.col(name)]


def in_order(distinct: DataFrame, name: str, partitions: int) -> DataFrame:
    """The rows sorted by ID, each with its partition and position in it. Cache before `numbered` reads it twice."""
    position = F.monotonically_increasing_id() - F.shiftleft(F.spark_partition_id().cast("long"), 33)
    order = _natural_order(name)
    ordered = distinct.repartitionByRange(partitions, *order).sortWithinPartitions(*order)
    return ordered.withColumns({"_partition": F.spark_partition_id(), "_place": position})


def numbered(ordered: DataFrame, index_name: str) -> tuple[DataFrame, int]:
    """The rows with an index from 0, and their count. Only one count for each partition reaches the driver."""
    counts = dict(ordered.groupBy("_partition").count().collect())  # type: ignore[arg-type,var-annotated]
    starts = [0]
    for partition in range(max(counts, default=0) + 1):
        starts.append(starts[-1] + counts.get(partition, 0))
    start = F.expr(f"array({','.join(f'{each}L' for each in starts)})")[F.col("_partition")]
    index = (start + F.col("_place")).cast("int").alias(index_name)
    return ordered.select(index, "*").drop("_partition", "_place"), starts[-1]
