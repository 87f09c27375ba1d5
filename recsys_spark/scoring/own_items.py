"""A scorer that ranks a user's own items."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from recsys_spark.core.items import ItemStats
from recsys_spark.features.repeats import OwnItems
from recsys_spark.kernels import topn
from recsys_spark.kernels.topn import Ranked
from recsys_spark.scoring.scorer import Batch, Refresh, Scorer

INTEREST = 0.03  # a view, of weight 1, counts as this share of a purchase
INTEREST_DAYS = 7.0


@dataclass(eq=False)
class Repeats(Scorer, kind="repeats"):
    half_life_days: float
    due: float
    rate_power: float
    visit: float
    now: float = field(default=0.0, metadata={"stored": False})  # these two are set by `for_items`
    rates: np.ndarray = field(default_factory=lambda: np.empty(0), metadata={"stored": False})

    # For `buy_again`: the days after a first purchase until an item is due, and the weight of views.
    first_gap: float = field(default=0.0, kw_only=True, metadata={"stored": False})
    interest: float = field(default=INTEREST, kw_only=True, metadata={"stored": False})

    def for_items(self, items: ItemStats) -> Self:
        return replace(self, now=items.now, rates=(items.repeat_rates()[0] + 1e-3) ** self.rate_power)

    def refreshed(self, items: ItemStats, was: np.ndarray, refresh: Refresh) -> Self:
        return self.for_items(items)

    def own(self, batch: Batch) -> OwnItems:
        return batch.once(self, "own", lambda: OwnItems(batch.users, self.now, self.visit))

    def _scores(self, batch: Batch) -> np.ndarray:
        """Of each of the users' pairs."""

        def compute() -> np.ndarray:
            own = self.own(batch)
            ripeness = np.nan_to_num(
                own.days_since / np.nan_to_num(own.usual_gap, nan=self.first_gap or np.nan).clip(1e-9), nan=1.0
            ).clip(0, 1)
            count = own.decayed(self.half_life_days) + 1e-12 * own.count
            quantity = 1 + 0.05 * np.log1p(
                batch.users.values.clip(0) / np.maximum(own.count, 1)
            )  # it settles near ties
            bought = count * quantity * (1 - self.due * (1 - ripeness)) * self.rates[batch.users.items]
            return (bought + self.interest * own.interest(INTEREST_DAYS)).astype(np.float32)

        return batch.once(self, "scores", compute)

    def top(self, batch: Batch, n: int) -> Ranked:
        return topn.above_zero(topn.of_ragged(batch, batch.users.indptr, batch.users.items, self._scores(batch), n))

    def score(self, batch: Batch, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        return np.append(self._scores(batch), np.float32(0))[batch.users.find(rows, items)]
