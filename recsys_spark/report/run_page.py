"""A run's report. It opens with the verdict and what is listed, and then the checks."""

from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.core import schema
from recsys_spark.core.events import as_pairs
from recsys_spark.core.ids import positions
from recsys_spark.core.interactions import Interactions
from recsys_spark.core.schema import ITEM_ID, RANK, USER_ID
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.describe import words
from recsys_spark.evaluation.baselines import BASELINES
from recsys_spark.report import overview, page, plots, sections
from recsys_spark.report.overview import item_name
from recsys_spark.report.page import Section, Table, Verdict
from recsys_spark.report.tables import LABELS, by_model, comparison
from recsys_spark.storage.location import Location
from recsys_spark.storage.output import Folder, Manifest
from recsys_spark.training.saved import SavedModels

SAMPLE_USERS, SAMPLE_ITEMS, SHOWN = 3, 4, 10
SHOWN_FEATURES = 15
_SPLITS = {
    "random": "a random share of the events",
    "next": "each user's last few events",
    "time": "the most recent period",
}


def render(run: Manifest, folder: Location, dataset: Dataset, models: SavedModels, published: Folder | None) -> str:
    trained = models.manifest
    parts = [
        overview.contents(run, dataset),
        overview.experiment(run),
        _checks(run, trained, published),
        sections.data(dataset),
        _ratings(trained),
        _ranking(run, trained),
        _features(trained),
        _users(folder, dataset),
        _similar(folder, dataset),
        _times(run, trained),
    ]
    return page.render(f"Run {run['run_id']}", parts, _verdict(run, trained, dataset))


def _verdict(run: Manifest, trained: Manifest, dataset: Dataset) -> Verdict:
    champion, failed = run["champion"], [check for check in run["checks"] if not check["passed"]]
    headline = {
        "passed": "Published by force" if failed else f"Published: all {len(run['checks'])} checks passed",
        "refused": f"Not published: {len(failed)} of {len(run['checks'])} checks failed",
        "partial": "Lists for some users only: not published",
    }[run["verdict"]]
    reason = trained["champion_reason"] if champion == trained["champion"] else "named in the settings"
    hits, tiles = overview.hits(run, trained, words(dataset))
    text = (
        "".join(f"{check['name'].capitalize()}: {check['detail']}. " for check in failed)
        + f"{hits} The champion is {champion}: {reason}. {run['beaten'] or ''} {run['repeats_note'] or ''}"
    )
    tiles |= {"Champion": champion, "Lists": f"{run['lists']['lists']:,}"}
    ndcg = by_model(trained["metrics"], "test", "ndcg")
    if champion in ndcg:
        tiles["Test NDCG@10"] = f"{ndcg[champion]['value']:.3f}"
        if rivals := [name for name in ndcg if name != champion]:
            rival = max(rivals, key=lambda name: ndcg[name]["value"])
            tiles[f"Best other: {rival}"] = f"{ndcg[rival]['value']:.3f}"
            if ndcg[rival]["low"] > ndcg[champion]["high"] and rival not in BASELINES:
                text += f" On the test events, {rival} is clearly better."
    tiles |= {
        "Items listed": f"{run['lists']['listed_items']:,}",
        "Fallback lists": f"{run['lists']['fallback_share']:.1%}",
    }
    return Verdict(run["verdict"] != "refused" and not failed, headline, text, tiles)


def _checks(run: Manifest, trained: Manifest, published: Folder | None) -> Section:
    rows = [[check["name"], "passed" if check["passed"] else "FAILED", check["detail"]] for check in run["checks"]]
    tables = [Table((), rows, "Checks", ["bad" * (row[1] == "FAILED") for row in rows])]
    if published:
        figures = {
            "Champion": lambda each: each["champion"],
            "Models trained": lambda each: (
                f"{datetime.strptime(each['models'][:13], '%Y%m%dT%H%M'):%Y-%m-%d %H:%M} UTC"
            ),
            "Input rows": lambda each: f"{each['data']['counts']['input_rows']:,}",
            "Users": lambda each: f"{each['data']['counts']['users']:,}",
            "Items": lambda each: f"{each['data']['counts']['items']:,}",
            "Items listed": lambda each: f"{each['lists']['listed_items']:,}",
            "Validation NDCG@10": lambda each: (each["quality"] or {}).get("value"),
        }
        changes = [[name, of(published.manifest), of(run)] for name, of in figures.items()]
        tables.append(Table(["", "Last run", "This run"], changes, "What changed"))
    if run["live"]:
        live = [
            [LABELS[key], row["value"], f"{row['low']:.4f} to {row['high']:.4f}"]
            for row in run["live"]
            if (key := (row["metric"], row["k"])) in LABELS
        ]
        tables.append(
            Table(["", "Value", "95% interval"], live, "Backtest: the last run's lists against users' later events")
        )
    notes = trained["data"]["split_note"], None if published else "This is the first run."
    text = " ".join([f"Models are evaluated on {_SPLITS[run['split']]}, held out of training.", *filter(None, notes)])
    return Section(
        "Checks and quality", text, sections.metric(trained["metrics"], "test", ("ndcg", 10), run["champion"]), tables
    )


def _ratings(trained: Manifest) -> Section:
    figures = []
    for name, curve in trained["curves"].items():
        epochs = list(range(1, len(curve) + 1))
        losses = {
            label: key
            for label, key in (("training", "loss"), ("validation", "validation_loss"))
            if all(key in epoch for epoch in curve)
        }
        series = {label: (epochs, [epoch[key] for epoch in curve]) for label, key in losses.items()}
        figures.append(plots.lines(f"Training of {name}", series, "epoch", "loss"))
        if "validation_ndcg" in curve[0]:
            series = {"": (epochs, [epoch["validation_ndcg"] for epoch in curve])}
            figures.append(plots.lines(f"Lists of {name}", series, "epoch", "validation NDCG@10"))
    figures += sections.metric(trained["metrics"], "test", ("rmse", None))
    if found := trained["diagnostics"].get("predictions"):
        edges, heights = found["residuals"]
        middles = ((np.array(edges[1:]) + edges[:-1]) / 2).tolist()
        figures += [
            plots.predicted_against_actual(
                f"Predicted against actual, by {found['model']}", found["actual"], found["quantiles"]
            ),
            plots.columns(f"Residuals of {found['model']}", middles, heights, "predicted minus actual", "test events"),
        ]
    return Section("Training and rating error", "", figures)


def _ranking(run: Manifest, trained: Manifest) -> Section:
    header, rows = comparison(trained["metrics"], "test")
    groups = trained["diagnostics"]["by_activity"]
    by_activity = [[model, *(f"{group[model]:.4f}" for group in groups.values())] for model, *_ in rows]
    marks = ["good" * (row[0] == run["champion"]) for row in rows]
    tables = [Table(header, rows, "On the test events", marks, True)] if rows else []
    if groups:
        tables.append(
            Table(
                ["Model", *(f"{name} items" for name in groups)],
                by_activity,
                "NDCG@10 by how active the user is",
                marks,
                True,
            )
        )
    text = (
        "Likability is the mean held-out rating of the listed items that users did pick. Coverage is the share of the "
        "catalogue in any evaluated user's list. Novelty is the mean rarity of a listed item, in bits."
    )
    return Section("Ranking", " ".join([text, *trained.get("notes", ())]), (), tables)


def _features(trained: Manifest) -> Section:
    tables = []
    for model, features in trained["feature_importance"].items():
        largest = sorted(features.items(), key=lambda feature: -sum(feature[1]))[:SHOWN_FEATURES]
        rows = [[name, *(f"{share:.1%}" for share in shares)] for name, shares in largest]
        tables.append(
            Table(["Feature", "Linear model", "Trees"], rows, f"The main features of {model} ({len(features)} in all)")
        )
    text = "Each feature's share of the linear model's standardised weights, and of the loss that the trees remove."
    return Section("Feature importance", text, (), tables)


def _users(folder: Location, dataset: Dataset) -> Section:
    drawn = pa.array(np.random.default_rng(0).integers(dataset.counts["users"], size=10 * SAMPLE_USERS))
    sample = (dataset.location / "users").rows_with(
        schema.USER_IDX, drawn, [schema.ACTIVITY, USER_ID, *dataset.columns]
    )
    places = np.unique((np.linspace(0.3, 0.9, SAMPLE_USERS) * len(sample)).astype(int))
    chosen = sample.sort_by(schema.ACTIVITY).take(places)
    users, ids = as_pairs(Interactions.from_arrow(chosen), dataset.scale.rated), chosen[USER_ID]
    lists = (folder / "recommendations").rows_with(USER_ID, ids).sort_by(RANK)
    tables, called = [], words(dataset)
    person, thing = (each[:-1].capitalize() for each in called[:2])
    for at, user in enumerate(ids.to_pylist()):
        own, listed = users.take(np.array([at])), lists.filter(pc.equal(lists[USER_ID], ids[at])).slice(0, SHOWN)
        if not len(listed):
            continue
        history = [
            [item_name(dataset, own.items[row]), float(own.values[row])]
            for row in np.lexsort((-own.values, -own.times))[:SHOWN]
        ]
        items, reasons = (positions(listed[name], dataset.catalogue[ITEM_ID]) for name in (ITEM_ID, schema.BECAUSE))
        rows = [
            [
                item_name(dataset, item),
                item_name(dataset, reason)
                if reason >= 0
                else f"({'had before' if row[schema.REBUY] else row[schema.SOURCE]})",
            ]
            for item, reason, row in zip(items, reasons, listed.to_pylist(), strict=True)
        ]
        tables += [
            Table(
                [thing, "Rating" if dataset.scale.rated else "Count"],
                history,
                f"{person} {user}: the latest of {len(own.items):,} {called.items}",
            ),
            Table([thing, "Because of"], rows, f"{person} {user}: recommendations"),
        ]
    return Section(f"Sample {called.users}", "", (), tables)


def _similar(folder: Location, dataset: Dataset) -> Section:
    items = dataset.items().most_rated(SAMPLE_ITEMS)
    ids = dataset.catalogue[ITEM_ID].take(items).combine_chunks()
    found = (folder / "similar_items").rows_with(ITEM_ID, ids).filter(pc.field(RANK) <= 5).sort_by(RANK)
    tables = []
    for item, own in zip(items, ids, strict=True):
        near = found.filter(pc.equal(found[ITEM_ID], own))
        others = positions(near[schema.SIMILAR], dataset.catalogue[ITEM_ID])
        rows = [
            [item_name(dataset, other), f"{score:.2f}"]
            for other, score in zip(others, near[schema.SCORE].to_pylist(), strict=True)
        ]
        tables += [Table(["Item", "Cosine"], rows, f"Similar to {item_name(dataset, item)}")] if rows else []
    return Section(f"Similar {words(dataset).items}", "", (), tables)


def _times(run: Manifest, trained: Manifest) -> Section:
    by_model: dict[str, float] = {}
    for stage, seconds in trained["timings"].items():
        name = stage.split()[-1]
        by_model[name] = by_model.get(name, 0) + seconds
    stages = {
        "Preprocessing and scoring": run["data"]["timings"] | run["timings"],
        "Training, with search and refit": by_model,
    }
    figures = [
        plots.ranked(
            f"{caption}: {sum(times.values()):,.0f} s",
            {name: {"value": each} for name, each in times.items()},
            "seconds",
        )
        for caption, times in stages.items()
    ]
    return Section("Time", "A stage that was reused shows the time that it first took.", figures)
