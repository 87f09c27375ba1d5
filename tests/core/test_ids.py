import pyarrow as pa
import pytest
from pyspark.sql import types as T

from recsys_spark.core import ids

TYPES = {"string": (pa.string(), T.StringType()), "long": (pa.int64(), T.LongType())}
TYPES |= {"int": (pa.int32(), T.IntegerType()), "double": (pa.float64(), T.DoubleType())}
TEXTS = ["12", "012", "12.0", "-3", "1.5", "NA", "", "3000000000", "9223372036854775807", "9223372036854775808", None]


@pytest.mark.parametrize(
    ("given", "source", "target", "expected"),
    [
        (TEXTS, "string", "string", TEXTS),
        (TEXTS, "string", "long", [12, 12, 12, -3, None, None, None, 3_000_000_000, 2**63 - 1, None, None]),
        (TEXTS, "string", "int", [12, 12, 12, -3, *[None] * 7]),
        (TEXTS, "string", "double", [12, 12, 12, -3, 1.5, None, None, 3e9, 2.0**63, 2.0**63, None]),
        ([7.0, 7e7, 1e17, 1.5, None], "double", "string", ["7", "70000000", "100000000000000000", "1.5", None]),
        ([7.0, 1.5], "double", "long", [7, None]),
        ([7, 2**40], "long", "int", [7, None]),
        ([7, 2**40], "long", "string", ["7", str(2**40)]),
    ],
)
def test_arrow_and_spark_convert_an_id_alike(spark, given, source, target, expected):
    assert ids.converted(pa.array(given, TYPES[source][0]), TYPES[target][0]).to_pylist() == expected
    table = spark.createDataFrame([(each,) for each in given], f"id {source}")
    assert [row[0] for row in table.select(ids.converted_column(table, "id", TYPES[target][1])).collect()] == expected


def test_leading_zeros_count_only_among_texts():
    assert ids.positions(["012", "12", "x"], pa.chunked_array([[5, 12]])).tolist() == [1, 1, -1]
    assert ids.positions(pa.array([12, 5]), pa.chunked_array([["012", "12"]])).tolist() == [1, -1]
