"""Scores models on held-out rows, through the same path that publishes their lists."""

from functools import cached_property

import numpy as np

from recsys_spark.data.dataset import Dataset
from recsys_spark.data.histories import Histories
from recsys_spark.data.holdout import hold_out
from recsys_spark.evaluation import metrics
from recsys_spark.evaluation.metrics import MAIN_CUT, Ratio, Result
from recsys_spark.models.popularity import Popularity
from recsys_spark.scoring.lists import BATCH_USERS, LAST_RESORT, Lister
from recsys_spark.scoring.scorer import Batch, Scorer
from recsys_spark.threads import thread_map

_JUDGED = "judged"


class Judge:
    """Users are shown their rows in `known` slices, which are also what is masked, and judged on those in `held`."""

    def __init__(
        self, dataset: Dataset, users: Histories, known: tuple[int, ...], held: tuple[int, ...], popularity: Popularity,
        cold_users: bool = False,
    ) -> None:  # fmt: skip
        """Under `time`, a user who was not yet known was not in that night's table, and counts only as `cold_users`."""
        self.scale, self.items, self.validation_slices = dataset.scale, dataset.items(known), held
        history, truth = hold_out(users, known, held, dataset.later_visits and not cold_users)
        counted = (truth.counts > 0) & ((history.counts > 0) | cold_users | (dataset.split != "time"))
        self.history, self.truth = history.take(np.flatnonzero(counted)), truth.take(np.flatnonzero(counted))
        self.relevant = self.truth.sums(self.scale.liked(self.truth.values)).astype(int)
        self.last_resort = popularity.of(self.items, self.scale)

    @cached_property
    def _pieces(self) -> list[tuple[Histories, Histories]]:
        count = len(self.history)
        pieces = np.array_split(np.arange(count), 2 * (count // (2 * BATCH_USERS) + 1))
        return [(self.history.take(rows), self.truth.take(rows)) for rows in pieces if len(rows)]

    def can_tell(self, objective: str) -> bool:
        return bool(self.relevant.any() if objective == "ndcg" else len(self.truth))

    def result(self, scorer: Scorer, objective: str | None = None) -> Result:
        """Every metric, or only those that are computed along with `objective`."""
        result = Result(users=self.history.user_idx)
        if objective != "rmse":
            self._lists(scorer, result)
        return self._ratings(scorer, result) if scorer.predicts_ratings and objective != "ndcg" else result

    def _lister(self, scorer: Scorer) -> Lister:
        """Only popularity fills in. With a better fallback, a model would get the credit for lists it did not make."""
        return Lister({_JUDGED: scorer, LAST_RESORT: self.last_resort})

    def _lists(self, scorer: Scorer, result: Result) -> Result:
        def work(piece: tuple[Histories, Histories]) -> tuple[np.ndarray, np.ndarray]:
            lists = self._lister(scorer).lists(_JUDGED, Batch.unseen(piece[0], len(self.items)), MAIN_CUT)
            values = piece[1].values_of(np.repeat(np.arange(len(piece[1])), MAIN_CUT), lists.items.ravel())
            return lists.items, values.reshape(-1, MAIN_CUT)

        empty = (np.empty((0, MAIN_CUT), int),) * 2
        items, values = map(np.concatenate, zip(empty, *thread_map(work, self._pieces), strict=True))
        listed, picked = items >= 0, ~np.isnan(values)
        result.ratios |= metrics.ranking(self.scale.liked(values), self.relevant)
        if self.scale.rated:
            result.ratios["likability", MAIN_CUT] = Ratio(np.nansum(values, axis=1), picked.sum(axis=1))
        surprise = -np.log2((self.items.count + 1) / (self.items.count.sum() + len(self.items)))
        result.ratios["novelty", MAIN_CUT] = Ratio((surprise[items] * listed).sum(axis=1), listed.sum(axis=1))
        result.coverage = len(np.unique(items[listed])) / len(self.items) if len(items) else None
        return result

    def _ratings(self, scorer: Scorer, result: Result) -> Result:
        def work(piece: tuple[Histories, Histories]) -> np.ndarray:
            batch = Batch.unseen(piece[0], len(self.items))
            return self._lister(scorer).predict(_JUDGED, batch, piece[1].owners(), piece[1].items, self.scale)

        result.predicted = np.concatenate([np.empty(0), *thread_map(work, self._pieces)])
        result.ratios |= metrics.rating_errors(
            result.predicted - self.truth.values, self.truth.owners(), len(self.truth)
        )
        return result
