"""From events to what models, rules and metrics need: pairs, items already had, and visits.

Each is computed from the events on one side of a cut, so that a later return or rating never changes the past.
A user's events are sorted by item and then by time.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from recsys_spark.core.interactions import Interactions, from_pair_keys, pair_keys
from recsys_spark.core.jit import kernel
from recsys_spark.core.threads import over_rows

# An event's kind. The kinds other than the goal, such as views, are numbered from 1.
GOAL = 0  # what is predicted: a purchase, or any event of data that has no kinds
RETURN = -1  # its value is taken off the user's latest earlier purchases of the item
UNRATED = -2  # seen, with no rating

Barred = tuple[np.ndarray, np.ndarray]  # by user: offsets, and items ascending within a user


class Running(NamedTuple):
    """An entry for each event."""

    net: np.ndarray  # its value after all returns; NaN for a return, and for a purchase that was wholly returned
    value: np.ndarray  # its pair's value just after it: the latest rating, or the sum
    time: np.ndarray  # its pair's latest time just after it; NaN while the pair has no event that counts


def kinds_of(events: Interactions) -> np.ndarray:
    return np.zeros(len(events.items), np.int8) if events.kinds is None else events.kinds


def running(events: Interactions, rated: bool) -> Running:
    out = Running(events.values.copy(), np.empty_like(events.values), np.empty_like(events.times))
    over_rows(_running, events.indptr, events.items, events.times, kinds_of(events), rated, *out)
    return out


def as_pairs(events: Interactions, rated: bool) -> Interactions:
    """One entry for each user and item, at the time of the last event. The latest rating wins; other values add up."""
    starts = events.pair_starts()
    if events.kinds is None and starts.all():
        return events
    state = running(events, rated)
    pairs = replace(events, values=state.value, times=state.time, kinds=None)
    source = replace(events, values=state.net).where(~np.isnan(state.net))
    return replace(pairs.where(np.roll(starts, -1) & ~np.isnan(state.time)), source=source)


def targets(events: Interactions, rated: bool) -> Interactions:
    """The pairs that held-out events ask a model to predict: those of the goal's kind, less returns."""
    return as_pairs(events if events.kinds is None else events.where(events.kinds <= GOAL), rated)


def had(users: Interactions) -> Interactions:
    """Of these pairs' events, the first for each item that its user has bought, rated or marked as seen."""
    events = users.events if users.events.kinds is None else users.events.where(users.events.kinds <= GOAL)
    return events if users.source is None else events.where(events.pair_starts())


def barred(users: Interactions, repeatable: np.ndarray | None = None) -> Barred:
    """The items never listed for each user: those had already, unless `repeatable`, and those disliked on balance."""
    own = had(users)
    if repeatable is not None and repeatable.any():
        own = own.where(~repeatable[own.items])
    if (kinds_of(users.events) > GOAL).any():
        disliked = users.where(users.values < 0)
        return joined((own.indptr, own.items), (disliked.indptr, disliked.items))
    return own.indptr, own.items


def joined(*parts: Barred) -> Barred:
    """The union, for the same users."""
    n_users = len(parts[0][0]) - 1
    keys = [pair_keys(np.repeat(np.arange(n_users), np.diff(indptr)), items) for indptr, items in parts]
    return from_pair_keys(np.unique(np.concatenate(keys)), n_users)


def among(pairs: Interactions, others: Barred) -> np.ndarray:
    """Whether each pair is one of the others."""
    return Interactions.of(*others).find(pairs.row_indices(), pairs.items) >= 0


def purchases(events: Interactions) -> Interactions:
    """The events of the goal's kind that have a positive value."""
    return events.where((kinds_of(events) == GOAL) & (events.values > 0))


def goal_visits(events: Interactions, visit: float) -> Interactions:
    """The first goal event of each pair in each period of `visit` seconds. A pair's later ones are its repeats.

    For data with no times `visit` is 0, and each goal event counts.
    """
    events = purchases(events)
    if not visit:
        return events
    return events.where(events.pair_starts() | (np.diff(events.times // visit, prepend=np.nan) != 0))


@kernel()
def _running(
    first: int, last: int, indptr: np.ndarray, items: np.ndarray, times: np.ndarray, kinds: np.ndarray, rated: bool,
    net: np.ndarray, value_after: np.ndarray, time_after: np.ndarray,
) -> None:  # fmt: skip
    for user in range(first, last):
        kept = np.empty(indptr[user + 1] - indptr[user], np.int64)  # a stack of the pair's purchases not yet returned
        depth, value, other_time = 0, 0.0, np.nan
        for at in range(indptr[user], indptr[user + 1]):
            if at > indptr[user] and items[at] != items[at - 1]:
                depth, value, other_time = 0, 0.0, np.nan
            if kinds[at] == RETURN:
                owed, net[at] = net[at], np.nan
                while owed > 0 and depth:
                    purchase = kept[depth - 1]
                    taken = min(owed, net[purchase])
                    owed, value, net[purchase] = owed - taken, value - taken, net[purchase] - taken
                    if net[purchase] <= 0:
                        net[purchase], depth = np.nan, depth - 1
            elif kinds[at] != UNRATED:
                value = net[at] if rated else value + net[at]
                if kinds[at] == GOAL:
                    kept[depth], depth = at, depth + 1
                else:
                    other_time = times[at]
            value_after[at] = value if rated or depth or not np.isnan(other_time) else 0.0
            time_after[at] = np.fmax(other_time, times[kept[depth - 1]]) if depth else other_time
