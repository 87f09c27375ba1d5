"""Time a command, and the peak memory of all its processes together.

python benchmarks/measure.py COMMAND...
"""

import subprocess
import sys
import threading
import time
from contextlib import suppress

import psutil


def measure(command, on_sample=None, **options):
    """Seconds and peak GiB. Memory is PSS, so pages that forked workers share count once."""
    started, peak = time.perf_counter(), 0
    process = psutil.Popen([str(part) for part in command], **options)
    while True:
        total = 0
        with suppress(psutil.Error):
            for member in [process, *process.children(recursive=True)]:
                with suppress(psutil.Error):
                    total += member.memory_full_info().pss
        peak = max(peak, total)
        if on_sample:
            on_sample(total / 2**30)
        with suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
            if status := process.wait(0.25 if time.perf_counter() - started < 10 else 1):
                raise subprocess.CalledProcessError(status, command)
            return time.perf_counter() - started, peak / 2**30


def by_stage(command):
    """Run a `recsys` command, adding to each line of its log the peak memory since the line before."""
    echo = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    samples = [0.0]

    def annotate():
        for line in echo.stdout:
            peak, samples[:] = max(samples), samples[-1:]
            print(f"{peak:5.1f} GiB  {line}", end="", flush=True)

    reader = threading.Thread(target=annotate)
    reader.start()
    try:
        return measure(command, samples.append, stdout=echo.stdin, stderr=echo.stdin)
    finally:
        echo.stdin.close()
        reader.join()


if __name__ == "__main__":
    print("{:.1f} s, peak {:.1f} GiB".format(*by_stage(sys.argv[1:])))
