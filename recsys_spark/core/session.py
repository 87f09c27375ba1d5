"""The Spark session of a command. Whatever was given to `spark-submit` wins over the defaults here."""

import logging
import os
import shlex
import shutil
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

import psutil
from py4j.protocol import Py4JError
from pyspark import SparkConf, SparkContext
from pyspark.sql import SparkSession

from recsys_spark.core import terminal
from recsys_spark.core.errors import InputError, RecsysError
from recsys_spark.core.threads import CORES

DEFAULTS = {
    "spark.app.name": "recsys-spark",
    "spark.ui.showConsoleProgress": "false",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    "spark.sql.legacy.parquet.nanosAsLong": "true",  # pandas writes nanosecond timestamps
    "spark.sql.legacy.timeParserPolicy": "CORRECTED",
    "spark.python.sql.dataFrameDebugging.enabled": "false",  # it doubles the cost of building a plan
    "spark.sql.codegen.cache.maxEntries": "2000",  # a run has more than the default of 100 plans
    "spark.sql.execution.arrow.maxBytesPerBatch": str(2**31 - 1),  # any other limit is checked after every row
    "spark.sql.icu.caseMappings.enabled": "false",  # ICU takes seconds to load, at the first `lower`
    "spark.rdd.compress": "false",  # what is cached is floats, which do not compress
    "spark.executorEnv.OPENBLAS_NUM_THREADS": "1",
}
CONNECT_REFUSAL = (
    "Spark Connect is not supported: models are broadcast, and files are reached, through the driver's own JVM. "
    "Use a classic session or spark-submit; on Databricks, a dedicated cluster"
)
LOCAL_DEFAULTS = {
    "spark.ui.enabled": "false",
    "spark.broadcast.compress": "false",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.sql.shuffle.partitions": str(2 * CORES),
}


def _configure_jvm(brief: bool) -> None:
    """Set the heap size and logging of the JVM that pyspark is about to start."""
    if not (os.environ.get("JAVA_HOME") or shutil.which("java")):
        raise RecsysError("Spark needs Java 17 or 21: install one, such as openjdk-17-jre-headless")
    limit = Path("/sys/fs/cgroup/memory.max")
    allowed = limit.read_text().strip() if limit.exists() else "max"
    memory = min(psutil.virtual_memory().total, int(allowed) if allowed.isdigit() else sys.maxsize)
    heap_mb = max(1024, min(memory // 3 >> 20, 2048 + 512 * CORES))
    options = ["-XX:+UseParallelGC"]
    if brief:  # the optimising compiler would take more time than it saves
        options += ["-XX:TieredStopAtLevel=1", "-XX:ReservedCodeCacheSize=400m"]
    if not terminal.is_verbose():
        options.append(f"-Dlog4j2.configurationFile={Path(__file__).with_name('log4j2.properties').as_uri()}")
    arguments = ["--driver-memory", f"{heap_mb}m", "--driver-java-options", " ".join(options), "pyspark-shell"]
    os.environ.setdefault("PYSPARK_SUBMIT_ARGS", shlex.join(arguments))
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)


def start(brief: bool = False) -> SparkSession:
    if os.environ.keys() & {"SPARK_REMOTE", "SPARK_CONNECT_MODE_ENABLED"}:
        raise InputError(CONNECT_REFUSAL)
    if "PYSPARK_GATEWAY_PORT" not in os.environ:  # spark-submit has started its JVM already
        _configure_jvm(brief)
    with terminal.native_noise_hidden():
        SparkContext._ensure_initialized()  # only with a JVM does SparkConf show what the user has set
    conf = SparkConf()
    defaults = DEFAULTS | (LOCAL_DEFAULTS if (conf.get("spark.master") or "local").startswith("local") else {})
    if not terminal.is_verbose():
        defaults["spark.log.level"] = "OFF"
        for name in ("root", "DataFrameQueryContextLogger", "SQLQueryContextLogger"):  # py4j logs to the root
            logging.getLogger(name).setLevel(logging.CRITICAL)
            logging.getLogger(name).disabled = True
    for key, value in defaults.items():
        conf.setIfMissing(key, value)
    return SparkSession.builder.config(conf=conf).getOrCreate()


@contextmanager
def running(brief: bool = False) -> Iterator[SparkSession]:
    """A session for one command, with a progress bar per Spark stage. An existing session is left running.

    `brief` suits a small input.
    """
    if existing := SparkSession.getActiveSession():
        yield existing
        return
    spark = start(brief)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # pyspark's own handler calls a JVM that may be gone
    done = threading.Event()
    watcher = threading.Thread(target=_show_stages, args=(spark, done), daemon=True)
    watcher.start()
    try:
        yield spark
    finally:
        done.set()
        watcher.join()
        with suppress(Exception):  # Ctrl-C reaches the JVM too
            spark.stop()


def if_submitted() -> AbstractContextManager[object]:
    """Start the session now under `spark-submit`. Otherwise wait, so that bad input is refused before a JVM starts."""
    return running() if "PYSPARK_GATEWAY_PORT" in os.environ else nullcontext()


def _show_stages(spark: SparkSession, done: threading.Event) -> None:
    tracker = spark.sparkContext.statusTracker()

    def follow(stage: int) -> None:
        info, shown = tracker.getStageInfo(stage), 0
        with terminal.bar(f"Spark stage {stage}", info.numTasks if info else 0, "tasks") as advance:
            while info and stage in tracker.getActiveStageIds() and not done.wait(0.2):
                advance(info.numCompletedTasks - shown)
                shown = info.numCompletedTasks
                info = tracker.getStageInfo(stage)

    with suppress(Py4JError, OSError):  # the JVM has gone
        while terminal.shows_bars() and not done.wait(0.5):
            for stage in tracker.getActiveStageIds()[:1]:
                follow(stage)
