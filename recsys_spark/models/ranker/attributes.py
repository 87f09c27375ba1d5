"""The users' attributes in the ranker: for each, what is popular in a user's group."""

import numpy as np

from recsys_spark.core.items import HALF_LIVES
from recsys_spark.models.training import Training
from recsys_spark.scoring.by_group import GroupPopularity

MOST = 8
HALF_LIFE = 90.0  # days

Grouping = tuple[str, bool]  # an attribute's column, and whether its groups are ranges


def popularity(data: Training, grouping: Grouping) -> GroupPopularity:
    def count() -> GroupPopularity:
        groups, decays = data.groups(*grouping), data.split != "next"  # which predicts as of each user's last event
        counts = groups.counts(data.rows, data.scale, data.items.now, HALF_LIFE if decays else np.inf, data.n_items)
        overall = data.items.decayed[:, HALF_LIVES.index(HALF_LIFE)] if decays else data.items.count
        return GroupPopularity.of(groups, counts, overall)

    return data.cached(("group popularity", grouping), count)


def informative(data: Training) -> tuple[Grouping, ...]:
    """The attributes whose groups take different things, the most telling first."""
    gains: dict[Grouping, float] = {}
    for each in data.attributes:
        forms = [(each["column"], False)] * (each["groups"] > 1) + [(each["column"], True)] * each["numeric"]
        found = {form: popularity(data, form).gain for form in forms}
        gains |= {form: found[form] for form in sorted(found, key=found.__getitem__)[-1:] if found[form] > 0}
    return tuple(sorted(gains, key=gains.__getitem__, reverse=True)[:MOST])


def scorers(data: Training, groupings: tuple[Grouping, ...]) -> dict[str, GroupPopularity]:
    names = {each["column"]: each["name"] for each in data.attributes}
    return {f"popularity by {names[grouping[0]]}": popularity(data, grouping) for grouping in groupings}
