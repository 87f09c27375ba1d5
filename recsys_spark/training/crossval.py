"""`recsys evaluate`: cross-validation, and the sampled leave-one-out protocol used in papers."""

from collections import defaultdict

import numpy as np

from recsys_spark.core.settings import Settings
from recsys_spark.core.terminal import log
from recsys_spark.evaluation import metrics
from recsys_spark.evaluation.metrics import MAIN_CUT, Result
from recsys_spark.kernels.negatives import unseen
from recsys_spark.models.training import Cache
from recsys_spark.scoring.lists import BATCH_USERS
from recsys_spark.scoring.scorer import Batch, Scorer
from recsys_spark.training.experiments import Experiment

NEGATIVES = 99


def split_for(settings: Settings, folds: int, sampled: bool) -> Settings:
    """The settings, with the split changed so that its slices form the folds."""
    kind = settings.split.kind or "random"
    changes = {"kind": kind, "parts": 2 * folds if kind == "random" else max(settings.split.parts, folds + 4)}
    split = settings.split.model_copy(update={"kind": "next", "holdout": 1} if sampled else changes)
    return settings.model_copy(update={"split": split})


def _fitted(experiment: Experiment, names: list[str], known: tuple[int, ...]) -> dict[str, Scorer]:
    """The models, tuned and fitted as `train` would if it had only the `known` slices."""
    context = experiment.context(known)
    data = experiment.loaded.of(known) if len(experiment.loaded.of(known).rows.items) else None
    return {name: data.fitted(context.tuned(name)) for name in names} if data else {}


def cross_validate(experiment: Experiment, names: list[str], folds: int) -> list[dict]:
    """Under `random` each fold is a share of the events. Under `next` and `time` each goes one slice further back."""
    dataset, results = experiment.loaded.dataset, defaultdict(list)
    for fold in range(folds):
        log.info("fold %d of %d", fold + 1, folds)
        if dataset.split == "random":
            held: tuple[int, ...] = 2 * fold, 2 * fold + 1
            known = dataset.slices[held[-1] + 1 :] + dataset.slices[: held[0]]
            experiment.loaded.cache = Cache()  # random folds share no fits
        else:
            held, known = (fold,), dataset.slices[fold + 1 :]
        evaluator = experiment.evaluator(known, held)
        for name, scorer in _fitted(experiment, names, known).items():
            results[name].append(evaluator.result(scorer))
    split = f"{folds}-fold {dataset.split}"
    return [row for name, each in results.items() for row in Result.pooled(each).rows(name, split)]


def sampled(experiment: Experiment, names: list[str]) -> list[dict]:
    """Each user's last event is ranked among 99 items that they have not seen. A tie counts against the model."""
    dataset, rows = experiment.loaded.dataset, []
    evaluator = experiment.evaluator(dataset.slices[1:], dataset.slices[:1])
    pool = np.union1d(np.flatnonzero(dataset.items().count > 0), experiment.evaluated.items).astype(np.int32)
    seen = experiment.evaluated.where(experiment.evaluated.pair_starts())
    users = np.searchsorted(seen.user_idx, evaluator.history.user_idx)
    draws = np.random.default_rng(experiment.settings.seed).random((len(users), NEGATIVES))
    drawn = unseen(seen.indptr, np.searchsorted(pool, seen.items), users, len(pool), draws)
    items = np.c_[evaluator.truth.items, pool[drawn]]
    for name, scorer in _fitted(experiment, names, dataset.slices[1:]).items():
        scores = np.empty(items.shape)
        for some in np.array_split(np.arange(len(users)), len(users) // BATCH_USERS + 1):
            batch = Batch.unseen(evaluator.history.take(some), len(evaluator.items))
            found = scorer.score(batch, np.repeat(np.arange(len(some)), 1 + NEGATIVES), items[some].ravel())
            scores[some] = np.nan_to_num(found, nan=-np.inf).reshape(-1, 1 + NEGATIVES)
        ranks = (scores[:, 1:] >= scores[:, :1]).sum(axis=1)
        ratios = metrics.ranking(ranks[:, None] == np.arange(MAIN_CUT), (drawn[:, 0] >= 0).astype(int))
        result = Result({(f"sampled_{metric}", MAIN_CUT): ratios[metric, MAIN_CUT] for metric in ("hit_rate", "ndcg")})
        rows += result.rows(name, "leave one out")
    return rows
