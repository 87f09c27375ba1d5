"""What is known of each item: its content, and its statistics over some slices of the data."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
from scipy import sparse

from recsys_spark.core import schema

HALF_LIVES = (0.25, 1.0, 3.0, 7.0, 30.0, 90.0, 365.0, 1825.0)  # days
DAY = 86_400.0
REPEAT_SUMS = "buyers", "rebuyers", "rebuys"  # users with a goal event; those with it on two visits; such later visits
MANY_REPEATS = 0.15  # from this share of the goal events on, repeats are much of the data
NEW_DAYS = 60  # an item that nobody has taken in this time is old stock
FEATURE_GENRES = 64  # the most common genres become features; rules see them all


@dataclass(frozen=True, eq=False)
class ItemContent:
    genre_names: tuple[str, ...]  # the most common first
    genres: sparse.csr_matrix  # [items, genres] of ones
    year: np.ndarray  # NaN where unknown
    columns: pa.Table = field(default_factory=lambda: pa.table({}))  # all that describes an item: see features/terms.py
    added: np.ndarray | None = None  # when each item entered the catalogue: NaN if unknown, -inf if it is not in it yet

    @classmethod
    def from_arrow(cls, catalogue: pa.Table, added: np.ndarray | None = None) -> "ItemContent":
        lists = [
            sorted({name.strip() for name in (text or "").split("|")} - {"", "(no genres listed)"})
            for text in catalogue[schema.GENRES].to_pylist()
        ]
        names, codes, counts = np.unique([n for each in lists for n in each], return_inverse=True, return_counts=True)
        order = np.argsort(-counts, kind="stable")
        indptr = np.cumsum([0, *map(len, lists)])
        ones = np.ones(len(codes), np.float32)
        genres = sparse.csr_matrix((ones, np.argsort(order)[codes], indptr), shape=(len(lists), len(names)))
        year = catalogue[schema.YEAR].to_numpy().astype(np.float32)
        return cls(tuple(names[order].tolist()), genres, year, catalogue, added)

    def take(self, items: np.ndarray) -> "ItemContent":
        """The content of these items; -1 gives an item with none."""
        added = None if self.added is None else np.append(self.added, -np.inf)[items]
        return ItemContent.from_arrow(self.columns.take(pa.array(items, mask=items < 0)), added)

    def genre_flags(self, names: tuple[str, ...] | None = None) -> np.ndarray:
        """Dense [items, names]: by default the most common genres. A genre that no item has is all zero."""
        names = self.genre_names[:FEATURE_GENRES] if names is None else names
        position = {name: column for column, name in enumerate(self.genre_names)}
        shared = [at for at, name in enumerate(names) if name in position]
        flags = np.zeros((len(self.year), len(names)), np.float32)
        flags[:, shared] = self.genres[:, [position[names[at]] for at in shared]].toarray()
        return flags


@dataclass(frozen=True, eq=False)
class ItemStats:
    content: ItemContent
    count: np.ndarray  # users
    liked: np.ndarray  # users who liked it
    total: np.ndarray  # sum of values
    decayed: np.ndarray  # [items, HALF_LIVES]: user count, exponentially decayed by event age
    first: np.ndarray  # time of the first event; NaN if none
    last: np.ndarray
    now: float
    repeats: np.ndarray  # [items, REPEAT_SUMS]; zero for data with no repeats and no kinds of event
    old_stock: np.ndarray | bool = False  # bool [items]: by what earlier runs have seen of the catalogue

    @classmethod
    def over(cls, content: ItemContent, totals: pa.Table, slices: tuple[int, ...], ends: list[float]) -> "ItemStats":
        """Add up `item_totals.item_totals` over some slices. `ends[s]` is the time that slice s was decayed to."""
        n_items = len(content.year)
        keep = np.isin(totals[schema.SLICE].to_numpy(), slices)
        column = {name: totals[name].to_numpy()[keep] for name in totals.column_names}
        item = column[schema.ITEM_IDX]
        first, last = np.full(n_items, np.nan), np.full(n_items, np.nan)
        np.fmin.at(first, item, column["first"])
        np.fmax.at(last, item, column["last"])
        end = np.asarray(ends)[column[schema.SLICE]]
        now = float(end.max(initial=0))

        def added(weights: np.ndarray) -> np.ndarray:
            # Spark adds in any order; rounding drops the last bits, which depend on it.
            return np.bincount(item, weights, n_items).astype(np.float32)

        def counted(weights: np.ndarray) -> np.ndarray:
            """Zero for an item whose purchases were all returned, where rounding would leave a trace."""
            return np.where(count > 0, added(weights).clip(0), np.float32(0))

        count, liked, total = (added(column[name]) for name in ("users", "liked", "total"))
        decayed = [
            counted(column[f"decayed_{at}"] * 0.5 ** ((now - end) / (days * DAY))) for at, days in enumerate(HALF_LIVES)
        ]
        repeats = [added(column.get(name, np.zeros(len(item)))) for name in REPEAT_SUMS]
        return cls(content, count, liked, total, np.stack(decayed, axis=1), first, last, now, np.stack(repeats, axis=1))

    def __len__(self) -> int:
        return len(self.count)

    @cached_property
    def new(self) -> np.ndarray:
        """bool [items]: in the catalogue and not yet taken by anyone, unless it is known to be old stock."""
        if self.content.added is None:
            return np.zeros(len(self), bool)
        return (self.count == 0) & ~(
            self.old_stock | (np.fmin(self.content.added, self.first) < self.now - NEW_DAYS * DAY)
        )

    def with_old_stock(self, old: np.ndarray) -> "ItemStats":
        return replace(self, old_stock=old)

    def with_unknown_item(self) -> "ItemStats":
        """A copy with one extra item that has no events and no content."""
        content = self.content.take(np.append(np.arange(len(self)), -1))
        blanks = dict.fromkeys(("count", "liked", "total", "decayed", "repeats"), 0) | {"first": np.nan, "last": np.nan}
        longer: dict = {name: np.insert(getattr(self, name), len(self), blank, 0) for name, blank in blanks.items()}
        return replace(
            self, content=content, old_stock=np.append(np.broadcast_to(self.old_stock, len(self)), True), **longer
        )

    def repeat_rates(self) -> tuple[np.ndarray, np.ndarray]:
        """Each item's share of buyers who bought it again, and its repeats per buyer, both shrunk to the mean."""
        buyers, rebuyers, rebuys = self.repeats.T
        share, rate = ((each + 5 * each.sum() / max(buyers.sum(), 1)) / (buyers + 5) for each in (rebuyers, rebuys))
        return share.astype(np.float32), rate.astype(np.float32)

    @cached_property
    def mean(self) -> float:
        return float(self.total.sum(dtype=np.float64) / max(self.count.sum(dtype=np.float64), 1))

    def bayesian_average(self, prior_weight: float | None = None) -> np.ndarray:
        """Each item's mean after adding `prior_weight` average ratings (default: the 90th percentile of counts)."""
        if prior_weight is None:
            prior_weight = float(np.quantile(self.count[self.count > 0], 0.9)) if self.count.any() else 1.0
        excess = self.total - self.count.astype(np.float64) * self.mean
        return (self.mean + excess / np.maximum(self.count + prior_weight, 1e-9)).astype(np.float32)

    def most_rated(self, limit: int, at_least: int = 1) -> np.ndarray:
        """The indices, ascending, of the `limit` most rated items that have `at_least` ratings."""
        order = np.argsort(-self.count, kind="stable")[:limit]
        return np.sort(order[self.count[order] >= at_least]).astype(np.int32)
