"""Sparse products between users' interactions and item-to-item weights."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from recsys_spark.core.interactions import offsets
from recsys_spark.core.jit import kernel
from recsys_spark.core.threads import thread_map
from recsys_spark.kernels.prefetch import prefetch

Csr = tuple[np.ndarray, np.ndarray, np.ndarray]  # int64 offsets, int32 columns and float32 values
_STRIP = 48  # columns of a dense matrix at a time, so that the rows of popular items stay in the cache


def csr(matrix: sparse.spmatrix) -> Csr:
    matrix = matrix.tocsr()
    indices, values = matrix.indices.astype(np.int32, copy=False), matrix.data.astype(np.float32, copy=False)
    return matrix.indptr.astype(np.int64), indices, values


def as_matrix(rows: Csr, n_columns: int) -> sparse.csr_matrix:
    return sparse.csr_matrix(rows[::-1], (len(rows[0]) - 1, n_columns))


@kernel(_nrt=False, forceinline=True)
def add_row_product(left: Csr, row: int, right: Csr, sums: np.ndarray, touched: np.ndarray) -> int:
    """Add one row of `left @ right` to zeroed `sums`. Its columns go to `touched`, and their number is returned."""
    indptr, columns, values = right
    count = np.uint64(0)
    for entry in range(left[0][row], left[0][row + 1]):
        middle, share = left[1][entry], left[2][entry]
        for at in range(np.uint64(indptr[middle]), np.uint64(indptr[middle + 1])):
            column = np.uint32(columns[at])
            before = sums[column]
            after = before + share * values[at]
            touched[count] = column
            count += np.uint64(before == 0)
            sums[column] = after if after != 0 else np.float32(1e-37)  # zero means untouched
    return int(count)


@kernel(_nrt=False, forceinline=True)
def add_if_dense(left: Csr, row: int, right: Csr, sums: np.ndarray) -> bool:
    """`add_row_product` with no record of its columns, if it has so many terms that a pass over `sums` costs less."""
    (indptr, columns, values), terms, stop = right, 0, left[0][row + 1]
    for middle in left[1][left[0][row] : stop]:
        terms += indptr[middle + 1] - indptr[middle]
    if terms * 10 < len(sums):
        return False
    for entry in range(left[0][row], stop):
        middle, share, following = left[1][entry], left[2][entry], indptr[left[1][min(entry + 1, stop - 1)]]
        for ahead in range(following, following + 64, 16):
            prefetch(columns, ahead)
            prefetch(values, ahead)
        for at in range(np.uint64(indptr[middle]), np.uint64(indptr[middle + 1])):
            sums[np.uint32(columns[at])] += share * values[at]
    return True


@kernel(_nrt=False, forceinline=True)
def _replace_row_product(left: Csr, row: int, right: Csr, sums: np.ndarray, touched: np.ndarray, count: int) -> int:
    """`add_row_product`, after clearing the `count` columns that the row before touched; -1 stands for all."""
    for at in range(count):
        sums[touched[at]] = 0
    for at in range(len(sums) if count < 0 else 0):
        sums[at] = 0
    return -1 if add_if_dense(left, row, right, sums) else add_row_product(left, row, right, sums, touched)


@kernel()
def product_at(left: Csr, right: Csr, n_columns: int, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Some entries of `left @ right`. It is quickest when the entries of a row are together."""
    sums, touched = np.zeros(n_columns, np.float32), np.empty(n_columns + 1, np.int32)
    out, count = np.empty(len(rows), np.float32), 0
    for at, row in enumerate(rows):
        if at == 0 or row != rows[at - 1]:
            count = _replace_row_product(left, row, right, sums, touched, count)
        out[at] = sums[columns[at]]
    return out


@kernel()
def _strongest_of_rows(
    first: int, last: int, left: Csr, right: Csr, importance: np.ndarray, kept: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    sums, touched = np.zeros(len(importance), np.float32), np.empty(len(importance) + 1, np.int32)
    counts, sizes = np.zeros(last - first, np.int64), np.empty(len(importance), np.float32)
    columns, values = np.empty((last - first) * kept, np.int32), np.empty((last - first) * kept, np.float32)
    filled = 0
    for row in range(first, last):
        count, start, floor, ties = add_row_product(left, row, right, sums, touched), filled, np.float32(0), 0
        for at in range(count):
            sizes[at] = abs(sums[touched[at]]) * importance[touched[at]]
        if count > kept:
            floor = np.partition(sizes[:count], count - kept)[count - kept]
            ties = kept - (sizes[:count] > floor).sum() if floor > 0 else 0
        for at in range(count):
            if sizes[at] > floor or (sizes[at] == floor and ties > 0):
                ties -= sizes[at] == floor
                columns[filled], values[filled] = touched[at], sums[touched[at]]
                filled += 1
            sums[touched[at]] = 0
        counts[row - first] = filled - start
    return counts, columns[:filled].copy(), values[:filled].copy()


def pruned_product(
    left: sparse.spmatrix, right: sparse.spmatrix, kept: int, importance: np.ndarray | None = None
) -> sparse.csr_matrix:
    """`left @ right` with each row's `kept` largest magnitudes, after weighing the columns by `importance`.

    The whole product is never held.
    """
    (n_rows, _), (_, n_columns) = left.shape, right.shape
    sides, weights = (csr(left), csr(right)), np.ones(n_columns) if importance is None else importance
    args, step = (*sides, weights.astype(np.float32), min(kept, n_columns)), max(512, n_rows // 256)
    starts = range(0, max(n_rows, 1), step)
    parts = thread_map(lambda first: _strongest_of_rows(first, min(first + step, n_rows), *args), starts)
    counts, columns, values = (np.concatenate(each) for each in zip(*parts, strict=True))
    return sparse.csr_matrix((values, columns, offsets(counts)), (n_rows, n_columns))


def pruned(matrix: sparse.spmatrix, kept: int, importance: np.ndarray | None = None) -> sparse.csr_matrix:
    """The same, of one matrix."""
    return pruned_product(sparse.identity(matrix.shape[0]), matrix, kept, importance)


def gram_product(matrix: Csr, dense: np.ndarray) -> np.ndarray:
    """`matrix.T @ matrix @ dense`, with nothing held for each row of `matrix`."""
    out = np.empty(dense.shape, np.float32)

    def some(start: int) -> None:
        own = dense[:, start : start + _STRIP]
        strip, sums = np.zeros((2, len(dense), _STRIP), np.float32)
        strip[:, : own.shape[1]] = own
        _add_gram_product(matrix, strip, sums)
        out[:, start : start + _STRIP] = sums[:, : own.shape[1]]

    thread_map(some, range(0, dense.shape[1], _STRIP))
    return out


@kernel(fastmath={"reassoc", "contract"})
def _add_gram_product(matrix: Csr, strip: np.ndarray, out: np.ndarray) -> None:
    (indptr, columns, values), projected = matrix, np.empty(_STRIP, np.float32)
    last = len(columns) - 1
    for row in range(len(indptr) - 1):
        start, stop = indptr[row], indptr[row + 1]
        projected[:] = 0
        for at in range(start, stop, 4):  # four entries at a time; those past the row's end get a weight of 0
            for ahead in range(at + 8, at + 12):
                for k in range(0, _STRIP, 16):
                    prefetch(strip, np.int64(columns[min(ahead, last)]) * _STRIP + k)
                    prefetch(out, np.int64(columns[min(ahead, last)]) * _STRIP + k)
            a, b, c, d = at, min(at + 1, stop - 1), min(at + 2, stop - 1), min(at + 3, stop - 1)
            i, j, m, n = np.uint32(columns[a]), np.uint32(columns[b]), np.uint32(columns[c]), np.uint32(columns[d])
            u, v, w, x = (
                values[a],
                values[b] * np.float32(b > a),
                values[c] * np.float32(c > b),
                values[d] * np.float32(d > c),
            )
            for k in range(_STRIP):
                projected[k] += u * strip[i, k] + v * strip[j, k] + w * strip[m, k] + x * strip[n, k]
        for at in range(np.uint64(start), np.uint64(stop)):
            column, value = np.uint32(columns[at]), values[at]
            for k in range(_STRIP):
                out[column, k] += value * projected[k]


def largest_of_rows(
    dense: Callable[[slice], np.ndarray], n_rows: int, kept: int, kind: type = np.int32
) -> tuple[np.ndarray, np.ndarray]:
    """[rows, kept] ascending columns, and values, of each row's largest magnitudes. `dense` gives some of the rows."""
    columns: np.ndarray = np.empty((n_rows, kept), kind)
    values = np.empty((n_rows, kept), np.float32)

    def choose(start: int) -> None:
        rows = slice(start, start + 64)
        some = np.ascontiguousarray(dense(rows), np.float32)
        _keep_largest(some, columns[rows])
        values[rows] = np.take_along_axis(some, columns[rows], axis=1)

    thread_map(choose, range(0, n_rows if kept else 0, 64))
    return columns, values


@kernel()
def _keep_largest(dense: np.ndarray, targets: np.ndarray) -> None:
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
def largest_weight_terms(left: Csr, right: Csr, n_columns: int, wanted: np.ndarray) -> np.ndarray:
    """For [rows, n] columns of `left @ right`, the entry of `left` whose term adds most to each, or -1."""
    (indptr, sources, strength), (starts, targets, weights) = left, right
    out = np.full(wanted.shape, -1, np.int64)
    best, slot_of = np.zeros(wanted.shape, np.float32), np.full(n_columns, -1, np.int32)
    for user in range(len(wanted)):
        if wanted[user].max() < 0:
            continue
        for slot, target in enumerate(wanted[user]):
            if target >= 0:
                slot_of[target] = slot
        for at in range(indptr[user], indptr[user + 1]):
            if sources[at] >= 0 and strength[at] > 1e-4:
                to = targets[starts[sources[at]] : starts[sources[at] + 1]]
                by = weights[starts[sources[at]] : starts[sources[at] + 1]]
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


@kernel()
def profile_dots(
    history: Csr, inputs: Csr, outputs: Csr, width: int, rows: np.ndarray, items: np.ndarray
) -> np.ndarray:
    """Some entries of `history @ inputs @ outputs.T`. It is quickest when the entries of a row are together."""
    sums, touched = np.zeros(width, np.float32), np.empty(width + 1, np.int32)
    out, count = np.zeros(len(rows), np.float32), 0
    for at, row in enumerate(rows):
        if at == 0 or row != rows[at - 1]:
            count = _replace_row_product(history, row, inputs, sums, touched, count)
        for entry in range(outputs[0][items[at]], outputs[0][items[at] + 1]):
            out[at] += sums[outputs[1][entry]] * outputs[2][entry]
    return out


@kernel()
def largest_profile_terms(history: Csr, inputs: Csr, outputs: Csr, width: int, wanted: np.ndarray) -> np.ndarray:
    """For [rows, n] columns of the same product, the column of `history` whose term adds most to each, or -1."""
    out, dense = np.full(wanted.shape, -1, np.int32), np.zeros(width, np.float32)
    for row in range(len(wanted)):
        for slot, item in enumerate(wanted[row]):
            if item >= 0:
                own, best = slice(outputs[0][item], outputs[0][item + 1]), np.float32(0)
                dense[outputs[1][own]] = outputs[2][own]
                for at in range(history[0][row], history[0][row + 1]):
                    source, term = history[1][at], np.float32(0)
                    for entry in range(inputs[0][source], inputs[0][source + 1]):
                        term += inputs[2][entry] * dense[inputs[1][entry]]
                    if term * history[2][at] > best:
                        best, out[row, slot] = term * history[2][at], source
                dense[outputs[1][own]] = 0
    return out
