"""Checks, rollback, retention, erasure and storage."""

import json
import os
import time

import numpy as np
import pandas as pd
import pytest
from planted import current, lists, manifest, planted, table, write
from pyspark.sql import functions as F

from recsys_spark import config
from recsys_spark.batch.scoring_run import ScoringRun
from recsys_spark.core.settings import Store
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.publishing import checks, comparison, retention
from recsys_spark.storage.erased_users import Erased
from recsys_spark.storage.location import locate
from recsys_spark.storage.output import Folder, Output
from recsys_spark.training import saved

RATINGS, MOVIES = planted()


def test_a_cut_off_input_is_refused_forced_and_rolled_back(output, recsys, tmp_path):
    first, models = current(output), manifest(output)["models"]
    cut = "run", "--ratings", write(tmp_path / "cut", RATINGS[:4000]), "--output", output, "--models", "als"
    assert "input rows: 5,760 to 4,000 (-30.6%)" in recsys(*cut, status=3).err
    status = json.loads((output / "status.json").read_text())
    assert (status["state"], status["exit_status"]) == ("not published", 3)
    assert current(output) == first and saved.newest_accepted(Output(str(output))).id == models

    assert "reusing dataset" in recsys(*cut, "--force").err
    assert table(output)["user_id"].nunique() == 167 and manifest(output)["models"] != models
    recsys("rollback", "--output", output)
    assert current(output) == first and saved.newest_accepted(Output(str(output))).id == models
    runs = recsys("runs", "--output", output, "--json").json()
    assert [run["state"] for run in runs] == ["rolled back", "refused", "current"]
    assert list(runs[0])[-3:] == ["lists", "listed_items", "fallback_share"]
    assert "never published" in recsys("rollback", runs[1]["run_id"], "--output", output, status=2).err

    store, stranger = Output(str(output)), output / "runs" / "20200101T000000000000Z-abcdef"
    stranger.mkdir()
    study = Folder.finish(store.begin("reports"), {})
    retention.sweep(store, Store(keep_runs=1), "")
    assert len(store.ours("runs")) == 3  # a reader may have any of them open
    retention.sweep(store, Store(keep_runs=1, grace_hours=0), "")
    assert [run.name for run in store.ours("runs")] == [runs[0]["run_id"], first["run_id"]]
    assert (
        stranger.exists() and study.location.exists() and len(store.ours("models")) == len(store.ours("datasets")) == 2
    )
    recsys("rollback", runs[0]["run_id"], "--output", output)
    assert len(recsys("recommend", "--user", 1, "--output", output, "--json").json()) == 10


def test_each_fault_in_a_table_is_caught(spark, output, tmp_path):
    store = Output(str(output))
    dataset = Dataset(store.open("datasets", manifest(output)["dataset"]))
    frame = (
        table(output)
        .drop(columns=["generated_at", "because_item_id", "arm"])
        .set_index(["user_id", "rank"], drop=False)
        .sort_index()
    )
    frame.loc[("1", 2), "rank"] = 3
    frame.loc[("2", 2), "item_id"] = frame.loc[("2", 1), "item_id"]
    frame.loc[("3", 2), "item_id"] = str(RATINGS["movieId"][RATINGS["userId"] == 3].iloc[0])
    frame.loc[("4", 2), "item_id"] = "127"  # barred below
    frame.loc[("5", 2), "score"] = np.nan
    broken = spark.createDataFrame(frame.drop([("6", 10)])).where(F.col("user_id") != "7")
    settings, scratch = config.build({"rules.block": "127"}), locate(str(tmp_path))
    scoring = ScoringRun(spark, settings, dataset, saved.required(store), scratch, Erased({}))
    found, _ = checks.of_lists(broken, scoring)
    assert [(check.passed, check.detail[0]) for check in found] == [(False, count) for count in "21121"]


@pytest.mark.parametrize(
    ("change", "failed"),
    [
        (lambda run: None, []),
        (lambda run: run["data"]["counts"].update(users=200), ["users"]),
        (lambda run: run["lists"].update(listed_items=12), ["items listed"]),
        (lambda run: run["lists"].update(fallback_share=0.5), ["fallback lists"]),
        (
            lambda run: run.update(models="other") or run["quality"].update(value=0.01, high=0.02),
            ["validation NDCG@10"],
        ),
        (lambda run: run["data"]["counts"].update(input_rows=11_520), ["duplicate rows"]),
        (lambda run: run["data"]["counts"].update(catalogue_items=100), ["catalogue items"]),
        (lambda run: run.update(models="other", trained_rows=100), ["rows trained on"]),
        (lambda run: run["data"].update(as_of=5.0, last_time=1.0), ["as of"]),
        (lambda run: run.update(started_at="2000") or run["data"].update(input_key=""), ["order"]),
    ],
)
def test_each_collapse_is_caught(published, change, failed):
    run = manifest(published)
    change(run)
    assert [
        check.name for check in comparison.against(run, manifest(published), config.build({})) if not check.passed
    ] == failed


def test_old_input_is_refused_only_past_the_limit():
    data = {"last_time": time.time() - 7200, "as_of": None}
    found = [
        comparison.of_age(data, None, config.build({"checks.max_input_age_hours": hours}))[0].passed for hours in (1, 3)
    ]
    assert found == [False, True]


def test_stages_are_reused_only_while_nothing_has_changed(recsys, tmp_path):
    file = write(tmp_path / "in", RATINGS)
    train = "train", "--ratings", file, "--output", tmp_path / "out", "--models", "als"

    def reused(*more):
        return [
            line.split("reusing ")[1].split()[0] for line in recsys(*train, *more).err.splitlines() if "reusing" in line
        ]

    assert (reused(), reused(), reused("--set", "als.factors=4")) == ([], ["dataset", "models"], ["dataset"])
    before = file.stat()
    file.write_text(file.read_text().replace(",5,", ",4,", 1))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert reused("--set", "als.factors=4") == []


def test_nightly_runs_as_of_past_dates_keep_young_models_and_follow_views(recsys, spark, shop, tmp_path):
    out = tmp_path / "out"
    night = (
        "run",
        "--config",
        "conf/nightly.toml",
        "--ratings",
        shop,
        "--output",
        out,
        "--models",
        "als",
        "--set",
        "store.catalog_schema=recs",
    )
    spark.sql(f"CREATE SCHEMA recs LOCATION '{tmp_path}/warehouse'")
    viewed = lambda: spark.table("recs.recommendations").head()["run_id"]  # noqa: E731
    recsys(*night, "--as-of", "2020-11-01")
    first = manifest(out)
    assert first["data"]["counts"]["rows"] == (RATINGS["timestamp"] < pd.Timestamp("2020-11-01").timestamp()).sum()
    recsys(*night)
    assert manifest(out)["models"] == first["models"] and len(lists(table(out))) == 240
    assert viewed() == current(out)["run_id"] != first["run_id"]
    recsys("rollback", "--output", out)
    assert viewed() == first["run_id"]
    assert "before that date" in recsys("score", *night[1:], "--as-of", "2020-10-01", status=2).err


def test_a_rollback_reads_todays_block_file_and_a_broken_config_leaves_a_status(output, recsys, tmp_path):
    (tmp_path / "block.txt").write_text(table(output)["item_id"][0])
    recsys(
        "rollback",
        current(output)["run_id"],
        "--output",
        output,
        "--set",
        f"rules.block_file={tmp_path}/block.txt",
        status=3,
    )
    recsys("run", "--config", tmp_path / "block.txt", "--output", output, status=2)
    assert json.loads((output / "status.json").read_text())["state"] == "bad input"


def test_a_newer_format_is_refused(output, recsys):
    (output / "current.json").write_text(json.dumps(current(output) | {"format_version": 2}))
    assert "format 2" in recsys("runs", "--output", output, status=2).err


def test_a_whole_run_through_hadoops_file_systems(recsys, spark, shop, published, tmp_path):
    """viewfs takes the code path of HDFS, and no Python library can open its paths by mistake."""
    hadoop = spark._jsc.hadoopConfiguration()
    for name, folder in (("in", shop), ("out", tmp_path)):
        hadoop.set(f"fs.viewfs.mounttable.test.link./{name}", folder.as_uri())
    models = "--models", "als,ncf", "--set", "champion=als", "--set", "ncf.epochs=2"
    recsys("run", "--ratings", "viewfs://test/in", "--output", "viewfs://test/out/recs", *models)
    assert lists(table(tmp_path / "recs")) == lists(table(published))
    recsys("rollback", current(tmp_path / "recs")["run_id"], "--output", "viewfs://test/out/recs")
    assert (
        recsys("recommend", "--user", 1, "--output", "viewfs://test/out/recs", "--json").json()[0]["item_id"]
        == lists(table(published))["1"][0]
    )
