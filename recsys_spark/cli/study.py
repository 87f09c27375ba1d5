"""Describing the data, and comparing and tuning models. Each writes a folder under `reports/`."""

import json
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import tomli_w
from pyspark.sql import SparkSession

from recsys_spark import compare as comparing
from recsys_spark import config
from recsys_spark.core import session
from recsys_spark.core.errors import InputError, redact
from recsys_spark.core.settings import Settings
from recsys_spark.core.settings_group import as_list
from recsys_spark.core.terminal import plain, print_table
from recsys_spark.dataset import describe as description
from recsys_spark.dataset import prepare
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.ingest.columns import LISTS
from recsys_spark.ingest.inputs import find_inputs
from recsys_spark.ingest.read import Source
from recsys_spark.report import page, sections
from recsys_spark.report.tables import comparison
from recsys_spark.storage import results
from recsys_spark.storage.location import Location, locate
from recsys_spark.storage.output import Folder, Output
from recsys_spark.training import crossval, experiments, model_set, tuning


@contextmanager
def _study(
    settings: Settings, split_it: bool = True, result: str | None = None
) -> Iterator[tuple[SparkSession, Output, Dataset, Location]]:
    with session.if_submitted():
        inputs, output = find_inputs(settings), Output(settings.output)
        if result:
            read = [each.path for each in inputs if each]
            results.require_writable(locate(result), results.holds_tuning, output.root, read)
        with session.running(inputs.small) as spark:
            dataset = prepare.prepare(spark, settings, output, inputs, split_it)
            with output.attempt("reports") as folder:
                yield spark, output, dataset, folder
                Folder.finish(folder, {"data": dataset.manifest})
            print(f"Report: {folder / 'report.html'}")


def describe(args: Namespace, values: dict[str, Any]) -> None:
    with _study(config.load(values), split_it=False) as (_, _, dataset, folder):
        print_table(["", dataset.manifest["inputs"][0]["name"]], description.facts(dataset).items())
        shares = [
            (value, count, f"{count / dataset.counts['events']:.1%}")
            for value, count in dataset.manifest["distributions"]["values"]
        ]
        print_table(["value", "events", "share"], shares)
        print_table(
            *description.corner(dataset), title="A corner of the matrix (the first users, by the most rated items):"
        )
        (folder / "report.html").write_text(page.render("The data", [sections.data(dataset), sections.corner(dataset)]))


def evaluate(args: Namespace, values: dict[str, Any]) -> None:
    if not 2 <= args.folds <= 50:
        raise InputError(f"--folds is {args.folds}; it must be from 2 to 50")
    settings = crossval.split_for(config.load(values), args.folds, args.sampled)
    with _study(settings) as (spark, output, dataset, folder):
        names = model_set.model_names(settings, dataset)
        with experiments.opened(spark, settings, output, dataset, every_slice=True) as experiment:
            rows = (
                crossval.sampled(experiment, names)
                if args.sampled
                else crossval.cross_validate(experiment, names, args.folds)
            )
        if not rows:
            raise InputError("the split leaves no events to evaluate on; try --split random")
        split = rows[0]["split"]
        note = (
            "Sampled: 99 unseen items per user. For comparing with papers, not for choosing a model."
            if args.sampled
            else ""
        )
        print_table(*comparison(rows, split, intervals=True), title=f"{split}, with 95% intervals. {note}")
        (folder / "metrics").write_table(pa.Table.from_pylist(rows))
        (folder / "report.html").write_text(
            page.render("Evaluation", [sections.evaluation(rows, split, note), sections.data(dataset)])
        )


def compare(args: Namespace, values: dict[str, Any]) -> None:
    settings, files = config.load(values), comparing.names_of(as_list(args.lists))
    if not settings.as_of:
        raise InputError(
            "pass --as-of, the time at which your lists were made: all lists are judged on what came after"
        )
    with session.if_submitted():
        for path in files.values():
            Source.of(path, LISTS, encoding=settings.data.id_list_encoding).preview()
        with _study(settings) as (spark, output, dataset, folder):
            found = comparing.compare(spark, settings, output, find_inputs(settings), dataset, files)
            title = f"On the events from {settings.as_of:%Y-%m-%d %H:%M} UTC on, with 95% intervals:"
            print_table(*comparison(found.metrics, comparing.SPLIT, intervals=True), title=title)
            print("\n".join(map(plain, found.notes)))
            (folder / "metrics").write_table(pa.Table.from_pylist(found.metrics))
            (folder / "differences").write_table(pa.Table.from_pylist(found.differences))
            section = sections.evaluation(found.metrics, comparing.SPLIT, " ".join([*found.notes, sections.NDCG]))
            (folder / "report.html").write_text(page.render("Your lists and ours", [section]))


def tune(args: Namespace, values: dict[str, Any]) -> None:
    settings = config.load(values)
    if not settings.models or args.trials < 1:
        raise InputError("name the models to tune, as in --models als,svd, and give --trials of 1 or more")
    grid = {key: text.split(",") for key, text in config.assignments(args.grid, "--grid", None).items()}
    for key, options in grid.items():  # a wrong name or value is refused before any work
        for name in [key.partition(".")[0]] if "." in key else settings.models:
            for option in options:
                config.load({"plugins": settings.plugins, f"{name}.{key.rpartition('.')[2]}": option})
    with _study(settings, result=args.to) as (spark, output, dataset, folder):
        names, trials = model_set.model_names(settings, dataset), []
        with experiments.opened(spark, settings, output, dataset) as experiment:
            tuner = tuning.Tuner(spark, experiment)
            for name in names:
                axes = {
                    key.removeprefix(f"{name}."): each
                    for key, each in grid.items()
                    if "." not in key.removeprefix(f"{name}.")
                }
                trials += tuner.tune(name, axes if grid else None, args.trials)
        best = tuning.best_of(trials)
        (folder / "trials").write_table(
            pa.Table.from_pylist([t | {"settings": json.dumps(t["settings"])} for t in trials])
        )
        chosen = (
            settings.model_dump(mode="json", exclude_unset=True, exclude_none=True, exclude={"given"}) | settings.given
        )
        for name, trial in best.items():
            chosen[name] = chosen.get(name, {}) | trial["settings"]
        text = redact(
            tomli_w.dumps(
                {
                    key: {k: v for k, v in each.items() if v is not None} if isinstance(each, dict) else each
                    for key, each in chosen.items()
                }
            )
        )
        for file in (folder / "best.toml", *([locate(args.to)] if args.to else [])):
            file.write_text(results.TUNING_MARK + text)
        section = sections.tuning(trials, best)
        print_table(section.tables[0].header, section.tables[0].rows, title="On the validation events:")
        (folder / "report.html").write_text(page.render("Tuning", [section]))
        print(f"Next: recsys train --config {file}")
