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
    """An option that takes one value. By default, argparse would silently keep the last of several."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, value: Any, option: str | None = None) -> None:
        given = vars(namespace).setdefault("_given", {})
        if given.setdefault(self.dest, value) != value:
            hint = (
                "; for several files, name their folder or a glob" if self.dest in ("ratings", "items", "users") else ""
            )
            parser.error(f"{option} is given twice, and takes one value{hint}")
        setattr(namespace, self.dest, value)


class _Joined(argparse.Action):
    """An option that takes a comma-separated list. If it is repeated, the lists are joined."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, value: Any, option: str | None = None) -> None:
        before = getattr(namespace, self.dest)
        setattr(namespace, self.dest, f"{before},{value}" if before else value)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(redact(message))


# Keyed by option name, or by "command option" where one command defines the option differently.
OPTIONS: dict[str, dict[str, Any]] = {
    "--config": {"metavar": "FILE.toml", "help": "a settings file (default without --ratings: ./recsys.toml)"},
    "--ratings": {"metavar": "PATH", "help": "the events: a file, folder, glob, URI, MovieLens folder or table:NAME"},
    "--items": {"metavar": "PATH", "help": "the catalogue: titles and genres"},
    "--users": {"metavar": "PATH", "help": "the users' attributes, such as a country; everyone in it gets a list"},
    "--output": {"metavar": "DIR", "help": "the folder for datasets, models and runs (default: out)"},
    "generate --output": {"metavar": "DIR", "help": "the folder to write to (default: data/generated-SHAPE)"},
    "download --output": {"metavar": "DIR", "help": "the folder to download to (default: data)"},
    "--models": {
        "metavar": "a,b,c",
        "action": _Joined,
        "help": "the models to use (default: a set that suits the data)",
    },
    "--top-n": {"metavar": "N", "help": "the length of a list (default: 10)"},
    "--split": {"metavar": "random|next|time", "help": "how events are held out (default: chosen from the data)"},
    "--as-of": {"metavar": "DATE", "help": "use only events from before this UTC date or time"},
    "--force": {
        "action": "store_true",
        "default": None,
        "help": "publish even if the comparison with the last run fails",
    },
    "--set": {
        "metavar": "key=value",
        "action": "append",
        "default": [],
        "help": "set any setting; see `recsys settings`",
    },
    "--model": {"metavar": "NAME", "help": "the model to use (default: the best for this command)"},
    "--user": {"metavar": "ID", "help": "the user to look up"},
    "erase --user": {
        "metavar": "ID,ID",
        "action": "append",
        "required": True,
        "help": "the users to erase; may be repeated",
    },
    "rollback --force": {
        "action": "store_true",
        "default": None,
        "help": "roll back even if that run lists items that are now barred",
    },
    "--item": {"metavar": "ID", "required": True, "help": "the item to find similar items for"},
    "audience --item": {"metavar": "ID,ID", "action": _Joined, "required": True, "help": "the items to find users for"},
    "audience --top-n": {
        "dest": "size",
        "metavar": "N",
        "type": int,
        "default": 1000,
        "help": "users for each item (default: 1000)",
    },
    "--lists": {
        "metavar": "FILE,FILE",
        "action": _Joined,
        "required": True,
        "help": "lists made elsewhere, each a table of user_id, item_id, rank",
    },
    "compare --as-of": {
        "metavar": "TIME",
        "help": "when the lists were made: models learn from the events before it, and all are judged on the rest",
    },
    "--liked": {
        "metavar": "ID,ID",
        "action": _Joined,
        "help": "recommend for a new user who likes these items, or has them in their basket",
    },
    "--profile": {
        "metavar": "Genre=5,Genre=1",
        "action": _Joined,
        "help": "recommend for a new user with these ratings by genre",
    },
    "--json": {"action": "store_true", "help": "print JSON"},
    "--pairs": {"metavar": "FILE", "required": True, "help": "the pairs to predict: a table of user_id, item_id"},
    "--to": {"metavar": "PATH", "help": "where to write the result"},
    "export --to": {
        "metavar": "URL",
        "help": "a jdbc: URL, table:SCHEMA, a folder, or a .jsonl file (default: the setting export.to)",
    },
    "--folds": {"metavar": "K", "type": int, "default": 5, "help": "the number of cross-validation folds (default: 5)"},
    "--sampled": {"action": "store_true", "help": "leave one out against 99 sampled items, as papers do"},
    "--grid": {
        "metavar": "key=a,b,c",
        "action": "append",
        "default": [],
        "help": "setting values to try, in every combination; may be repeated",
    },
    "--trials": {"metavar": "N", "type": int, "default": 20, "help": "without --grid, trials per model (default: 20)"},
    "--shape": {
        "choices": ["small", "1m", "5m", "10m", "33m"],
        "default": "small",
        "help": "a preset size, in ratings (default: small, which is 200 users by 50 movies at 15%% density)",
    },
    "--shop": {"action": "store_true", "help": "a shop's log of views, carts, purchases and returns, not ratings"},
    "generate --users": {
        "dest": "n_users",
        "metavar": "N",
        "type": int,
        "help": "the number of users (default: from --shape)",
    },
    "--movies": {"metavar": "N", "type": int, "help": "the number of movies or products (default: from --shape)"},
    "--density": {"metavar": "SHARE", "type": float, "help": "the share of pairs rated (default: from --shape)"},
    "--factors": {"metavar": "N", "type": int, "default": 5, "help": "the number of latent factors (default: 5)"},
    "--format": {"choices": ["csv", "parquet"], "default": "csv", "help": "the file format (default: csv)"},
    "--mirror": {"metavar": "URL", "help": "download from this URL instead of GroupLens's server"},
    "release": {"help": "the MovieLens release: ml-latest-small, 100k, 1m, 10m, 20m or latest"},
    "run_id": {"nargs": "?", "help": "the run to publish (default: the one before the published run)"},
    "--verbose": {"action": "store_true", "help": "show Spark's and TensorFlow's logs, and stack traces"},
}
_STORE = "--config --output --set"
_INPUT = f"{_STORE} --ratings --items --users --as-of"
_JOB = f"{_INPUT} --models --top-n --split"

# name: the module in `cli` that has a function of that name, its options, and what it does
COMMANDS = {
    "run": ("nightly", f"{_JOB} --force", "preprocess, train, score and publish"),
    "preprocess": ("nightly", _JOB, "read, clean, index, split and count"),
    "train": ("nightly", _JOB, "fit, evaluate, choose the champion, refit on all data and save"),
    "score": ("nightly", f"{_JOB} --force", "score every user with the newest models, check the lists and publish"),
    "audience": (
        "to_file",
        f"{_INPUT} --item --top-n --to",
        "find the users likeliest to take an item, to a Parquet file",
    ),
    "predict": ("to_file", f"{_INPUT} --pairs --model --to", "predict ratings for user-item pairs, to a Parquet file"),
    "recommend": (
        "lookup",
        f"{_STORE} --user --liked --profile --model --top-n --json",
        "show one user's recommendations",
    ),
    "similar": ("lookup", f"{_STORE} --item --model --top-n --json", "show the items most similar to one item"),
    "history": ("lookup", f"{_STORE} --user --top-n --json", "show one user's events"),
    "describe": ("study", _INPUT, "show counts, sparsity and distributions of the input"),
    "evaluate": ("study", f"{_INPUT} --models --split --folds --sampled", "compare models by cross-validation"),
    "compare": (
        "study",
        f"{_INPUT} --lists --models --split",
        "judge your own lists beside our models, on later events",
    ),
    "tune": ("study", f"{_INPUT} --models --split --grid --trials --to", "search for models' best settings"),
    "generate": (
        "datasets",
        f"{_STORE} --shape --shop --users --movies --density --factors --format",
        "generate synthetic ratings, or a shop's events",
    ),
    "download": ("datasets", "release --output --mirror", "fetch a MovieLens release"),
    "runs": ("admin", f"{_STORE} --json", "list the runs"),
    "rollback": ("admin", f"{_STORE} --force run_id", "publish an earlier run again"),
    "export": ("admin", f"{_STORE} --to", "copy the published tables to a database, or to another format"),
    "erase": ("nightly", f"{_JOB} --force --user", "remove users from everything stored, and publish without them"),
    "settings": ("admin", "", "list every setting"),
}
_TAKE_SETTINGS = "ratings items users output models top_n split as_of force".split()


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
    """`values_of`, but a nightly command records a bad config as a failure, replacing the previous run's status."""
    from recsys_spark.storage import output, status

    try:
        return values_of(args)
    except InputError:
        if COMMANDS[args.command][0] != "nightly" or not args.output or args.command == "erase":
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
        print("recsys: interrupted; `recsys runs` shows which run is published", file=sys.stderr)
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
