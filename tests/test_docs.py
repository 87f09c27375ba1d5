"""The manual's `sh`, `python`, `sql` and `toml` blocks are run. A `text` block needs a cluster or a scheduler."""

import re
import shlex
import shutil
import tomllib
from pathlib import Path

import duckdb
import pytest

from recsys_spark import config
from recsys_spark.models import registry

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"```(sh|python|sql|toml)\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_the_examples_run(page, recsys, spark, shop, output, tmp_path, monkeypatch):
    for name, source in (("data/shop", shop), ("conf", ROOT / "conf"), ("examples", ROOT / "examples")):
        shutil.copytree(source, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "MODELS", dict(registry.MODELS))
    registry.load_plugin.cache_clear()
    if page.name == "README.md":
        shutil.rmtree("data")
        shutil.rmtree(output)
    for language, code in blocks(page):
        if language == "python":  # the JVM's working folder is not this one
            exec(re.sub(r'"(data|out)/', rf'"{tmp_path}/\1/', code), {"spark": spark})
        elif language == "sql":
            assert len(duckdb.connect().execute(code).fetchall()) == 10
        elif language == "toml":
            config.build(tomllib.loads(code))
        else:
            for program, *args in (shlex.split(line, comments=True) for line in code.splitlines()):
                if program == "make":  # CI runs these
                    assert f"\n{args[0]}:" in (ROOT / "Makefile").read_text()
                elif program != ".":
                    assert program == "recsys" and recsys(*args).out


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
            assert (page.parent / target).exists(), (page, target)
            headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.MULTILINE) if anchor else []
            assert not anchor or anchor in [re.sub(r"[^\w ]", "", each).lower().replace(" ", "-") for each in headings]


def test_the_settings_page_is_current(recsys):
    assert recsys("settings").out == (ROOT / "docs/settings.md").read_text(), "run `make format`"
