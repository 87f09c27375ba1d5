"""Which files an input means, and that each of them is read."""

import os

import pandas as pd
import pyarrow as pa
import pytest

from recsys_spark.core.errors import InputError
from recsys_spark.core.settings import Data
from recsys_spark.ingest import clean, columns
from recsys_spark.ingest.files import find
from recsys_spark.ingest.read import Source
from recsys_spark.storage.location import locate
from recsys_spark.storage.output import Output


def tree(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("item_id\n7\n")


def found(folder, given):
    return [os.path.relpath(file.path, folder) for file in find(locate(f"{folder}/{given}"))]


@pytest.mark.parametrize("given", ["", "*", "*/*"])
def test_markers_unfinished_files_and_outputs_are_not_input(tmp_path, given):
    tree(tmp_path, "day/a.csv", "day/_SUCCESS", "day/.a.csv.crc", "_temporary/b.csv", "_SUCCESS")
    Output(str(tmp_path / "out")).begin("runs").write_table(pa.table({"item_id": [1]}))
    tree(tmp_path, "out/status.json", "out/current.json", "out/state/lock")
    assert found(tmp_path, given) == ["day/a.csv"]
    assert len(found(tmp_path, "out/runs/*/*.parquet")) == 1  # a published table may be named on purpose


def test_an_output_inside_the_input_is_not_read_the_next_night(recsys, tmp_path):
    pd.DataFrame({"user": range(30), "item": 1}).to_csv(tmp_path / "a.csv", index=False)
    for output in (tmp_path / "out", tmp_path / "out", tmp_path):
        assert "30 events" in recsys("preprocess", "--ratings", tmp_path, "--output", output).out


@pytest.mark.parametrize(
    ("log", "name"),
    [
        ("_delta_log/0.json", "Delta"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
        ("_spark_metadata/0", "Spark stream"),
    ],
)
@pytest.mark.parametrize("given", ["", "t", "t/data", "t/data/*.parquet", "t/data/a.parquet"])
def test_a_table_with_a_log_is_refused_by_name(tmp_path, log, name, given):
    tree(tmp_path / "t", log, "data/a.parquet")
    with pytest.raises(InputError, match=f"{name}.*pass table:"):
        found(tmp_path, given)


def test_the_advice_for_a_stream_reads_it_by_its_log(spark, tmp_path):
    tree(tmp_path, "in/a.csv")
    stream = spark.readStream.csv(f"{tmp_path}/in", "item_id string", header=True).writeStream
    stream.trigger(availableNow=True).start(
        f"{tmp_path}/t", "parquet", checkpointLocation=f"{tmp_path}/c"
    ).awaitTermination()
    pd.DataFrame({"item_id": ["unfinished"]}).to_parquet(tmp_path / "t/part-9.parquet")
    table = Source.of(f"table:parquet.`{tmp_path}/t`", columns.ITEM_LIST).read(spark, locate(str(tmp_path / "_copies")))
    assert [row["item_id"] for row in table.collect()] == ["7"]


@pytest.mark.parametrize(
    "name", ["_block.csv", ".block", "_a.parquet", "at 10:30:00.csv", "[1] 10:30.parquet", "edited.csv"]
)
def test_a_file_is_read_whatever_its_name_or_checksum(spark, tmp_path, name):
    frame = pd.DataFrame({"item_id": ["7", "8"]})
    (frame.to_parquet if name.endswith("parquet") else frame.to_csv)(tmp_path / name, index=False)
    (tmp_path / ".edited.csv.crc").write_bytes(b"crc\0\0\0\2\0stale")
    table = Source.of(str(tmp_path / name), columns.ITEM_LIST).read(spark, locate(str(tmp_path / "scratch")))
    assert [row["item_id"] for row in table.collect()] == ["7", "8"]


@pytest.mark.parametrize("text", ["1,2,3", "1;2;3\n", "1 2 3", "1,2\n3,4\n", "1,2,3\n4\n5\n"])
def test_a_block_file_with_several_ids_on_a_line_stops_the_run(recsys, shop, output, tmp_path, text):
    (tmp_path / "block").write_text(text)
    err = recsys(
        "score", "--ratings", shop, "--output", output, "--set", f"rules.block_file={tmp_path}/block", status=2
    ).err
    assert "on each line" in err or "no item_id column among: 1,2,3" in err


@pytest.mark.parametrize("zone", ["UTC", "America/New_York"])
def test_a_time_with_no_zone_is_utc_in_any_session(spark, zone):
    other = spark.newSession()
    other.conf.set("spark.sql.session.timeZone", zone)
    day, at = 1_583_625_600, 1_583_625_600 + 9000  # 2020-03-08, and 02:30, which New York skipped
    cases = [
        ("'2020-03-08'", None, day), ("'2020/03/08 02:30'", None, at), ("'2020-03-08T02:30:00.5'", None, at + 0.5),
        ("'2020-03-08 02'", None, day + 7200), ("'2020-03-08T04:30:00+02:00'", None, at), ("20200308", None, day),
        ("'20200308023000'", None, at), ("date'2020-03-08'", None, day), ("timestamp'2020-03-08 02:30:00Z'", None, at),
        ("timestamp_ntz'2020-03-08 02:30:00.5'", None, at + 0.5), ("'08/03/2020 02:30'", "dd/MM/yyyy HH:mm", at),
        ("'08/03/2020 04:30 +02'", "dd/MM/yyyy HH:mm X", at), ("'2020-03-08T02:30Z'", "yyyy-MM-dd'T'HH:mm'Z'", at),
    ]  # fmt: skip
    for value, pattern, expected in cases:
        source = Source.of(other.sql(f"select 1 user, 2 item, {value} time"), columns.EVENT_LOG)
        assert clean.events(source.read(other, None), "clicks", Data(), pattern).head()["timestamp"] == expected, value
