"""The command line. It imports nothing heavy, so that `--help` is immediate."""

import argparse
import importlib
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from typing import Any, NoReturn

from recsys_spark import __version__
from recsys_spark.core.errors import InputError, RecsysError, cause_of, redact, redact_message


class _Once(argparse.Action):
    """An option that takes one value. Left to itself, argparse would keep the last of several without a word."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, value: Any, option: str | None = None) -> None:
        given = vars(namespace).setdefault("_given", {})
        if given.setdefault(self.dest, value) != value:
            hint = "; for several files, name their folder or a glob" if self.dest in ("ratings", "items") else ""
            parser.error(f"{option} is given twice, and takes one value{hint}")
        setattr(namespace, self.dest, value)


class _Joined(argparse.Action):
    """A list with commas. Given twice, it adds up."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, value: Any, option: str | None = None) -> None:
        before = getattr(namespace, self.dest)
        setattr(namespace, self.dest, f"{before},{value}" if before else value)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(redact(message))


# By name, or by command and name where a command has its own version.
OPTIONS: dict[str, dict[str, Any]] = {
    "--config": {"metavar": "FILE.toml", "help": "settings; with no input named, recsys.toml here is used"},
    "--ratings": {"metavar": "PATH", "help": "a file, folder, glob, URI, MovieLens folder or table:NAME"},
    "--items": {"metavar": "PATH", "help": "the catalogue: titles and genres"},
    "--output": {"metavar": "DIR", "help": "where everything is kept (default: out)"},
    "--models": {"metavar": "a,b,c", "action": _Joined, "help": "default: a set that suits the data"},
    "--top-n": {"metavar": "N", "help": "the length of a list (default: 10)"},
    "--split": {"metavar": "random|next|time", "help": "default: chosen from the data"},
    "--as-of": {"metavar": "DATE", "help": "use only rows from before this UTC date or time"},
    "--force": {
        "action": "store_true",
        "default": None,
        "help": "publish whatever the comparison with the last run says",
    },
    "--set": {"metavar": "key=value", "action": "append", "default": [], "help": "any setting; see `recsys settings`"},
    "--model": {"metavar": "NAME", "help": "default: the best for the purpose"},
    "--user": {"metavar": "ID"},
    "erase --user": {"metavar": "ID,ID", "action": "append", "required": True, "help": "may be repeated"},
    "rollback --force": {"action": "store_true", "default": None, "help": "even if it lists items that are now barred"},
    "--item": {"metavar": "ID", "required": True},
    "--liked": {"metavar": "ID,ID", "action": _Joined, "help": "a new user who likes these items"},
    "--profile": {"metavar": "Genre=5,Genre=1", "action": _Joined, "help": "a new user with these tastes"},
    "--json": {"action": "store_true", "help": "print JSON"},
    "--pairs": {"metavar": "FILE", "required": True, "help": "a table of user_id, item_id"},
    "--to": {"metavar": "PATH", "help": "where to write the result"},
    "--folds": {"metavar": "K", "type": int, "default": 5, "help": "default: 5"},
    "--sampled": {"action": "store_true", "help": "leave one out against 99 sampled items, as papers do"},
    "--grid": {"metavar": "key=a,b,c", "action": "append", "default": [], "help": "try every combination of these"},
    "--trials": {"metavar": "N", "type": int, "default": 20, "help": "without --grid, trials a model (default: 20)"},
    "--shape": {
        "choices": ["small", "1m", "5m", "10m", "33m"],
        "default": "small",
        "help": "small is 200 by 50 at 15%%",
    },
    "--users": {"metavar": "N", "type": int, "help": "in place of the shape's"},
    "--movies": {"metavar": "N", "type": int, "help": "in place of the shape's"},
    "--density": {"metavar": "SHARE", "type": float, "help": "in place of the shape's"},
    "--factors": {"metavar": "N", "type": int, "default": 5, "help": "default: 5"},
    "--format": {"choices": ["csv", "parquet"], "default": "csv"},
    "--mirror": {"metavar": "URL", "help": "in place of GroupLens's server"},
    "release": {"help": "ml-latest-small, 100k, 1m, 10m, 20m or latest"},
    "run_id": {"nargs": "?", "help": "default: the run before the published one"},
    "--verbose": {"action": "store_true", "help": "show Spark's and TensorFlow's logs, and stack traces"},
}
_STORE = "--config --output --set"
_INPUT = f"{_STORE} --ratings --items --as-of"
_JOB = f"{_INPUT} --models --top-n --split"

# name: the module in `commands` that has a function of that name, its options, and what it does
COMMANDS = {
    "run": ("nightly", f"{_JOB} --force", "preprocess, train, score and publish"),
    "preprocess": ("nightly", _JOB, "read, clean, index, split and count"),
    "train": ("nightly", _JOB, "fit, evaluate, choose the champion, refit on all data and save"),
    "score": ("nightly", f"{_JOB} --force", "a list for every user from the newest models; check; publish"),
    "predict": ("nightly", f"{_INPUT} --pairs --model --to", "predicted ratings for pairs, as a Parquet file"),
    "recommend": ("lookup", f"{_STORE} --user --liked --profile --model --top-n --json", "one user's list"),
    "similar": ("lookup", f"{_STORE} --item --model --top-n --json", "the items most like one"),
    "history": ("lookup", f"{_STORE} --user --top-n --json", "what one user has rated"),
    "describe": ("study", _INPUT, "counts, sparsity and distributions of the input"),
    "evaluate": ("study", f"{_INPUT} --models --split --folds --sampled", "compare models by cross-validation"),
    "tune": ("study", f"{_INPUT} --models --split --grid --trials --to", "search for models' best settings"),
    "generate": ("datasets", f"{_STORE} --shape --users --movies --density --factors --format", "make up ratings"),
    "download": ("datasets", "release --output --mirror", "fetch a MovieLens release"),
    "runs": ("admin", f"{_STORE} --json", "list the runs"),
    "rollback": ("admin", f"{_STORE} --force run_id", "publish an earlier run again"),
    "erase": ("nightly", f"{_JOB} --force --user", "remove users from everything stored, and publish without them"),
    "settings": ("admin", "", "list every setting"),
}
_TAKE_SETTINGS = "ratings items output models top_n split as_of force".split()


def parser() -> argparse.ArgumentParser:
    top = _Parser(
        prog="recsys",
        description="A checked top-N table for every user, every night.",
        epilog="Start with: recsys run --ratings ratings.csv --output out",
    )
    top.add_argument("--version", action="version", version=__version__)
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (_, options, purpose) in COMMANDS.items():
        command = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        for option in [*options.split(), "--verbose"]:
            declared: dict[str, Any] = {"action": _Once} | OPTIONS.get(f"{name} {option}", OPTIONS[option])
            command.add_argument(*(["-n"] if option == "--top-n" else []), option, **declared)
    return top


def values_of(args: argparse.Namespace) -> dict[str, Any]:
    """Settings by dotted name: the config file's, then `--set`, then the options."""
    from recsys_spark import config

    path = getattr(args, "config", None)
    if path is None and not getattr(args, "ratings", None) and os.path.exists("recsys.toml"):
        path = "recsys.toml"
    given = {name: value for name in _TAKE_SETTINGS if (value := getattr(args, name, None)) is not None}
    assigned = config.assignments(getattr(args, "set", []), "--set", config.LISTS)
    return config.layered(config.read_toml(path) if path else {}, assigned, given)


def _values_or_status(args: argparse.Namespace) -> dict[str, Any]:
    """A night that fails on its config file must not leave the last night's status standing."""
    from recsys_spark.storage import output, status

    try:
        return values_of(args)
    except InputError:
        if COMMANDS[args.command][0] != "nightly" or not args.output or args.command in ("erase", "predict"):
            raise
        with status.recorded(output.Output(args.output), args.command):
            raise


def _interrupt(*_: object) -> None:
    raise KeyboardInterrupt


def main(argv: Sequence[str] | None = None) -> int:
    args = parser().parse_args(argv)
    from recsys_spark.core import terminal

    terminal.start(args.verbose)
    signal.signal(signal.SIGTERM, _interrupt)
    try:
        module = importlib.import_module(f"recsys_spark.cli.{COMMANDS[args.command][0]}")
        getattr(module, args.command)(args, _values_or_status(args))
    except KeyboardInterrupt:
        print("recsys: interrupted; what was published stays", file=sys.stderr)
        return 130
    except BrokenPipeError:  # as in `recsys history | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Exception as error:
        if args.verbose and not isinstance(error, RecsysError):
            print(redact_message(traceback.format_exc()), end="", file=sys.stderr)
        print(f"recsys: {terminal.plain(cause_of(error))}", file=sys.stderr)
        return getattr(error, "status", 1) if isinstance(error, RecsysError) else 1
    return 0
