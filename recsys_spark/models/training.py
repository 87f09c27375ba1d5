"""The data passed to `Model.fit`: some slices of a dataset, with no access to events outside them."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from recsys_spark.core.events import as_pairs
from recsys_spark.core.interactions import Interactions
from recsys_spark.core.items import ItemStats
from recsys_spark.dataset.bots import Cap
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.holdout import hold_out
from recsys_spark.evaluation.listing import Listing
from recsys_spark.features.groups import Groups
from recsys_spark.scoring.scorer import Scorer

if TYPE_CHECKING:
    from recsys_spark.models.base import Model
    from recsys_spark.models.spark_events import SparkEvents

T = TypeVar("T")


class Cache:
    """Named slots, each holding one result. A new key frees the slot's old result before the new one is computed."""

    def __init__(self) -> None:
        self._slots: dict[Hashable, tuple[Hashable, Any]] = {}

    def get(self, slot: Hashable, compute: Callable[[], T], key: Hashable = None) -> T:
        if slot not in self._slots or self._slots[slot][0] != key:
            self.drop(slot)
            self._slots[slot] = key, compute()
        return self._slots[slot][1]

    def drop(self, slot: Hashable) -> None:
        self._slots.pop(slot, None)


@dataclass(eq=False)
class LoadedDataset:
    """The users who are trained on, with all of their events, and what has been computed from them so far."""

    dataset: Dataset
    users: Interactions
    listing: Listing
    seed: int
    min_ratings: int = 1
    cluster: "SparkEvents | None" = None
    cache: Cache = field(default_factory=Cache)

    def of(self, slices: tuple[int, ...]) -> "Training":
        return Training(self, slices)


class Training:
    def __init__(self, loaded: LoadedDataset, slices: tuple[int, ...]) -> None:
        self._loaded, self.slices = loaded, slices
        self.scale, self.split, self.seed = loaded.dataset.scale, loaded.dataset.split, loaded.seed
        self.timed, self.visit, self.listing = loaded.dataset.has_order, loaded.dataset.visit, loaded.listing
        self.has_other_kinds, self.repeat_share = loaded.dataset.has_other_kinds, loaded.dataset.repeat_share
        self.attributes = loaded.dataset.attributes
        self.n_items = loaded.dataset.counts["items"]

    @cached_property
    def items(self) -> ItemStats:
        return self._loaded.dataset.items(self.slices)

    @property
    def rows(self) -> Interactions:
        """The training matrix: a pair for each user and item. A bot's row is capped, and too short a row is empty."""
        return self._matrix[0]

    @property
    def cap(self) -> Cap:
        return self._matrix[1]

    @property
    def bots(self) -> np.ndarray:
        """bool [users]: whose row is capped."""
        return self._matrix[2]

    @property
    def _matrix(self) -> tuple[Interactions, Cap, np.ndarray]:
        def build() -> tuple[Interactions, Cap, np.ndarray]:
            pairs = as_pairs(self._loaded.users.in_slices(self.slices), self.scale.rated)
            cap, enough = Cap.of(pairs, self.scale.rated), pairs.events.counts >= self._loaded.min_ratings
            rows = cap.applied(pairs)
            return rows.where(np.repeat(enough, rows.counts)) if enough.any() else rows, cap, cap.bots(pairs)

        return self.cached("rows", build, slot="rows")

    @property
    def known(self) -> np.ndarray:
        """bool [items]: whether the item has an event in the training matrix."""
        return self.cached("known", lambda: np.bincount(self.rows.items, minlength=self.n_items) > 0)

    @property
    def cluster(self) -> "SparkEvents":
        assert self._loaded.cluster is not None
        return self._loaded.cluster

    def groups(self, column: str, ranges: bool) -> Groups:
        """The groups of users by an attribute: by its common values or, with `ranges`, by its deciles."""
        if not ranges:
            return Groups(column, self._loaded.dataset.groups(column)["value"].to_numpy())
        values = self._loaded.users.attribute(column)
        values = values[~np.isnan(values)]
        return Groups(column, np.unique(np.quantile(values if len(values) else [0.0], np.arange(10) / 10)), True)

    def random(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    def cached(self, name: Hashable, compute: Callable[[], T], slot: str | None = None) -> T:
        """A result on these slices, computed once. Large results name a `slot`, which keeps only the latest of them."""
        key = name, self.slices
        return self._loaded.cache.get(slot or key, compute, key)

    def hold_out(self) -> tuple["Training", Interactions, Interactions]:
        """Hold out the newest slice, as validation does: returns the earlier data, user histories and target events."""
        earlier, later_visits = self.slices[1:], self._loaded.dataset.later_visits
        sides = hold_out(self._loaded.users, earlier, self.slices[:1], later_visits, self.scale.rated)
        return Training(self._loaded, earlier), *sides

    def fitted(self, model: "Model") -> Scorer:
        """`model.fit`, done once however many models ask for it."""
        return self.cached(repr(model), lambda: model.fit(self))

    def remember(self, model: "Model", scorer: Scorer) -> None:
        self.cached(repr(model), lambda: scorer)

    def forget(self, *models: "Model") -> None:
        for model in models:
            self._loaded.cache.drop((repr(model), self.slices))

    def standardised(self) -> tuple[np.ndarray, float, float]:
        """The standardised ratings (so that a penalty means the same on any scale), and the mean and deviation used."""
        values = self.rows.values
        mean, deviation = float(values.mean(dtype=np.float64)), float(values.std(dtype=np.float64)) or 1.0
        return ((values - mean) / deviation).astype(np.float32), mean, deviation
