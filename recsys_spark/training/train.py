"""Training: fit each model, compare them on validation, choose the champion, and refit on all the data."""

from pathlib import Path

import numpy as np
from pyspark.sql import SparkSession

from recsys_spark.core.settings import Settings
from recsys_spark.core.terminal import log, timed
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.prepare import key_of
from recsys_spark.evaluation.diagnostics import diagnostics
from recsys_spark.models.neural import stream
from recsys_spark.scoring.lists import NON_PERSONAL
from recsys_spark.scoring.reranker import Reranker
from recsys_spark.scoring.scorer import Refresh
from recsys_spark.storage.output import Output
from recsys_spark.training import experiments, model_set, saved, screening
from recsys_spark.training.champion import best_fallback, choose
from recsys_spark.training.saved import SavedModels


def settings_hash(settings: Settings) -> str:
    """A hash of every setting that affects training, and of the plug-in files."""
    chosen = settings.model_dump(include={"models", "champion", "seed", "data", "events", "split", "train", "given"})
    plugins = [Path(path).read_text(encoding="utf-8") for path in settings.plugins]
    return key_of(chosen, settings.rules.repeats, settings.experiment.models, plugins)


def train(spark: SparkSession, settings: Settings, output: Output, dataset: Dataset) -> SavedModels:
    names, current = model_set.model_names(settings, dataset), output.current()
    listing = experiments.listing_of(spark, settings, output, dataset)
    judged_by = settings.rules.model_dump(include={"min_item_ratings", "max_per_genre", "diversity", "diversity_by"})
    key = key_of(
        dataset.manifest["input_key"], settings_hash(settings), judged_by, np.packbits(listing.allowed).tobytes()
    )
    newest = saved.newest_accepted(output)
    if newest and newest.manifest["key"] == key:
        log.info("neither the input nor the settings have changed: reusing models %s", newest.id)
        return newest

    if note := dataset.manifest["split_note"]:
        log.info(note)
    if settings.rules.repeats and dataset.repeat_share and dataset.split == "random" and not settings.champion:
        log.warning(
            "a random split holds out no repeats, so it cannot choose for them: add times, or set champion=repeat"
        )
    with experiments.opened(spark, settings, output, dataset, listing=listing) as experiment:
        slices, test_slices = experiment.hold_out(dataset.slices)
        context = experiment.context(slices)
        non_personal = list(filter(context.supports, NON_PERSONAL))
        wanted = list(dict.fromkeys([*names, *non_personal]))
        screen = screening.of(context)
        models = screen.tuned(wanted)
        names = [name for name in names if name in models]
        with timed("evaluate", experiment.timings):
            fits = {name: context.validation.fitted(model) for name, model in models.items()}
            validation = dict(zip(fits, context.validation.results(list(fits.values())), strict=True))
            with_cold_users = experiment.validation(slices, cold_users=True)
            fallback = best_fallback(with_cold_users, [models[name] for name in non_personal])
            order = sorted(models, key=lambda name: (-np.nan_to_num(validation[name].value("ndcg")), models[name].cost))
            published = current.manifest["champion"] if current else None
            only_new = not dataset.items().count[listing.allowed].any()
            candidates = {name: validation[name] for name in names}
            champion, reason = choose(candidates, settings, published, dataset.later_visits, only_new)
            # Test metrics use the validation fit, with validation events added to each history and to the item counts.
            test_evaluator = experiment.evaluator(slices, test_slices)
            refresh = Refresh(test_evaluator.items)
            test = dict(zip(order, test_evaluator.results([refresh(fits[name][0]) for name in order]), strict=True))
        del fits, refresh  # with a large catalogue, the fits are most of the driver's memory
        refitted = screen.refitted(models, validation, champion)
        kept = {part for model in refitted.values() for part in model.dependencies()}
        kept |= {name for name, model in refitted.items() if model.starts_warm}
        context.validation.forget(*(model for name, model in models.items() if name not in kept))
        everything, final = experiment.loaded.of(dataset.slices), {}
        for name in sorted(refitted, key=lambda name: models[name].cost):
            with timed(f"refit {name}", experiment.timings):
                final[name] = everything.fitted(refitted[name])
    splits = {"validation": validation, "test": test}
    names = [name for name in order if name in names]
    manifest = {
        "key": key,
        "settings_hash": settings_hash(settings),
        "models": screen.scored(names, champion),
        "notes": screen.notes,
        "champion": champion,
        "champion_reason": reason,
        "fallback": fallback,
        "repeats": settings.rules.repeats,
        "model_settings": {name: model.model_dump(mode="json") for name, model in context.models.items()},
        "data": dataset.manifest,
        "metrics": [
            row for split, results in splits.items() for name in order for row in results[name].rows(name, split)
        ],
        "curves": context.curves,
        "diagnostics": diagnostics(test_evaluator, test),
        "feature_importance": {
            name: each.importance for name, each in final.items() if isinstance(each, Reranker) and each.importance
        },
        "reader": stream.reader() if context.curves else None,
        "timings": experiment.timings,
    }
    return saved.save(output, dataset, {name: final[name] for name in order if name in final}, manifest)
