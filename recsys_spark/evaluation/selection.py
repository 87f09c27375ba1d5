"""Training: fit each model, compare them on validation, choose the champion, and refit on all the data."""

from pathlib import Path
from typing import Any

import numpy as np
from pyspark.sql import SparkSession

from recsys_spark.config import Settings
from recsys_spark.data.dataset import Dataset
from recsys_spark.data.prepare import key_of
from recsys_spark.evaluation import metrics, workshop
from recsys_spark.evaluation.judge import Judge
from recsys_spark.evaluation.metrics import Result
from recsys_spark.evaluation.validation import Validation
from recsys_spark.models import registry
from recsys_spark.models.base import Model
from recsys_spark.scoring.lists import NON_PERSONAL
from recsys_spark.scoring.scorer import Refresh
from recsys_spark.store import models as store
from recsys_spark.store.models import Models
from recsys_spark.store.output import Output
from recsys_spark.terminal import log, timed


def recipe(settings: Settings) -> str:
    """A key for every setting that bears on training."""
    chosen = settings.model_dump(include={"models", "champion", "seed", "data", "split", "train", "given"})
    return key_of(chosen, [Path(path).read_text(encoding="utf-8") for path in settings.plugins])


def train(spark: SparkSession, settings: Settings, output: Output, dataset: Dataset) -> Models:
    names, current = workshop.model_names(settings, dataset), output.current()
    key = key_of(dataset.manifest["input_key"], recipe(settings))
    newest = store.newest_accepted(output)
    if newest and newest.manifest["key"] == key:
        log.info("neither the input nor the settings have changed: reusing models %s", newest.id)
        return newest

    if note := dataset.manifest["split_note"]:
        log.info(note)
    with workshop.opened(spark, settings, output, dataset) as shop:
        slices = dataset.slices[1:] if shop.corpus.users.within(dataset.slices[1:]).any() else dataset.slices
        bench = shop.bench(slices)
        non_personal = list(filter(bench.suits, NON_PERSONAL))
        models = {name: bench.settled(name) for name in dict.fromkeys([*names, *non_personal])}
        with timed("evaluate", shop.timings):
            scorers = {name: bench.data.fitted(model) for name, model in models.items()}
            validation = {name: bench.validation.result(bench.validation.fitted(each)) for name, each in models.items()}
            fallback = best_fallback(shop.validation(slices, cold_users=True), [models[name] for name in non_personal])
            order = sorted(models, key=lambda name: (-np.nan_to_num(validation[name].value("ndcg")), models[name].cost))
            champion, reason = choose(
                {name: validation[name] for name in names},
                settings,
                current.manifest["champion"] if current else None,
                few_users=dataset.later_visits,
            )
            # The test is a night without a refit: the validation rows are folded in, and counts are brought up to date.
            examiner = shop.judge(dataset.slices[1:], dataset.slices[:1] if 0 not in bench.data.slices else ())
            refresh = Refresh(examiner.items)
            test = {name: examiner.result(refresh(scorers[name])) for name in order}
        del scorers, refresh  # with a large catalogue, the fits are most of the driver's memory
        parts = {part for model in models.values() for part in model.made_of()}
        bench.validation.forget(*(model for name, model in models.items() if name not in parts))
        everything, final = shop.corpus.of(dataset.slices), {}
        for name in sorted(order, key=lambda name: models[name].cost):
            with timed(f"refit {name}", shop.timings):
                final[name] = everything.fitted(models[name])
    splits = {"validation": validation, "test": test}
    manifest = {
        "key": key,
        "recipe": recipe(settings),
        "models": [name for name in order if name in names],
        "champion": champion,
        "champion_reason": reason,
        "fallback": fallback,
        "model_settings": {name: model.model_dump(mode="json") for name, model in bench.models.items()},
        "data": dataset.manifest,
        "metrics": [
            row for split, results in splits.items() for name in order for row in results[name].rows(name, split)
        ],
        "curves": bench.curves,
        "diagnostics": _diagnostics(examiner, test),
        "timings": shop.timings,
    }
    return store.save(output, dataset, {name: final[name] for name in order}, manifest)


def choose(
    validation: dict[str, Result], settings: Settings, published: str | None, few_users: bool = False
) -> tuple[str, str]:
    """The champion, and why."""
    if settings.champion:
        return settings.champion, "named in the settings"
    ndcg = {name: result.ratio("ndcg") for name, result in validation.items()}
    if not any(ratio.bottom.any() for ratio in ndcg.values()):
        return "als" if "als" in ndcg else next(iter(ndcg)), "a default: there were no validation rows to choose by"
    best = max(ndcg, key=lambda name: ndcg[name].top.sum())
    margin = settings.train.switch_margin
    if margin is not None and published in ndcg and metrics.lead(ndcg[best], ndcg[str(published)]) <= margin:
        why = "it has the best" if published == best else f"{best} is not clearly better on"
        return str(published), f"kept, as {why} validation NDCG@10"
    # The ranker combines the others, so on thin evidence it is the safer choice, not the one that must prove itself.
    if few_users and "noise" not in settings.train.model_fields_set and "ranker" in ndcg:
        if best == "ranker":
            return best, "the best validation NDCG@10"
        if metrics.lead(ndcg[best], ndcg["ranker"]) <= 1:
            return "ranker", f"it combines the others, and too few users return to show that {best} is better"
    close = [name for name in ndcg if metrics.lead(ndcg[best], ndcg[name]) <= settings.train.noise]
    simplest = min(close, key=lambda name: registry.find(name).cost)
    if simplest == best:
        return best, "the best validation NDCG@10"
    return simplest, f"simpler than {best}, and within noise of it on validation NDCG@10"


def best_fallback(validation: Validation, lists: list[Model]) -> str:
    """The non-personal list with the best NDCG@10. With nothing to judge by, the most picked items."""
    if not validation.can_tell("ndcg"):
        return "most_picked" if any(model.name == "most_picked" for model in lists) else lists[0].name
    return max(lists, key=lambda model: validation.merit(validation.fitted(model), "ndcg")).name


def _diagnostics(judge: Judge, results: dict[str, Result]) -> dict[str, Any]:
    """Small aggregates of the test rows, for the report."""
    counts = judge.history.counts
    found: dict[str, Any] = {"by_activity": {}}
    if judge.can_tell("ndcg"):
        edges = np.unique(np.quantile(counts[judge.relevant > 0], [0, 0.25, 0.5, 0.75], method="lower"))
        for low, high in zip(edges, [*edges[1:], counts.max() + 1], strict=True):
            users = (counts >= low) & (counts < high)
            found["by_activity"][f"{low}-{high - 1}"] = {
                name: result.ratio("ndcg").among(users).estimate()[0] for name, result in results.items()
            }
    predictors = [name for name, result in results.items() if result.predicted is not None and len(result.predicted)]
    if predictors:
        best = min(predictors, key=lambda name: results[name].value("rmse"))
        predicted, actual = np.asarray(results[best].predicted), judge.truth.values
        levels = np.round(judge.scale.to_unit(actual) * 20)
        heights, edges = np.histogram(predicted - actual, 31, (-judge.scale.span, judge.scale.span))
        found["predictions"] = {
            "model": best,
            "actual": [float(actual[levels == level].mean()) for level in np.unique(levels)],
            "quantiles": [np.quantile(predicted[levels == at], [0.1, 0.5, 0.9]).tolist() for at in np.unique(levels)],
            "residuals": [edges.tolist(), heights.tolist()],
        }
    return found
