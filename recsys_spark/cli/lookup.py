"""The interactive look-up commands: `recommend`, `similar` and `history`."""

import json
import sys
from argparse import Namespace
from collections.abc import Container
from typing import Any

from recsys_spark import config
from recsys_spark.core.errors import InputError
from recsys_spark.core.settings import Rules
from recsys_spark.core.terminal import plain, print_table
from recsys_spark.lookups import Answer, Lookups
from recsys_spark.scoring.rules import ITEM_RULES
from recsys_spark.storage.output import Output


def _open(args: Namespace, values: dict[str, Any], obeyed_rules: Container[str]) -> tuple[Lookups, int]:
    settings = config.load(values)
    lookups = Lookups(Output(settings.output), settings, getattr(args, "model", None))
    if note := lookups.note_on_rules(obeyed_rules):
        print(note, file=sys.stderr)
    return lookups, settings.top_n


def _show(answer: Answer, as_json: bool) -> None:
    if answer.note:
        print(plain(answer.note), file=sys.stderr)
    if as_json:
        print(json.dumps(answer.rows, indent=1, default=str))
    elif answer.rows:
        names = [
            name
            for name in answer.rows[0]
            if any(row[name] is not None and row[name] is not False for row in answer.rows)
        ]
        names = [name for name in names if name != "because_item_id" or "because_title" not in names]
        print_table(
            [name.removesuffix("_title") for name in names], ([row[name] for name in names] for row in answer.rows)
        )


def recommend(args: Namespace, values: dict[str, Any]) -> None:
    if sum(each is not None for each in (args.user, args.liked, args.profile)) != 1:
        raise InputError("pass one of --user ID, --liked ID,ID or --profile Genre=5,Genre=1")
    lookups, n = _open(args, values, set(Rules.model_fields) - {"fatigue", "fatigue_days", "impressions_file"})
    if args.user is not None:
        answer = lookups.for_user(args.user, n)
    elif args.liked is not None:
        answer = lookups.for_liked([each.strip() for each in args.liked.split(",")], n)
    else:
        try:
            tastes = {
                name: float(text) for name, text in config.assignments(args.profile.split(","), "--profile").items()
            }
        except ValueError:
            raise InputError(f'--profile "{args.profile}": each genre needs a number, as in Adventure=5') from None
        answer = lookups.for_profile(tastes, n)
    _show(answer, args.json)


def similar(args: Namespace, values: dict[str, Any]) -> None:
    lookups, n = _open(args, values, set(ITEM_RULES) - {"exclude_file"})
    _show(lookups.similar(args.item, n), args.json)


def history(args: Namespace, values: dict[str, Any]) -> None:
    if args.user is None:
        raise InputError("pass --user ID")
    lookups, n = _open(args, values, ())
    _show(lookups.history(args.user, n if args.top_n else None), args.json)
