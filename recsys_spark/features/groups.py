"""What each group of users takes, where a group is the users with one value, or one range, of an attribute."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from recsys_spark.core.interactions import Interactions, positions_in
from recsys_spark.core.items import DAY
from recsys_spark.core.scale import Scale
from recsys_spark.core.stored import Stored

PRIORS = 1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1e3, 3e3, 1e4, 1e5


@dataclass(frozen=True, eq=False)
class Groups(Stored, kind="groups"):
    attribute: str  # the dataset's column
    values: np.ndarray  # ascending: each group's value or, with `ranges`, its lowest
    ranges: bool = False

    def __len__(self) -> int:
        return len(self.values)

    def of(self, users: Interactions) -> np.ndarray:
        """Each user's group, or -1."""
        own = users.attribute(self.attribute)
        if self.ranges:
            return np.where(np.isnan(own), -1, np.searchsorted(self.values[1:], own, "right"))
        return positions_in(self.values, own)

    def counts(self, pairs: Interactions, scale: Scale, now: float, days: float, n_items: int) -> sparse.csr_matrix:
        """[groups, items] users who liked the item. The imaginary part counts them too, halving every so many days."""
        group = self.of(pairs)[pairs.row_indices()]
        kept = scale.liked(pairs.values) & (group >= 0)
        weights = 1 + 1j * np.exp2((pairs.times[kept] - now).clip(max=0) / (days * DAY))
        return sparse.csr_matrix((weights, (group[kept], pairs.items[kept])), shape=(len(self), n_items))


def best_prior(counts: sparse.csr_matrix) -> tuple[float, float]:
    """How many of everyone's events to add to each group's, and the log-likelihood that the groups then gain.

    Each event is predicted from all the others, so groups that differ only by chance gain nothing.
    """
    entries = counts.tocoo()
    by_group, by_item = (np.asarray(counts.sum(axis=axis)).ravel() for axis in (1, 0))
    overall = (by_item[entries.col] - 0.5) / max(by_item.sum(), 1)

    def gain(prior: float) -> float:
        own = (entries.data - 1 + prior * overall) / (by_group[entries.row] - 1 + prior)
        return float(entries.data @ np.log(own / overall))

    prior = max(PRIORS, key=gain)
    return prior, gain(prior)
