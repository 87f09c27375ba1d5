"""Limiting the weight in training of an account with far more events than any person has."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from recsys_spark.core.interactions import Interactions

FEWEST_EVENTS = 100  # no account with at most this many is capped


def event_limit(sizes: np.ndarray, users: np.ndarray) -> int:
    """The most events that an account may have uncapped, where `users[k]` accounts have `sizes[k]`, ascending.

    It is 20 times the 90th percentile, and 10 times the 99th. The five largest accounts never set either. Nor do
    those with one event, given a hundred others, or a crowd of one-time visitors would make regulars look like bots.
    """
    if users[sizes > 1].sum() >= 100:
        sizes, users = sizes[sizes > 1], users[sizes > 1]
    below = np.minimum(np.array([0.9, 0.99]) * users.sum(), users.sum() - 5)
    busy = sizes[np.searchsorted(np.cumsum(users), below)] if users.sum() > 5 else np.full(2, sizes.max(initial=0))
    return max(FEWEST_EVENTS, int((busy * [20, 10]).max()))


class Uncapped(NamedTuple):
    pairs: Interactions
    n_events: np.ndarray  # of each user


@dataclass(frozen=True)
class Cap:
    limit: int  # events
    value: float | None  # the median pair's value; None for ratings, whose values are not weights

    @classmethod
    def of(cls, pairs: Interactions, rated: bool, sizes: Mapping[int, int]) -> "Cap":
        """`pairs` may be a sample. `sizes` has, for each number of events, how many of all the users have it."""
        some = pairs.values[:: len(pairs.values) // 100_000 + 1]
        value = None if rated or not (some > 0).any() else float(np.median(some[some > 0]))
        return cls(event_limit(*np.array(sorted(sizes.items()), np.int64).reshape(-1, 2).T), value)

    def applied(self, pairs: Interactions, n_events: np.ndarray | None = None) -> Interactions:
        """A bot keeps its latest pairs, a quarter of the limit, each with at most the median weight."""
        bots = (pairs.events.counts if n_events is None else n_events) > self.limit
        if not bots.any():
            return pairs
        values = pairs.values.copy()
        if self.value:
            np.clip(values, -self.value, self.value, out=values, where=np.repeat(bots, pairs.counts))
        return replace(pairs, values=values).where(pairs.latest(np.flatnonzero(bots), self.limit // 4))
