"""Machines and clusters that lack something."""

import builtins
import os
import shutil
import subprocess
import sys
from pathlib import Path

from planted import current

import recsys_spark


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
from recsys_spark.kernels.topn import pair_dots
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
