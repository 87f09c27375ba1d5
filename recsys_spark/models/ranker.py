"""Candidates from the other models, reranked by gradient-boosted trees (LightGBM).

The trees learn from lessons: the other models are fitted without the newest slice, and their candidates are labelled
by it. Slices are shaped like the split in use. Small data gives several lessons, each a slice further back.
The loss is cross-entropy, which ranks as well here as LambdaRank and trains faster.
"""

from dataclasses import dataclass, replace

import numpy as np

from recsys_spark.data.histories import Histories
from recsys_spark.models.base import Bench, Composite
from recsys_spark.models.training import Training
from recsys_spark.scoring.eras import Eras
from recsys_spark.scoring.item_weights import ItemWeights
from recsys_spark.scoring.lists import BATCH_USERS
from recsys_spark.scoring.reranker import Reranker
from recsys_spark.scoring.scorer import Batch, Scorer, pairs_of
from recsys_spark.scoring.trees import Trees
from recsys_spark.section import setting
from recsys_spark.threads import CORES, thread_map

KEPT_MISSES = 0.5
MIN_USERS = 50  # with fewer to learn from, the sources' ranks are fused instead


@dataclass(frozen=True)
class Lesson:
    features: np.ndarray  # [pairs, features]
    labels: np.ndarray
    users: np.ndarray


class Ranker(Composite):
    name = "ranker"
    cost = 90
    space = {"trees": (100, 200, 400), "leaves": (8, 16, 32), "candidates": (20, 40, 80), "boost": (0.0, 0.5, 1.0)}

    candidates: int = setting(40, "Taken from each source.", ge=1, le=1000)
    trees: int = setting(200, "Rounds of boosting.", ge=1)
    leaves: int = setting(16, "Of each tree.", ge=2, le=32)
    learning_rate: float = setting(0.04, "Of the boosting.", gt=0)
    boost: float = setting(
        0.0, "Weight of `ease` and `als` beside the trees, which few users teach badly. Searched.", ge=0
    )
    users: int = setting(20_000, "Held-out users to learn from, over all lessons.", ge=1)
    lessons: int = setting(3, "The most slices to learn from.", ge=1)

    def floats_per_item(self) -> int:
        return 150

    def settle(self, bench: Bench) -> "Ranker":
        names = "ease", "sequence", "als", "trending", "svd"
        model = self.but(parts=tuple(bench.settled(name) for name in names if bench.suits(name)))
        if "boost" in self.model_fields_set or not bench.judge.can_tell("ndcg"):
            return model
        trials = [model.but(boost=boost) for boost in self.space["boost"]]  # they share their trees
        return max(trials, key=lambda trial: bench.judge.merit(trial.fit(bench.data), "ndcg"))

    def _untrained(self, data: Training) -> Reranker:
        fitted = {part.name: data.fitted(part) for part in self.parts}
        ease = fitted["ease"]
        assert isinstance(ease, ItemWeights)
        sources, informants = [ease, fitted["als"]], [fitted[name] for name in ("svd",) if name in fitted]

        def reweighted(scorer: Scorer, **changes: float) -> Scorer:
            return replace(scorer, weighting=replace(scorer.weighting, **changes))  # type: ignore[attr-defined,call-arg]

        if data.scale.rated:
            informants.append(reweighted(ease, disliked=1.0 if ease.weighting.disliked < 0.2 else 0.0))
        if "sequence" in fitted:
            ahead, *eras = Eras.count(data.rows, data.n_items, "ahead", "last", "rest", "whole")
            sources += [fitted["sequence"], reweighted(ease, decay=8.0, disliked=1.0), fitted["trending"], ahead]
            informants += [*eras, reweighted(fitted["sequence"], decay=1.0), reweighted(fitted["als"], decay=10.0)]
        return Reranker(sources, informants, self.candidates, data.scale).for_items(data.items)

    def _lesson(self, data: Training, held: Histories, wanted: int) -> Lesson:
        reranker, rows = self._untrained(data), data.rows
        liked = held.where(data.scale.liked(held.values))
        users = np.sort(data.random().permutation(np.flatnonzero((liked.counts > 0) & (rows.counts > 0)))[:wanted])

        def label(start: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            some = users[start : start + BATCH_USERS // 2]
            batch = Batch.unseen(rows.take(some), data.n_items)
            who, items = pairs_of(reranker.candidates(batch))
            labels = ~np.isnan(liked.take(some).values_of(who, items))
            useful = (np.bincount(who, labels, len(some)) > 0)[who]  # a list with no hit teaches no order
            useful &= labels | (np.random.default_rng([data.seed, start]).random(len(who)) < KEPT_MISSES)
            who, items = who[useful], items[useful]
            return reranker.features(batch, who, items).T, labels[useful], np.unique(who)

        pieces = thread_map(label, range(0, max(len(users), 1), BATCH_USERS // 2))
        return Lesson(*(np.concatenate(column) for column in zip(*pieces, strict=True)))

    def _lessons(self, data: Training) -> list[Lesson]:
        lessons: list[Lesson] = []
        left = self.users
        while len(lessons) < self.lessons and len(data.slices) > 1 and left > 0.6 * self.users:
            data, held = data.peel()
            if not data.items.count.any() or not len(data.rows.items):
                break
            key = "lesson", repr(self.parts), self.candidates, self.users
            lessons.append(data.kept(key, lambda: self._lesson(data, held, self.users)))  # noqa: B023 - called at once
            left -= len(lessons[-1].users)
        return lessons

    def fit(self, data: Training) -> Scorer:
        reranker = data.kept(("trees", repr(self.but(boost=0.0))), lambda: self._trained(data))
        return replace(reranker, boosts=(self.boost, self.boost))

    def _trained(self, data: Training) -> Reranker:
        import lightgbm

        reranker, lessons = self._untrained(data), self._lessons(data)
        if sum(len(lesson.users) for lesson in lessons) < MIN_USERS:
            return reranker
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
        rows = lightgbm.Dataset(
            [lesson.features for lesson in lessons if len(lesson.users)],
            np.concatenate([lesson.labels for lesson in lessons]),
            params=options,
        )
        return replace(reranker, trees=Trees.from_lightgbm(lightgbm.train(options, rows, self.trees).dump_model()))
