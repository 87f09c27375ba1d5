"""Scoring boosted trees with bit masks. `scoring/trees.py` describes the arrays."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from recsys_spark.core.jit import kernel

_BLOCK = 256


@kernel()
def predict_trees(
    columns: np.ndarray, starts: np.ndarray, features: np.ndarray, thresholds: np.ndarray, survivors: np.ndarray,
    leaves: np.ndarray,
) -> np.ndarray:  # fmt: skip
    out = np.zeros(columns.shape[1], np.float32)
    possible = np.empty(_BLOCK, np.uint32)
    for first in range(0, len(out), _BLOCK):
        sums = out[first : first + _BLOCK]
        for tree in range(len(leaves)):
            possible[:] = 0xFFFFFFFF
            for test in range(starts[tree], starts[tree + 1]):
                values, limit, mask = columns[features[test], first : first + _BLOCK], thresholds[test], survivors[test]
                for at in range(len(values)):
                    possible[at] &= mask if values[at] > limit else np.uint32(0xFFFFFFFF)
            for at in range(len(sums)):
                sums[at] += leaves[tree][np.uint32(trailing_zeros(possible[at]))]
    return out
