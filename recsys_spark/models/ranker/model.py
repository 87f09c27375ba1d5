"""Candidates from the other models, reranked by a log-linear model and gradient-boosted trees (LightGBM) on top.

Both learn from training folds: the retrievers are fitted without the newest slice, and that slice labels their
candidates. Small data gives several folds, each a slice further back. Trees alone learn which few items were hits in
those folds, which does not carry over to next week. So the linear model learns the trend, and the trees only correct
it. Their loss is cross-entropy, which ranks as well here as LambdaRank and trains faster.
"""

import os
from dataclasses import replace
from functools import partial
from types import ModuleType

import numpy as np
from pydantic import Field

from recsys_spark.core.errors import RecsysError
from recsys_spark.core.interactions import Interactions
from recsys_spark.core.items import MANY_REPEATS
from recsys_spark.core.settings_group import setting
from recsys_spark.core.threads import CORES, thread_map
from recsys_spark.models.base import Composite, TuningContext
from recsys_spark.models.ranker import attributes, conditional_logit, retrieval
from recsys_spark.models.ranker.conditional_logit import QueryGroups
from recsys_spark.models.training import Training
from recsys_spark.scoring.lists import BATCH_USERS
from recsys_spark.scoring.reranker import Reranker
from recsys_spark.scoring.scorer import Batch, Scorer, pairs_of
from recsys_spark.scoring.trees import Trees

RETRIEVERS = "ease", "als", "graph", "sequence", "content", "trending", "repeat", "sasrec"
FEATURE_MODELS = ("svd",)
KEPT_MISSES = 0.5  # the share of negatives (candidates that were not picked) kept for training
FEW_GROUPS = 500  # with fewer query groups, more than three folds are used
MIN_GROUPS = 50  # with fewer, nothing is learned, and the retrievers' ranks are fused


def _lightgbm() -> ModuleType:
    # OpenMP reads this as it loads. Its threads would otherwise spin for long, waiting for one that has lost its core.
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")
    import lightgbm

    return lightgbm


class Ranker(Composite):
    name = "ranker"
    cost = 90
    space = {"trees": (75, 150, 300), "leaves": (8, 16, 32), "candidates": (20, 40, 80), "trust": (0.3, 0.7, 1.0)}
    searched = ("trust",)
    exhaustive = True  # the trials share one fit, and their features are computed once
    trials_refit = False

    retrievers: tuple[str, ...] | None = setting(
        None,
        f"The models that retrieve candidates; plug-in models are allowed. Unset: {', '.join(RETRIEVERS)} "
        "(the last only if it is among `models`).",
        min_length=1,
    )
    feature_models: tuple[str, ...] | None = setting(
        None, f"Further models whose scores are features. Unset: {', '.join(FEATURE_MODELS)}."
    )
    candidates: int | None = setting(
        None,
        "Candidates taken from each retriever. Unset: 40, or 80 if much of the data is barred repeats.",
        ge=1,
        le=1000,
    )
    trees: int = setting(150, "Rounds of boosting.", ge=1)
    leaves: int = setting(16, "Leaves of each tree.", ge=2, le=32)
    learning_rate: float = setting(0.04, "Learning rate of the boosting.", gt=0)
    trust: float = setting(
        0.7,
        "Weight of the boosted trees' correction. Lower it when there are few users, as the trees then overfit. "
        "Searched.",
        ge=0,
    )
    users: int = setting(20_000, "Held-out users to learn from in each training fold.", ge=1)
    lessons: int | None = setting(
        None, "Maximum number of training folds. Unset: 3, or more while users are few.", ge=1
    )

    groupings: tuple[attributes.Grouping, ...] = Field((), exclude=True)  # set by `tune`

    @classmethod
    def check_libraries(cls) -> None:
        try:
            _lightgbm()
        except OSError as error:
            raise RecsysError(
                f"ranker needs LightGBM, which cannot load ({error}). Install OpenMP: `apt-get install libgomp1`, "
                "`yum install libgomp` or `brew install libomp`. Or leave ranker out with --models"
            ) from None

    def floats_per_item(self, n_items: int) -> int:
        return 150

    def dependencies(self) -> tuple[str, ...]:
        return *(self.retrievers or RETRIEVERS), *(
            FEATURE_MODELS if self.feature_models is None else self.feature_models
        )

    def tune(self, context: TuningContext) -> "Ranker":
        """A default part that the data does not support is left out. One that the user named is an error."""
        named = *(self.retrievers or ()), *(self.feature_models or ())
        names = [name for name in dict.fromkeys(self.dependencies()) if name in named or context.supports(name)]
        parts = tuple(map(context.tuned, names))
        return context.search(self.with_params(parts=parts, groupings=attributes.informative(context.data)))

    def fit(self, data: Training) -> Scorer:
        reranker = data.cached(("trees", repr(self.with_params(trust=1.0))), lambda: self._trained(data))
        return replace(reranker, trust=self.trust)

    def _untrained(self, data: Training) -> Reranker:
        fitted = {part.name: data.fitted(part) for part in self.parts}
        retrievers = {name: fitted.pop(name) for name in self.retrievers or RETRIEVERS if name in fitted}
        for at, (name, scorer) in enumerate(attributes.scorers(data, self.groupings).items()):
            (fitted if at else retrievers)[name] = scorer
        # Where users mostly buy again, what they will try next is less certain, and a deeper list of it pays.
        harder = data.repeat_share >= MANY_REPEATS and not data.listing.repeatable.any()
        return retrieval.untrained(data, retrievers, fitted, self.candidates or (80 if harder else 40))

    def _fold(self, data: Training, history: Interactions, held: Interactions, names: tuple[str, ...]) -> QueryGroups:
        """A query group for each user who liked one of their candidates in the held-out events."""
        reranker = replace(self._untrained(data), feature_names=names)
        liked = held.where(data.scale.liked(held.values))
        users = np.flatnonzero(
            (liked.counts > 0) & (history.counts > 0) & ~np.isin(history.user_idx, data.bots.user_idx)
        )
        users = np.sort(data.random().permutation(users)[: self.users])

        def label(start: int) -> QueryGroups:
            some = users[start : start + BATCH_USERS // 2]
            batch = data.listing.batch(history.take(some), np.ones(data.n_items, bool))
            rows, items = pairs_of(reranker.candidates(batch))
            picked = ~np.isnan(liked.take(some).values_of(rows, items))
            useful = (np.bincount(rows, picked, len(some)) > 0)[rows]  # a group with no hit has no ranking signal
            useful &= picked | (np.random.default_rng([data.seed, start]).random(len(rows)) < KEPT_MISSES)
            rows, items = rows[useful], items[useful]
            sizes = np.unique(rows, return_counts=True)[1]
            return QueryGroups(reranker.features(batch, rows, items).T, picked[useful], sizes)

        return QueryGroups.joined(thread_map(label, range(0, max(len(users), 1), BATCH_USERS // 2)))

    def _folds(self, data: Training, names: tuple[str, ...]) -> list[QueryGroups]:
        folds: list[QueryGroups] = []
        n_groups = 0
        while len(data.slices) > 1 and n_groups < 0.4 * self.users:
            if len(folds) >= (self.lessons or 3) and (self.lessons or n_groups >= FEW_GROUPS):
                break
            data, history, held = data.hold_out()
            if not data.items.count.any() or not data.n_pairs:
                break
            key = "query groups", repr(self.parts), names, self.candidates, self.users
            folds.append(data.cached(key, partial(self._fold, data, history, held, names)))
            data.forget(*self.parts)
            n_groups += len(folds[-1].sizes)
        return folds

    def _trained(self, data: Training) -> Reranker:
        lightgbm = _lightgbm()
        reranker, none = self._untrained(data), np.empty(0, np.int32)
        no_users = Batch.unseen(data.rows.take(none), data.n_items)
        names = tuple(dict(reranker.all_features(no_users, none.astype(np.int64), none)))
        folds = self._folds(data, names)
        if sum(len(fold.sizes) for fold in folds) < MIN_GROUPS:
            return reranker
        groups = QueryGroups.joined(folds)
        linear, linear_shares = conditional_logit.fit(groups)
        options = {
            "objective": "binary",
            "learning_rate": self.learning_rate,
            "num_leaves": self.leaves,
            "min_data_in_leaf": 100,
            "lambda_l2": 10.0,
            "feature_fraction": 0.4,
            "max_bin": 63,
            "use_missing": False,
            "seed": data.seed,
            "deterministic": True,
            "force_col_wise": True,
            "num_threads": CORES,
            "verbosity": -1,
        }
        pieces = np.array_split(groups.features, len(groups.features) // 20_000 + 1)
        scores = np.concatenate(thread_map(lambda piece: linear.predict(piece.T.copy()), pieces))
        start = groups.log_shares(scores) + np.log(groups.picks)  # log of the linear model's expected picks per pair
        pairs = lightgbm.Dataset(groups.features, groups.picked, init_score=start, params=options)
        booster = lightgbm.train(options, pairs, self.trees)
        gains = booster.feature_importance("gain")
        shares = np.c_[linear_shares, gains / max(gains.sum(), 1e-30)]
        trees, importance = Trees.from_lightgbm(booster.dump_model()), dict(zip(names, shares.tolist(), strict=True))
        return replace(reranker, feature_names=names, linear=linear, trees=trees, importance=importance)
