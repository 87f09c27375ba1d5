"""The sections that several pages share, and those of `describe`, `evaluate` and `tune`."""

import numpy as np

from recsys_spark.dataset import describe
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.report import plots
from recsys_spark.report.page import Figure, Section, Table
from recsys_spark.report.tables import LABELS, by_model, comparison

NDCG = (
    "NDCG@10 is 1 when a list's first ten places hold just what the user went on to take, and 0 when they hold none "
    "of it; a hit near the top counts for more."
)


def data(dataset: Dataset) -> Section:
    found = dataset.manifest["distributions"]
    sizes, users = np.array(found["sizes"]).T
    by_size = np.bincount(np.log2(sizes).astype(int), users)
    first = int(np.argmax(by_size > 0))
    starts = [f"{2**at // 1024}k" if at > 9 else str(2**at) for at in range(first, len(by_size))]
    counts = np.sort(dataset.items().count)[::-1]
    ranks = np.unique(np.geomspace(1, np.count_nonzero(counts), 100).astype(int))
    values, heights = zip(*found["values"], strict=True)
    labels = list(values) if dataset.scale.rated else [f"{value:g}" for value in values]
    called = describe.words(dataset)
    value = "rating" if dataset.scale.rated else "weight" if dataset.has_other_kinds else "count"
    figures = [
        *[plots.columns(f"{called.events.capitalize()} by {value}", labels, heights, value, called.events)]
        * (len(values) > 1),
        plots.columns(
            f"{called.events.capitalize()} per {called.users[:-1]}",
            starts,
            by_size[first:].tolist(),
            f"{called.events} (lower bound of the bin)",
            called.users,
        ),
        plots.lines(
            f"The long tail of {called.items}",
            {"": (ranks.tolist(), counts[ranks - 1].tolist())},
            f"{called.items[:-1]}, by rank",
            called.users,
            "xy",
        ),
    ]
    return Section("The data", "", figures, [Table((), list(describe.facts(dataset).items()), "Summary")])


def corner(dataset: Dataset) -> Section:
    return Section(
        "A corner of the matrix",
        "The first users, by the most rated items.",
        (),
        [Table(*describe.corner(dataset), wide=True)],
    )


def metric(rows: list[dict], split: str, key: tuple[str, int | None], champion: str = "") -> list[Figure]:
    """One metric by model; nothing if no model has it."""
    found, error = by_model(rows, split, *key), key[0] in ("rmse", "mae")
    ordered = dict(sorted(found.items(), key=lambda pair: pair[1]["value"], reverse=not error))
    hint = "lower is better" if error else "higher is better"
    return (
        [plots.ranked(f"{LABELS[key]} by model", ordered, f"{hint}; lines are 95% intervals", champion, not error)]
        if found
        else []
    )


def evaluation(rows: list[dict], split: str, note: str) -> Section:
    keys = [key for key in LABELS if key[0] in ("ndcg", "rmse", "sampled_hit_rate", "sampled_ndcg") and key[1] != 5]
    figures = [figure for key in keys for figure in metric(rows, split, key)]
    return Section(f"Models side by side: {split}", note, figures, [Table(*comparison(rows, split, True), wide=True)])


def tuning(trials: list[dict], best: dict[str, dict]) -> Section:
    """For each setting, the best result at each of its values."""
    figures = []
    for name, objective in dict.fromkeys((name, trial["metric"]) for trial in trials for name in trial["settings"]):
        series: dict[str, dict] = {}
        for trial in trials:
            value = trial["settings"].get(name)
            if trial["metric"] == objective and value is not None:
                point = value if isinstance(value, int | float) else str(value)
                series.setdefault(trial["model"], {}).setdefault(point, []).append(trial["value"])
        pick, label = (min, "RMSE") if objective == "rmse" else (max, "NDCG@10")
        lines = {model: (sorted(found), [pick(found[x]) for x in sorted(found)]) for model, found in series.items()}
        xs = [x for found in series.values() for x in found]
        if len({isinstance(x, str) for x in xs}) == 1:
            wide = not isinstance(xs[0], str) and min(xs) > 0 and max(xs) > 100 * min(xs)
            figures.append(plots.lines(f"{name} against {label}", lines, name, f"validation {label}", "x" * wide))
    rows = [
        [
            t["model"],
            " ".join(f"{key}={value}" for key, value in t["settings"].items()),
            t["metric"],
            t["value"],
            f"{t['seconds']:.1f}",
            "best" * (t is best[t["model"]]),
        ]
        for t in trials
    ]
    table = Table(
        ["Model", "Settings", "Metric", "Value", "Seconds", ""],
        rows,
        "Every trial",
        ["good" * bool(row[-1]) for row in rows],
        True,
    )
    return Section(
        "Tuning", "Trials are evaluated on the validation events. The test events are not used.", figures, [table]
    )
