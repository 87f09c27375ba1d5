"""The item-by-item Gram matrices that `ease` and `sequence` are solved from."""

import numpy as np

from recsys_spark.core.jit import kernel
from recsys_spark.kernels.prefetch import prefetch


@kernel()
def lower_gram(
    first: int, last: int, item_indptr: np.ndarray, users: np.ndarray, by_item: np.ndarray, indptr: np.ndarray,
    columns: np.ndarray, strength: np.ndarray, position: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    for item in range(first, last):
        own = position[item]
        for entry in range(item_indptr[item], item_indptr[item + 1]):
            sums, weight, at = out[own], by_item[entry], np.uint64(indptr[users[entry]])
            while weight != 0:  # a user's items are ascending and include this one, so the loop ends
                sums[np.uint32(columns[at])] += weight * strength[at]
                if columns[at] == own:
                    break
                at += np.uint64(1)


@kernel()
def weights_from_inverse(matrix: np.ndarray) -> None:
    """Turn the lower triangle of the inverse P into weights -P[i, j] / P[j, j], in place, in cache-sized blocks."""
    size, scale = len(matrix), np.float32(-1) / np.diag(matrix)
    for top in range(0, size, 64):
        for left in range(0, top + 1, 64):
            for i in range(top, min(top + 64, size)):
                for j in range(left, min(left + 64, i)):
                    matrix[i, j], matrix[j, i] = matrix[i, j] * scale[j], matrix[i, j] * scale[i]
    np.fill_diagonal(matrix, 0)


FUTURE = 0.85


@kernel()
def in_time_order(
    first: int, last: int, indptr: np.ndarray, times: np.ndarray, draws: np.ndarray, out: np.ndarray
) -> None:
    for user in range(first, last):
        start, stop = indptr[user], indptr[user + 1]
        order = np.argsort(times[start:stop]) + start
        begin = 0
        for at in range(1, len(order) + 1):  # equal times are put in the order of their draws
            if at == len(order) or times[order[at]] != times[order[begin]]:
                if at - begin > 1:
                    tied = np.sort(order[begin:at])
                    order[begin:at] = tied[np.argsort(draws[tied], kind="mergesort")]
                begin = at
        out[start:stop] = order


@kernel()
def weights_by_lag(past: float, reach: int, ahead: int) -> np.ndarray:
    """What an event adds to the sum of y x' with the event so many places before it."""
    by_lag = np.zeros(reach + 1)
    for lag in range(1, reach + 1):
        by_lag[lag] = past * by_lag[lag - 1] + (FUTURE ** (lag - 1) if lag <= ahead else 0)
    return by_lag


@kernel()
def events_by_item(indptr: np.ndarray, columns: np.ndarray, liking: np.ndarray, size: int) -> tuple[np.ndarray, ...]:
    """The first five arrays of `sequence_sums`, by a counting sort. The spare column, `size`, is left out."""
    ends = np.zeros(size + 2, np.int64)
    for column in columns:
        ends[column + 1] += 1
    starts = np.cumsum(ends)[: size + 1]
    filled, count = starts.copy(), starts[size]
    events, liked = np.empty(count, np.int64), np.empty(count, np.float32)
    before, left = np.empty(count, np.int32), np.empty(count, np.int32)
    for user in range(len(indptr) - 1):
        for at in range(indptr[user], indptr[user + 1]):
            if columns[at] < size:
                entry = filled[columns[at]]
                filled[columns[at]] += 1
                events[entry], liked[entry] = at, liking[at]
                before[entry], left[entry] = at - indptr[user], indptr[user + 1] - 1 - at
    return starts, events, before, left, liked


@kernel()
def sequence_sums(
    first: int, last: int, item_indptr: np.ndarray, events: np.ndarray, before: np.ndarray, left: np.ndarray,
    liking: np.ndarray, columns: np.ndarray, by_lag: np.ndarray, past: float, gram: np.ndarray, cross: np.ndarray,
) -> None:  # fmt: skip
    """Half of the sum of x x' (add its transpose for the whole), and the sum of y x'. One row at a time is written.

    `columns` holds everyone's items in order, with the spare last column for those outside the head. For each item,
    `events` are its places there, with how many of the user's events come `before` and are `left` after each.
    `by_lag` is [2, lags]: the weight of an earlier event in each sum.
    """
    both = np.empty((gram.shape[1] + 1, 2), np.float32)
    for row in range(first, last):
        both[:] = 0
        for entry in range(item_indptr[row], item_indptr[row + 1]):
            ahead = np.int64(events[min(entry + 4, len(events) - 1)])
            prefetch(columns, ahead)
            prefetch(columns, max(ahead - 32, 0))
            weight = np.float32((1 - past ** (2.0 * left[entry])) / (1 - past * past))
            at, liked = np.uint64(events[entry]), max(liking[entry], np.float32(0))
            both[row, 0] += weight / 2
            for lag in range(np.uint64(1), np.uint64(min(before[entry] + 1, by_lag.shape[1]))):
                column = columns[at - lag]
                both[column, 0] += weight * by_lag[0, lag]
                both[column, 1] += liked * by_lag[1, lag]
        gram[row], cross[row] = both[:-1, 0], both[:-1, 1]
