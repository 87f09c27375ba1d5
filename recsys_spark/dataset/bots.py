"""Limiting the weight in training of an account with far more events than any person has."""

from dataclasses import dataclass, replace

import numpy as np

from recsys_spark.core.interactions import Interactions

FEWEST_EVENTS = 100  # no account with at most this many is capped


def event_limit(sizes: np.ndarray, users: np.ndarray) -> int:
    """The most events that an account may have uncapped, where `users[k]` accounts have `sizes[k]`, ascending.

    It is 20 times the 90th percentile, and 10 times the 99th. The five largest accounts never set either.
    """
    below = np.minimum(np.array([0.9, 0.99]) * users.sum(), users.sum() - 5)
    busy = sizes[np.searchsorted(np.cumsum(users), below)] if users.sum() > 5 else np.full(2, sizes.max(initial=0))
    return max(FEWEST_EVENTS, int((busy * [20, 10]).max()))


@dataclass(frozen=True)
class Cap:
    limit: int  # events
    value: float | None  # the median pair's value; None for ratings, whose values are not weights

    @classmethod
    def of(cls, pairs: Interactions, rated: bool) -> "Cap":
        counts, some = pairs.events.counts, pairs.values[:: len(pairs.values) // 100_000 + 1]
        value = None if rated or not (some > 0).any() else float(np.median(some[some > 0]))
        return cls(event_limit(*np.unique(counts[counts > 0], return_counts=True)), value)

    def bots(self, pairs: Interactions) -> np.ndarray:
        """bool [users]"""
        return pairs.events.counts > self.limit

    def applied(self, pairs: Interactions) -> Interactions:
        """A bot keeps its latest pairs, a quarter of the limit, each with at most the median weight."""
        bots = self.bots(pairs)
        if not bots.any():
            return pairs
        keep, values = np.ones(len(pairs.items), bool), pairs.values.copy()
        for user in np.flatnonzero(bots):
            own = slice(pairs.indptr[user], pairs.indptr[user + 1])
            keep[own][np.argsort(pairs.times[own], kind="stable")[: -(self.limit // 4)]] = False
            if self.value:
                values[own] = values[own].clip(-self.value, self.value)
        return replace(pairs, values=values).where(keep)
