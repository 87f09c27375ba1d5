"""Candidates from the other models, reranked by a log-linear model and gradient-boosted trees (LightGBM) on top.

Both learn from lessons: the other models are fitted without the newest slice, and their candidates are labelled by it.
Slices are shaped like the split in use. Small data gives several lessons, each a slice further back.
Trees alone learn which few items were hits in those lessons, and that does not carry over to next week's. The linear
model has the trend, and leaves them the interactions. Their loss is cross-entropy, which ranks as well here as
LambdaRank and trains faster.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from recsys_spark.data.histories import Histories
from recsys_spark.errors import RecsysError
from recsys_spark.models import choice
from recsys_spark.models.base import Bench, Composite
from recsys_spark.models.choice import Choices
from recsys_spark.models.training import Training
from recsys_spark.scoring.item_weights import ItemWeights
from recsys_spark.scoring.lists import BATCH_USERS
from recsys_spark.scoring.periods import PastPopularity
from recsys_spark.scoring.reranker import Reranker
from recsys_spark.scoring.scorer import Batch, Scorer, pairs_of
from recsys_spark.scoring.trees import Trees
from recsys_spark.section import setting
from recsys_spark.threads import CORES, thread_map

KEPT_MISSES = 0.5
FEW_USERS = 500
MIN_USERS = 50  # with fewer to learn from, the sources' ranks are fused instead


class Ranker(Composite):
    name = "ranker"
    cost = 90
    space = {"trees": (75, 150, 300), "leaves": (8, 16, 32), "candidates": (20, 40, 80), "trust": (0.3, 0.7, 1.0)}
    searched = ("trust",)

    candidates: int = setting(40, "Taken from each source.", ge=1, le=1000)
    trees: int = setting(150, "Rounds of boosting.", ge=1)
    leaves: int = setting(16, "Of each tree.", ge=2, le=32)
    learning_rate: float = setting(0.04, "Of the boosting.", gt=0)
    trust: float = setting(0.7, "Weight of the trees, which few users teach badly. Searched.", ge=0)
    users: int = setting(20_000, "Held-out users to learn from, over all lessons.", ge=1)
    lessons: int | None = setting(None, "The most slices to learn from. Unset: 3, or more while users are few.", ge=1)

    @classmethod
    def check_libraries(cls) -> None:
        try:
            import lightgbm  # noqa: F401
        except OSError as error:
            raise RecsysError(
                f"ranker needs LightGBM, which cannot load ({error}). Install OpenMP: `apt-get install libgomp1`, "
                "`yum install libgomp` or `brew install libomp`. Or leave ranker out with --models"
            ) from None

    def floats_per_item(self) -> int:
        return 150

    def made_of(self) -> tuple[str, ...]:
        return "ease", "sequence", "als", "trending", "svd"

    def settle(self, bench: Bench) -> "Ranker":
        model = self.but(parts=tuple(bench.settled(name) for name in self.made_of() if bench.suits(name)))
        return super(Ranker, model).settle(bench)

    def _untrained(self, data: Training) -> Reranker:
        fitted = {part.name: data.fitted(part) for part in self.parts}
        ease = fitted["ease"]
        assert isinstance(ease, ItemWeights)
        sources, informants = [ease, fitted["als"]], [fitted[name] for name in ("svd",) if name in fitted]

        def reweighted(scorer: Scorer, **changes: float) -> Scorer:
            return replace(scorer, weighting=replace(scorer.weighting, **changes))  # type: ignore[attr-defined,call-arg]

        # Under `next` the moment predicted is each user's last event, and other users' training events go on past it.
        as_of_last_event = data.split == "next" and "sequence" in fitted
        if data.scale.rated:
            informants.append(reweighted(ease, disliked=1.0 if ease.weighting.disliked < 0.2 else 0.0))
        if "sequence" in fitted:
            past = PastPopularity.count(data.rows, data.n_items)
            sources += [fitted["sequence"], reweighted(ease, decay=8.0, disliked=1.0), past]
            sources += [] if as_of_last_event else [fitted["trending"]]
            informants += [replace(past, window=window) for window in ("active", "all")]
            informants += [reweighted(fitted["sequence"], decay=1.0), reweighted(fitted["als"], decay=10.0)]
        reranker = Reranker(sources, informants, self.candidates, data.scale, as_of_last_event=as_of_last_event)
        return reranker.for_items(data.items)

    def _lesson(self, data: Training, rows: Histories, held: Histories, wanted: int) -> Choices:
        reranker = self._untrained(data)
        liked = held.where(data.scale.liked(held.values))
        users = np.sort(data.random().permutation(np.flatnonzero((liked.counts > 0) & (rows.counts > 0)))[:wanted])

        def label(start: int) -> Choices:
            some = users[start : start + BATCH_USERS // 2]
            batch = Batch.unseen(rows.take(some), data.n_items)
            who, items = pairs_of(reranker.candidates(batch))
            picked = ~np.isnan(liked.take(some).values_of(who, items))
            useful = (np.bincount(who, picked, len(some)) > 0)[who]  # a list with no hit teaches no order
            useful &= picked | (np.random.default_rng([data.seed, start]).random(len(who)) < KEPT_MISSES)
            who, items = who[useful], items[useful]
            sizes = np.unique(who, return_counts=True)[1]
            return Choices(reranker.features(batch, who, items).T, picked[useful], sizes)

        return Choices.joined(thread_map(label, range(0, max(len(users), 1), BATCH_USERS // 2)))

    def _lessons(self, data: Training) -> list[Choices]:
        lessons: list[Choices] = []
        learned = 0
        while len(data.slices) > 1 and learned < 0.4 * self.users:
            if len(lessons) >= (self.lessons or 3) and (self.lessons or learned >= FEW_USERS):
                break
            data, rows, held = data.peel()
            if not data.items.count.any() or not len(data.rows.items):
                break
            key = "lesson", repr(self.parts), self.candidates, self.users
            lessons.append(data.kept(key, partial(self._lesson, data, rows, held, self.users)))
            data.forget(*self.parts)
            learned += len(lessons[-1].sizes)
        return lessons

    def fit(self, data: Training) -> Scorer:
        reranker = data.kept(("trees", repr(self.but(trust=1.0))), lambda: self._trained(data))
        return replace(reranker, trust=self.trust)

    def _trained(self, data: Training) -> Reranker:
        import lightgbm

        reranker, lessons = self._untrained(data), self._lessons(data)
        if sum(len(lesson.sizes) for lesson in lessons) < MIN_USERS:
            return reranker
        choices = Choices.joined(lessons)
        linear = choice.fit(choices)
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
        pieces = np.array_split(choices.features, len(choices.features) // 20_000 + 1)
        scores = np.concatenate(thread_map(lambda piece: linear.predict(piece.T.copy()), pieces))
        start = choices.log_shares(scores) + np.log(choices.picks)  # how often the linear model expects a pair's pick
        rows = lightgbm.Dataset(choices.features, choices.picked, init_score=start, params=options)
        trees = Trees.from_lightgbm(lightgbm.train(options, rows, self.trees).dump_model())
        return replace(reranker, linear=linear, trees=trees)
