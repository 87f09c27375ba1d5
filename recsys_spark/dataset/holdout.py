"""Dividing users' events into the history that a model is shown and the events that it must predict."""

import numpy as np

from recsys_spark.core.events import as_pairs, targets
from recsys_spark.core.interactions import Interactions

VISIT = 12 * 3600.0  # seconds; an event this long after a user's first belongs to a later visit


def hold_out(
    users: Interactions, known: tuple[int, ...], held: tuple[int, ...], later_visits: bool, rated: bool
) -> tuple[Interactions, Interactions]:
    """Each user's history, from the `known` slices, and their targets, from the `held` slices, both as pairs.

    With `later_visits`, a first visit is history even if it falls in a held slice. A user who arrives after the cut
    and returns on a later day is then evaluated too, as in a scoring run whose models predate that user.
    """
    assert not set(known) & set(held)
    is_known, is_held = users.within(known), users.within(held)
    if later_visits:
        first_visit = users.times < np.repeat(users.first_time, users.counts) + VISIT
        is_known, is_held = is_known | (is_held & first_visit), is_held & ~first_visit
    return as_pairs(users.where(is_known), rated), targets(users.where(is_held), rated)
