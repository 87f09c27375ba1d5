"""Scores models on held-out events, through the same path that publishes their lists."""

import weakref
from functools import cached_property

import numpy as np

from recsys_spark.core import events
from recsys_spark.core.interactions import Interactions
from recsys_spark.core.threads import thread_map
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.holdout import hold_out
from recsys_spark.evaluation import metrics
from recsys_spark.evaluation.listing import Listing
from recsys_spark.evaluation.metrics import MAIN_CUT, Ratio, Result
from recsys_spark.scoring.lists import BATCH_USERS, POPULARITY, ListBuilder
from recsys_spark.scoring.scorer import Batch, Scorer

_EVALUATED = "evaluated"


class Evaluator:
    """Events in the `known` slices are the history, and those in `held` are the targets.

    A target is relevant if it is liked and the rules let it be listed. So with repeats barred, a rebuy is no hit.
    """

    def __init__(
        self, dataset: Dataset, users: Interactions, known: tuple[int, ...], held: tuple[int, ...], popularity: Scorer,
        listing: Listing, cold_users: bool = False,
    ) -> None:  # fmt: skip
        """Under `time`, a user with no history would have had no list, and is evaluated only if `cold_users`."""
        self.scale, self.items, self.validation_slices = dataset.scale, dataset.items(known), held
        history, truth = hold_out(users, known, held, dataset.later_visits and not cold_users, self.scale.rated)
        counted = (truth.counts > 0) & ((history.counts > 0) | cold_users | (dataset.split != "time"))
        self.history, self.truth = history.take(np.flatnonzero(counted)), truth.take(np.flatnonzero(counted))
        self.listing, self.allowed, self.fallback = listing, listing.allowed_by(self.items), popularity
        wanted = self.scale.liked(self.truth.values) & self.allowed[self.truth.items]
        barred = events.among(self.truth, events.barred(self.history, listing.repeatable))
        self.relevant = self.truth.sums(wanted & ~barred).astype(int)
        self.new_targets = self.truth.where(wanted & self.items.new[self.truth.items])
        self._listed: dict[int, np.ndarray] = {}  # by the scorer's id
        self.targets_apart: dict[str, Interactions] = {}  # whatever the rule on repeats
        if dataset.repeat_share:
            had = events.had(self.history)
            again = events.among(self.truth, (had.indptr, had.items))
            self.targets_apart = {"new": self.truth.where(wanted & ~again), "repeat": self.truth.where(wanted & again)}

    @cached_property
    def _pieces(self) -> list[tuple[Interactions, Interactions]]:
        count = len(self.history)
        pieces = np.array_split(np.arange(count), 2 * (count // (2 * BATCH_USERS) + 1))
        return [(self.history.take(rows), self.truth.take(rows)) for rows in pieces if len(rows)]

    def can_evaluate(self, objective: str) -> bool:
        return bool(self.relevant.any() if objective == "ndcg" else len(self.truth))

    def result(self, scorer: Scorer, objective: str | None = None) -> Result:
        return self.results([scorer], objective)[0]

    def results(self, scorers: list[Scorer], objective: str | None = None) -> list[Result]:
        """Every metric, or only those computed along with `objective`. Work that the scorers share is done once."""
        # Only popularity fills short lists. With a better fallback, a model would get credit for lists it did not make.
        rules = self.listing.list_rules(self.items)
        builders = [ListBuilder({_EVALUATED: scorer, POPULARITY: self.fallback}, rules) for scorer in scorers]
        results = [Result(users=self.history.user_idx) for _ in scorers]
        if objective != "rmse":
            self._add_list_metrics(builders, results)
        if objective is None and self.items.content.added is not None:
            self._add_new_item_metrics(builders, results)
        for scorer, builder, result in zip(scorers, builders, results, strict=True):
            if scorer.predicts_ratings and objective != "ndcg":
                self._add_rating_metrics(builder, result)
        return results

    def _lists(self, builders: list[ListBuilder]) -> list[np.ndarray]:
        """[users, 10] items for each. They are kept while the scorer lives, as it is often evaluated again."""
        keys = [id(builder.scorers[_EVALUATED]) for builder in builders]
        missing = {key: builder for key, builder in zip(keys, builders, strict=True) if key not in self._listed}

        def work(piece: tuple[Interactions, Interactions]) -> list[np.ndarray]:
            batch = self.listing.batch(piece[0], self.allowed)
            return [builder.lists(_EVALUATED, batch, MAIN_CUT).items for builder in missing.values()]

        pieces = thread_map(work, self._pieces) if missing else []
        for at, (key, builder) in enumerate(missing.items()):
            self._listed[key] = np.concatenate([np.empty((0, MAIN_CUT), int), *(piece[at] for piece in pieces)])
            weakref.finalize(builder.scorers[_EVALUATED], self._listed.pop, key)
        return [self._listed[key] for key in keys]

    def _add_list_metrics(self, builders: list[ListBuilder], results: list[Result]) -> None:
        users = np.repeat(np.arange(len(self.truth)), MAIN_CUT)
        novelty = -np.log2((self.items.count + 1) / (self.items.count.sum() + len(self.items)))
        for items, result in zip(self._lists(builders), results, strict=True):
            values = self.truth.values_of(users, items.ravel()).reshape(items.shape).astype(np.float64)
            listed, picked = items >= 0, ~np.isnan(values)
            result.ratios |= metrics.ranking(self.scale.liked(values), self.relevant)
            for name, targets in self.targets_apart.items():
                hits = ~np.isnan(targets.values_of(users, items.ravel())).reshape(items.shape)
                ratios = metrics.ranking(hits, targets.counts)
                result.ratios |= {(f"{each}_{name}", MAIN_CUT): ratios[each, MAIN_CUT] for each in ("ndcg", "recall")}
            if self.scale.rated:
                result.ratios["likability", MAIN_CUT] = Ratio(np.nansum(values, axis=1), picked.sum(axis=1))
            result.ratios["novelty", MAIN_CUT] = Ratio((novelty[items] * listed).sum(axis=1), listed.sum(axis=1))
            if self.items.content.added is not None:
                new = self.items.new[items] & listed
                result.ratios["new_item_share", MAIN_CUT] = Ratio(new.sum(axis=1), listed.sum(axis=1))
            result.coverage = len(np.unique(items[listed])) / len(self.items) if len(items) else None

    def _add_new_item_metrics(self, builders: list[ListBuilder], results: list[Result]) -> None:
        """How well the new items are ranked among themselves, for the users who took one."""
        hits, users = (
            np.zeros((len(builders), len(self.truth), MAIN_CUT), bool),
            np.flatnonzero(self.new_targets.counts),
        )

        def work(start: int) -> None:
            some = users[start : start + BATCH_USERS]
            batch = self.listing.batch(self.history.take(some), self.allowed & self.items.new)
            for found, builder in zip(hits, builders, strict=True):
                items = builder.lists(_EVALUATED, batch, MAIN_CUT).items
                found[some] = self.new_targets.find(np.repeat(some, MAIN_CUT), items.ravel()).reshape(items.shape) >= 0

        thread_map(work, range(0, len(users), BATCH_USERS))
        for found, result in zip(hits, results, strict=True):
            result.ratios["ndcg_among_new_items", MAIN_CUT] = metrics.ranking(found, self.new_targets.counts)[
                "ndcg", MAIN_CUT
            ]

    def _add_rating_metrics(self, builder: ListBuilder, result: Result) -> None:
        def work(piece: tuple[Interactions, Interactions]) -> np.ndarray:
            batch = Batch.unseen(piece[0], len(self.items))
            return builder.predict(_EVALUATED, batch, piece[1].row_indices(), piece[1].items, self.scale)

        result.predicted = np.concatenate([np.empty(0), *thread_map(work, self._pieces)])
        errors = result.predicted - self.truth.values
        result.ratios |= metrics.rating_errors(errors, self.truth.row_indices(), len(self.truth))
