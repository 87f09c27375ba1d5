"""Candidates from several retrievers, reranked by a log-linear model and boosted trees."""

from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np

from recsys_spark.core.items import ItemStats
from recsys_spark.core.scale import Scale
from recsys_spark.features import pairs as pair_features
from recsys_spark.features.items import ItemFeatures
from recsys_spark.features.pairs import FUSION, Features, Pairs
from recsys_spark.kernels import topn
from recsys_spark.kernels.topn import Ranked
from recsys_spark.scoring.log_linear import MISSING, LogLinear
from recsys_spark.scoring.scorer import Batch, Refresh, Scorer, pairs_of, spread
from recsys_spark.scoring.trees import Trees
from recsys_spark.scoring.weighting import Weighting


@dataclass(eq=False)
class Reranker(Scorer, kind="reranker"):
    retrievers: dict[str, Scorer]  # each gives candidates and features
    feature_models: dict[str, Scorer]  # these give features only
    depth: int  # candidates from each retriever
    scale: Scale
    as_of_last_event: bool = False  # leave out item statistics, which include events after the user's last one
    lists_repeats: bool = False  # whether candidates may be items that the user has bought
    other_kinds: bool = False  # whether there are events of other kinds than the goal
    feature_names: tuple[str, ...] = (FUSION,)  # the inputs of `linear` and `trees`, in their order
    linear: LogLinear | None = None
    trees: Trees | None = None  # they correct `linear`
    trust: float = 1.0  # the weight of that correction
    items: ItemFeatures | None = field(default=None, metadata={"stored": False})  # set by `for_items`
    importance: dict[str, list[float]] = field(default_factory=dict, metadata={"stored": False})  # for the report
    uses_catalogue: ClassVar[bool] = True

    def for_items(self, items: ItemStats) -> Self:
        return replace(self, items=ItemFeatures.of(items))

    def refreshed(self, items: ItemStats, was: np.ndarray, refresh: Refresh) -> Self:
        return super().refreshed(items, was, refresh).for_items(items)

    def _lists(self, batch: Batch, depth: int) -> dict[str, Ranked]:
        def retrieve() -> dict[str, Ranked]:
            return {name: retriever.top(batch, depth) for name, retriever in self.retrievers.items()}

        return batch.once(self.items, f"lists {depth}", retrieve)

    def candidates(self, batch: Batch, n: int = 0) -> np.ndarray:
        """[users, width], with -1 in empty slots."""
        merged = np.sort(np.hstack([items for items, _ in self._lists(batch, max(self.depth, n)).values()]), axis=1)
        merged[:, 1:][merged[:, 1:] == merged[:, :-1]] = -1
        merged[batch.users.counts == 0] = -1
        return merged

    def all_features(self, batch: Batch, rows: np.ndarray, items: np.ndarray) -> Features:
        assert self.items is not None
        users, pairs, current = batch.users, Pairs(batch.users, rows, items), not self.as_of_last_event
        scores = {name: retriever.score(batch, rows, items) for name, retriever in self.retrievers.items()}
        best = {name: scores for name, (_, scores) in self._lists(batch, self.depth).items()}
        yield from pair_features.of_retrievers(pairs, scores, best)
        for name, model in self.feature_models.items():
            yield from pair_features.of_model(pairs, name, model.score(batch, rows, items), model.predicts_ratings)
        recent = Weighting(self.scale, decay=5.0).of(users)
        yield from pair_features.of_items_and_habits(pairs, self.items, self.scale.liked(users.values), recent, current)
        yield from pair_features.of_times(pairs, self.items, recent, current)
        for name, each in (self.retrievers | self.feature_models).items():
            yield from each.extra_features(batch, rows, items, name, pairs.best(best[name]) if name in best else None)
            if own := each.own(batch):
                yield from own.features(rows, items, self.lists_repeats, self.other_kinds)
        yield from pair_features.of_genres(pairs, self.items, Weighting(self.scale, disliked=0.2).of(users), recent)

    def features(self, batch: Batch, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """float32 [feature_names, pairs]"""
        found = dict(self.all_features(batch, rows, items))
        absent = np.full(len(rows), np.nan)  # the data may no longer have repeats or kinds of event
        columns = np.array([found.get(name, absent) for name in self.feature_names], np.float32)
        columns[~np.isfinite(columns)] = MISSING
        return columns

    def _terms(self, batch: Batch, rows: np.ndarray, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The base score, and the trees' correction to it."""
        columns = self.features(batch, rows, items)
        if self.linear is None or self.trees is None:  # there was too little to learn from
            return columns[self.feature_names.index(FUSION)], np.zeros(len(rows), np.float32)
        return self.linear.predict(columns), self.trees.predict(columns)

    def score(self, batch: Batch, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        first, correction = self._terms(batch, rows, items)
        return first + np.float32(self.trust) * correction

    def top(self, batch: Batch, n: int) -> Ranked:
        items = self.candidates(batch, n)
        # Copies that differ only in `trust` share `self.items`, and so share this work.
        first, correction = batch.once(
            self.items, f"terms {max(n, self.depth)}", lambda: self._terms(batch, *pairs_of(items))
        )
        return topn.of_scores(batch, items, spread(items, first + np.float32(self.trust) * correction), n)

    def because(self, batch: Batch, items: np.ndarray) -> np.ndarray:
        """Tree scores do not decompose over the history, so the retriever that ranks an item highest explains it."""
        explaining = {name: each for name, each in self.retrievers.items() if type(each).because is not Scorer.because}
        lists, out = self._lists(batch, self.depth), np.full(items.shape, -1, np.int32)
        found = (lists[name][0][:, None] == items[:, :, None] for name in explaining)
        ranks = [np.where(each.any(axis=2), each.argmax(axis=2), self.depth) for each in found]
        for at, each in enumerate(explaining.values()):
            chosen = np.argmin(ranks, axis=0) == at
            out = np.where(chosen, each.because(batch, np.where(chosen, items, -1)), out)
        return out
