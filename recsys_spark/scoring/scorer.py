"""A scorer is a fitted model: plain arrays, and the NumPy code that scores with them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from recsys_spark.core import events
from recsys_spark.core.interactions import Interactions, from_pair_keys, pair_keys, positions_in, take_rows
from recsys_spark.core.items import ItemStats
from recsys_spark.core.stored import Stored
from recsys_spark.features.pairs import Features
from recsys_spark.features.repeats import OwnItems
from recsys_spark.kernels.topn import Ranked

_Memo = dict[tuple[int, str], tuple[object, Any]]


def _once(memo: _Memo, owner: object, what: str, compute: Callable[[], Any]) -> Any:
    if (id(owner), what) not in memo:
        memo[id(owner), what] = owner, compute()  # holding the owner keeps its id from being reused
    return memo[id(owner), what][1]


@dataclass(frozen=True, eq=False)
class Unavailable:
    """The items that are never listed for each group of users, such as a country's stock-outs."""

    attribute: str
    groups: np.ndarray  # the attribute's values, ascending
    items: Interactions  # a row for each group

    @classmethod
    def of(cls, stock_outs: pa.Table) -> "Unavailable":
        """From a table of an attribute's column and `item_idx`."""
        groups, group = np.unique(stock_outs[0].to_numpy(), return_inverse=True)
        keys = np.unique(pair_keys(group, stock_outs[1].to_numpy()))
        return cls(stock_outs.column_names[0], groups, Interactions.of(*from_pair_keys(keys, len(groups))))

    def group_of(self, users: Interactions) -> np.ndarray:
        """-1 for a user in none of the groups."""
        return positions_in(self.groups, users.attribute(self.attribute))


@dataclass(eq=False)
class Batch:
    """Some users to score, and the items that may be recommended to them."""

    users: Interactions  # their pairs
    allowed: np.ndarray  # bool [items]
    barred: events.Barred
    learned: dict[str, np.ndarray] = field(default_factory=dict)  # by network: [users, width], NaN if not trained on
    unavailable: Unavailable | None = None
    tired: events.Barred | None = None  # items that are listed only if nothing else is left
    given: tuple[np.ndarray, np.ndarray] | None = None  # by user: offsets, and a list made elsewhere, the best first
    _memo: _Memo = field(default_factory=dict)

    @classmethod
    def unseen(cls, users: Interactions, n_items: int, learned: dict[str, np.ndarray] | None = None) -> "Batch":
        return cls(users, np.ones(n_items, bool), events.barred(users), learned or {})

    def __len__(self) -> int:
        return len(self.users)

    def take(self, rows: np.ndarray) -> "Batch":
        if len(rows) == len(self):
            return self

        def taken(lists: Any) -> Any:
            indptr, entries = take_rows(lists[0], rows)
            return indptr, lists[1][entries]

        barred, (tired, given) = taken(self.barred), (each and taken(each) for each in (self.tired, self.given))
        learned = {key: vectors[rows] for key, vectors in self.learned.items()}
        return Batch(self.users.take(rows), self.allowed, barred, learned, self.unavailable, tired, given)

    def only(self, items: np.ndarray) -> "Batch":
        """The same users, with only those of the allowed items that are true in this mask."""
        return replace(self, allowed=self.allowed & items, _memo={})

    def barring(self, more: events.Barred) -> "Batch":
        return replace(self, barred=events.joined(self.barred, more), _memo={})

    def barred_spans(self) -> tuple[np.ndarray, np.ndarray]:
        """See `topn.Masks`."""
        (indptr, own), spans = self.barred, np.zeros((len(self), 4), np.int64)
        spans[:, 0], spans[:, 1] = indptr[:-1], indptr[1:]
        if self.unavailable is None:
            return spans, own
        group, shared = self.unavailable.group_of(self.users), self.unavailable.items
        spans[group >= 0, 2:] = len(own) + shared.indptr[group[group >= 0, None] + [0, 1]]
        return spans, np.concatenate([own, shared.items])

    def may_list(self, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Whether each pair passes every rule."""
        passes = (items >= 0) & self.allowed[items] & (Interactions.of(*self.barred).find(rows, items) < 0)
        return passes & ~self._is_unavailable(rows, items)

    def _is_unavailable(self, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        if self.unavailable is None:
            return np.zeros(len(rows), bool)
        return self.unavailable.items.find(self.unavailable.group_of(self.users)[rows], items) >= 0

    def listable(self) -> np.ndarray:
        """How many items pass every rule for each user."""
        own = Interactions.of(*self.barred)
        barred = own.sums(self.allowed[own.items] & ~self._is_unavailable(own.row_indices(), own.items))
        if self.unavailable:
            shared = self.unavailable.items
            barred += np.append(shared.sums(self.allowed[shared.items]), 0)[self.unavailable.group_of(self.users)]
        return self.allowed.sum() - barred

    def once(self, owner: object, what: str, compute: Callable[[], Any]) -> Any:
        """Cache `compute()` on this batch, for work that several steps or models share."""
        return _once(self._memo, owner, what, compute)


@dataclass(eq=False)
class Scorer(Stored):
    predicts_ratings: ClassVar[bool] = False
    uses_catalogue: ClassVar[bool] = False  # its scores depend on the catalogue
    per_item: ClassVar[tuple[str, ...]] = ()  # the fields that have a row for each item

    def top(self, batch: Batch, n: int) -> Ranked:
        """Each user's best n items among those allowed and not barred. Empty for a user who cannot be served."""
        raise NotImplementedError

    def score(self, batch: Batch, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """The score of each pair (user `rows[k]` of the batch, `items[k]`); NaN where the model has none."""
        raise NotImplementedError

    def because(self, batch: Batch, items: np.ndarray) -> np.ndarray:
        """For [users, n] items, the item of the user's history that adds most to each score, or -1."""
        return np.full(items.shape, -1, np.int32)

    def extra_features(
        self, batch: Batch, rows: np.ndarray, items: np.ndarray, name: str, best: np.ndarray | None
    ) -> Features:
        """What a ranker can use besides the score. As a retriever it is given each pair's user's `best` score."""
        return iter(())

    def own(self, batch: Batch) -> OwnItems | None:
        """For a scorer of the users' own items: what their events say about each. A ranker uses that too."""
        return None

    def for_mask(self, allowed: np.ndarray, build: Callable[[], Any]) -> Any:
        """Cache an index of the allowed items. A few are kept, as reserved slots ask for the same masks in turn."""
        cached = self.__dict__.get("_by_mask", [])
        index = next((index for mask, index in cached if np.array_equal(mask, allowed)), None)
        if index is None:
            index = build()
            self.__dict__["_by_mask"] = [(allowed, index), *cached[:3]]
        return index

    def refreshed(self, items: ItemStats, was: np.ndarray, refresh: "Refresh") -> Self:
        """This scorer reindexed to the current items: item i was item `was[i]` in training, or is new if that is -1."""
        arrays = {name: getattr(self, name) for name in self.per_item}
        changes = {name: refresh.once(array, partial(moved, array, was)) for name, array in arrays.items()}
        for name, value in self._parts().items():
            if isinstance(value, dict):
                changes[name] = {key: refresh(part) for key, part in value.items()}
            else:
                changes[name] = list(map(refresh, value)) if isinstance(value, list) else refresh(value)
        return replace(self, **changes)

    def _parts(self) -> dict[str, Any]:
        """The fields that hold a scorer, or a list or a dict of them."""
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        return {name: value for name, value in values.items() if isinstance(next(iter(_members(value)), None), Scorer)}

    def family(self) -> list["Scorer"]:
        """This scorer and all those inside it."""
        parts = (part for value in self._parts().values() for part in _members(value))
        return [self, *(member for part in parts for member in part.family())]


def _members(value: Any) -> Iterable[Any]:
    return value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]


class Refresh:
    """Reindexes scorers to the current items. A part that several scorers share is refreshed once, and stays shared."""

    def __init__(self, items: ItemStats, was: np.ndarray | None = None) -> None:
        self.items, self.was = items, np.arange(len(items)) if was is None else was
        self._done: _Memo = {}

    def once(self, part: object, compute: Callable[[], Any]) -> Any:
        return _once(self._done, part, "", compute)

    def __call__(self, scorer: Scorer) -> Scorer:
        return self.once(scorer, lambda: scorer.refreshed(self.items, self.was, self))


def moved(array: np.ndarray, was: np.ndarray) -> np.ndarray:
    """Rows in the current item order; a new item's row is zero."""
    if len(was) == len(array) and (was == np.arange(len(was))).all():
        return array
    out = array[was]
    out[was < 0] = 0
    return out


def renumbered(items: np.ndarray, was: np.ndarray) -> np.ndarray:
    """Items of the training data by their current indices; -1 for one that has gone, and for -1."""
    now = np.full(max(items.max(initial=0), was.max(initial=0)) + 2, -1, np.int32)
    now[was[was >= 0]] = np.flatnonzero(was >= 0)
    return now[items]


def pairs_of(items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The filled slots of [users, n] lists, as rows and items."""
    return np.nonzero(items >= 0)[0], items[items >= 0]


def spread(items: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The inverse of `pairs_of`: one value per pair, laid out like the lists, NaN in empty slots."""
    out = np.full(items.shape, np.nan, np.float32)
    out[items >= 0] = values
    return out
