import json
import os
import signal
import subprocess
import sys
import time

import duckdb
import pandas as pd
import pytest
from planted import current, lists, table

from recsys_spark.publishing.export import database

RUNS = "SELECT run_id FROM recommendations UNION SELECT run_id FROM similar_items UNION SELECT run_id FROM metrics"
SOME = "--set=export.tables=recommendations,similar_items,metrics"


def state(output, name="export.json"):
    return json.loads((output / name).read_text())["state"]


@pytest.fixture
def score(recsys, output, shop):
    night = "score", "--ratings", shop, "--output", output, "--models", "als"
    return lambda *options, status=0: recsys(*night, *options, status=status)


def test_a_database_follows_each_publish_rollback_and_erasure(recsys, score, output, shop, postgres):
    recsys("export", "--output", output, *postgres.options)
    first = current(output)["run_id"]
    for name in current(output)["tables"]:
        assert postgres.sql(f"SELECT count(*) FROM {name}") == [str(len(table(output, name)))]
    expected = table(output).query("user_id == '7'").sort_values("rank")["title"].tolist()
    assert postgres.sql("SELECT title FROM recommendations WHERE user_id = '7' ORDER BY rank") == expected

    postgres.sql("CREATE VIEW longest AS SELECT max(rank) FROM recommendations; DROP TABLE model_recommendations")
    postgres.sql("ALTER TABLE recommendations DROP COLUMN arm")  # as after an export of format 1
    score("-n", 12, *postgres.options, "--set=export.tables=recommendations")
    assert postgres.sql(RUNS) == [current(output)["run_id"]] and postgres.sql("TABLE longest") == ["12"]
    recsys("rollback", "--output", output)
    assert postgres.sql(RUNS) == [first] and postgres.sql("TABLE longest") == ["10"]

    for user, options in ((5, (*postgres.options, SOME)), (6, ()), (7, ())):
        recsys("erase", "--user", user, "--ratings", shop, "--output", output, "--models", "ease", "--force", *options)
    assert postgres.sql("SELECT count(DISTINCT user_id), bool_or(user_id = '7') FROM recommendations") == ["237|f"]
    assert not postgres.sql("SELECT tablename FROM pg_tables WHERE tablename ~ 'staged|model_rec'")
    assert not any(postgres.password.encode() in file.read_bytes() for file in output.rglob("*") if file.is_file())


def test_an_export_killed_in_its_transaction_leaves_the_old_run_and_can_be_run_again(recsys, score, output, postgres):
    export = "export", "--output", str(output), *postgres.options, SOME
    recsys(*export)
    old = postgres.sql(RUNS)
    assert "still holds an earlier run" in score().err
    with subprocess.Popen(postgres.psql, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
        print("BEGIN; LOCK metrics IN SHARE MODE; SELECT 1;", file=holder.stdin, flush=True)
        holder.stdout.readline()
        process = subprocess.Popen([sys.executable, "-m", "recsys_spark", *export], start_new_session=True)
        while not postgres.sql("SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query ~ '^DELETE'"):
            assert process.poll() is None
            time.sleep(0.2)
        assert postgres.sql(RUNS) == old  # though the transaction has emptied `recommendations`
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    assert postgres.sql(RUNS) == old and postgres.sql("SELECT count(*) FROM recommendations") == ["2400"]
    assert state(output) == "running"
    recsys(*export)
    assert postgres.sql(RUNS) == [current(output)["run_id"]] != old and state(output) == "done"


def test_a_failed_export_has_its_own_status_and_changes_nothing(recsys, score, output, postgres, monkeypatch):
    export = "export", "--output", output, *postgres.options, SOME
    postgres.sql("CREATE TABLE metrics AS SELECT 'theirs'")
    assert "no export made it" in recsys(*export, status=2).err and postgres.sql("TABLE metrics") == ["theirs"]
    postgres.sql("CREATE SCHEMA recs")
    export = *export, "--set=export.prefix=recs."
    recsys(*export)
    old, create = current(output)["run_id"], database.Database.create
    with monkeypatch.context() as patch:
        patch.setenv("RECSYS_EXPORT_PASSWORD", "a-wrong-one")
        said = score(*export[3:], "--verbose", status=4).err
    assert "authentication failed" in said and "a-wrong-one" not in said and current(output)["run_id"] != old
    assert state(output) == state(output, "status.json") == "not exported"
    monkeypatch.setattr(database.Database, "create", lambda self, name, rows: create(self, name, rows.union(rows)))
    assert "4,800 rows of recommendations" in recsys(*export, status=4).err
    assert postgres.sql("SELECT run_id, count(*) FROM recs.recommendations GROUP BY 1") == [f"{old}|2400"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--to=jdbc:postgresql://127.0.0.1/x?password=hunter22"], "RECSYS_EXPORT_PASSWORD"),
        (["--to=jdbc:sqlserver://127.0.0.1;PWD=hunter22"], "RECSYS_EXPORT_PASSWORD"),
        (["--to=jdbc:sqlserver://127.0.0.1;accessToken=hunter22"], "${NAME}"),
        (["--to=jdbc:sqlserver://127.0.0.1:1;user=me@shop;accessToken=${UNSET_HERE}"], "has no UNSET_HERE"),
        (["--to=postgresql://127.0.0.1/x"], "JDBC URL"),
        (["--to=jdbc:nosuch://127.0.0.1/x"], "no JDBC driver"),
        (["--to=table:recs"], "store.catalog_schema"),
        (["--to=a.jsonl", "--set=export.tables=metrics"], "does not apply"),
        (["--to=a", "--set=export.tables=lists"], 'no table "lists"'),
        ([], "--to URL"),
    ],
)
def test_a_mistaken_target_is_refused(recsys, output, options, message):
    said = recsys("export", "--output", output, *options, status=2).err
    assert message in said and "hunter22" not in said


def test_json_lines_have_one_row_a_user_and_replace_only_their_own_file(recsys, output, shop, tmp_path):
    for _ in range(2):
        recsys("export", "--output", output, "--to", tmp_path / "lists.jsonl")
    rows = [json.loads(line) for line in (tmp_path / "lists.jsonl").read_text().splitlines()]
    assert {row["user_id"]: [each["item_id"] for each in row["items"]] for row in rows} == lists(table(output))
    (tmp_path / "theirs.jsonl").write_text("{}")
    for target in (tmp_path / "theirs.jsonl", tmp_path, shop / "new", output / "runs/new"):
        recsys("export", "--output", output, "--to", target, status=2)
    assert (tmp_path / "theirs.jsonl").read_text() == "{}"


def test_a_folder_of_files_switches_whole_and_keeps_one_earlier_copy(recsys, output, tmp_path):
    folder = tmp_path / "copy"
    for form in ("jsonl", "orc", "csv"):
        recsys("export", "--output", output, "--to", folder, f"--set=export.format={form}", *[SOME] * (form != "jsonl"))
    found = duckdb.sql(f"FROM read_csv('{folder}/current/recommendations/*.csv', all_varchar = true)").df()
    assert sorted(found["title"]) == sorted(table(output)["title"])
    assert (folder / current(folder)["tables"]["metrics"]).is_dir() and len(list(folder.glob("20*"))) == 2
    recsys("export", "--output", output, "--to", folder, "--set=export.format=delta", status=2)
    assert len(list((folder / "current").glob("*/*.csv"))) >= 3


def test_another_format_is_left_to_replace_its_own_tables(recsys, output, tmp_path):
    for tables in ("recommendations,metrics", "recommendations"):
        settings = "--set=export.format=org.apache.spark.sql.parquet", f"--set=export.tables={tables}"
        recsys("export", "--output", output, "--to", tmp_path / "lake", *settings)
    assert len(pd.read_parquet(tmp_path / "lake/recommendations")) == 2400 and not (tmp_path / "lake/metrics").exists()


def test_the_catalog_gets_external_tables_in_place_of_views_and_spares_other_tables(score, spark, output, tmp_path):
    spark.sql(f"CREATE SCHEMA lake LOCATION '{tmp_path}/lake'")
    spark.sql("CREATE VIEW lake.recommendations AS SELECT 1 AS old")
    spark.sql("CREATE TABLE lake.arms USING parquet AS SELECT 1 AS theirs")
    score("--set=store.catalog_schema=lake")
    assert spark.catalog.getTable("lake.recommendations").tableType == "EXTERNAL"
    assert spark.table("lake.recommendations").count() == 2400 and spark.table("lake.arms").count() == 1
