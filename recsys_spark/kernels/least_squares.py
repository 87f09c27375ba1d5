"""One ridge regression for each row of a sparse matrix: how factor models are fitted, and users folded in.

Row r solves (diag(prior + extra[r]) + sum_j w_j x_j x_j') u = sum_j b_j x_j over its entries j.
"""

from collections.abc import Callable

import numpy as np

from recsys_spark.core.jit import kernel
from recsys_spark.core.threads import over_rows
from recsys_spark.kernels.prefetch import prefetch

FAST = {"reassoc", "contract", "arcp"}
EXACT_STEPS = 12  # from a cold start; the residual is then too small to change a list


def solve(
    rows: tuple[np.ndarray, np.ndarray],
    w: np.ndarray,
    b: np.ndarray,
    x: np.ndarray,
    prior: np.ndarray,
    extra: np.ndarray,
    out: np.ndarray,
    steps: int,
    spread: np.ndarray,
    reach: float = 1.0,
) -> np.ndarray:
    """Improve `out` by conjugate-gradient steps, then scale the change by `reach` (over-relaxation).

    `spread`, the mean square of each column of x, sets the diagonal preconditioner.
    """
    floats = (np.ascontiguousarray(each, np.float32) for each in (w, b, x, prior, extra, spread))
    over_rows(_conjugate_gradients, rows[0], rows[1], *floats, out, steps, np.float32(reach), _unrolled(x))
    return out


def solve_by_products(
    start: np.ndarray, products: Callable[[np.ndarray], np.ndarray], weights: np.ndarray, prior: np.ndarray,
    extra: np.ndarray, out: np.ndarray, steps: int, spread: np.ndarray, reach: float,
) -> None:  # fmt: skip
    """The steps of `solve`, for all rows at once, where their entries can be reached only through sums.

    For each row, `start` is sum_j (b_j - w_j x_j.out) x_j, `products(v)` is -sum_j w_j (x_j.v) x_j, and `weights` is
    sum_j w_j.
    """
    diagonal = np.add(prior, extra[:, None], dtype=np.float32)
    scale = 1 / (diagonal + np.multiply(weights[:, None], spread, dtype=np.float32) + np.float32(1e-12))
    u = out.copy()
    residual = start - diagonal * u
    direction = scale * residual
    size = np.einsum("ij,ij->i", direction, residual)
    enough = size * np.float32(1e-7) + np.float32(1e-24)
    for _ in range(steps):
        image, before = products(direction) - diagonal * direction, size
        step = np.where(size > enough, size / (np.float32(1e-30) - np.einsum("ij,ij->i", direction, image)), 0)
        u += step[:, None] * direction
        residual += step[:, None] * image
        size = np.einsum("ij,ij,ij->i", scale, residual, residual)
        direction = scale * residual + (size / np.maximum(before, np.float32(1e-30)))[:, None] * direction
    out[:] = u + np.float32(reach - 1) * (u - out)


def column_products(
    rows: tuple[np.ndarray, np.ndarray], w: np.ndarray, b: np.ndarray, x: np.ndarray, biases: np.ndarray,
    v: np.ndarray, keep: float,
) -> np.ndarray:  # fmt: skip
    """sum_j (keep * (b_j - biases_j) - w_j x_j.v) x_j for each column, where x and biases go by the matrix's rows."""
    out = np.zeros(v.shape, np.float32)
    floats = (np.require(each, np.float32, ["C", "W"]) for each in (w, b, x, biases, v))
    _scatter(*rows, *floats, np.float32(keep), out, _unrolled(x))
    return out


@kernel()
def decoded(levels: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """`levels[codes]`, without NumPy's copy of the codes as 64-bit numbers."""
    out = np.empty(len(codes), np.float32)
    for at in range(len(codes)):
        out[at] = levels[codes[at]]
    return out


@kernel()
def less_biases(b: np.ndarray, biases: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """`b - biases[columns]`"""
    out = np.empty_like(b)
    for at in range(len(b)):
        out[at] = b[at] - biases[np.uint32(columns[at])]
    return out


def _unrolled(x: np.ndarray) -> tuple:
    """A tuple's length is part of its type, so the default widths get a kernel of their own, with unrolled loops."""
    return (0,) * x.shape[1] if x.shape[1] in (32, 64) else ()


@kernel(fastmath=FAST, _nrt=False)
def _gather(
    start: int, stop: int, columns: np.ndarray, w: np.ndarray, b: np.ndarray, keep: float, x: np.ndarray,
    v: np.ndarray, out: np.ndarray, unrolled: tuple,
) -> None:  # fmt: skip
    """out += sum_j (keep * b_j - w_j x_j.v) x_j. Four entries at a time, so that their loads overlap."""
    width = len(unrolled) or x.shape[1]
    at = start
    while at + 4 <= stop:
        for ahead in range(min(at + 12, len(columns)), min(at + 16, len(columns))):
            for k in range(0, width, 16):
                prefetch(x, np.int64(columns[ahead]) * width + k)
        j0, j1 = np.uint32(columns[at]), np.uint32(columns[at + 1])
        j2, j3 = np.uint32(columns[at + 2]), np.uint32(columns[at + 3])
        d0 = d1 = d2 = d3 = np.float32(0)
        for k in range(width):
            d0 += x[j0, k] * v[k]
            d1 += x[j1, k] * v[k]
            d2 += x[j2, k] * v[k]
            d3 += x[j3, k] * v[k]
        d0, d1 = keep * b[at] - w[at] * d0, keep * b[at + 1] - w[at + 1] * d1
        d2, d3 = keep * b[at + 2] - w[at + 2] * d2, keep * b[at + 3] - w[at + 3] * d3
        for k in range(width):
            out[k] += d0 * x[j0, k] + d1 * x[j1, k] + d2 * x[j2, k] + d3 * x[j3, k]
        at += 4
    for rest in range(at, stop):
        j0 = np.uint32(columns[rest])
        d0 = np.float32(0)
        for k in range(width):
            d0 += x[j0, k] * v[k]
        d0 = keep * b[rest] - w[rest] * d0
        for k in range(width):
            out[k] += d0 * x[j0, k]


@kernel(fastmath=FAST, _nrt=False)
def _scatter(
    indptr: np.ndarray, columns: np.ndarray, w: np.ndarray, b: np.ndarray, x: np.ndarray, biases: np.ndarray,
    v: np.ndarray, keep: float, out: np.ndarray, unrolled: tuple,
) -> None:  # fmt: skip
    width = len(unrolled) or x.shape[1]
    for row in range(len(x)):
        for at in range(indptr[row], indptr[row + 1]):
            ahead = np.int64(columns[min(at + 8, len(columns) - 1)]) * width
            for k in range(0, width, 16):
                prefetch(v, ahead + k)
                prefetch(out, ahead + k)
            j, dot = np.uint32(columns[at]), np.float32(0)
            for k in range(width):
                dot += x[row, k] * v[j, k]
            factor = keep * (b[at] - biases[row]) - w[at] * dot
            for k in range(width):
                out[j, k] += factor * x[row, k]


@kernel(fastmath=FAST)
def _conjugate_gradients(
    first: int, last: int, indptr: np.ndarray, columns: np.ndarray, w: np.ndarray, b: np.ndarray, x: np.ndarray,
    prior: np.ndarray, extra: np.ndarray, spread: np.ndarray, out: np.ndarray, steps: int, reach: float,
    unrolled: tuple,
) -> None:  # fmt: skip
    width = len(unrolled) or x.shape[1]
    u, residual = np.empty(width, np.float32), np.empty(width, np.float32)
    direction, image, scale = np.empty(width, np.float32), np.empty(width, np.float32), np.empty(width, np.float32)
    for row in range(first, last):
        start, stop = indptr[row], indptr[row + 1]
        weight = np.float32(0)
        for at in range(start, stop):
            weight += w[at]
        for k in range(width):
            u[k] = out[row, k] if stop > start else np.float32(0)
            residual[k] = -(prior[k] + extra[row]) * u[k]
            scale[k] = np.float32(1) / (prior[k] + extra[row] + weight * spread[k] + np.float32(1e-12))
        _gather(start, stop, columns, w, b, np.float32(1), x, u, residual, unrolled)
        size = np.float32(0)
        for k in range(width):
            direction[k] = scale[k] * residual[k]
            size += direction[k] * residual[k]
        enough = size * np.float32(1e-7) + np.float32(1e-24)
        for _ in range(steps):
            if size <= enough:
                break
            for k in range(width):
                image[k] = -(prior[k] + extra[row]) * direction[k]  # minus the matrix times the direction
            _gather(start, stop, columns, w, b, np.float32(0), x, direction, image, unrolled)
            curvature = np.float32(1e-30)
            for k in range(width):
                curvature -= direction[k] * image[k]
            step, before, size = size / curvature, size, np.float32(0)
            for k in range(width):
                u[k] += step * direction[k]
                residual[k] += step * image[k]
                size += scale[k] * residual[k] * residual[k]
            for k in range(width):
                direction[k] = scale[k] * residual[k] + size / before * direction[k]
        for k in range(width):
            out[row, k] = u[k] + (reach - np.float32(1)) * (u[k] - out[row, k])


def solve_non_negative(
    rows: tuple[np.ndarray, np.ndarray], b: np.ndarray, x: np.ndarray, centre: np.ndarray, extra: np.ndarray,
    out: np.ndarray, passes: int,
) -> np.ndarray:  # fmt: skip
    """Like `solve`, with w = 1, u >= 0 and the penalty pulling towards `centre`, by coordinate descent."""
    floats = (np.ascontiguousarray(each, np.float32) for each in (b, x, centre, extra))
    over_rows(_coordinate_descent, rows[0], rows[1], *floats, out, passes)
    return out


@kernel(fastmath=FAST)
def normal_equations(
    start: int, stop: int, columns: np.ndarray, b: np.ndarray, x: np.ndarray, gram: np.ndarray, right: np.ndarray
) -> None:
    """gram = sum_j x_j x_j' and right = sum_j b_j x_j. Fastest where the width is a multiple of 8."""
    width = x.shape[1]
    gram[:] = 0
    right[:] = 0
    if stop == start:
        return
    block = np.empty((min(stop - start, 256), width), np.float32)
    for begin in range(start, stop, 256):
        size = min(stop - begin, 256)
        for at in range(size):
            j = np.uint32(columns[begin + at])
            for k in range(width):
                block[at, k] = x[j, k]
                right[k] += b[begin + at] * x[j, k]
        product = np.dot(block[:size].T, block[:size])
        for k in range(width):
            for m in range(width):
                gram[k, m] += product[k, m]


@kernel(fastmath=FAST)
def _coordinate_descent(
    first: int, last: int, indptr: np.ndarray, columns: np.ndarray, b: np.ndarray, x: np.ndarray,
    centre: np.ndarray, extra: np.ndarray, out: np.ndarray, passes: int,
) -> None:  # fmt: skip
    width = x.shape[1]
    gram, right = np.empty((width, width), np.float32), np.empty(width, np.float32)
    for row in range(first, last):
        normal_equations(indptr[row], indptr[row + 1], columns, b, x, gram, right)
        for k in range(width):
            gram[k, k] += extra[row]
            right[k] += extra[row] * centre[k]
        for _ in range(passes):
            for k in range(width):
                gradient = right[k]
                for m in range(width):
                    gradient -= gram[k, m] * out[row, m]
                out[row, k] = max(np.float32(0), out[row, k] + gradient / gram[k, k])


def draw(
    rows: tuple[np.ndarray, np.ndarray], b: np.ndarray, x: np.ndarray, noise_precision: float,
    prior: np.ndarray, centres: np.ndarray, noise: np.ndarray,
) -> np.ndarray:  # fmt: skip
    """A draw from each row's Gaussian posterior, given standard normal `noise`; with zeros for noise, its mean.

    The prior has the precision `prior[r]` (diagonal) about `centres[r]`.
    """
    out = np.empty(noise.shape, np.float32)
    b, x, prior, centres, noise = (
        np.require(each, np.float32, ["C", "W"])
        for each in (b, x, np.broadcast_to(prior, out.shape), np.broadcast_to(centres, out.shape), noise)
    )
    over_rows(_cholesky, rows[0], rows[1], b, x, np.float32(noise_precision), prior, centres, noise, out)
    return out


@kernel(fastmath=FAST)
def _cholesky(
    first: int, last: int, indptr: np.ndarray, columns: np.ndarray, b: np.ndarray, x: np.ndarray, precision: float,
    prior: np.ndarray, centres: np.ndarray, noise: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    width = x.shape[1]
    gram, right = np.empty((width, width), np.float32), np.empty(width, np.float32)
    for row in range(first, last):
        normal_equations(indptr[row], indptr[row + 1], columns, b, x, gram, right)
        for k in range(width):  # gram's lower triangle becomes L, and right becomes L^-1 right
            for m in range(k + 1):
                total = precision * gram[k, m]
                for p in range(m):
                    total -= gram[k, p] * gram[m, p]
                gram[k, m] = total / gram[m, m] if m < k else np.sqrt(max(total, np.float32(0)) + prior[row, k])
            total = precision * right[k] + prior[row, k] * centres[row, k]
            for p in range(k):
                total -= gram[k, p] * right[p]
            right[k] = total / gram[k, k]
        for k in range(width):
            right[k] += noise[row, k]
        for k in range(width - 1, -1, -1):
            value = out[row, k] = right[k] / gram[k, k]
            for p in range(k):
                right[p] -= gram[k, p] * value


@kernel(fastmath=FAST)
def draw_implicit(
    indptr: np.ndarray, rows: np.ndarray, norms: np.ndarray, residuals: np.ndarray, precision: np.ndarray,
    prior: np.ndarray, noise: np.ndarray, implicit: np.ndarray,
) -> None:  # fmt: skip
    """Draw each implicit vector in turn, keeping the residuals of the rows that it affects up to date."""
    width = implicit.shape[1]
    change = np.empty(width, np.float32)
    for column in range(len(implicit)):
        change[:] = 0
        weight = np.float32(0)
        for at in range(indptr[column], indptr[column + 1]):
            row = np.uint32(rows[at])
            weight += norms[row] * norms[row]
            for k in range(width):
                change[k] += norms[row] * residuals[row, k]
        for k in range(width):
            total = prior[k] + precision[k] * weight
            value = precision[k] * (change[k] + weight * implicit[column, k]) / total + noise[column, k] / np.sqrt(
                total
            )
            change[k], implicit[column, k] = value - implicit[column, k], value
        for at in range(indptr[column], indptr[column + 1]):
            row = np.uint32(rows[at])
            for k in range(width):
                residuals[row, k] -= norms[row] * change[k]
