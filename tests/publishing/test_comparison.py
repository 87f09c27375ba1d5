"""The comparison with the published run, over several nights; and rules in rollbacks and look-ups."""

import copy
import json

import pandas as pd
import pytest
from planted import DAY, current, lists, manifest, planted, table, write
from py4j.protocol import Py4JError
from pyspark.sql import SparkSession

from recsys_spark import config
from recsys_spark.publishing import comparison, retention
from recsys_spark.storage.location import Location

RATINGS, MOVIES = planted()


def night(template, day, rows, trained_on_day):
    run = copy.deepcopy(template)
    run["data"]["counts"].update(dict.fromkeys(("input_rows", "rows", "distinct_events"), rows(day)))
    run["data"]["last_time"] += day * DAY
    return run | {"models": str(trained_on_day), "trained_rows": rows(trained_on_day)}


def failed(run, published):
    return [check.name for check in comparison.against(run, published, config.build({})) if not check.passed]


def test_a_window_that_shrinks_a_little_each_night_passes_its_weekly_refits_and_a_week_off(published):
    nights = [night(manifest(published), day, lambda day: int(1e6 * 0.992**day), day // 7 * 7) for day in range(30)]
    for gap in (1, 7):
        assert [failed(run, before) for run, before in zip(nights[gap:], nights, strict=False)] == [[]] * (30 - gap)
    cut_off = night(manifest(published), 29, lambda _: 500_000, 29)
    assert failed(cut_off, nights[0]) == failed(cut_off, nights[28]) == ["input rows", "rows trained on"]


def test_a_doubled_export_is_refused_and_its_correction_is_not(output, recsys, shop, tmp_path):
    doubled = (
        "run",
        "--ratings",
        write(tmp_path / "in", pd.concat([RATINGS] * 2)),
        "--output",
        output,
        "--models",
        "als",
    )
    assert "duplicate rows: 0.0% to 50.0%" in recsys(*doubled, status=3).err
    recsys(*doubled, "--force")
    recsys("run", "--ratings", shop, "--output", output, "--models", "als")
    assert "validation NDCG@10" in [check["name"] for check in manifest(output)["checks"]]
    recsys("score", "--ratings", shop, "--output", output)
    assert "validation NDCG@10" not in [check["name"] for check in manifest(output)["checks"]]


@pytest.mark.parametrize("rule", ["where=price > 23", "allow=" + ",".join(map(str, range(60))), "exclude_file={}"])
def test_rollbacks_and_look_ups_obey_todays_rules(output, recsys, shop, tmp_path, rule):
    first, before = current(output)["run_id"], lists(table(output))["0"]
    (tmp_path / "own.csv").write_text(f"user_id,item_id\n0,{before[0]}\n")
    given = "--output", output, "--set", "rules." + rule.format(tmp_path / "own.csv")
    asked = recsys("recommend", "--user", 0, *given, "--json")
    assert "lists the item" in recsys("rollback", first, *given, status=3).err
    recsys("score", "--ratings", shop, *given, "--force")
    assert [row["item_id"] for row in asked.json()] == lists(table(output))["0"] != before
    assert "on top of" in asked.err and recsys("recommend", "--user", 0, *given).err == ""
    assert "lists the item" in recsys("rollback", "--output", output, status=3).err
    recsys("rollback", "--output", output, "--force")
    assert current(output)["run_id"] == first


def test_a_look_up_applies_a_rule_or_a_model_or_says_that_it_cannot(published, recsys):
    def ask(*args, status=0):
        return recsys(*args, "--output", published, "--json", status=status)

    genres = [row["genres"] for row in ask("recommend", "--user", 0, "--set", "rules.max_per_genre=3").json()]
    assert max(map(genres.count, genres)) == 3
    nearest = ask("similar", "--item", 5).json()[0]["item_id"]
    assert nearest not in [
        row["item_id"] for row in ask("similar", "--item", 5, "--set", f"rules.block={nearest}").json()
    ]
    assert "no effect" in ask("similar", "--item", 5, "--set", "rules.diversity=0.5").err
    assert "no effect" in ask("history", "--user", 5, "--set", "rules.block=1").err
    assert "cannot answer --profile" in ask("recommend", "--profile", "Drama=5", "--model", "als", status=2).err
    assert "ncf has no list" in ask("recommend", "--liked", "1,5", "--model", "ncf").err
    assert "was not trained" in ask("recommend", "--user", "new", "--model", "nmf", status=2).err


@pytest.mark.parametrize("damage", ["", '{"format_ver', '{"format_version": 1, "run_id": "gone"}', None])
def test_a_rollback_mends_the_pointer(output, recsys, damage):
    before = current(output)
    (output / "current.json").unlink()
    if damage is not None:
        (output / "current.json").write_text(damage)
        assert "recsys rollback RUN_ID" in recsys("recommend", "--user", 1, "--output", output, status=2).err
    recsys("rollback", recsys("runs", "--output", output, "--json").json()[0]["run_id"], "--output", output)
    assert current(output)["tables"] == before["tables"]


def test_a_hadoop_error_in_retention_leaves_the_run_published_and_the_status_done(output, recsys, shop, monkeypatch):
    def sweep(*_, **__):
        raise Py4JError("org.apache.hadoop.security.AccessControlException: Permission denied")

    monkeypatch.setattr(retention, "sweep", sweep)
    assert "not cleared" in recsys("score", "--ratings", shop, "--output", output).err
    status = json.loads((output / "status.json").read_text())
    assert status["state"] == "done" and status["run_id"] == status["published_run_id"] == current(output)["run_id"]


@pytest.mark.parametrize("failing", ["table", "pointer"])
def test_a_failed_publish_leaves_every_catalog_table_on_the_published_run(
    output, recsys, spark, shop, tmp_path, monkeypatch, failing
):
    first, sql, write_json = current(output), SparkSession.sql, Location.write_json
    spark.sql(f"CREATE SCHEMA {failing}s LOCATION '{tmp_path}/warehouse'")
    given = "--output", output, "--set", f"store.catalog_schema={failing}s"
    recsys("rollback", first["run_id"], *given)
    if failing == "table":
        monkeypatch.setattr(
            SparkSession, "sql", lambda self, text: 1 / 0 if ".popular_items" in text else sql(self, text)
        )
    else:
        monkeypatch.setattr(
            Location, "write_json", lambda self, value: 1 / 0 if "tables" in value else write_json(self, value)
        )
    recsys("score", "--ratings", shop, *given, status=1)
    files = [file for name in first["tables"] for file in spark.table(f"{failing}s.{name}").inputFiles()]
    assert len(files) >= 8 and all(first["run_id"] in file for file in files)
    assert [run["state"] for run in recsys("runs", "--output", output, "--json").json()] == ["current"]


def test_a_refused_run_neither_lifts_a_rule_for_rollbacks_nor_withdraws_items(output, recsys, shop, tmp_path):
    first, rule = current(output)["run_id"], ("--set", f"rules.block={table(output)['item_id'][0]}")
    recsys("score", "--ratings", shop, "--output", output, *rule)
    second = current(output)["run_id"]
    (output / "current.json").unlink()  # the comparison does not depend on the pointer
    fewer = write(tmp_path / "in", RATINGS, MOVIES[MOVIES["movieId"] % 4 > 0])
    assert "catalogue items" in recsys("score", "--ratings", fewer, "--output", output, status=3).err
    recsys("rollback", first, "--output", output, status=3)
    recsys("rollback", second, "--output", output)


def test_a_look_up_reads_a_rules_file_again_once_it_is_edited(output, recsys, shop, tmp_path):
    given = "--output", output, "--set", f"rules.block_file={tmp_path}/_block"
    (tmp_path / "_block").write_text("1\n")
    recsys("score", "--ratings", shop, *given)
    first, second = lists(table(output))["0"][:2]
    (tmp_path / "_block").write_text(f"1\n{first}\n")
    assert recsys("recommend", "--user", 0, *given, "--json").json()[0]["item_id"] == second
