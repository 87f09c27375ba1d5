"""Erasing users, and the files that a command may replace."""

import hashlib
import json
from contextlib import nullcontext

import pandas as pd
import pytest
from planted import current, lists, planted, table, write

from recsys_spark.store import erasure
from recsys_spark.store.output import Output
from recsys_spark.store.storage import Location

RATINGS, MOVIES = planted()


def test_several_users_are_erased_a_heavy_one_too_and_a_users_file_does_not_bring_them_back(recsys, tmp_path):
    heavy = pd.DataFrame([("a,b", at % 100, 5, 1_600_000_000 + at) for at in range(3000)], columns=RATINGS.columns)
    out = tmp_path / "out"
    job = "--ratings", write(tmp_path / "in", pd.concat([RATINGS, heavy])), "--output", out, "--models", "als"
    recsys("run", *job)
    write(tmp_path / "in", RATINGS)  # the source system has dropped the heavy user already
    recsys("erase", "--user", "a,b", "--user", "7,8", "--user", 9, *job)
    assert set(map(str, range(240))) - set(lists(table(out))) == {"7", "8", "9"} and "a,b" not in lists(table(out))

    (tmp_path / "users.csv").write_text("user_id\n6\n7\n")
    recsys("score", *job, "--set", f"score.users_file={tmp_path}/users.csv")
    run = json.loads((out / "status.json").read_text())["run_id"]
    assert set(pd.read_parquet(out / "runs" / run / "model_recommendations")["user_id"]) == {"6"}


def test_a_mistyped_output_or_id_erases_nobody_and_says_so(recsys, shop, output, tmp_path):
    assert (
        "no data to erase"
        in recsys("erase", "--user", 7, "--ratings", shop, "--output", tmp_path / "typo", status=2).err
    )
    assert 'no user "7x"' in recsys("erase", "--user", "8,7x", "--ratings", shop, "--output", output, status=2).err
    assert not (tmp_path / "typo").exists() and len(erasure.erased(Output(str(output)))) == 0


def test_two_erasures_at_once_both_count_without_a_lock_and_so_do_those_of_format_1(tmp_path, monkeypatch):
    output, nobody = Output(str(tmp_path)), erasure.erased(Output(str(tmp_path)))
    with monkeypatch.context() as patch:  # each reads the records before the other has written
        patch.setattr(Output, "locked", lambda _: nullcontext())
        patch.setattr(erasure, "erased", lambda _: nobody)
        for user in "ab":
            erasure.record(output, [user])
    stored = {"format_version": 1, "salt": "00", "hashes": [hashlib.sha256(b"00c").hexdigest()]}
    (tmp_path / "state/erased.json").write_text(json.dumps(stored))
    erasure.record(output, ["d", "a"])
    assert [erasure.erased(output).holds(user) for user in "abcde"] == [True] * 4 + [False]
    assert len(erasure.erased(output)) == 4


def test_an_erasure_whose_old_folders_cannot_be_deleted_fails_and_says_what_is_published(
    recsys, shop, output, monkeypatch
):
    first, delete = current(output)["run_id"], Location.delete
    monkeypatch.setattr(Location, "delete", lambda self: 1 / 0 if first in self.path else delete(self))
    err = recsys("erase", "--user", 7, "--ratings", shop, "--output", output, "--models", "als", status=1).err
    assert "is published, but" in err and "holds an erased user" in err
    assert json.loads((output / "status.json").read_text())["published_run_id"] == current(output)["run_id"] != first


@pytest.mark.parametrize("command", ["predict", "tune"])
def test_to_replaces_only_an_earlier_result(recsys, output, tmp_path, command):
    data = write(tmp_path / "in", RATINGS).parent
    RATINGS.to_parquet(tmp_path / "mine.parquet")
    (tmp_path / "mine.toml").write_text("seed = 1\n")
    RATINGS[:3].to_csv(tmp_path / "pairs.csv", index=False)
    own = {"predict": ("--pairs", tmp_path / "pairs.csv"), "tune": ("--models", "svd", "--grid", "factors=1")}
    job = command, *own[command], "--ratings", data, "--output", output, "--to"
    for target in (data / "ratings.csv", tmp_path / "mine.parquet", tmp_path / "mine.toml", output / "current.json"):
        before = target.read_bytes()
        assert "--to" in recsys(*job, target, status=2).err and target.read_bytes() == before
    for target in (data / "new", output / current(output)["tables"]["recommendations"] / "new.parquet"):
        assert "--to" in recsys(*job, target, status=2).err and not target.exists()
    for _ in range(2):
        recsys(*job, tmp_path / "result")


def test_another_programs_status_file_is_left_alone(recsys, shop, tmp_path):
    (tmp_path / "status.json").write_text('{"mine": 1}')
    assert "not written by" in recsys("run", "--ratings", shop, "--output", tmp_path, status=2).err
    assert (tmp_path / "status.json").read_text() == '{"mine": 1}'
