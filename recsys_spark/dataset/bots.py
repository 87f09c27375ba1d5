"""Limiting the weight in training of an account with far more events than any person has."""

from dataclasses import dataclass, replace

import numpy as np

from recsys_spark.core.interactions import Interactions

FEWEST_EVENTS = 100  # no account with at most this many is capped
TIMES_BUSY = 20  # a capped account has more than this many times the events of a busy one, the 90th percentile


def event_limit(sizes: np.ndarray, users: np.ndarray) -> int:
    """The most events that an account may have uncapped, where `users[k]` accounts have `sizes[k]`, ascending."""
    busy = sizes[np.searchsorted(np.cumsum(users), 0.9 * users.sum())] if len(sizes) else 0
    return max(FEWEST_EVENTS, TIMES_BUSY * int(busy))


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
