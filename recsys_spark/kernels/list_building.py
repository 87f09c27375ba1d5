"""Filling lists from ranked candidates, under a genre cap and a diversity weight."""

import numpy as np

from recsys_spark.core.jit import kernel


@kernel()
def extend_lists(
    items: np.ndarray, scores: np.ndarray, rows: np.ndarray, upto: int, pool: np.ndarray, values: np.ndarray,
    genre_indptr: np.ndarray, genres: np.ndarray, n_genres: int, cap: int, diversity: float,
) -> np.ndarray:  # fmt: skip
    """Extend each list from its candidate `pool`, best first. `diversity` penalises genres already in the list."""
    added = np.zeros((len(rows), items.shape[1]), np.bool_)
    used, listed = np.zeros(n_genres, np.int32), np.zeros(len(genre_indptr), np.bool_)
    for at, row in enumerate(rows):
        size = (pool[at] >= 0).sum()
        if size == 0:
            continue
        width, start = max(values[at, 0] - values[at, size - 1], 1e-20), 0
        for slot in range(upto):
            if items[row, slot] < 0:
                best, best_utility = -1, -np.inf
                for candidate in range(start, size):
                    item = pool[at, candidate]
                    fits, overlap = not listed[item], 0.0
                    for entry in range(genre_indptr[item], genre_indptr[item + 1]):
                        fits &= used[genres[entry]] < cap
                        overlap += min(used[genres[entry]], 1) / (genre_indptr[item + 1] - genre_indptr[item])
                    utility = (1 - diversity) * (values[at, candidate] - values[at, 0]) / width - diversity * overlap
                    if fits and utility > best_utility:
                        best, best_utility = candidate, utility
                    if diversity == 0:
                        start = candidate + 1
                        if fits:
                            break
                if best < 0:
                    break
                items[row, slot], scores[row, slot], added[at, slot] = pool[at, best], values[at, best], True
            listed[items[row, slot]] = True
            for entry in range(genre_indptr[items[row, slot]], genre_indptr[items[row, slot] + 1]):
                used[genres[entry]] += 1
        used[:] = 0
        for item in items[row]:
            listed[item] = False
    return added
