"""The conditional logit (McFadden, 1974): a user picks from their candidates by a softmax of log-linear scores."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import optimize

from recsys_spark.core.interactions import offsets, take_rows
from recsys_spark.core.threads import one_thread
from recsys_spark.scoring.log_linear import MISSING, LogLinear

PENALTY = 300.0  # L2, on the weights of standardised terms
ENOUGH_LISTS = 5000  # query groups; enough to fit fewer than a hundred weights


@dataclass(frozen=True)
class QueryGroups:
    """Lists of candidates, each with at least one that was picked."""

    features: np.ndarray  # float32 [pairs, features]
    picked: np.ndarray  # bool [pairs]
    sizes: np.ndarray  # [lists]

    @classmethod
    def joined(cls, parts: list["QueryGroups"]) -> "QueryGroups":
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in cls.__annotations__))

    def at_most(self, lists: int) -> "QueryGroups":
        some = np.arange(0, len(self.sizes), -(-len(self.sizes) // lists))
        pairs = take_rows(offsets(self.sizes), some)[1]
        return QueryGroups(self.features[pairs], self.picked[pairs], self.sizes[some])

    def _by_list(self, how: np.ufunc, values: np.ndarray) -> np.ndarray:
        """For each pair, the sum or the maximum over its list."""
        return np.repeat(how.reduceat(values, offsets(self.sizes)[:-1], dtype=np.float64), self.sizes)

    @cached_property
    def picks(self) -> np.ndarray:
        """For each pair, how many candidates in its list were picked."""
        return self._by_list(np.add, self.picked)

    def log_shares(self, scores: np.ndarray) -> np.ndarray:
        """The logarithm of the softmax within each list."""
        scores = scores - self._by_list(np.maximum, scores)
        return scores - np.log(self._by_list(np.add, np.exp(scores)))


def fit(groups: QueryGroups) -> tuple[LogLinear, np.ndarray]:
    """The model, and each feature's share of its standardised weights."""
    groups = groups.at_most(ENOUGH_LISTS)
    columns = np.ascontiguousarray(groups.features.T)
    present = [column[column != MISSING] if (column != MISSING).any() else np.zeros(1) for column in columns]
    ranges = [(each.min(), each.max(), np.median(np.abs(each[each != 0])) if each.any() else 1) for each in present]
    low, high, unit = np.array(ranges, np.float32).T
    model = LogLinear(low, high, np.maximum(unit, np.float32(1e-12)), np.empty(0))
    x = np.array(list(model.terms(columns)), np.float64).T
    spread = x.std(axis=0) + 1e-3
    x = (x - x.mean(axis=0)) / spread

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        shares = groups.log_shares(x @ weights)
        gradient = (groups.picks * np.exp(shares) - groups.picked) @ x + PENALTY * weights
        return PENALTY / 2 * weights @ weights - shares[groups.picked].sum(), gradient

    with one_thread():
        weights = optimize.minimize(loss, np.zeros(x.shape[1]), jac=True, method="L-BFGS-B", tol=1e-6).x
    sizes = np.bincount(
        np.repeat(np.arange(len(low)), 1 + (low < 0)), np.abs(weights)
    )  # a signed feature has two terms
    return replace(model, weights=(weights / spread).astype(np.float32)), sizes / max(sizes.sum(), 1e-30)
