"""The item-by-item Gram matrices that `ease` and `sequence` are solved from."""

import numpy as np

from recsys_spark.core.jit import kernel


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
        shuffled = np.argsort(draws[start:stop], kind="mergesort") + start
        out[start:stop] = shuffled[np.argsort(times[shuffled], kind="mergesort")]


@kernel()
def add_sequence_gram(indptr: np.ndarray, columns: np.ndarray, past: float, reach: int, out: np.ndarray) -> None:
    """Half of the sum of x x': add its transpose for the whole."""
    for user in range(len(indptr) - 1):
        start, stop = indptr[user], indptr[user + 1]
        for b in range(start, stop - 1):
            if columns[b] >= 0:
                sums, weight = out[columns[b]], (1 - past ** (2 * (stop - 1 - b))) / (1 - past * past)
                sums[columns[b]] += weight / 2
                for a in range(b - 1, max(start, b - reach) - 1, -1):
                    weight *= past
                    if columns[a] >= 0:
                        sums[columns[a]] += weight


@kernel()
def weights_by_lag(past: float, reach: int, ahead: int) -> np.ndarray:
    """What an event adds to the sum of y x' with the event so many places before it."""
    by_lag = np.zeros(reach + 1)
    for lag in range(1, reach + 1):
        by_lag[lag] = past * by_lag[lag - 1] + (FUTURE ** (lag - 1) if lag <= ahead else 0)
    return by_lag


@kernel()
def add_sequence_cross(
    indptr: np.ndarray, columns: np.ndarray, liking: np.ndarray, past: float, reach: int, ahead: int, out: np.ndarray
) -> None:
    """The sum of y x'."""
    by_lag = weights_by_lag(past, reach, ahead)
    for user in range(len(indptr) - 1):
        start = indptr[user]
        for c in range(start + 1, indptr[user + 1]):
            if columns[c] >= 0 and liking[c] > 0:
                sums = out[columns[c]]
                for a in range(max(start, c - reach), c):
                    if columns[a] >= 0:
                        sums[columns[a]] += liking[c] * by_lag[c - a]
