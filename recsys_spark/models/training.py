"""The data passed to `Model.fit`: some slices of a dataset, with no access to events outside them."""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from recsys_spark.core.blocks import Blocks
from recsys_spark.core.events import as_pairs
from recsys_spark.core.interactions import Interactions
from recsys_spark.core.items import ItemStats
from recsys_spark.dataset.bots import Cap, Uncapped
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.holdout import hold_out
from recsys_spark.evaluation.listing import Listing
from recsys_spark.features.groups import Groups
from recsys_spark.scoring.scorer import Scorer

if TYPE_CHECKING:
    from recsys_spark.models.base import Model
    from recsys_spark.models.spark_events import SparkEvents
    from recsys_spark.models.spark_matrix import SparkMatrix

T = TypeVar("T")
WARM_FROM = 3_000_000  # pairs; with fewer, a whole fit is quick


class Cache:
    """Named slots, each holding one result. A new key frees the slot's old result before the new one is computed."""

    def __init__(self) -> None:
        self._slots: dict[Hashable, tuple[Hashable, Any]] = {}

    def get(self, slot: Hashable, compute: Callable[[], T], key: Hashable = None) -> T:
        if slot not in self._slots or self._slots[slot][0] != key:
            self.drop(slot)
            self._slots[slot] = key, compute()
        return self._slots[slot][1]

    def __contains__(self, slot: Hashable) -> bool:
        return slot in self._slots

    def __getitem__(self, slot: Hashable) -> Any:
        return self._slots[slot][1]

    def drop(self, slot: Hashable) -> None:
        self._slots.pop(slot, None)


@dataclass(eq=False)
class LoadedDataset:
    """The users on the driver, with all of their events, and what has been computed so far.

    With `in_spark`, they are a sample, and that holds everyone.
    """

    dataset: Dataset
    users: Interactions
    listing: Listing
    seed: int
    min_ratings: int = 1
    cluster: "SparkEvents | None" = None
    in_spark: "SparkMatrix | None" = None
    cache: Cache = field(default_factory=Cache)

    def of(self, slices: tuple[int, ...]) -> "Training":
        return Training(self, slices)


def _training_rows(cap: Cap, min_ratings: int, block: Uncapped) -> Interactions:
    """A bot's row is capped, and too short a row is empty."""
    rows, enough = cap.applied(*block), (block.n_events >= min_ratings) | (block.n_events == 0)
    return rows if enough.all() else rows.where(np.repeat(enough, rows.counts))


def _bots_rows(cap: Cap, block: Uncapped) -> Interactions:
    bots = np.flatnonzero(block.n_events > cap.limit)
    return cap.applied(block.pairs.take(bots), block.n_events[bots])


def _sizes(block: Uncapped) -> Counter[int]:
    return Counter(block.n_events[block.n_events > 0].tolist())


def _sums_of_values(rows: Interactions) -> tuple[np.ndarray]:
    values = rows.values
    return (np.array([len(values), values.sum(dtype=np.float64), np.einsum("i,i", values, values, dtype=np.float64)]),)


class _Matrix(NamedTuple):
    rows: Interactions
    blocks: Blocks[Interactions]
    cap: Cap
    bots: Interactions


class Training:
    def __init__(self, loaded: LoadedDataset, slices: tuple[int, ...]) -> None:
        self._loaded, self.slices = loaded, slices
        self.scale, self.split, self.seed = loaded.dataset.scale, loaded.dataset.split, loaded.seed
        self.timed, self.visit, self.listing = loaded.dataset.has_order, loaded.dataset.visit, loaded.listing
        self.has_other_kinds, self.repeat_share = loaded.dataset.has_other_kinds, loaded.dataset.repeat_share
        self.attributes = loaded.dataset.attributes
        self.n_users, self.n_items = loaded.dataset.counts["users"], loaded.dataset.counts["items"]

    @cached_property
    def items(self) -> ItemStats:
        return self._loaded.dataset.items(self.slices)

    @property
    def rows(self) -> Interactions:
        """The training matrix: a pair for each user and item. Past `train.max_rows`, of a random sample of users."""
        return self._matrix.rows

    @property
    def matrix(self) -> Blocks[Interactions]:
        """The training matrix of all users: `rows` if that is whole, and otherwise blocks in Spark."""
        return self._matrix.blocks

    @property
    def cap(self) -> Cap:
        return self._matrix.cap

    @property
    def bots(self) -> Interactions:
        """The capped rows, in the order of their users' indices."""
        return self._matrix.bots

    @property
    def _matrix(self) -> _Matrix:
        def build() -> _Matrix:
            loaded, pairs = self._loaded, as_pairs(self._loaded.users.in_slices(self.slices), self.scale.rated)
            own = Uncapped(pairs, pairs.events.counts)
            everyone = loaded.in_spark.pairs(self.slices) if loaded.in_spark else Blocks(own)
            sizes = sum(everyone.each(_sizes), Counter[int]())
            cap, least = Cap.of(pairs, self.scale.rated, sizes), loaded.min_ratings
            trained = partial(_training_rows, cap, least if max(sizes, default=0) >= least else 0)
            blocks, bots = everyone.mapped(trained), Interactions.joined(everyone.each(partial(_bots_rows, cap)))
            rows = trained(own) if blocks.only is None else blocks.only
            return _Matrix(rows, blocks, cap, bots.take(np.argsort(bots.user_idx)))

        return self.cached("rows", build, slot="rows")

    @property
    def counts(self) -> np.ndarray:
        """[items]: each item's entries in `matrix`."""
        n_items = self.n_items
        return self.cached(
            "counts", lambda: self.matrix.total(lambda rows: (np.bincount(rows.items, minlength=n_items),), n_items)[0]
        )

    @property
    def known(self) -> np.ndarray:
        """bool [items]: whether the item has an entry in `matrix`."""
        return self.cached("known", lambda: self.counts > 0)

    @property
    def n_pairs(self) -> int:
        return int(self.counts.sum())

    @property
    def moments(self) -> tuple[float, float]:
        """The ratings' mean and deviation. Standardised by them, a penalty means the same on any scale."""
        count, total, squares = self.cached("sums of values", lambda: self.matrix.total(_sums_of_values)[0])
        mean = float(total / max(count, 1))
        variance = float(squares / max(count, 1)) - mean**2
        return mean, variance**0.5 if variance > 1e-12 * mean**2 else 1.0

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

    def fitted(self, model: "Model", keep: bool = True) -> Scorer:
        """`model.fit`, done once however many models ask for it."""
        if not keep and (repr(model), self.slices) not in self._loaded.cache:
            return model.fit(self)
        return self.cached(repr(model), lambda: model.fit(self))

    def warm_start(self, model: "Model") -> Any:
        """On large data, that model's scorer from validation, which knew only older slices; or None."""
        for key in ((repr(model), self.slices[back:]) for back in (1, 2)):
            if self.n_pairs > WARM_FROM and key in self._loaded.cache:
                return self._loaded.cache[key]
        return None

    def remember(self, model: "Model", scorer: Scorer) -> None:
        self.cached(repr(model), lambda: scorer)

    def forget(self, *models: "Model") -> None:
        for model in models:
            self._loaded.cache.drop((repr(model), self.slices))
