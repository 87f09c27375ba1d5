"""Real processes are killed, and writes are made to fail. What was published must stay whole."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from planted import current, lists, manifest, planted, table, write

from recsys_spark.batch import jobs

# Dies by SIGKILL just before its nth change to a file. The work is that of a publish: move the pointer, then delete.
DIE_AT_NTH_WRITE = """
import os, signal, sys
from recsys_spark.core.settings import Store
from recsys_spark.publishing import pointer, retention
from recsys_spark.storage.output import Output

def die(event, args):
    global left
    if event in ("os.rename", "os.remove", "os.rmdir") or (event == "open" and "w" in str(args[1])):
        left -= 1
        if left == 0:
            os.kill(os.getpid(), signal.SIGKILL)

for left, line in zip(range(1, 400, 3), sys.stdin):
    if os.fork() == 0:
        output = Output(line.strip())
        sys.addaudithook(die)
        with output.locked():
            pointer.point_at(output, next(output.finished("runs")), None)
            retention.sweep(output, Store(keep_runs=1, grace_hours=0), "")
        os._exit(0)
    print(os.wait()[1], flush=True)
"""


def is_whole(output):
    tables = {name: table(output, name) for name in current(output)["tables"]}
    needed = (
        output / kind / manifest(output)[key] / "manifest.json"
        for kind, key in (("models", "models"), ("datasets", "dataset"))
    )
    return (
        len(tables["recommendations"]) == 2400
        and all(len(rows) for name, rows in tables.items() if name != "buy_again")
        and all(file.exists() for file in needed)
    )


def stopped_at(sign, how, *args):
    """Start `recsys`, and signal it and all its children when its log shows the sign."""
    process = psutil.Popen(
        [sys.executable, "-m", "recsys_spark", *map(str, args)],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    assert any(sign in line for line in process.stderr)
    family = process.children(recursive=True)
    os.killpg(process.pid, how)
    status, rest = process.wait(60), process.stderr.read()
    left = [each for each in psutil.wait_procs(family, 20)[1] if each.status() != psutil.STATUS_ZOMBIE]
    return status, rest, left


def test_runs_killed_side_by_side_harm_nothing_and_block_nothing(output, recsys, tmp_path):
    def run(seed):
        return (
            "run",
            "--ratings",
            write(tmp_path / str(seed), planted(seed=seed)[0]),
            "--output",
            output,
            "--models",
            "als",
            "--force",
        )

    signs = ["index:", "check:"]
    with ThreadPoolExecutor(2) as pool:
        killed = [pool.submit(stopped_at, sign, signal.SIGKILL, *run(seed)) for seed, sign in enumerate(signs, 1)]
        interrupted = pool.submit(stopped_at, "backtest:", signal.SIGINT, *run(9))
        for each in killed:
            assert each.result()[0] == -signal.SIGKILL and is_whole(output)
    status, rest, left = interrupted.result()
    assert (status, left) == (130, []) and "Traceback" not in rest
    before = current(output)
    assert "reusing dataset" in recsys(*run(2)).err
    assert current(output) != before and is_whole(output)


def test_a_kill_at_any_write_of_publishing_or_retention(output, recsys, shop, tmp_path):
    first = current(output)
    recsys("run", "--ratings", shop / "ratings.csv", "--output", output, "--models", "als")
    (output / "current.json").write_text(json.dumps(first))
    seen = set()
    with subprocess.Popen(
        [sys.executable, "-c", DIE_AT_NTH_WRITE], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as dying:
        for attempt in range(133):
            copy = shutil.copytree(output, tmp_path / f"copy{attempt}")
            print(copy, file=dying.stdin, flush=True)
            status = int(dying.stdout.readline())
            assert is_whole(copy) and recsys("runs", "--output", copy, "--json").json()
            seen.add((status, current(copy) == first))
            if status == 0:
                break
    assert attempt > 15 and seen == {(9, True), (9, False), (0, False)}


@pytest.mark.parametrize("name", ["report.html", "current.json"])
def test_a_full_disk(output, recsys, shop, monkeypatch, name):
    before, sync = lists(table(output)), os.fsync

    def full(descriptor):
        if any(file.fd == descriptor and file.path.endswith(name) for file in psutil.Process().open_files()):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", full)
    assert "No space left" in recsys("score", "--ratings", shop, "--output", output, "-n", 12, status=1).err
    assert lists(table(output)) == before


def test_a_failed_task(output, recsys, shop, monkeypatch):
    before, mapped = current(output), jobs.mapped
    monkeypatch.setattr(jobs, "mapped", lambda rows, value, _, *rest: mapped(rows, value, lambda *_: 1 / 0, *rest))
    assert "ZeroDivisionError" in recsys("score", "--ratings", shop, "--output", output, status=1).err
    assert current(output) == before and len(list((output / "runs").iterdir())) == 1
    assert json.loads((output / "status.json").read_text())["state"] == "failed"
