"""Exact top-N. Every kernel here fills lists through `_offer`, which alone decides masking and ties.

A list is kept sorted, the worst entry first. An insertion shifts it with vector instructions, which beats a heap's
mispredicted branches. Of equal scores the lower item index wins.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from recsys_spark.core.interactions import positions_among
from recsys_spark.core.jit import kernel
from recsys_spark.kernels.sparse_products import Csr, add_if_dense, add_row_product

# [users, n] item indices and scores, the best first. A short list ends in -1 and -inf.
Ranked = tuple[np.ndarray, np.ndarray]


class Masks(Protocol):
    """Which items may be recommended to a batch of users."""

    allowed: np.ndarray  # bool [items]

    def __len__(self) -> int: ...

    def barred_spans(self) -> tuple[np.ndarray, np.ndarray]:
        """[users, 4] bounds of two ascending runs in an array of barred items: the user's own, and their group's."""
        ...


POSITIVE = 1e-30  # the least score that counts as above zero
USER_TILE = 512
ITEM_TILE = 512


# Helpers that allocate nothing are compiled without reference counting, which would cost more than their work.
_inlined = kernel(_nrt=False, forceinline=True, fastmath={"reassoc", "contract"})
_EMPTY = np.int64(-(2**63))
_LOW = 0xFFFFFFFF
_RUN = 128  # a long list is shifted in runs, skipping those that would not change


@_inlined
def _key(score: float, item: int) -> np.int64:
    """A score and an item as one integer, which is larger for the better entry."""
    bits = np.int64(np.float32(score + np.float32(0)).view(np.int32))  # adding 0 turns -0 into 0
    return (bits ^ ((bits >> 31) & 0x7FFFFFFF)) << 32 | (_LOW - item)


@_inlined
def _score_of(key: int) -> np.float32:
    bits = key >> 32
    return np.float32(-np.inf) if key == _EMPTY else np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF)).view(np.float32)


@_inlined
def _contains(ascending: np.ndarray, low: int, high: int, item: int) -> bool:
    """Whether `item` is in a sorted range. A short range is scanned, as bisection would mispredict its branches."""
    while high - low > 128:
        middle = (low + high) >> 1
        low, high = (middle, high) if ascending[middle] <= item else (low, middle)
    hits = np.int32(0)
    for at in range(np.uint64(low), np.uint64(high)):
        hits = np.int32(hits + np.int32(ascending[at] == np.int32(item)))
    return bool(hits > 0)


@_inlined
def _offer(lists: np.ndarray, user: int, item: int, score: float, spans: np.ndarray, barred: np.ndarray) -> float:
    """Put an item in a user's list if it is good enough and not barred. Returns the score to beat from now on."""
    kept, key = lists[user], _key(score, item)
    if key > kept[0] and not (
        _contains(barred, spans[user, 0], spans[user, 1], item)
        or _contains(barred, spans[user, 2], spans[user, 3], item)
    ):
        for low in range(0, len(kept) - 1, _RUN):
            run = kept[low : low + _RUN + 1]
            if run[0] < key and run[-1] != _EMPTY:
                for at in range(len(run) - 1):
                    run[at] = min(run[at + 1], max(run[at], key))
        kept[-1] = max(kept[-1], key)
    return _score_of(kept[0])


@kernel()
def _unpacked(keys: np.ndarray) -> Ranked:
    items, scores = np.empty(keys.shape, np.int32), np.empty(keys.shape, np.float32)
    for user in range(len(keys)):
        for at in range(keys.shape[1]):
            key = keys[user, keys.shape[1] - 1 - at]
            items[user, at], scores[user, at] = _LOW - (key & _LOW) if key != _EMPTY else -1, _score_of(key)
    return items, scores


def _ranked(fill: Callable[..., None], batch: Masks, n: int, *args: object) -> Ranked:
    lists = np.full((len(batch), n), _EMPTY)
    fill(lists, *batch.barred_spans(), *args)
    return _unpacked(lists)


@dataclass(frozen=True)
class ByNorm:
    """Candidate items in descending order of norm, so that the search for a user can stop early."""

    items: np.ndarray
    vectors: np.ndarray
    norms: np.ndarray
    places: np.ndarray  # for each item of the catalogue, where it is in the first tile; or -1

    @classmethod
    def of(cls, vectors: np.ndarray, candidates: np.ndarray, limit: int | None = None) -> "ByNorm":
        items = np.flatnonzero(candidates).astype(np.int32)
        norms = np.linalg.norm(vectors[items], axis=1)
        order = np.argsort(-norms, kind="stable")[:limit]
        whole_tiles = np.pad(vectors[items[order]].astype(np.float32), ((0, -len(order) % ITEM_TILE), (0, 0)))
        places = positions_among(items[order[:ITEM_TILE]], len(vectors)).astype(np.int16)
        return cls(items[order], whole_tiles, norms[order], places)


def of_vectors(batch: Masks, users: np.ndarray, index: ByNorm, n: int) -> Ranked:
    """Top-N by dot product. A user whose vector holds NaN gets an empty list."""
    norms = np.linalg.norm(users, axis=1)
    return _ranked(_tiles, batch, n, users, norms, index.items, index.vectors, index.norms, index.places)


def of_scores(batch: Masks, candidates: np.ndarray, values: np.ndarray, n: int, least: float = -3e38) -> Ranked:
    """Top-N of [users, width] scores; `candidates` is [width] or [users, width] items.

    The item -1 is skipped, and so is a score that is NaN or below `least`.
    """
    return _ranked(
        _scan,
        batch,
        n,
        np.ascontiguousarray(np.atleast_2d(candidates), np.int32),
        np.ascontiguousarray(values, np.float32),
        batch.allowed,
        np.float32(least),
    )


def of_ragged(batch: Masks, indptr: np.ndarray, items: np.ndarray, values: np.ndarray, n: int) -> Ranked:
    """Top-N of each user's own candidates, in CSR form."""
    return _ranked(_scan_ragged, batch, n, indptr, items, values, batch.allowed)


def of_product(
    batch: Masks, left: Csr, right: Csr, n: int, boosts: np.ndarray | None = None, baseline: np.ndarray | None = None
) -> Ranked:
    """Top-N of the sparse product `left @ right`, times each item's boost and less its baseline, where above zero."""
    factors = batch.allowed * (np.float32(1) if boosts is None else boosts)
    return _ranked(_scan_product, batch, n, left, right, factors, 0 * factors if baseline is None else baseline)


def of_order(batch: Masks, order: np.ndarray, n: int) -> np.ndarray:
    """[users, n] items from one ranking for everyone; `order` holds the allowed items, the best first."""
    return _ranked(_walk, batch, n, order)[0]


def above_zero(ranked: Ranked) -> Ranked:
    """The lists without scores of 0 or less, for scorers where 0 means no evidence."""
    items, scores = ranked
    return np.where(scores > 0, items, -1), np.where(scores > 0, scores, np.float32(-np.inf))


@_inlined
def _dot(left: np.ndarray, row: int, right: np.ndarray, other: int) -> np.float32:
    total = np.float32(0)
    for k in range(left.shape[1]):
        total += left[row, k] * right[other, k]
    return total


def pair_dots(users: np.ndarray, rows: np.ndarray, vectors: np.ndarray, items: np.ndarray) -> np.ndarray:
    return pair_dots_of_each(users[None], rows, vectors, items)[0]


@kernel()
def pair_dots_of_each(users: np.ndarray, rows: np.ndarray, vectors: np.ndarray, items: np.ndarray) -> np.ndarray:
    """`pair_dots` for each of several [users, width] arrays, with each item's vector fetched once."""
    out = np.empty((len(users), len(rows)), np.float32)
    for at in range(len(rows)):
        for each in range(len(users)):
            out[each, at] = _dot(users[each], rows[at], vectors, items[at])
    return out


@_inlined
def _bits_at_least(values: np.ndarray, start: int, floor: float) -> np.uint32:
    """A bit for each of the 32 values from `start` that is at least `floor`. It compiles to vector instructions."""
    bits = np.uint32(0)
    for at in range(np.uint32(32)):
        bits = np.uint32(bits | (np.uint32(values[np.uint64(start) + at] >= floor) << at))
    return bits


@_inlined
def _count_at_least(values: np.ndarray, floor: float) -> np.int32:
    hits = np.int32(0)
    for at in range(len(values)):
        hits = np.int32(hits + np.int32(values[at] >= floor))
    return hits


@_inlined
def _threshold(values: np.ndarray, wanted: int, most: float) -> np.float32:
    """A threshold that about `wanted` of the values reach. `most` bounds their magnitude."""
    level, step = np.float32(0), np.float32(most)
    for _ in range(10):
        step *= np.float32(0.5)
        level += step if _count_at_least(values, level) > wanted else -step
    return level


@_inlined
def _mask_barred(values: np.ndarray, barred: np.ndarray, places: np.ndarray) -> None:
    """Set barred items to NaN. The first tile holds many of them, and this is cheaper than rejecting each later."""
    for item in barred:
        if 0 <= item < len(places) and places[item] >= 0:
            values[places[item]] = np.nan


@_inlined
def _filter_and_rescore(
    lists: np.ndarray, spans: np.ndarray, barred: np.ndarray, users: np.ndarray, live: np.ndarray, most: np.ndarray,
    rounding: float, block: np.ndarray, start: int, ids: np.ndarray, vectors: np.ndarray, places: np.ndarray,
    floors: np.ndarray,
) -> None:  # fmt: skip
    """BLAS scores only filter candidates. Their last bits depend on the tile's shape, so survivors are rescored."""
    n = lists.shape[1]
    for row in range(len(block)):
        user, values, slack = live[row], block[row], rounding * most[row]
        bar = np.float32(-np.inf)
        if start == 0:  # an empty list takes the tile's best first, so that few entries go in only to be pushed out
            _mask_barred(values, barred[spans[user, 0] : spans[user, 1]], places)
            bar = _threshold(values, n + n // 4 + 4, most[row])
        for _ in range(2 if start == 0 else 1):
            floor = max(bar, floors[user] - slack)
            for group in range(0, ITEM_TILE if _count_at_least(values, floor) else 0, 32):
                bits = _bits_at_least(values, group, floor)
                while bits:
                    at = group + np.int64(trailing_zeros(bits))
                    bits &= bits - 1
                    if values[at] >= floor and start + at < len(ids):
                        values[at], score = np.nan, _dot(users, user, vectors, start + at)
                        floors[user] = _offer(lists, user, ids[start + at], score, spans, barred)
                        floor = max(bar, floors[user] - slack)
            bar = np.float32(-np.inf)


@kernel()
def _tiles(
    lists: np.ndarray, spans: np.ndarray, barred: np.ndarray, users: np.ndarray, user_norms: np.ndarray,
    ids: np.ndarray, vectors: np.ndarray, norms: np.ndarray, places: np.ndarray,
) -> None:  # fmt: skip
    width = users.shape[1]
    rounding = np.float32(2.4e-7 * (width + 4))  # bounds a float32 dot product's error, relative to the norms
    packed, block = np.empty((USER_TILE, width), np.float32), np.empty((USER_TILE, ITEM_TILE), np.float32)
    floors, bounds = np.full(len(users), -np.inf, np.float32), np.empty(USER_TILE, np.float32)
    for first in range(0, len(users), USER_TILE):
        live = np.arange(first, min(first + USER_TILE, len(users)))
        n_live = len(live)
        for start in range(0, len(ids), ITEM_TILE):
            kept = 0
            for at in range(n_live):
                user = live[at]
                most = user_norms[user] * norms[start]
                if most * (1 + rounding) >= floors[user]:
                    if kept != at or start == 0:
                        live[kept] = user
                        for k in range(width):
                            packed[kept, k] = users[user, k]
                    bounds[kept] = most
                    kept += 1
            n_live = kept
            if n_live == 0:
                break
            np.dot(packed[:n_live], vectors[start : start + ITEM_TILE].T, block[:n_live])
            scores = block[:n_live]
            _filter_and_rescore(
                lists, spans, barred, users, live, bounds, rounding, scores, start, ids, vectors, places, floors
            )


@_inlined
def _scan(
    lists: np.ndarray,
    spans: np.ndarray,
    barred: np.ndarray,
    candidates: np.ndarray,
    values: np.ndarray,
    allowed: np.ndarray,
    least: float,
) -> None:
    for user in range(len(values)):
        items, scores, floor = candidates[min(user, len(candidates) - 1)], values[user], np.float32(least)
        for group in range(0, len(scores), 32):
            bits = (
                _bits_at_least(scores, group, floor)
                if group + 32 <= len(scores)
                else np.uint32(_LOW >> (group + 32 - len(scores)))
            )
            while bits:
                at = group + np.int64(trailing_zeros(bits))
                bits &= bits - 1
                if scores[at] >= floor and items[at] >= 0 and allowed[items[at]]:
                    floor = max(floor, _offer(lists, user, items[at], scores[at], spans, barred))


@_inlined
def _scan_ragged(
    lists: np.ndarray, spans: np.ndarray, barred: np.ndarray, indptr: np.ndarray, items: np.ndarray,
    values: np.ndarray, allowed: np.ndarray,
) -> None:  # fmt: skip
    for user in range(len(lists)):
        for at in range(indptr[user], indptr[user + 1]):
            if allowed[items[at]]:
                _offer(lists, user, items[at], values[at], spans, barred)


@kernel()
def _scan_product(
    lists: np.ndarray, spans: np.ndarray, barred: np.ndarray, left: Csr, right: Csr, factors: np.ndarray,
    baseline: np.ndarray,
) -> None:  # fmt: skip
    sums, touched = np.zeros(len(factors) + 32, np.float32), np.empty(len(factors) + 1, np.int32)
    for user in range(len(lists)):
        floor = np.float32(POSITIVE)
        if add_if_dense(left, user, right, sums):
            for item in range(len(factors)):
                sums[item] = sums[item] * factors[item] - baseline[item]
            for group in range(0, len(factors), 32):
                bits = _bits_at_least(sums, group, floor)
                while bits:
                    found = group + np.int64(trailing_zeros(bits))
                    bits &= bits - 1
                    floor = max(floor, _offer(lists, user, found, sums[found], spans, barred))
            sums[:] = 0
            continue
        for item in touched[: add_row_product(left, user, right, sums, touched)]:
            score, sums[item] = sums[item] * factors[item] - baseline[item], 0
            if score >= floor:
                floor = max(floor, _offer(lists, user, item, score, spans, barred))


@_inlined
def _walk(lists: np.ndarray, spans: np.ndarray, barred: np.ndarray, order: np.ndarray) -> None:
    for user in range(len(lists)):
        for rank in range(len(order)):
            if _offer(lists, user, order[rank], np.float32(-rank), spans, barred) > -np.inf:
                break


@kernel()
def ranks_among(best: np.ndarray, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each value, how many of its user's `best` scores (descending) beat it. All of them beat NaN."""
    out = np.empty(len(rows), np.float32)
    for at, row in enumerate(rows):
        low, high = 0, best.shape[1]
        if not values[at] >= best[row, high - 1] or (best[row, high - 1] == -np.inf and values[at] <= 0):
            low = high
        while low < high:
            middle = (low + high) >> 1
            if best[row, middle] > values[at]:
                low = middle + 1
            else:
                high = middle
        out[at] = low
    return out
