"""What is popular in a user's group: the group's own counts, shrunk to everyone's."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from scipy import sparse

from recsys_spark.core.interactions import Interactions
from recsys_spark.core.items import ItemStats
from recsys_spark.features.groups import Groups, best_prior
from recsys_spark.features.pairs import Features
from recsys_spark.kernels import topn
from recsys_spark.kernels.topn import Ranked
from recsys_spark.scoring.scorer import Batch, Refresh, Scorer, moved, pairs_of, renumbered

KEPT = 2000  # items for each group


@dataclass(eq=False)
class GroupPopularity(Scorer, kind="group_popularity"):
    """A score is the item's expected share of what the group takes."""

    groups: Groups
    items: np.ndarray  # int32 [groups + 1, kept], with -1 in empty slots; the last row is for users in no group
    shares: np.ndarray  # float32, the same shape
    overall: np.ndarray  # float32 [items]: everyone's shares
    rest: np.ndarray  # float32 [groups + 1]: the weight of `overall`, which alone scores an item that is not kept
    gain: float  # how much the groups say about what users take; see `best_prior`
    per_item: ClassVar[tuple[str, ...]] = ("overall",)

    @classmethod
    def of(cls, groups: Groups, counts: sparse.csr_matrix, overall: np.ndarray) -> Self:
        """From `Groups.counts`, and everyone's recent counts on any scale.

        A group's recent counts are added to a prior: what everyone takes now, times the group's lift over all time.
        """
        lasting, recent = counts.real.tocsr(), counts.imag.tocsr()
        (prior, gain), by_item = best_prior(lasting), np.asarray(lasting.sum(axis=0)).ravel()
        overall = (overall / max(overall.sum(), 1e-30)).astype(np.float32)
        usual = np.argsort(-overall, kind="stable")[:KEPT]
        sizes, totals = (np.asarray(each.sum(axis=1)).ravel() + prior for each in (lasting, recent))
        rest, per_event = prior / totals * prior / sizes, by_item.sum() / np.maximum(by_item, 1)
        items, shares = np.full((len(groups) + 1, len(usual)), -1, np.int32), np.zeros((len(groups) + 1, len(usual)))
        for group, total in enumerate(totals):
            own = counts[group]
            candidates = np.union1d(own.indices, usual)
            found, lift = rest[group] * overall[candidates], own.data.real * per_event[own.indices] / sizes[group]
            found[np.searchsorted(candidates, own.indices)] += (
                own.data.imag + prior * lift * overall[own.indices]
            ) / total
            best = np.argsort(-found, kind="stable")[:KEPT]
            items[group], shares[group] = np.where(found[best] > 0, candidates[best], -1), found[best]
        return cls(groups, items, shares.astype(np.float32), overall, np.append(rest, np.nan).astype(np.float32), gain)

    def extra_features(
        self, batch: Batch, rows: np.ndarray, items: np.ndarray, name: str, best: np.ndarray | None
    ) -> Features:
        yield f"{name} over everyone's", self.score(batch, rows, items) / (self.overall[items] + 1e-9)

    def refreshed(self, items: ItemStats, was: np.ndarray, refresh: Refresh) -> Self:
        return replace(self, items=renumbered(self.items, was), overall=moved(self.overall, was))

    @cached_property
    def _by_item(self) -> Interactions:
        kept = sparse.csr_matrix(
            (self.shares[self.items >= 0], pairs_of(self.items)), (len(self.items), len(self.overall))
        )
        return replace(Interactions.of(kept.indptr, kept.indices), values=kept.data)

    def top(self, batch: Batch, n: int) -> Ranked:
        group = self.groups.of(batch.users)
        return topn.of_scores(batch, self.items[group], self.shares[group], n)

    def score(self, batch: Batch, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        group = self.groups.of(batch.users)[rows]
        kept = self._by_item.values_of(group, items)
        return np.where(np.isnan(kept), self.rest[group] * self.overall[items], kept)
