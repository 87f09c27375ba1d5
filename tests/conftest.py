import json
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from planted import planted, write

from recsys_spark.cli import main as cli
from recsys_spark.core import session

# Small inputs never repay the JVM's optimising compiler, which would take half of the suite's processor time.
os.environ.setdefault("SPARK_SUBMIT_OPTS", "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=400m")

NCF = "--set=ncf.epochs=12", "--set=ncf.patience=12", "--set=ncf.batch_size=32"  # enough to learn the planted tastes


@pytest.fixture(scope="session")
def spark():
    spark = session.start()
    spark.conf.set("spark.sql.shuffle.partitions", "2")
    spark.conf.set("spark.sql.codegen.wholeStage", "false")  # it compiles each plan; the tests in new processes keep it
    spark.conf.set("spark.sql.maxPlanStringLength", "1000")  # each query's plan is printed for a UI that is off
    yield spark
    spark.stop()


@pytest.fixture
def recsys(spark, capsys):
    """Run a command in this process, on the shared session."""

    def call(*args, status=0):
        capsys.readouterr()
        found = cli.main([str(arg) for arg in args])
        out, err = capsys.readouterr()
        assert found == status, err
        return SimpleNamespace(out=out, err=err, json=lambda: json.loads(out))

    return call


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """A MovieLens-like folder of planted ratings."""
    return write(tmp_path_factory.mktemp("shop"), *planted())


@pytest.fixture(scope="session")
def published(spark, shop, tmp_path_factory):
    """An output with one published run. Do not change it: `output` is a copy to change."""
    folder = tmp_path_factory.mktemp("published") / "out [1] ü"
    models = ["--models", "als,svd,ncf,ease,popularity", "--set", "champion=als", *NCF]
    assert cli.main(["run", "--ratings", str(shop), "--output", str(folder), *models]) == 0
    return folder


@pytest.fixture
def output(published, tmp_path):
    return Path(shutil.copytree(published, tmp_path / "out"))
