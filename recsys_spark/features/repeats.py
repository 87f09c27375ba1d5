"""What a user's own events say about each of their items: how often, how recently, and how due it is."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from recsys_spark.core import events as event_math
from recsys_spark.core.interactions import Interactions, pair_keys
from recsys_spark.core.items import DAY
from recsys_spark.features.pairs import Features


@dataclass(frozen=True, eq=False)
class OwnItems:
    """Each array has an entry for each of `users`' pairs. A purchase is a visit with a goal event of that pair."""

    users: Interactions
    now: float
    visit: float  # seconds

    def _total(self, pair: np.ndarray, values: np.ndarray) -> np.ndarray:
        return np.bincount(pair + 1, values, len(self.users.items) + 1)[1:]

    @cached_property
    def _purchases(self) -> Interactions:
        return event_math.goal_visits(self.users.events, self.visit)

    @cached_property
    def _pair(self) -> np.ndarray:
        return self.users.find(self._purchases.row_indices(), self._purchases.items)

    @cached_property
    def _visits(self) -> tuple[np.ndarray, np.ndarray]:
        """Each user's number of visits with a purchase; and for each purchase, how many of those came later."""
        rows, period = self._purchases.row_indices(), (self._purchases.times // (self.visit or 1)).astype(np.int64)
        keys, number = np.unique(pair_keys(rows, np.unique(period, return_inverse=True)[1]), return_inverse=True)
        visits = np.bincount(keys >> 32, minlength=len(self.users))
        return visits, np.cumsum(visits)[rows] - 1 - number

    def _days_ago(self, events: Interactions) -> np.ndarray:
        return (self.now - events.times).clip(0) / DAY

    def _at_purchase(self, values: np.ndarray, last: bool) -> np.ndarray:
        """A value of each pair's first or last purchase; NaN if it has none."""
        chosen, out = np.roll(self._purchases.pair_starts(), -last), np.full(len(self.users.items) + 1, np.nan)
        out[self._pair[chosen]] = values[chosen]
        return out[:-1]

    @cached_property
    def count(self) -> np.ndarray:
        return self._total(self._pair, np.ones(len(self._pair)))

    def decayed(self, days: float = np.inf, visits: float = np.inf) -> np.ndarray:
        """The number of purchases, where one's weight halves in so many days, and in so many later visits."""
        return self._total(self._pair, np.exp2(-self._days_ago(self._purchases) / days - self._visits[1] / visits))

    @cached_property
    def days_since(self) -> np.ndarray:
        return self._at_purchase(self._days_ago(self._purchases), last=True)

    @property
    def last_purchase(self) -> np.ndarray:
        """The time of the very last one, where the other features take a visit's first."""
        bought, out = event_math.purchases(self.users.events), np.full(len(self.users.items) + 1, np.nan)
        np.fmax.at(out, self.users.find(bought.row_indices(), bought.items), bought.times)
        return out[:-1]

    @cached_property
    def _days_since_first(self) -> np.ndarray:
        return self._at_purchase(self._days_ago(self._purchases), last=False)

    @cached_property
    def usual_gap(self) -> np.ndarray:
        """The mean days between purchases; NaN with fewer than two."""
        return (self._days_since_first - self.days_since) / np.where(self.count > 1, self.count - 1, np.nan)

    def interest(self, days: float) -> np.ndarray:
        """The decayed weight of the pair's events of other kinds than the goal, such as views."""
        others = self.users.events.where(event_math.kinds_of(self.users.events) > event_math.GOAL)
        return self._total(
            self.users.find(others.row_indices(), others.items), others.values * np.exp2(-self._days_ago(others) / days)
        )

    def features(self, rows: np.ndarray, items: np.ndarray, purchases: bool, other_kinds: bool) -> Features:
        """Of the pairs (`rows[k]`, `items[k]`), which need not be the user's own."""
        at, (visits, later), own = self.users.find(rows, items), self._visits, dict[str, np.ndarray]()
        by_user = self.users.row_indices()
        if purchases:
            own |= {"is own": self.count > 0, "purchases": self.count, "own quantity": self.users.values}
            own |= {f"purchases over {days} days": self.decayed(days=days) for days in (7, 30, 120)}
            own |= {f"purchases over {n} visits": self.decayed(visits=n) for n in (1, 4, 16)}
            own |= {
                "share of user's visits": self.count / (visits[by_user] + 1),
                "share of visits since first": self.count / (self._at_purchase(later, last=False) + 2),
                "days since purchase": self.days_since,
                "visits since purchase": self._at_purchase(later, last=True),
                "days since first purchase": self._days_since_first,
                "usual gap": self.usual_gap,
                "days since over usual gap": self.days_since / self.usual_gap.clip(1),
                "quantity per purchase": self.users.values / np.maximum(self.count, 1),
            }
        if other_kinds:
            own |= {f"interest over {days} days": self.interest(days) for days in (1, 7, 60)}
            own["days since own event"] = self._days_ago(self.users)
        yield from ((name, np.append(column, np.nan)[at]) for name, column in own.items())
        bought = self.users.sums(self.count)
        yield "user visits", visits[rows]
        yield "user repeat share", (1 - self.users.sums(self.count > 0) / np.maximum(bought, 1))[rows]
        yield "user items per visit", (bought / np.maximum(visits, 1))[rows]
        yield "user recent purchases", self.users.sums(self.decayed(days=30))[rows]
