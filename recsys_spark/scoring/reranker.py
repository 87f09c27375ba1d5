"""Candidates from several scorers, reranked. The features here serve both training and scoring."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from recsys_spark.data.items import DAY, HALF_LIVES, Items
from recsys_spark.data.scale import Scale
from recsys_spark.scoring import topn
from recsys_spark.scoring.content import unit_rows
from recsys_spark.scoring.log_linear import MISSING, LogLinear
from recsys_spark.scoring.scorer import Batch, Ranked, Refresh, Scorer, pairs_of, spread
from recsys_spark.scoring.trees import Trees
from recsys_spark.scoring.weighting import Weighting


@dataclass(eq=False)
class Reranker(Scorer):
    sources: list[Scorer]  # each gives candidates and features
    informants: list[Scorer]  # these give features only
    depth: int  # candidates from each source
    scale: Scale
    linear: LogLinear | None = None
    trees: Trees | None = None  # they correct `linear`
    trust: float = 1.0  # the weight of that correction
    as_of_last_event: bool = False  # leave out item statistics, which include events after the user's last one
    # From tonight's items, by `for_items`:
    facts: np.ndarray | None = None  # [facts, items]
    times: np.ndarray | None = None  # [2, items]: of the first and last row
    genres: np.ndarray | None = None  # [items, genres], unit rows
    now: float = 0.0

    def for_items(self, items: Items) -> Self:
        """Counts are taken as shares, so that trees learned on last month's volume hold on tonight's."""
        count = np.maximum(items.count, 1)
        shares = items.decayed / np.maximum(items.decayed.sum(axis=0), 1e-30)
        overall = count / count.sum()
        facts = [
            np.log(overall),
            (items.liked + 3 * items.liked.sum() / count.sum()) / (items.count + 3),
            items.bayesian_average(5.0),
            items.content.year,
            (items.now - items.first) / DAY,
            (items.now - items.last) / DAY,
            *(shares[:, HALF_LIVES.index(days)] for days in (1, 7, 90)),
            *(shares[:, HALF_LIVES.index(days)] / overall for days in (3, 30, 365)),  # momentum
            shares[:, HALF_LIVES.index(1)] / (shares[:, HALF_LIVES.index(7)] + 1e-6),
        ]
        times, genres = np.stack([items.first, items.last]), unit_rows(items.content.genre_flags())
        return replace(self, facts=np.array(facts, np.float32), times=times, genres=genres, now=items.now)

    def refreshed(self, items: Items, was: np.ndarray, refresh: Refresh) -> Self:
        return super().refreshed(items, was, refresh).for_items(items)

    def _lists(self, batch: Batch, depth: int) -> list[Ranked]:
        return batch.once(self, f"lists {depth}", lambda: [source.top(batch, depth) for source in self.sources])

    def candidates(self, batch: Batch, n: int = 0) -> np.ndarray:
        """[users, width], with -1 in empty places."""
        merged = np.sort(np.hstack([items for items, _ in self._lists(batch, max(self.depth, n))]), axis=1)
        merged[:, 1:][merged[:, 1:] == merged[:, :-1]] = -1
        merged[batch.users.counts == 0] = -1
        return merged

    def _columns(self, batch: Batch, rows: np.ndarray, items: np.ndarray) -> Iterator[np.ndarray]:
        assert self.facts is not None and self.times is not None and self.genres is not None
        users = batch.users
        votes = np.zeros(len(rows), np.float32)
        for source, (_, best) in zip(self.sources, self._lists(batch, self.depth), strict=True):
            score = source.score(batch, rows, items)
            rank = topn.ranks_among(best, rows, score)
            votes += 1 / (rank + 5)
            yield from (score, score / np.maximum(best[:, 0], 1e-12)[rows], rank)
        yield votes

        def mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
            weights = np.where(np.isnan(values), 0, weights)
            return (users.sums(np.nan_to_num(values) * weights) / np.maximum(users.sums(weights), 1e-30))[rows]

        alike, recent = np.ones_like(users.values), Weighting(self.scale, decay=5.0).of(users)
        usual = mean(users.values, alike)
        for informant in self.informants:
            score = informant.score(batch, rows, items)
            yield from (score, score - usual) if informant.predicts_ratings else (score,)

        current = not self.as_of_last_event
        yield from self.facts[:, items] if current else self.facts[3:4, items]
        yield from (users.counts[rows], mean(self.scale.liked(users.values), recent))
        for fact in self.facts[[0, 3] if current else [3]]:  # popularity and year, against the user's habit
            yield fact[items] - mean(fact[users.items], alike)
            yield fact[items] - mean(fact[users.items], recent)

        last, born = np.minimum(users.last_time, self.now)[rows], self.times[0]
        first_seen = np.where(current | (born[items] <= last), born[items], np.nan)
        if current:
            yield (self.now - last) / DAY
        yield (users.last_time[rows] - mean(users.times, recent)) / DAY
        yield (last - first_seen) / DAY
        if current:
            yield (last - self.times[1, items]) / DAY
        yield mean(users.times - born[users.items], recent) / DAY  # does this user pick things while they are new?
        yield (first_seen - mean(born[users.items], recent)) / DAY
        for weights in (Weighting(self.scale, disliked=0.2).of(users), recent):
            taste = unit_rows(users.matrix(weights, len(self.genres)) @ self.genres)
            yield topn.pair_dots(taste, rows, self.genres, items)

    def features(self, batch: Batch, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """float32 [features, pairs]"""
        columns = np.array(list(self._columns(batch, rows, items)), np.float32)
        columns[~np.isfinite(columns)] = MISSING
        return columns

    def score(self, batch: Batch, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        columns = self.features(batch, rows, items)
        if self.linear is None or self.trees is None:  # there was too little to learn from
            return columns[3 * len(self.sources)]  # the votes: reciprocal rank fusion
        return self.linear.predict(columns) + np.float32(self.trust) * self.trees.predict(columns)

    def top(self, batch: Batch, n: int) -> Ranked:
        items = self.candidates(batch, n)
        return topn.of_scores(batch, items, spread(items, self.score(batch, *pairs_of(items))), n)

    def because(self, batch: Batch, items: np.ndarray) -> np.ndarray:
        """Trees have no sum over the history, so the reason is that of the source that ranks the item highest."""
        rows, listed = pairs_of(items)
        lists = self._lists(batch, self.depth)
        ranks = [
            spread(items, topn.ranks_among(best, rows, source.score(batch, rows, listed)))
            for source, (_, best) in zip(self.sources, lists, strict=True)
        ]
        explains = [type(source).because is not Scorer.because for source in self.sources]
        chosen = np.argmin(
            [np.nan_to_num(rank) + (0 if can else 1e9) for rank, can in zip(ranks, explains, strict=True)], 0
        )
        out = np.full(items.shape, -1, np.int32)
        for at, source in enumerate(self.sources):
            if explains[at]:
                out = np.where(chosen == at, source.because(batch, np.where(chosen == at, items, -1)), out)
        return out
