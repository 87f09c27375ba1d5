"""Users' events, or their user-item pairs, in memory in CSR form. `events.py` derives the pairs from the events."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
from scipy import sparse

from recsys_spark.core import schema
from recsys_spark.core.jit import kernel
from recsys_spark.core.threads import over_rows

COLUMNS = [schema.USER_IDX, schema.ITEMS, schema.VALUES, schema.TIMES, schema.SLICES]


def offsets(counts: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def ragged(column: pa.Array | pa.ChunkedArray, dtype: type) -> tuple[np.ndarray, np.ndarray]:
    """An Arrow list column as offsets and values. A null list is empty."""
    chunks = (column.chunks if isinstance(column, pa.ChunkedArray) else [column]) or [pa.array([], column.type)]
    counts = np.concatenate([chunk.value_lengths().fill_null(0).to_numpy() for chunk in chunks])
    return offsets(counts), np.concatenate([chunk.flatten().to_numpy() for chunk in chunks], dtype=dtype)


def as_lists(indptr: np.ndarray, *columns: np.ndarray) -> list[pa.Array]:
    """Arrow list columns that share their offsets."""
    return [pa.ListArray.from_arrays(pa.array(indptr, pa.int32()), column) for column in columns]


def positions_among(indices: np.ndarray, size: int) -> np.ndarray:
    """For each index below `size`, its position in `indices`, or -1."""
    positions = np.full(size, -1, np.int32)
    positions[indices] = np.arange(len(indices))
    return positions


def positions_in(ascending: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The position of each wanted value among distinct ascending ones, or -1."""
    if not len(ascending):
        return np.full(len(wanted), -1)
    at = np.searchsorted(ascending, wanted).clip(max=len(ascending) - 1)
    return np.where(ascending[at] == wanted, at, -1)


def pair_keys(users: np.ndarray, items: np.ndarray) -> np.ndarray:
    """One integer for each pair, which sorts by user and then by item."""
    return users.astype(np.int64) << 32 | items.astype(np.uint32)


def from_pair_keys(keys: np.ndarray, n_users: int) -> tuple[np.ndarray, np.ndarray]:
    """Split sorted pair keys into CSR offsets by user, and items."""
    return offsets(np.bincount(keys >> 32, minlength=n_users)), keys.astype(np.int32)


@dataclass(frozen=True, eq=False)
class Interactions:
    user_idx: np.ndarray  # int64 [users]
    indptr: np.ndarray  # int64 [users + 1]
    items: np.ndarray  # int32, ascending within a user
    values: np.ndarray  # float32, on the data's own scale
    times: np.ndarray  # float64 seconds; all zero without timestamps
    slices: np.ndarray  # int8; see dataset/split.py
    kinds: np.ndarray | None = None  # of events; int8, see events.py. None if all are of the goal's kind
    source: "Interactions | None" = None  # of pairs: the events that they come from, unless each is one event
    attributes: dict[str, np.ndarray] = field(default_factory=dict)  # by column: float64 [users], NaN where unknown

    @classmethod
    def from_arrow(cls, table: pa.Table | pa.RecordBatch) -> "Interactions":
        """The events in rows of the users' table. Values, times and slices that were not selected are zero."""
        indptr, items = ragged(table[schema.ITEMS], np.int32)
        lists = {name: ragged(table[name], kind)[1] for name, kind in _TYPES.items() if name in table.schema.names}
        values, times, slices = (lists.get(name, np.zeros(len(items), _TYPES[name])) for name in COLUMNS[2:])
        user_idx = table[schema.USER_IDX].fill_null(-1).to_numpy().astype(np.int64)
        names = [name for name in table.schema.names if name.startswith(schema.ATTRIBUTE)]
        attributes = {name: table[name].cast(pa.float64()).fill_null(np.nan).to_numpy() for name in names}
        return cls(user_idx, indptr, items, values, times, slices, lists.get(schema.KINDS), None, attributes)

    @classmethod
    def of(cls, indptr: np.ndarray, items: np.ndarray, value: float = 1.0, time: float = 0.0) -> "Interactions":
        """Anonymous users (index -1) with these items. All events get the same value and time."""
        values, times = np.full(len(items), value, np.float32), np.full(len(items), time, np.float64)
        user_idx = np.full(len(indptr) - 1, -1)
        return cls(user_idx, indptr, items.astype(np.int32), values, times, np.zeros(len(items), np.int8))

    @classmethod
    def joined(cls, parts: list["Interactions"]) -> "Interactions":
        """The users of all these pairs, with no attributes, and without the events behind them."""
        names = "user_idx", "counts", "items", "values", "times", "slices"
        columns: dict = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
        return cls(indptr=offsets(columns.pop("counts")), **columns)

    @property
    def events(self) -> "Interactions":
        """Of pairs: the events behind them, by user, item and time."""
        return self if self.source is None else self.source

    def __len__(self) -> int:
        return len(self.user_idx)

    @cached_property
    def counts(self) -> np.ndarray:
        return np.diff(self.indptr)

    def row_indices(self) -> np.ndarray:
        """For each event, the position of its user in this object."""
        return np.repeat(np.arange(len(self), dtype=np.int32), self.counts)

    def sums(self, per_event: np.ndarray) -> np.ndarray:
        """Sum one value per event into one total per user."""
        return self._by_user(np.add, per_event, 0.0)

    def _by_user(self, how: np.ufunc, per_event: np.ndarray, empty: float) -> np.ndarray:
        out, filled = np.full(len(self), empty), self.counts > 0
        if filled.any():
            out[filled] = how.reduceat(per_event, self.indptr[:-1][filled], dtype=np.float64)
        return out

    def _with(self, users: np.ndarray | slice, indptr: np.ndarray, rows: np.ndarray) -> "Interactions":
        columns = self.items[rows], self.values[rows], self.times[rows], self.slices[rows]
        kinds = None if self.kinds is None else self.kinds[rows]
        attributes = {name: values[users] for name, values in self.attributes.items()}
        return Interactions(self.user_idx[users], indptr, *columns, kinds, None, attributes)

    def attribute(self, column: str) -> np.ndarray:
        """NaN for everyone if the data lacks that attribute."""
        return self.attributes.get(column, np.full(len(self), np.nan))

    def where(self, keep: np.ndarray) -> "Interactions":
        """The same users with only some of their entries."""
        return self if keep.all() else self._with(slice(None), offsets(self.sums(keep)), keep)

    def within(self, slices: tuple[int, ...]) -> np.ndarray:
        """Whether each event is in one of these slices."""
        return np.isin(np.arange(128), slices)[self.slices]

    def in_slices(self, slices: tuple[int, ...]) -> "Interactions":
        return self.where(self.within(slices))

    def take(self, users: np.ndarray) -> "Interactions":
        """Some of the users with all of their events."""
        taken = self._with(users, *take_rows(self.indptr, users))
        return taken if self.source is None else replace(taken, source=self.source.take(users))

    def latest(self, users: np.ndarray, limit: int) -> np.ndarray:
        """bool [entries]: false for all but the `limit` latest entries of each of these users."""
        keep = np.ones(len(self.items), bool)
        _drop_earlier(self.indptr, self.items, self.times, users, limit, keep)
        return keep

    def pair_starts(self) -> np.ndarray:
        """Whether each event is its user's first with that item."""
        starts = np.ones(len(self.items) + 1, bool)
        starts[1:-1] = self.items[1:] != self.items[:-1]
        starts[self.indptr] = True
        return starts[:-1]

    def find(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """The position of each pair among the entries; -1 where the user has no event for that item."""
        return positions_in(pair_keys(self.row_indices(), self.items), pair_keys(users, items))

    def values_of(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """The value of each pair; NaN where the user has no event for that item."""
        return np.append(self.values, np.float32(np.nan))[self.find(users, items)]

    def matrix(self, weights: np.ndarray, n_items: int) -> sparse.csr_matrix:
        return sparse.csr_matrix((weights, self.items, self.indptr), shape=(len(self), n_items))

    def by_item(self, weights: np.ndarray, n_items: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The transpose: offsets by item, users and weights."""
        columns = self.matrix(weights, n_items).tocsc()
        return columns.indptr.astype(np.int64), columns.indices.astype(np.int32, copy=False), columns.data

    @cached_property
    def recency(self) -> np.ndarray:
        """[events, 2]: how many of the user's events are later, and how many share its time (itself included)."""
        out = np.empty((len(self.items), 2), np.int32)
        over_rows(_recency, self.indptr, self.times, out)
        return out

    @cached_property
    def last_time(self) -> np.ndarray:
        """NaN for a user with no events."""
        return self._by_user(np.maximum, self.times, np.nan)

    @cached_property
    def first_time(self) -> np.ndarray:
        return self._by_user(np.minimum, self.times, np.nan)


_TYPES = {schema.VALUES: np.float32, schema.TIMES: np.float64, schema.SLICES: np.int8, schema.KINDS: np.int8}


def take_rows(indptr: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Select CSR rows: their new offsets, and the original positions of their entries."""
    counts = indptr[rows + 1] - indptr[rows]
    taken = offsets(counts)
    return taken, np.repeat(indptr[rows] - taken[:-1], counts) + np.arange(taken[-1])


@kernel()
def _recency(first: int, last: int, indptr: np.ndarray, times: np.ndarray, out: np.ndarray) -> None:
    for user in range(first, last):
        order = np.argsort(-times[indptr[user] : indptr[user + 1]], kind="mergesort") + indptr[user]
        start = 0
        while start < len(order):
            stop = start + 1
            while stop < len(order) and times[order[stop]] == times[order[start]]:
                stop += 1
            for at in range(start, stop):
                out[order[at], 0], out[order[at], 1] = start, stop - start
            start = stop


@kernel()
def _drop_earlier(
    indptr: np.ndarray, items: np.ndarray, times: np.ndarray, users: np.ndarray, limit: int, keep: np.ndarray
) -> None:
    for user in users:
        start, stop = indptr[user], indptr[user + 1]
        if stop - start > limit:
            own = times[start:stop]
            cut = np.partition(own, len(own) - limit)[len(own) - limit]
            keep[start:stop] = own > cut
            tied, room = start + np.flatnonzero(own == cut), limit - np.count_nonzero(own > cut)
            scattered = items[tied].astype(np.int64) * 2_654_435_761 % 2**32  # for equal times
            keep[tied[np.argsort(scattered)[len(tied) - room :]]] = True
