"""Time a command, and the peak memory of all its processes together.

python benchmarks/measure.py COMMAND...
"""

import os
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

WORK = Path(os.environ.get("RECSYS_BENCH_WORK", Path(__file__).with_name("work")))
RECSYS = [sys.executable, "-m", "recsys_spark"]


def generated(name, *options):
    """The folder of a generated set, which is made once."""
    if not (WORK / name).exists():
        command = [*RECSYS, "generate", *map(str, options), "--output", WORK / name]
        subprocess.run(command, check=True, stdout=sys.stderr)
    return WORK / name


def role(process):
    return "JVM" if process.name() == "java" else "workers" if "pyspark.daemon" in process.cmdline() else "driver"


def measure(command, on_sample=None, **options):
    """Seconds and peak GiB. Memory is PSS, so pages that forked workers share count once."""
    started, peak = time.perf_counter(), 0
    process = psutil.Popen([str(part) for part in command], **options)
    while True:
        memory = Counter()
        with suppress(psutil.Error):
            for member in [process, *process.children(recursive=True)]:
                with suppress(psutil.Error):
                    memory[role(member)] += member.memory_full_info().pss / 2**30
        peak = max(peak, memory.total())
        if on_sample:
            on_sample(memory)
        with suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
            if status := process.wait(0.25 if time.perf_counter() - started < 10 else 1):
                raise subprocess.CalledProcessError(status, command)
            return time.perf_counter() - started, peak


def by_stage(command, **options):
    """Run a `recsys` command, adding to each line of its log the peak memory since the line before."""
    echo = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    samples = [Counter()]

    def annotate():
        for line in echo.stdout:
            peak, samples[:] = max(samples, key=Counter.total), samples[-1:]
            parts = ", ".join(f"{name} {peak[name]:.1f}" for name in ("driver", "JVM", "workers"))
            print(f"{peak.total():5.1f} GiB ({parts})  {line}", end="", flush=True)

    reader = threading.Thread(target=annotate)
    reader.start()
    try:
        seconds, peak = measure(command, samples.append, stdout=echo.stdin, stderr=echo.stdin, **options)
    finally:
        echo.stdin.close()
        reader.join()
    print(f"{seconds:.1f} s, peak {peak:.1f} GiB", flush=True)
    return seconds


if __name__ == "__main__":
    by_stage(sys.argv[1:])
