"""Erasing users."""

import hashlib
import json
from contextlib import nullcontext

import pandas as pd
from planted import current, lists, planted, table, write

from recsys_spark.storage import erased_users
from recsys_spark.storage.location import Location
from recsys_spark.storage.output import Output

RATINGS, MOVIES = planted()


def test_several_users_are_erased_a_heavy_one_too_and_a_users_file_does_not_bring_them_back(recsys, tmp_path):
    heavy = pd.DataFrame([("a,b", at % 100, 5, 1_620_000_000 + at) for at in range(3000)], columns=RATINGS.columns)
    out = tmp_path / "out"
    job = "--ratings", write(tmp_path / "in", pd.concat([RATINGS, heavy])), "--output", out, "--models", "als"
    recsys("run", *job)
    write(tmp_path / "in", RATINGS)  # the source system has dropped the heavy user already
    recsys(
        "erase", "--user", "a,b", "--user", "7,8", "--user", 9, *job, "--as-of", "2022-01-01"
    )  # the heavy user had the newest events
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
    assert not (tmp_path / "typo").exists() and len(erased_users.erased(Output(str(output)))) == 0


def test_two_erasures_at_once_both_count_without_a_lock_and_so_do_those_of_format_1(tmp_path, monkeypatch):
    output, nobody = Output(str(tmp_path)), erased_users.erased(Output(str(tmp_path)))
    with monkeypatch.context() as patch:  # each reads the records before the other has written
        patch.setattr(Output, "locked", lambda _: nullcontext())
        patch.setattr(erased_users, "erased", lambda _: nobody)
        for user in "ab":
            erased_users.record(output, [user])
    stored = {"format_version": 1, "salt": "00", "hashes": [hashlib.sha256(b"00c").hexdigest()]}
    (tmp_path / "state/erased.json").write_text(json.dumps(stored))
    erased_users.record(output, ["d", "a"])
    assert [erased_users.erased(output).holds(user) for user in "abcde"] == [True] * 4 + [False]
    assert len(erased_users.erased(output)) == 4


def test_an_erasure_whose_old_folders_cannot_be_deleted_fails_and_says_what_is_published(
    recsys, shop, output, monkeypatch
):
    first, delete = current(output)["run_id"], Location.delete
    monkeypatch.setattr(Location, "delete", lambda self: 1 / 0 if first in self.path else delete(self))
    err = recsys("erase", "--user", 7, "--ratings", shop, "--output", output, "--models", "als", status=1).err
    assert "is published, but" in err and "holds an erased user" in err
    assert json.loads((output / "status.json").read_text())["published_run_id"] == current(output)["run_id"] != first


def test_an_erased_user_is_nowhere_and_stays_out(recsys, tmp_path):
    out, user = tmp_path / "out", "someone@example.org"
    job = (
        "--ratings",
        write(tmp_path / "in", RATINGS.replace({"userId": {7: user}})),
        "--output",
        out,
        "--models",
        "als",
    )

    def holders():
        tables = [file for file in out.rglob("*.parquet") if user in pd.read_parquet(file).astype(str).to_numpy()]
        return tables + [file for file in out.rglob("*") if file.is_file() and user.encode() in file.read_bytes()]

    recsys("run", *job)
    first = current(out)["run_id"]
    assert holders()
    recsys("erase", "--user", user, *job)
    assert holders() == [] and len(lists(table(out))) == 239
    assert [len(list((out / kind).iterdir())) for kind in ("runs", "models", "datasets")] == [1, 1, 1]
    recsys("rollback", first, "--output", out, status=2)
    assert "239 users" in recsys("preprocess", *job).out


def test_ids_that_pandas_made_floats_are_erased(spark, tmp_path):
    erased_users.record(Output(str(tmp_path)), ["70000000"])
    users = spark.createDataFrame([(7e7,), (8.0,)], "user_id double")
    assert erased_users.erased(Output(str(tmp_path))).without(users).collect() == [(8.0,)]
