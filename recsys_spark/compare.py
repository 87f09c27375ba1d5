"""`recsys compare`: lists made elsewhere and our models' lists, judged on the same later events."""

import re
from dataclasses import dataclass

import numpy as np
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from recsys_spark.batch.scoring_run import ScoringRun
from recsys_spark.core.errors import InputError
from recsys_spark.core.schema import MODEL
from recsys_spark.core.settings import Experiment, Settings
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.describe import words
from recsys_spark.dataset.prepare import prepare
from recsys_spark.dataset.rule_tables import RuleTables
from recsys_spark.evaluation.backtest import Backtest
from recsys_spark.evaluation.metrics import MAIN_CUT, Result, paired_difference
from recsys_spark.ingest.columns import LISTS
from recsys_spark.ingest.inputs import Inputs
from recsys_spark.storage import erased_users
from recsys_spark.storage.output import Output
from recsys_spark.training import experiments, train

SPLIT = "later"
FEWEST_USERS = 20  # for a verdict


@dataclass(frozen=True)
class Comparison:
    champion: str  # chosen on validation, before the time of the comparison
    metrics: list[dict]
    differences: list[dict]  # the champion less each file, over the users who have a list in that file
    notes: list[str]


def names_of(paths: list[str]) -> dict[str, str]:
    """The paths by name: a file's name without its extension."""
    names = [re.sub(r"\.\w+(\.(gz|bz2|xz|zst|zip))?$", "", path.rstrip("/").rpartition("/")[2]) for path in paths]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f'--lists has two files called "{twice[0]}"; rename one')
    return dict(zip(names, paths, strict=True))


def compare(
    spark: SparkSession, settings: Settings, output: Output, inputs: Inputs, before: Dataset, files: dict[str, str]
) -> Comparison:
    """`before` holds the events before `settings.as_of`. The models are kept apart, so no nightly run can take them."""
    settings = settings.model_copy(update={"experiment": Experiment(), "top_n": max(settings.top_n, MAIN_CUT)})
    whole = prepare(spark, settings.model_copy(update={"as_of": None}), output, inputs, split_it=False)
    with output.scratch() as scratch:
        tables = RuleTables(spark, whole, scratch / "later", settings.data.id_list_encoding)
        repeatable = experiments.listing_of(spark, settings, output, whole).repeatable
        since = before.manifest["last_time"]
        backtest = Backtest(tables, since, before.frame(spark), repeatable, settings.train.judged_users)
        if not backtest.picked.counts.any():
            raise InputError(
                f"no known user took anything from {settings.as_of:%Y-%m-%d %H:%M} on; give an earlier --as-of"
            )
        theirs = {name: backtest.items_of(tables.read(path, LISTS)) for name, path in files.items()}
        for name, items in theirs.items():
            if not (items >= 0).any():
                raise InputError(
                    f"{files[name]} has no known item for any user who came back; are its IDs as the events' are?"
                )
        models = train.train(spark, settings, output.inside(scratch / "models"), before)
        scoring = ScoringRun(spark, settings, before, models, scratch / "before", erased_users.erased(output))
        scoring.select_users(scoring.tables.with_own_ids(backtest.users))
        lists = scoring.flattened(scoring.lists()).persist()
        try:
            ours = {name: backtest.items_of(lists.where(F.col(MODEL) == name)) for name in scoring.names}
        finally:
            lists.unpersist()
    shown = {name: f"{name} (ours)" if name in theirs else name for name in ours}
    results = {name: backtest.result(items) for name, items in theirs.items()}
    results |= {shown[name]: backtest.result(items) for name, items in ours.items()}
    champion, judged, called = shown[scoring.champion], backtest.picked.counts > 0, words(whole)
    notes = [
        f"Judged on {judged.sum():,} known {called.users} who came back. Our champion, chosen before, is {champion}."
    ]
    differences = []
    for name, items in theirs.items():
        listed = (items != -1).any(axis=1)
        rows = _differences(results[champion], results[name], listed)
        differences += [{"model": champion, "against": name} | row for row in rows]
        notes.append(_verdict(champion, name, rows[0]))
        if missing := (judged & ~listed).sum():
            notes.append(
                f"{name} has no list for {missing:,} of them. The table counts them as misses; the verdict omits them."
            )
        if unknown := (items == -2).sum():
            notes.append(f"{unknown:,} entries of {name} are of unknown {called.items}.")
        if (share := backtest.barred_share(items)) >= 0.01:
            notes.append(
                f"{share:.0%} of {name} is {called.items} that the {called.users[:-1]} had already, which are no hit "
                "while repeats are barred. To count them, for our lists too, pass --set rules.repeats=true"
            )
    ranked = sorted(results, key=lambda name: -results[name].value("ndcg"))
    return Comparison(champion, [row for name in ranked for row in results[name].rows(name, SPLIT)], differences, notes)


def _differences(ours: Result, theirs: Result, among: np.ndarray) -> list[dict]:
    rows = []
    for metric in ("ndcg", "hit_rate", "recall", "precision"):
        first, second = (each.ratio(metric).among(among) for each in (ours, theirs))
        value, low, high = paired_difference(first, second)
        users = int(np.count_nonzero(first.bottom))
        rows.append({"metric": metric, "k": MAIN_CUT, "users": users, "value": value, "low": low, "high": high})
    return rows


def _verdict(champion: str, name: str, ndcg: dict) -> str:
    if ndcg["users"] < FEWEST_USERS:
        return f"Too few users ({ndcg['users']}) to tell {champion} from {name}."
    if ndcg["low"] > 0 or ndcg["high"] < 0:
        found = "{} is better than {}".format(*((champion, name) if ndcg["low"] > 0 else (name, champion)))
    else:
        found = f"There is no clear difference between {champion} and {name}"
    return "{}: ours less theirs is {value:+.4f} in NDCG@10 (95% interval {low:+.4f} to {high:+.4f}).".format(
        found, **ndcg
    )
