"""Filling lists from ranked candidates, under a genre cap and a diversity weight."""

import numpy as np

from recsys_spark.core.jit import kernel


@kernel(fastmath={"reassoc", "contract"})
def _note_likeness(vectors: np.ndarray, item: int, pool: np.ndarray, likeness: np.ndarray) -> None:
    """Add to each candidate's likeness its squared cosine with a listed item, so that each further twin costs more."""
    for at, candidate in enumerate(pool):
        cosine = np.float32(0)
        for k in range(vectors.shape[1]):
            cosine += vectors[item, k] * vectors[candidate, k]
        likeness[at] += cosine * cosine * (cosine > 0)


@kernel()
def extend_lists(
    items: np.ndarray, upto: np.ndarray, pool: np.ndarray, descending: np.ndarray, genre_indptr: np.ndarray,
    genres: np.ndarray, n_genres: int, cap: int, diversity: float, vectors: np.ndarray,
) -> np.ndarray:  # fmt: skip
    """Extend each list to its length `upto` from its `pool`, whose scores are `descending`. Returns each new entry's
    position in the pool, and -1 elsewhere.

    `diversity` penalises likeness to the list: by the items' unit `vectors` or, if there are none, by genres.
    """
    picks = np.full(items.shape, -1, np.int32)
    used, listed = np.zeros(n_genres, np.int32), np.zeros(len(genre_indptr), np.bool_)
    likeness = np.empty(pool.shape[1], np.float32)
    for row in range(len(items)):
        size = (pool[row] >= 0).sum()
        if size == 0:
            continue
        width, start, likeness[:] = max(descending[row, 0] - descending[row, size - 1], 1e-20), 0, 0
        for slot in range(upto[row]):
            if items[row, slot] < 0:
                best, best_utility = -1, -np.inf
                for candidate in range(start, size):
                    item = pool[row, candidate]
                    fits, overlap = not listed[item], 0.0
                    for entry in range(genre_indptr[item], genre_indptr[item + 1]):
                        fits &= used[genres[entry]] < cap
                        overlap += min(used[genres[entry]], 1) / (genre_indptr[item + 1] - genre_indptr[item])
                    overlap = likeness[candidate] if len(vectors) else overlap
                    relevance = (1 - diversity) * (descending[row, candidate] - descending[row, 0]) / width
                    utility = relevance - diversity * overlap
                    if fits and utility > best_utility:
                        best, best_utility = candidate, utility
                    if diversity == 0:
                        start = candidate + 1
                        if fits:
                            break
                if best < 0:
                    break
                items[row, slot], picks[row, slot] = pool[row, best], best
            listed[items[row, slot]] = True
            if len(vectors):
                _note_likeness(vectors, items[row, slot], pool[row, :size], likeness)
            for entry in range(genre_indptr[items[row, slot]], genre_indptr[items[row, slot] + 1]):
                used[genres[entry]] += 1
        used[:] = 0
        for item in items[row]:
            listed[item] = False
    return picks
