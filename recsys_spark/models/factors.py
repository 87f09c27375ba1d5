"""What `als` and `svd` share: users' vectors that stay with their block of the matrix, and the items' step."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cached_property, partial

import numpy as np
import pandas as pd
from scipy import sparse

from recsys_spark.core.blocks import Blocks, Sums
from recsys_spark.core.interactions import Interactions
from recsys_spark.core.threads import thread_map
from recsys_spark.kernels import least_squares
from recsys_spark.models.base import Model
from recsys_spark.models.training import Training
from recsys_spark.scoring.vectors import with_constant

STEPS = 2  # of conjugate gradients, from the last sweep's solution
WARM_SWEEPS = 3
_ROWS = 4096  # for each matrix product
Terms = tuple[np.ndarray, np.ndarray]  # w and b


def start(data: Training, model: Model, width: int, sweeps: int, biased: bool = False) -> tuple[np.ndarray, int]:
    """The items' first vectors, and how many sweeps to make from them. With `biased`, the last column is a bias."""
    if earlier := data.warm_start(model):
        items, sweeps = earlier.vectors.copy(), min(sweeps, WARM_SWEEPS)
    else:
        items = data.random().standard_normal((data.n_items, width), np.float32) * np.float32(0.1)
        items[:, width - biased :] = 0
    items[~data.known] = 0
    return items, sweeps


def _pieces(side: np.ndarray) -> list[np.ndarray]:
    return np.split(side, range(_ROWS, len(side), _ROWS))


def gram(side: np.ndarray) -> np.ndarray:
    return np.sum(thread_map(lambda piece: piece.T @ piece, _pieces(side)), axis=0, dtype=np.float64)


def transform(side: np.ndarray, matrix: np.ndarray) -> None:
    """`side @= matrix`"""
    matrix = matrix.astype(np.float32)
    thread_map(lambda piece: np.copyto(piece, piece @ matrix), _pieces(side))


def spread(side: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Each column's mean square over the matrix's entries, where row r of `side` has `counts[r]` of them."""
    return np.einsum("i,ij,ij->j", (counts / max(counts.sum(), 1)).astype(np.float32), side, side)


@dataclass(eq=False)
class UserFactors:
    """A block of users. Each entry has the weight w and the target b of kernels/least_squares.py.

    Those take few values, so an entry holds only a code. That more than halves what each pass in Spark moves.
    """

    indptr: np.ndarray
    items: np.ndarray
    codes: np.ndarray
    levels: Terms  # for each code
    n_items: int
    vectors: np.ndarray = field(repr=False)

    @classmethod
    def of(
        cls, rows: Interactions, values: np.ndarray, terms: Callable[[np.ndarray], Terms], n_items: int, width: int
    ) -> "UserFactors":
        """`terms` gives w and b from the entries' `values`."""
        codes, distinct = pd.factorize(values)
        vectors = np.zeros((len(rows), width), np.float32)
        codes = codes.astype(np.min_scalar_type(len(distinct)))
        return cls(rows.indptr, rows.items, codes, terms(distinct), n_items, vectors)

    def __getstate__(self) -> dict:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @property
    def counts(self) -> np.ndarray:
        return np.diff(self.indptr)

    @cached_property
    def w(self) -> np.ndarray:
        return least_squares.decoded(self.levels[0], self.codes)

    @cached_property
    def b(self) -> np.ndarray:
        return least_squares.decoded(self.levels[1], self.codes)

    @cached_property
    def by_item(self) -> tuple[np.ndarray, ...]:
        """The transpose: offsets by item, users, w and b."""
        columns = sparse.csr_matrix((self.codes, self.items, self.indptr), (len(self.vectors), self.n_items)).tocsc()
        w, b = (least_squares.decoded(each, columns.data) for each in self.levels)
        return columns.indptr.astype(np.int64), columns.indices.astype(np.int32, copy=False), w, b

    def regressors(self, bias_scale: float | None) -> tuple[np.ndarray, np.ndarray]:
        """What items are regressed on, and the users' biases. With a `bias_scale`, those are the last column."""
        if bias_scale is None:
            return self.vectors, np.zeros(len(self.vectors), np.float32)
        return with_constant(self.vectors, bias_scale), self.vectors[:, -1].copy()


def _products(bias_scale: float | None, v: np.ndarray, keep: float, block: UserFactors) -> tuple[np.ndarray]:
    rows, b = (block.indptr, block.items), block.b if keep else block.w  # it counts only with `keep`
    return (least_squares.column_products(rows, block.w, b, *block.regressors(bias_scale), v, keep),)


def _all_of(works: list, block: UserFactors) -> Sums:
    return tuple(each for work in works for each in work(block))


def _item_weights(block: UserFactors) -> tuple[np.ndarray]:
    return (np.bincount(block.items, block.w, block.n_items),)


def transform_users(matrix: np.ndarray, block: UserFactors) -> None:
    transform(block.vectors, matrix)


@dataclass(eq=False)
class ItemSteps:
    """Improves the items' vectors in place, given the users'. A step is `begin`, any `rotate`, and `solve`."""

    users: Blocks[UserFactors]
    items: np.ndarray
    bias_scale: float | None

    @staticmethod
    def of(users: Blocks[UserFactors], items: np.ndarray, bias_scale: float | None = None) -> "ItemSteps":
        return (ItemSteps if users.only else _ItemStepsBySums)(users, items, bias_scale)

    def begin(self, work: Callable[[UserFactors], Sums]) -> Sums:
        """Returns the total of `work` over the blocks."""
        return self.users.total(work)

    def rotate(self, basis: np.ndarray) -> None:
        """Turn both sides, which keeps their dot products."""
        self.users.update(partial(transform_users, basis), cheap=True)
        transform(self.items, basis)

    def solve(self, prior: np.ndarray, extra: np.ndarray, spread: np.ndarray, reach: float = 1.0) -> None:
        """With all its users at hand, an item is solved while they are in the cache."""
        block = self.users.only
        assert block
        (indptr, rows, w, b), (x, biases) = block.by_item, block.regressors(self.bias_scale)
        targets = b if self.bias_scale is None else least_squares.less_biases(b, biases, rows)
        least_squares.solve((indptr, rows), w, targets, x, prior, extra, self.items, STEPS, spread, reach)


class _ItemStepsBySums(ItemSteps):
    """An item's users lie in many blocks, so each step of conjugate gradients is a pass over all of them."""

    _weights: np.ndarray | None = None

    def begin(self, work: Callable[[UserFactors], Sums]) -> Sums:
        works = [work, partial(_products, self.bias_scale, self.items, 1.0), *[_item_weights] * (self._weights is None)]
        sums = list(self.users.total(partial(_all_of, works), self.items.size))
        if self._weights is None:
            self._weights = sums.pop()
        self._start = sums.pop()
        return tuple(sums)

    def rotate(self, basis: np.ndarray) -> None:
        super().rotate(basis)
        transform(self._start, basis)

    def solve(self, prior: np.ndarray, extra: np.ndarray, spread: np.ndarray, reach: float = 1.0) -> None:
        def products(v: np.ndarray) -> np.ndarray:
            return self.users.total(partial(_products, self.bias_scale, v, 0.0), v.size)[0]

        assert self._weights is not None
        least_squares.solve_by_products(
            self._start, products, self._weights, prior, extra, self.items, STEPS, spread, reach
        )
