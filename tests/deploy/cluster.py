"""`make cluster-test`: a standalone master and two workers, whose Python has nothing installed."""

import os
import socket
import subprocess
import sys
import time
import venv
from contextlib import ExitStack, suppress
from pathlib import Path

import pandas as pd
import psutil
import pyspark
import pytest
from planted import manifest, planted, table, write

ROOT = Path(__file__).parents[2]
SPARK = Path(pyspark.__file__).parent
MODELS = "--models=als,svd,ease,graph,ncf,two_tower,ranker", "--set=champion=ranker"
SETTINGS = "ncf.epochs=2 two_tower.epochs=2 train.max_rows=3600 train.judged_users=500 train.trials=1 ranker.lessons=1"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def kill_all(process):
    for member in [*process.children(recursive=True), process]:
        with suppress(psutil.NoSuchProcess):
            member.kill()


def busy_executor(workers):
    """An executor that is running Python. A process that cannot be read, such as a zombie, is passed over."""
    for each in (each for worker in workers for each in worker.children(recursive=True)):
        with suppress(psutil.Error):
            if "pyspark.daemon" in each.cmdline() and each.children():
                return next((parent for parent in each.parents() if parent.name() == "java"), None)
    return None


@pytest.fixture
def cluster(tmp_path):
    url = f"spark://127.0.0.1:{free_port()}"
    environment = os.environ | {"SPARK_HOME": str(SPARK), "SPARK_LOCAL_IP": "127.0.0.1", "SPARK_SCALA_VERSION": "2.13"}
    environment["SPARK_MASTER_OPTS"] = "-Dspark.master.rest.enabled=false"
    with ExitStack() as running:

        def start(role, name, ready, *args):
            log = tmp_path / f"{name}.log"
            command = [
                SPARK / "bin/spark-class",
                f"org.apache.spark.deploy.{role}",
                "--host",
                "127.0.0.1",
                "--webui-port",
                str(free_port()),
                *args,
            ]
            process = psutil.Popen(
                command, env=environment, stdout=running.enter_context(log.open("w")), stderr=subprocess.STDOUT
            )
            running.callback(kill_all, process)
            deadline = time.time() + 60
            while ready not in log.read_text():
                assert time.time() < deadline and process.poll() is None, log.read_text()
                time.sleep(0.2)
            return process

        start("master.Master", "master", "New state: ALIVE", "--port", url.rpartition(":")[2])
        workers = [
            start(
                "worker.Worker",
                name,
                "Successfully registered",
                "--cores",
                "1",
                "--memory",
                "1g",
                "--work-dir",
                tmp_path / name,
                url,
            )
            for name in ("one", "two")
        ]
        yield url, workers


def test_a_cluster_gives_local_modes_lists_even_when_an_executor_is_killed(cluster, tmp_path):
    (url, workers), data = cluster, write(tmp_path / "data", *planted(users=3000))
    job = ["--ratings", data, *MODELS, *(f"--set={each}" for each in SETTINGS.split())]
    subprocess.run([sys.executable, "-m", "recsys_spark", "run", *job, "--output", tmp_path / "local"], check=True)

    venv.create(tmp_path / "bare")
    submit = [
        *(SPARK / "bin/spark-submit", "--master", url, "--archives", f"{ROOT}/dist/executors.tar.gz#executors"),
        *("--conf", "spark.executorEnv.PYTHONPATH=executors"),
        *("--conf", f"spark.pyspark.python={tmp_path}/bare/bin/python"),
        *("--conf", f"spark.pyspark.driver.python={sys.executable}"),
        *("--conf", "spark.driver.host=127.0.0.1", "--conf", "spark.ui.enabled=false"),
        *("--conf", "spark.sql.shuffle.partitions=3", "--name", "named-by-the-user"),
    ]
    options = {"env": os.environ | {"SPARK_HOME": str(SPARK), "SPARK_LOCAL_IP": "127.0.0.1"}, "cwd": tmp_path}
    local_path = subprocess.run([*submit, ROOT / "jobs/train.py", *job, "--output", tmp_path / "lost"], **options)
    assert local_path.returncode == 2 and not (tmp_path / "lost/datasets").exists()
    shared = (tmp_path / "cluster").as_uri()
    with subprocess.Popen(
        [*submit, ROOT / "jobs/run.py", *job, "--output", shared], stdout=subprocess.PIPE, text=True, **options
    ) as run:
        # Each kill lands in the step after that line: in the fit of `svd`, which is in Spark, and in the scoring job.
        for line, delay in (("fit als:", 2), ("backtest:", 0.5)):
            assert any(line in each for each in run.stdout)
            time.sleep(delay)
            while not (victim := busy_executor(workers)):
                assert run.poll() is None
                time.sleep(0.05)
            kill_all(victim)
        rest = run.stdout.read()
    assert run.returncode == 0, rest

    log = (tmp_path / "master.log").read_text()
    assert "Registering app named-by-the-user" in log and log.count("because it is EXITED") >= 2
    compiled = [each.stat().st_mtime for each in tmp_path.glob("*/app-*/*/executors/recsys_spark/kernels/*/least*.nbc")]
    assert compiled and max(compiled) < (ROOT / "dist/executors.tar.gz").stat().st_mtime  # none was compiled there
    assert not list(tmp_path.glob("*/app-*/*/executors/tensorflow*")) and list(
        tmp_path.glob("*/app-*/*/executors/numba")
    )
    assert manifest(tmp_path / "cluster")["lists"]["lists"] == 3000
    for name in ("recommendations", "model_recommendations", "similar_items"):
        local, remote = (
            table(tmp_path / side, name).drop(columns=["run_id", "generated_at"], errors="ignore")
            for side in ("local", "cluster")
        )
        pd.testing.assert_frame_equal(
            *(each.sort_values(list(local.columns[:3]), ignore_index=True) for each in (local, remote)),
            rtol=1e-5,  # a kernel that was compiled elsewhere may change a score's last bit
        )
