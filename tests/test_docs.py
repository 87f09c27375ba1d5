"""The manual's `sh`, `python`, `sql` and `toml` blocks are run. So are the schedulers' commands."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import duckdb
import jinja2
import pytest
from planted import table

from recsys_spark import config

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"```(sh|python|sql|toml)\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_the_examples_run(page, recsys, spark, shop, output, tmp_path, monkeypatch):
    for name, source in (("data/shop", shop), ("conf", ROOT / "conf"), ("examples", ROOT / "examples")):
        shutil.copytree(source, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    if page.name == "README.md":
        shutil.rmtree("data")
        shutil.rmtree(output)
    for language, code in blocks(page):
        if "airflow" in code:
            continue
        if language == "python":  # the JVM's working folder is not this one
            exec(re.sub(r'"(data|out|shop-out)/', rf'"{tmp_path}/\1/', code), {"spark": spark})
        elif language == "sql":
            with duckdb.connect("warehouse.db") as connection:
                first = connection.execute(code).fetchall()
            recsys("score", "--ratings", "data/shop", "--output", "out", "-n", 12)
            with duckdb.connect("warehouse.db") as connection:  # the view lasts, and follows the pointer
                again = connection.execute(code.split(";")[-2]).fetchall()
            assert (len(first), len(again)) == (10, 12)
        elif language == "toml":
            config.build(tomllib.loads(code))
            if code.startswith("# recsys.toml"):
                Path("recsys.toml").write_text(code)
        else:
            for program, *args in (shlex.split(line, comments=True) for line in code.splitlines()):
                if program == "make":  # CI runs these
                    assert f"\n{args[0]}:" in (ROOT / "Makefile").read_text()
                elif program != ".":
                    assert program == "recsys" and recsys(*args).out
    if page.name == "shop.md":
        with duckdb.connect("shop.db") as warehouse:
            gifts = "SELECT user_id FROM recommendations GROUP BY 1 HAVING count_if(genres = 'Gifts') = 0"
            assert not warehouse.execute(gifts).fetchall()
            for name in ("buy_again", "bought_together", "trending_items"):
                assert len(warehouse.table(name)) > 50
        assert len(table(tmp_path / "shop-out", "arm_results")) == 6


@pytest.mark.parametrize("scheduler", ["cron", "airflow"])
def test_a_schedulers_command_runs_from_another_folder_with_a_bare_path(scheduler, shop, tmp_path, monkeypatch):
    home, manual = tmp_path / "srv", (ROOT / "docs/operations.md").read_text()
    shutil.copytree(ROOT / "conf", home / "conf")
    (home / ".venv").symlink_to(sys.prefix)
    for written, real in {"/srv/recsys": home, "/data/ratings": shop, "/data/recs": tmp_path / "recs"}.items():
        manual = manual.replace(written, str(real))
    task = {"bash_command": re.search(r"^[\d* ]{10,}(.*)", manual, re.MULTILINE)[1]}
    if scheduler == "airflow":  # its operator runs the rendered command in `cwd`, or else in an empty folder
        operators = SimpleNamespace(BashOperator=lambda **given: task.update(given))
        monkeypatch.setitem(sys.modules, "airflow.providers.standard.operators.bash", operators)
        exec(re.search(r"```python\n(from airflow.*?)```", manual, re.DOTALL)[1], {})
    templates = jinja2.Environment()
    templates.filters["ts"] = datetime.isoformat
    command = templates.from_string(task["bash_command"]).render(data_interval_end=datetime(2021, 6, 1, tzinfo=UTC))
    kept = {
        name: os.environ[name] for name in ("JAVA_HOME", "SPARK_LOCAL_IP", "SPARK_SUBMIT_OPTS") if name in os.environ
    }
    options = {"cwd": task.get("cwd", tmp_path), "env": kept | {"PATH": os.defpath}}
    subprocess.run(["bash", "-c", f"{command} --models popularity"], check=True, **options)
    assert len(table(tmp_path / "recs")) == 2400


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
            assert (page.parent / target).exists(), (page, target)
            headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.MULTILINE) if anchor else []
            assert not anchor or anchor in [re.sub(r"[^\w ]", "", each).lower().replace(" ", "-") for each in headings]


def test_the_settings_page_is_current(recsys):
    assert recsys("settings").out == (ROOT / "docs/settings.md").read_text(), "run `make format`"
