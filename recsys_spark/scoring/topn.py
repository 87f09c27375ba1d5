"""Exact top-N. Every kernel here fills lists through `_offer`, so masking and ties are decided in one place.

A list is a heap with its worst entry on top. Of equal scores the lower item index wins.
"""

from dataclasses import dataclass

import numpy as np
from numba import njit

from recsys_spark.scoring.scorer import Batch, Ranked

USER_TILE = 512
ITEM_TILE = 512


@njit(inline="always")
def _worse(score: float, item: int, other_score: float, other_item: int) -> bool:
    return score < other_score or (score == other_score and item > other_item)


@njit(cache=True, nogil=True)
def _sift(items: np.ndarray, scores: np.ndarray, user: int, size: int, item: int, score: float) -> None:
    """Put an entry in place of the heap's top."""
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size and _worse(
            scores[user, child + 1], items[user, child + 1], scores[user, child], items[user, child]
        ):
            child += 1
        if not _worse(scores[user, child], items[user, child], score, item):
            break
        items[user, at], scores[user, at] = items[user, child], scores[user, child]
        at = child
    items[user, at], scores[user, at] = item, score


@njit(inline="always")
def _offer(items: np.ndarray, scores: np.ndarray, user: int, item: int, score: float, barred: tuple) -> None:
    if _worse(scores[user, 0], items[user, 0], score, item):  # never true of NaN
        low, high = barred[0][user], barred[0][user + 1]
        stop = high
        while low < high:
            middle = (low + high) >> 1
            if barred[1][middle] < item:
                low = middle + 1
            else:
                high = middle
        if low == stop or barred[1][low] != item:
            _sift(items, scores, user, items.shape[1], item, score)


@njit(cache=True, nogil=True)
def _best_first(items: np.ndarray, scores: np.ndarray) -> None:
    for user in range(len(items)):
        for size in range(items.shape[1] - 1, 0, -1):
            item, score = items[user, size], scores[user, size]
            items[user, size], scores[user, size] = items[user, 0], scores[user, 0]
            _sift(items, scores, user, size, item, score)


def _ranked(kernel, batch: Batch, n: int, *args: object) -> Ranked:  # type: ignore[no-untyped-def]
    items, scores = np.full((len(batch), n), -1, np.int32), np.full((len(batch), n), -np.inf, np.float32)
    kernel(items, scores, batch.barred, *args)
    _best_first(items, scores)
    return items, scores


@dataclass(frozen=True)
class ByNorm:
    """Candidate items in falling order of norm, which is what lets a user stop early."""

    items: np.ndarray
    vectors: np.ndarray
    norms: np.ndarray

    @classmethod
    def of(cls, vectors: np.ndarray, candidates: np.ndarray) -> "ByNorm":
        items = np.flatnonzero(candidates).astype(np.int32)
        norms = np.linalg.norm(vectors[items], axis=1)
        order = np.argsort(-norms, kind="stable")
        return cls(items[order], np.ascontiguousarray(vectors[items[order]], np.float32), norms[order])


def of_vectors(batch: Batch, users: np.ndarray, index: ByNorm, n: int) -> Ranked:
    """By dot product. A user whose vector holds NaN gets nothing."""
    norms = np.linalg.norm(users, axis=1)
    return _ranked(_tiles, batch, n, users, norms, index.items, index.vectors, index.norms)


def of_scores(batch: Batch, candidates: np.ndarray, values: np.ndarray, n: int) -> Ranked:
    """From [users, width] scores; `candidates` is [width] or [users, width] items. NaN and -1 are passed over."""
    return _ranked(_scan, batch, n, np.atleast_2d(candidates).astype(np.int32, copy=False), values, batch.allowed)


def of_order(batch: Batch, order: np.ndarray, values: np.ndarray, n: int) -> Ranked:
    """From one score an item; `order` holds the allowed items, the best first."""
    return _ranked(_walk, batch, n, order, values)


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _dot(left: np.ndarray, row: int, right: np.ndarray, other: int) -> float:
    total = np.float32(0)
    for k in range(left.shape[1]):
        total += left[row, k] * right[other, k]
    return total


@njit(cache=True, nogil=True)
def pair_dots(users: np.ndarray, rows: np.ndarray, vectors: np.ndarray, items: np.ndarray) -> np.ndarray:
    out = np.empty(len(rows), np.float32)
    for at in range(len(rows)):
        out[at] = _dot(users, rows[at], vectors, items[at])
    return out


@njit(inline="always")
def _count_from(block: np.ndarray, row: int, start: int, stop: int, floor: float) -> int:
    """A loop with no branch, which compiles to vector instructions."""
    hits = np.int32(0)
    for at in range(np.uint64(start), np.uint64(stop)):
        hits = np.int32(hits + np.int32(block[row, at] >= floor))
    return hits


@njit(cache=True, nogil=True)
def _tiles(
    items: np.ndarray,
    scores: np.ndarray,
    barred: tuple,
    users: np.ndarray,
    user_norms: np.ndarray,
    ids: np.ndarray,
    vectors: np.ndarray,
    norms: np.ndarray,
) -> None:
    width = users.shape[1]
    rounding = np.float32(2.4e-7 * (width + 4))  # bounds a float32 dot product's error, relative to the norms
    packed, buffer = np.empty((USER_TILE, width), np.float32), np.empty(USER_TILE * ITEM_TILE, np.float32)
    for first in range(0, len(users), USER_TILE):
        live = np.arange(first, min(first + USER_TILE, len(users)))
        n_live = len(live)
        for start in range(0, len(ids), ITEM_TILE):
            kept = 0
            for at in range(n_live):
                user = live[at]
                if user_norms[user] * norms[start] * (1 + rounding) >= scores[user, 0]:
                    if kept != at or start == 0:
                        live[kept] = user
                        for k in range(width):
                            packed[kept, k] = users[user, k]
                    kept += 1
            n_live = kept
            if n_live == 0:
                break
            size = min(ITEM_TILE, len(ids) - start)
            block = buffer[: n_live * size].reshape(n_live, size)
            np.dot(packed[:n_live], vectors[start : start + size].T, block)
            for row in range(n_live):
                user = live[row]
                # BLAS only sieves. Its last bits depend on the tile's shape, so what passes is scored again.
                slack = np.float32(rounding * user_norms[user] * norms[start])
                floor = scores[user, 0] - slack
                if _count_from(block, row, 0, size, floor) == 0:
                    continue
                for group in range(0, size, 64):
                    stop = min(group + 64, size)
                    if _count_from(block, row, group, stop, floor):
                        for at in range(group, stop):
                            if block[row, at] >= floor:
                                exact = _dot(users, user, vectors, start + at)
                                _offer(items, scores, user, ids[start + at], exact, barred)
                                floor = scores[user, 0] - slack


@njit(cache=True, nogil=True)
def _scan(
    items: np.ndarray,
    scores: np.ndarray,
    barred: tuple,
    candidates: np.ndarray,
    values: np.ndarray,
    allowed: np.ndarray,
) -> None:
    for user in range(len(values)):
        row = min(user, len(candidates) - 1)
        for at in range(values.shape[1]):
            if values[user, at] >= scores[user, 0]:
                item = candidates[row, at]
                if item >= 0 and allowed[item]:
                    _offer(items, scores, user, item, values[user, at], barred)


@njit(cache=True, nogil=True)
def _walk(items: np.ndarray, scores: np.ndarray, barred: tuple, order: np.ndarray, values: np.ndarray) -> None:
    for user in range(len(items)):
        for item in order:
            if items[user, 0] >= 0:
                break
            _offer(items, scores, user, item, values[item], barred)


@njit(cache=True, nogil=True)
def ranks_among(best: np.ndarray, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    """How many of a user's `best` scores, which fall, beat each value. All do, if it is NaN."""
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
