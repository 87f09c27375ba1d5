"""Which items go together in baskets.

The score of j for i is P(j | i) - LIFT * P(j): how much more often j is in i's baskets than in any other item's. So the
best-seller is a partner only where it is truly likelier. A basket weighs 1 / sqrt(size - 1), so that large ones do not
outvote small ones, and a recent one weighs up to eleven times as much as an old one.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from recsys_spark.core.interactions import Interactions
from recsys_spark.kernels import topn
from recsys_spark.kernels.sparse_products import csr, product_at

MAX_BASKET = 200  # items; a larger basket, such as a wholesaler's, says nothing about any pair in it
LIFT = 1.2
HALF_LIFE = 60.0  # days
OLD = 0.1  # the weight that an old basket keeps


@dataclass
class _AllButItself:
    allowed: np.ndarray
    items: np.ndarray

    def __len__(self) -> int:
        return len(self.items)

    def barred_spans(self) -> tuple[np.ndarray, np.ndarray]:
        return np.arange(len(self))[:, None] * np.array([1, 1, 0, 0]) + [0, 1, 0, 0], self.items


def partners(
    baskets: Interactions, days_old: np.ndarray, items: np.ndarray, allowed: np.ndarray, n: int
) -> Iterator[tuple[np.ndarray, ...]]:
    """For these items, pieces of five columns: the item, a rank, its partner, the score, and their baskets together.

    `baskets` has a row for each basket of 2 to `MAX_BASKET` items.
    """
    n_items, basket = len(allowed), baskets.row_indices()
    weights = (OLD + np.exp2(-days_old / HALF_LIFE)) / np.sqrt(baskets.counts - 1)
    own, with_others = (
        np.bincount(baskets.items, each[basket], n_items) for each in (weights, weights * (baskets.counts - 1))
    )
    expected = (LIFT * with_others / np.maximum(own.sum() - own, 1e-30)).astype(np.float32)
    contents = baskets.matrix(np.ones(len(basket), np.float32), n_items)
    right, by_item = csr(contents), contents.T.tocsr()
    for some in np.array_split(items.astype(np.int32), len(items) * n // 1_000_000 + 1):
        counted = csr(by_item[some])
        shares = weights[counted[1]] / np.repeat(own[some], np.diff(counted[0]))
        others, scores = topn.of_product(
            _AllButItself(allowed, some), (*counted[:2], shares.astype(np.float32)), right, n, baseline=expected
        )
        row, at = np.nonzero(others >= 0)
        together = product_at(counted, right, n_items, row, others[row, at]).astype(np.int64)
        yield some[row], at.astype(np.int32) + 1, others[row, at], scores[row, at].astype(float), together
