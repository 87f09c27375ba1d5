"""The commands that manage an output folder, `runs`, `rollback` and `export`, and the `settings` reference."""

import json
from argparse import Namespace
from typing import Any

from recsys_spark import config
from recsys_spark.core import session
from recsys_spark.core.errors import InputError, redact
from recsys_spark.core.terminal import log, print_table
from recsys_spark.models import registry
from recsys_spark.publishing import pointer
from recsys_spark.publishing import rollback as rollbacks
from recsys_spark.publishing.export import exporting
from recsys_spark.storage.output import Output

_PREFACE = """# Settings

Set any of these with `--set name=value`, or in a TOML file given to `--config`, where `als.factors` is `factors` under
`[als]`. Options win over `--set`, which wins over the file. With `--set`, commas separate a list, and an empty value
(`name=`) unsets the setting. `rules.block` and `plugins` add to the file's lists. Given twice, `models`, `plugins`,
`rules.allow` and `rules.block` are joined, and any other setting or option is refused. "Searched" marks a setting that
training chooses on validation events unless you set it. `recsys settings` prints this page."""


def runs(args: Namespace, values: dict[str, Any]) -> None:
    output = Output(config.load(values).output)
    if not output.root.exists():
        raise InputError(f"{output.root}: no such folder; pass --output DIR")
    current = output.current_if_readable()
    if current is None and (output.root / "current.json").exists():
        log.warning("current.json is damaged: publish one of these runs with `recsys rollback RUN_ID`")
    rows = [
        {
            "run_id": run.id,
            "state": pointer.state_of(output, run, current),
            "champion": run.manifest["champion"],
            "split": run.manifest["split"],
            "validation_ndcg@10": (run.manifest["quality"] or {}).get("value"),
            "input_rows": run.manifest["data"]["counts"]["input_rows"],
            **{name: run.manifest["lists"][name] for name in ("lists", "listed_items", "fallback_share")},
        }
        for run in output.finished("runs")
    ]
    if args.json:
        print(json.dumps(rows, indent=1))
    elif rows:
        print_table(list(rows[0]), (list(row.values()) for row in rows))
    else:
        print(f"{output.root} has no runs")


def rollback(args: Namespace, values: dict[str, Any]) -> None:
    built = config.load(values)
    output = Output(built.output)
    target = exporting.inherited(built, output).export
    run = rollbacks.rollback(output, args.run_id, built)
    print(f"Published {run.id} again: {run.manifest['lists']['lists']:,} lists by {run.manifest['champion']}")
    exporting.follow(output, target)


def export(args: Namespace, values: dict[str, Any]) -> None:
    built = config.load(values | ({"export.to": args.to} if args.to else {}))
    if not built.export.to:
        raise InputError("name where to export to: pass --to URL, or set export.to")
    with session.if_submitted():
        run = exporting.export(Output(built.output), built.export)
    print(f"Exported {run.id} to {redact(built.export.to)}")


def settings(args: Namespace, values: dict[str, Any]) -> None:
    """Print the settings reference. docs/settings.md is generated from this output."""
    print(_PREFACE)
    section = None
    for name, field in config.declared(registry.MODELS):
        if name.rpartition(".")[0] != section:
            section = name.rpartition(".")[0]
            print(f"\n## {section or 'General'}\n\n| Setting | Default | Meaning |\n|---|---|---|")
        default = ",".join(map(str, field.default)) if isinstance(field.default, tuple) else field.default
        shown = "" if default in (None, "") else f"`{str(default).lower() if isinstance(default, bool) else default}`"
        print(f"| `{name}` | {shown} | {field.description} |")
