"""Filling lists from ranked candidates, under a genre cap and a diversity weight."""

import numpy as np

from recsys_spark.core.jit import kernel


@kernel()
def extend_lists(
    items: np.ndarray, scores: np.ndarray, rows: np.ndarray, upto: int, pool: np.ndarray, values: np.ndarray,
    genre_indptr: np.ndarray, genres: np.ndarray, n_genres: int, cap: int, diversity: float,
) -> np.ndarray:  # fmt: skip
    """Extend lists from their pools, the best first. With diversity, genres already listed count against an item."""
    added = np.zeros((len(rows), items.shape[1]), np.bool_)
    used, listed = np.zeros(n_genres, np.int32), np.zeros(len(genre_indptr), np.bool_)
    for at, row in enumerate(rows):
        size = (pool[at] >= 0).sum()
        if size == 0:
            continue
        width, start = max(values[at, 0] - values[at, size - 1], 1e-20), 0
        for place in range(upto):
            if items[row, place] < 0:
                best, best_worth = -1, -np.inf
                for candidate in range(start, size):
                    item = pool[at, candidate]
                    fits, overlap = not listed[item], 0.0
                    for entry in range(genre_indptr[item], genre_indptr[item + 1]):
                        fits &= used[genres[entry]] < cap
                        overlap += min(used[genres[entry]], 1) / (genre_indptr[item + 1] - genre_indptr[item])
                    worth = (1 - diversity) * (values[at, candidate] - values[at, 0]) / width - diversity * overlap
                    if fits and worth > best_worth:
                        best, best_worth = candidate, worth
                    if diversity == 0:
                        start = candidate + 1
                        if fits:
                            break
                if best < 0:
                    break
                items[row, place], scores[row, place], added[at, place] = pool[at, best], values[at, best], True
            listed[items[row, place]] = True
            for entry in range(genre_indptr[items[row, place]], genre_indptr[items[row, place] + 1]):
                used[genres[entry]] += 1
        used[:] = 0
        for item in items[row]:
            listed[item] = False
    return added
