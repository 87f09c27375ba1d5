"""Sparse products between users' interactions and item-to-item weights."""

import numpy as np

from recsys_spark.core.jit import kernel


@kernel()
def keep_largest(dense: np.ndarray, targets: np.ndarray) -> None:
    """Fill `targets` with the columns of each row's largest magnitudes.

    Non-negative floats sort like their bit patterns, so two histograms over the bits find the threshold.
    """
    kept = targets.shape[1]
    counts = np.empty(4096, np.int32)
    for row in range(len(dense)):
        bits = np.abs(dense[row]).view(np.uint32)
        cut, room = 0, kept
        for shift in (19, 7):
            counts[:] = 0
            for each in bits:
                if each >> (shift + 12) == cut:
                    counts[(each >> shift) & 4095] += 1
            level = 4095
            while counts[level] < room:
                room -= counts[level]
                level -= 1
            cut = (cut << 12) | level
        filled = 0
        for column in range(len(bits)):
            level = bits[column] >> 7
            if level > cut or (level == cut and room > 0):
                room -= level == cut
                targets[row, filled] = column
                filled += 1


@kernel()
def weighted_sums(
    indptr: np.ndarray, sources: np.ndarray, strength: np.ndarray, targets: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    out = np.zeros((len(indptr) - 1, len(targets)), np.float32)
    for user in range(len(out)):
        sums = out[user]
        for at in range(indptr[user], indptr[user + 1]):
            if sources[at] >= 0 and strength[at] > 1e-4:
                to, by, share = targets[sources[at]], weights[sources[at]], strength[at]
                for k in range(len(to)):
                    sums[to[k]] += share * by[k]
    return out


@kernel()
def largest_weight_terms(
    indptr: np.ndarray, sources: np.ndarray, strength: np.ndarray, targets: np.ndarray, weights: np.ndarray,
    wanted: np.ndarray,
) -> np.ndarray:  # fmt: skip
    out = np.full(wanted.shape, -1, np.int64)
    best, slot_of = np.zeros(wanted.shape, np.float32), np.full(len(targets), -1, np.int32)
    for user in range(len(wanted)):
        if wanted[user].max() < 0:
            continue
        for slot, target in enumerate(wanted[user]):
            if target >= 0:
                slot_of[target] = slot
        for at in range(indptr[user], indptr[user + 1]):
            if sources[at] >= 0 and strength[at] > 1e-4:
                to, by = targets[sources[at]], weights[sources[at]]
                for k in range(len(to)):
                    slot = slot_of[to[k]]
                    if slot >= 0 and strength[at] * by[k] > best[user, slot]:
                        best[user, slot], out[user, slot] = strength[at] * by[k], at
        for target in wanted[user]:
            slot_of[target] = -1
    return out


@kernel(fastmath={"reassoc", "contract"})
def largest_vector_terms(
    indptr: np.ndarray,
    history: np.ndarray,
    shares: np.ndarray,
    basis: np.ndarray,
    vectors: np.ndarray,
    items: np.ndarray,
) -> np.ndarray:
    out = np.full(items.shape, -1, np.int32)
    best = np.empty(items.shape[1], np.float32)
    for user in range(len(items)):
        best[:] = 0
        for at in range(indptr[user], indptr[user + 1]):
            seen = np.uint32(history[at])
            for slot in range(items.shape[1]):
                if items[user, slot] >= 0:
                    item, term = np.uint32(items[user, slot]), np.float32(0)
                    for k in range(basis.shape[1]):
                        term += basis[seen, k] * vectors[item, k]
                    if term * shares[at] > best[slot]:
                        best[slot], out[user, slot] = term * shares[at], seen
    return out
