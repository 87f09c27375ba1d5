"""Other file systems, and machines that lack something."""

import builtins
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from planted import current, table

import recsys_spark
from recsys_spark.errors import InputError
from recsys_spark.store import storage
from recsys_spark.store.storage import locate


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
    monkeypatch.setattr(storage, "_ATOMIC_RENAMES", ())
    pointer = locate("/out/current.json")
    pointer.write_text("old")
    os.link(tmp_path / "current.json", tmp_path / "open")  # what a reader of the old file sees
    pointer.write_text("new")
    assert [(tmp_path / name).read_text() for name in ("open", "current.json")] == ["old", "new"]
    assert [file.name for file in pointer.parent.children()] == ["current.json", "open"]


def test_a_cluster_with_a_local_default_file_system_is_refused(recsys, spark, shop, output, monkeypatch):
    before = current(output)
    monkeypatch.setattr(spark.sparkContext, "master", "spark://master:7077")
    assert "executors cannot reach" in recsys("score", "--ratings", shop, "--output", output, status=2).err
    assert current(output) == before
    recsys("preprocess", "--ratings", shop, "--output", output.as_uri())


def test_kernels_run_with_nowhere_to_cache_them(tmp_path):
    package = shutil.copytree(
        Path(recsys_spark.__file__).parent, tmp_path / "recsys_spark", ignore=lambda *_: ["__pycache__"]
    )
    for folder in [package, *filter(Path.is_dir, package.rglob("*"))]:
        (folder / "__pycache__").touch()  # a file in the way stops even root from writing there
    nowhere = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), "/dev/null/x")
    code = """
import numpy as np
from recsys_spark import api
from recsys_spark.scoring.topn import pair_dots
print(api.__file__, pair_dots(*(np.full((1, 2), 2, "f"), np.zeros(1, int)) * 2))
"""
    found = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=os.environ | nowhere, text=True)
    assert found.split() == [str(package / "api.py"), "[8.]"]


def test_without_openmp_the_ranker_is_refused_before_any_fit(recsys, shop, output, monkeypatch):
    def load(name, *args, real=builtins.__import__, **options):
        if name == "lightgbm":
            raise OSError("libgomp.so.1: cannot open shared object file")
        return real(name, *args, **options)

    monkeypatch.setattr(builtins, "__import__", load)
    err = recsys("train", "--ratings", shop, "--output", output, status=1).err
    assert "apt-get install libgomp1" in err and "fit " not in err
