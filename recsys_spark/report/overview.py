"""The opening of a run's report, for a manager: how often the lists hit, what they hold, and the rules in force."""

from datetime import datetime

from recsys_spark.core.schema import ITEM_ID, TITLE
from recsys_spark.core.settings import Promotion, Rules
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.describe import Words, words
from recsys_spark.evaluation import ab_test
from recsys_spark.report import sections
from recsys_spark.report.page import Section, Table
from recsys_spark.report.tables import by_model
from recsys_spark.scoring.rules import today
from recsys_spark.storage.output import Manifest

SIMPLE = {
    "popularity": "the most popular",
    "most_picked": "the most picked",
    "trending": "what is trending",
    "repeat": "what each took most",
}


def item_name(dataset: Dataset, item: int) -> str:
    return str(dataset.catalogue[TITLE][int(item)].as_py() or dataset.catalogue[ITEM_ID][int(item)].as_py())[:200]


def hits(run: Manifest, trained: Manifest, called: Words) -> tuple[str, dict[str, str]]:
    """A sentence and tiles on the champion's hit rate, beside the best simple baseline's."""
    rates = {name: 100 * row["value"] for name, row in by_model(trained["metrics"], "test", "hit_rate").items()}
    if run["champion"] not in rates:
        return "", {}
    text = (
        f"On held-out events, {rates[run['champion']]:.0f} in 100 {called.users} who came back took something from "
        "their top ten"
    )
    tiles = {"Hits in 100": f"{rates[run['champion']]:.0f}"}
    if simple := [name for name in rates if name in SIMPLE and name != run["champion"]]:
        best = max(simple, key=rates.__getitem__)
        text += f", against {rates[best]:.0f} with the best simple baseline ({best}: {SIMPLE[best]})"
        tiles[f"With {best}"] = f"{rates[best]:.0f}"
    return f"{text}.", tiles


def contents(run: Manifest, dataset: Dataset) -> Section:
    lists, called, items = run["lists"], words(dataset), dataset.items()
    most = [[item_name(dataset, item), f"{n / lists['lists']:.1%}"] for item, n in lists["most_listed"]]
    taken = items.count @ items.content.genres / items.count.sum()
    mix = [[items.content.genre_names[at], f"{share:.1%}", f"{taken[at]:.1%}"] for at, share in lists["genre_shares"]]
    tables = [
        Table([called.items[:-1].capitalize(), "Share of lists"], most, f"The most listed {called.items}"),
        *[Table(["Genre", "Of what is listed", "Of what was taken"], mix, "The mix of genres")] * bool(mix),
        Table((), _rules(run, called), "The rules in force"),
    ]
    return Section("What is listed", sections.NDCG, (), tables)


def _rules(run: Manifest, called: Words) -> list[list[str]]:
    rules, settings = Rules(**run["settings"]["rules"]), run["settings"]
    day = today(datetime.fromisoformat(settings["as_of"] or run["started_at"]))
    where = f" where {rules.repeats}" if isinstance(rules.repeats, str) else ""
    repeats = f"may be listed{where}" if rules.repeats else "are not listed"
    rows = [["repeats", f"{called.items.capitalize()} that a {called.users[:-1]} already has {repeats}"]]
    for name, value in rules.model_dump(exclude_defaults=True, exclude={"repeats", "promotions"}).items():
        rows.append([name, (", ".join(value) if isinstance(value, tuple) else str(value))[:300]])
    return rows + [
        ["promotion" if each.runs_on(day) else "promotion, not today", _promotion(each)] for each in rules.promotions
    ]


def _promotion(promotion: Promotion) -> str:
    effects = [f"boost {promotion.boost:g}"] * (promotion.boost != 1) + [f"{promotion.slots} slot(s)"] * bool(
        promotion.slots
    )
    dates = f" from {promotion.start}" * bool(promotion.start) + f" until {promotion.end}" * bool(promotion.end)
    return f"{' and '.join(effects)} where {promotion.where}{dates}"


def experiment(run: Manifest) -> Section:
    found = run["experiment"]
    if not found:
        return Section("Experiment")
    arms = [[arm, given, f"{found['shares'][arm]:.0%}"] for arm, given in run["settings"]["experiment"]["arms"].items()]
    results = [
        [
            row["metric"],
            row["arm"],
            f"{row['users']:,}",
            "{} ({} to {})".format(*(ab_test.shown(row["metric"], row[name]) for name in ("value", "low", "high"))),
        ]
        for row in found["results"]
    ]
    tables = [Table(["Arm", "Gets", "Share"], arms, "The arms")]
    tables += [Table(["Per user", "Arm", "Users", "Value (95% interval)"], results, "Since enrolment")] * bool(results)
    return Section("Experiment", " ".join(found["notes"]), (), tables)
