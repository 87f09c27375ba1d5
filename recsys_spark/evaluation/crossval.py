"""`recsys evaluate`: cross-validation, and the literature's sampled protocol."""

from collections import defaultdict

import numpy as np

from recsys_spark.config import Settings
from recsys_spark.data.negatives import unseen
from recsys_spark.evaluation import metrics
from recsys_spark.evaluation.metrics import MAIN_CUT, Result
from recsys_spark.evaluation.workshop import Workshop
from recsys_spark.scoring.lists import BATCH_USERS
from recsys_spark.scoring.scorer import Batch, Scorer
from recsys_spark.terminal import log

NEGATIVES = 99


def split_for(settings: Settings, folds: int, sampled: bool) -> Settings:
    """Settings whose slices make the folds."""
    kind = settings.split.kind or "random"
    changes = {"kind": kind, "parts": 2 * folds if kind == "random" else max(settings.split.parts, folds + 4)}
    split = settings.split.model_copy(update={"kind": "next", "holdout": 1} if sampled else changes)
    return settings.model_copy(update={"split": split})


def _fitted(shop: Workshop, names: list[str], known: tuple[int, ...]) -> dict[str, Scorer]:
    """As `train` would fit them, had it only these slices."""
    bench = shop.bench(known)
    data = shop.corpus.of(known) if len(shop.corpus.of(known).rows.items) else None
    return {name: data.fitted(bench.settled(name)) for name in names} if data else {}


def cross_validate(shop: Workshop, names: list[str], folds: int) -> list[dict]:
    """Under `random` each fold is a share of the rows. Under `next` and `time` each goes one slice further back."""
    dataset, results = shop.corpus.dataset, defaultdict(list)
    for fold in range(folds):
        log.info("fold %d of %d", fold + 1, folds)
        if dataset.split == "random":
            held: tuple[int, ...] = 2 * fold, 2 * fold + 1
            known = dataset.slices[held[-1] + 1 :] + dataset.slices[: held[0]]
            shop.corpus.fits.clear()
        else:
            held, known = (fold,), dataset.slices[fold + 1 :]
        judge = shop.judge(known, held)
        for name, scorer in _fitted(shop, names, known).items():
            results[name].append(judge.result(scorer))
    split = f"{folds}-fold {dataset.split}"
    return [row for name, each in results.items() for row in Result.pooled(each).rows(name, split)]


def sampled(shop: Workshop, names: list[str]) -> list[dict]:
    """Each user's last row is ranked among 99 items that they have no row for. A tie counts against the model."""
    dataset, rows = shop.corpus.dataset, []
    judge = shop.judge(dataset.slices[1:], dataset.slices[:1])
    pool = np.flatnonzero(dataset.items().count > 0).astype(np.int32)
    users = np.searchsorted(shop.judged.user_idx, judge.history.user_idx)
    draws = np.random.default_rng(shop.settings.seed).random((len(users), NEGATIVES))
    drawn = unseen(shop.judged.indptr, np.searchsorted(pool, shop.judged.items), users, len(pool), draws)
    items = np.c_[judge.truth.items, pool[drawn]]
    for name, scorer in _fitted(shop, names, dataset.slices[1:]).items():
        scores = np.empty(items.shape)
        for some in np.array_split(np.arange(len(users)), len(users) // BATCH_USERS + 1):
            batch = Batch.unseen(judge.history.take(some), len(judge.items))
            found = scorer.score(batch, np.repeat(np.arange(len(some)), 1 + NEGATIVES), items[some].ravel())
            scores[some] = np.nan_to_num(found, nan=-np.inf).reshape(-1, 1 + NEGATIVES)
        ranks = (scores[:, 1:] >= scores[:, :1]).sum(axis=1)
        ratios = metrics.ranking(ranks[:, None] == np.arange(MAIN_CUT), (drawn[:, 0] >= 0).astype(int))
        result = Result({(f"sampled_{metric}", MAIN_CUT): ratios[metric, MAIN_CUT] for metric in ("hit_rate", "ndcg")})
        rows += result.rows(name, "leave one out")
    return rows
