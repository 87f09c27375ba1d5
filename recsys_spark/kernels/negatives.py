"""Drawing items that a user has not seen."""

import numpy as np

from recsys_spark.core.jit import kernel


@kernel()
def unseen(indptr: np.ndarray, seen: np.ndarray, users: np.ndarray, n_items: int, draws: np.ndarray) -> np.ndarray:
    """Turn [len(users), k] uniform draws into unseen items, all equally likely; -1 for a user who has seen all.

    The r-th unseen item is found by bisection, so a user who has seen nearly everything takes no longer.
    """
    out = np.full(draws.shape, -1, np.int32)
    for at, user in enumerate(users):
        start, stop = indptr[user], indptr[user + 1]
        for k in range(draws.shape[1] if stop - start < n_items else 0):
            rank, low, high = int(draws[at, k] * (n_items - (stop - start))), start, stop
            while low < high:
                middle = (low + high) >> 1
                if seen[middle] - (middle - start) <= rank:
                    low = middle + 1
                else:
                    high = middle
            out[at, k] = rank + low - start
    return out
