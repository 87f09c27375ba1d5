"""The ranker's features of (user, item) pairs. Each is a name and one value per pair; NaN where there is none."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from recsys_spark.core.interactions import Interactions
from recsys_spark.core.items import DAY
from recsys_spark.features.items import ItemFeatures, unit_rows
from recsys_spark.kernels import topn

Features = Iterator[tuple[str, np.ndarray]]

FUSION = "reciprocal rank fusion"


@dataclass(frozen=True)
class Pairs:
    """Pair k is the user `rows[k]` of `users`, and the item `items[k]`."""

    users: Interactions
    rows: np.ndarray
    items: np.ndarray

    def best(self, scores: np.ndarray) -> np.ndarray:
        """For each pair, the first of its user's [users, depth] scores, as a divisor."""
        return np.maximum(scores[:, 0], 1e-12)[self.rows]

    def user_mean(self, values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """For each pair, the weighted mean of a value over its user's events."""
        weights = np.where(np.isnan(values), 0, np.ones_like(self.users.values) if weights is None else weights)
        totals = self.users.sums(np.nan_to_num(values) * weights)
        return (totals / np.maximum(self.users.sums(weights), 1e-30))[self.rows]


def of_retrievers(pairs: Pairs, scores: dict[str, np.ndarray], best: dict[str, np.ndarray]) -> Features:
    """From each retriever's score of each pair, and its [users, depth] best scores."""
    fusion = np.zeros(len(pairs.rows), np.float32)
    for name, score in scores.items():
        rank = topn.ranks_among(best[name], pairs.rows, score)
        fusion += 1 / (rank + 5)
        yield f"{name} score", score
        yield f"{name} score over best", score / pairs.best(best[name])
        yield f"{name} rank", rank
    yield FUSION, fusion


def of_model(pairs: Pairs, name: str, score: np.ndarray, is_rating: bool) -> Features:
    yield f"{name} score", score
    if is_rating:
        yield f"{name} score less user's mean", score - pairs.user_mean(pairs.users.values)


def of_items_and_habits(
    pairs: Pairs, items: ItemFeatures, liked: np.ndarray, recent: np.ndarray, current: bool
) -> Features:
    """`liked` and `recent` weigh each event. Without `current`, item statistics are left out: see `of_times`."""
    columns = items.columns if current else {"year": items.columns["year"]}
    yield from ((name, column[pairs.items]) for name, column in columns.items())
    yield "user events", pairs.users.counts[pairs.rows]
    yield "user recent liked share", pairs.user_mean(liked, recent)
    for name in filter(columns.__contains__, ("log popularity", "year")):
        own, history = columns[name][pairs.items], columns[name][pairs.users.items]
        yield f"{name} less user's usual", own - pairs.user_mean(history)
        yield f"{name} less user's recent", own - pairs.user_mean(history, recent)


def of_times(pairs: Pairs, items: ItemFeatures, recent: np.ndarray, current: bool) -> Features:
    """In days. Without `current`, nothing that happened after the user's last event is read."""
    users, last = pairs.users, np.minimum(pairs.users.last_time, items.now)[pairs.rows]
    first = np.where(current | (items.first[pairs.items] <= last), items.first[pairs.items], np.nan)
    if current:
        yield "user idle days", (items.now - last) / DAY
    yield "user recent span", (users.last_time[pairs.rows] - pairs.user_mean(users.times, recent)) / DAY
    yield "item age at user's last event", (last - first) / DAY
    if current:
        yield "item idle days at user's last event", (last - items.last[pairs.items]) / DAY
    yield "user recent item age", pairs.user_mean(users.times - items.first[users.items], recent) / DAY
    yield "item newness against user's recent", (first - pairs.user_mean(items.first[users.items], recent)) / DAY


def of_genres(pairs: Pairs, items: ItemFeatures, liking: np.ndarray, recent: np.ndarray) -> Features:
    """The cosine between the item's genres and those of the user's events, under each weighting."""
    for name, weights in (("genre affinity", liking), ("recent genre affinity", recent)):
        taste = unit_rows(pairs.users.matrix(weights, len(items.genres)) @ items.genres)
        yield name, topn.pair_dots(taste, pairs.rows, items.genres, pairs.items)
