"""Paths that go through Hadoop's file systems."""

import os
from collections import Counter

import pytest
from planted import current, lists, planted, table, write

from recsys_spark.core.errors import InputError
from recsys_spark.storage import location
from recsys_spark.storage.location import locate


@pytest.fixture
def default_file_system(spark, shop, tmp_path):
    """viewfs as the cluster's default. It takes the code path of HDFS."""
    hadoop, name = spark._jsc.hadoopConfiguration(), f"cluster{abs(hash(tmp_path))}"
    for link, folder in (("in", shop), ("out", tmp_path)):
        hadoop.set(f"fs.viewfs.mounttable.{name}.link./{link}", folder.as_uri())
    hadoop.set("fs.defaultFS", f"viewfs://{name}/")
    yield f"viewfs://{name}"
    hadoop.set("fs.defaultFS", "file:///")


def test_a_uri_with_no_host_is_on_the_default_file_system(recsys, default_file_system, tmp_path):
    for path in ("viewfs:///out/x", "viewfs:/out/x", "/out/x"):
        assert locate(path).uri == f"{default_file_system}/out/x"
    recsys("run", "--ratings", "viewfs:/in", "--output", "viewfs:///out/recs", "--models", "popularity")
    assert len(table(tmp_path / "recs")) == 2400


@pytest.mark.parametrize("path", ["hdfs:/x", "dbfs:/x"])
def test_a_scheme_that_cannot_be_reached_is_refused_and_makes_no_local_folder(spark, path):
    with pytest.raises(InputError, match="cannot open"):
        locate(path)


def test_on_a_store_with_no_atomic_rename_the_pointer_is_never_written_in_place(
    default_file_system, tmp_path, monkeypatch
):
    monkeypatch.setattr(location, "_ATOMIC_RENAMES", ())
    pointer = locate("/out/current.json")
    pointer.write_text("old")
    os.link(tmp_path / "current.json", tmp_path / "open")  # what a reader of the old file sees
    pointer.write_text("new")
    assert [(tmp_path / name).read_text() for name in ("open", "current.json")] == ["old", "new"]
    assert [file.name for file in pointer.parent.children()] == ["current.json", "open"]


def test_past_its_budget_the_driver_reads_no_table_of_users_from_a_remote_store(
    recsys, spark, default_file_system, tmp_path, monkeypatch
):
    fetched, read, held = location.HadoopLocation.fetched, Counter(), os.listdir(spark.sparkContext._temp_dir)

    def counted(self):
        read[self.parent.name] += sum(file.size() for file in self.files())
        return fetched(self)

    write(tmp_path / "big", planted(users=2000)[0])
    monkeypatch.setattr(location.HadoopLocation, "fetched", counted)
    budget = "--set=train.max_rows=2000", "--set=train.judged_users=100", "--set=train.trials=1"
    recsys("run", "--ratings", "/out/big", "--output", "/out/recs", "--models", "ease", *budget)
    recsys("rollback", current(tmp_path / "recs")["run_id"], "--output", "/out/recs")
    found = recsys("recommend", "--user", 7, "--output", "/out/recs", "--json").json()
    assert [row["item_id"] for row in found] == lists(table(tmp_path / "recs"))["7"]
    assert read["items"] and not any(
        read[name] for name in ("users", "user_ids", *current(tmp_path / "recs")["tables"])
    )
    assert set(os.listdir(spark.sparkContext._temp_dir)) <= set(held)  # a broadcast has a file until it is destroyed
