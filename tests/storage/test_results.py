"""The files that a command may replace."""

import pytest
from planted import current, planted, write

RATINGS = planted()[0]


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
    by_glob = [f"{data}/*" if each == data else each for each in job]
    assert "inside one" in recsys(*by_glob, data / "new", status=2).err
    for _ in range(2):
        recsys(*job, tmp_path / "result")


def test_another_programs_status_file_is_left_alone(recsys, shop, tmp_path):
    (tmp_path / "status.json").write_text('{"mine": 1}')
    assert "not written by" in recsys("run", "--ratings", shop, "--output", tmp_path, status=2).err
    assert (tmp_path / "status.json").read_text() == '{"mine": 1}'
