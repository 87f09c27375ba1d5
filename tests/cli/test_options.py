"""Options and settings that are repeated or ambiguous, and secrets in them."""

import json
from datetime import UTC, datetime

import pytest

from recsys_spark import config
from recsys_spark.cli import main as cli
from recsys_spark.core.errors import InputError, redact


def settings_of(*args):
    return config.build(cli.values_of(cli.parser().parse_args(["run", *map(str, args)])))


def test_repeated_lists_add_up(tmp_path):
    (tmp_path / "c.toml").write_text('models = ["nmf"]\n[rules]\nblock = [13]\n')
    found = settings_of(
        "--config",
        tmp_path / "c.toml",
        "--set",
        "rules.block=1,2",
        "--set",
        "rules.block=3",
        "--models",
        "als",
        "--models",
        "svd",
    )
    assert (found.rules.block, found.models) == (("13", "1", "2", "3"), ("als", "svd"))
    assert settings_of("--config", tmp_path / "c.toml", "--set", "rules.block=").rules.block == ()
    assert config.assignments(["factors=2", "factors=8"], "--grid", None) == {"factors": "2,8"}


@pytest.mark.parametrize("name", ["rules.where", "rules.block_file", "ncf.layers", "seed"])
def test_another_repeated_setting_is_refused(name):
    with pytest.raises(InputError, match=f"gives {name} twice"):
        settings_of("--set", f"{name}=1", "--set", f"{name}=2")


@pytest.mark.parametrize("command", cli.COMMANDS)
def test_no_option_keeps_only_its_last_value(command, capsys):
    names = [name for name in cli.COMMANDS[command][1].split() if name.startswith("--")]
    options = {name: cli.OPTIONS.get(f"{command} {name}", cli.OPTIONS[name]) for name in names}
    for option, declared in options.items():
        first, second = declared.get("choices", ["11", "22"])[:2]
        if declared.get("action") != "store_true":
            needed = [f"{name}=x" for name in names if name != option and options[name].get("required")]
            try:
                found = str(cli.parser().parse_args([command, *needed, option, first, option, second]))
                assert "11" in found and "22" in found and "action" in declared
            except SystemExit:
                assert f"{option} is given twice" in capsys.readouterr().err.replace("-n/", "")


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("20231215", (2023, 12, 15)),
        (20231215, (2023, 12, 15)),
        ("202312151230", (2023, 12, 15, 12, 30)),
        ("20231215123005", (2023, 12, 15, 12, 30, 5)),
        ("2023-12-15T02:00:00+02:00", (2023, 12, 15)),
        ("1702598400", (2023, 12, 15)),
    ],
)
def test_as_of_in_digits_is_a_date(given, expected):
    assert config.build({"as_of": given}).as_of == datetime(*expected, tzinfo=UTC)


@pytest.mark.parametrize("given", ["2023", "202312", "15122023", "20231315", "2023121510"])
def test_digits_that_are_no_date_are_refused(given):
    with pytest.raises(InputError, match="as_of"):
        config.build({"as_of": given})


def test_secrets_in_a_uri_are_hidden():
    text = '"s3a://KEY:se/cr+et@bucket/a" abfss://box@host/b?sig=secret&x=1 hdfs://host:8020/day=?/a'
    assert redact(text) == '"s3a://***@bucket/a" abfss://box@host/b?*** hdfs://host:8020/day=?/a'
    assert redact("https://token@host/a dbfs:/a?sometoken12") == "https://***@host/a dbfs:/a?***"


@pytest.mark.parametrize(
    "uri",
    [
        "nowhere://TOKEN4711@host/ratings.csv",
        "nowhere://host/ratings.csv?sig=TOKEN4711",
        "viewfs://TOKEN4711@empty/ratings.csv",
        "viewfs://empty/ratings.csv?sig=TOKEN4711",
        "file:///no/such.csv?sig=TOKEN4711",
    ],
)
@pytest.mark.parametrize("more", [(), ("--verbose",)])
def test_a_token_reaches_neither_the_terminal_nor_the_status(spark, capsys, tmp_path, uri, more):
    assert cli.main(["run", "--ratings", uri, "--output", str(tmp_path), *more]) != 0
    status = (tmp_path / "status.json").read_text()
    assert json.loads(status)["message"] and "token4711" not in (status + "".join(capsys.readouterr())).lower()
