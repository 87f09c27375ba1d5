"""Scoring by what the catalogue says of items, which serves those that nobody has taken yet."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
from pandas.util import hash_array
from scipy import sparse

from recsys_spark.core.interactions import pair_keys
from recsys_spark.core.items import ItemStats
from recsys_spark.core.scale import Scale
from recsys_spark.features.pairs import Features
from recsys_spark.features.terms import Vocabulary
from recsys_spark.kernels import topn
from recsys_spark.kernels.sparse_products import (
    Csr,
    as_matrix,
    csr,
    largest_profile_terms,
    profile_dots,
    pruned,
    pruned_product,
)
from recsys_spark.kernels.topn import Ranked
from recsys_spark.scoring.scorer import Batch, Refresh, Scorer, pairs_of, spread
from recsys_spark.scoring.weighting import Weighting

# Candidates come through a user's strongest terms, and each term's strongest items. They are then scored exactly.
PROFILE_TERMS = 100
ITEMS_PER_TERM = 500
TIE_BREAK = 1e-5  # of equal scores, the more popular item wins


@dataclass(eq=False)
class ContentProfile(Scorer, kind="content_profile"):
    """A user is the weighted sum of their items' `inputs`, and a score is its dot product with an item's vector."""

    vocabulary: Vocabulary
    weighting: Weighting
    term_weights: np.ndarray  # an item's input is its own vector times these, unless it has a row in `fitted`
    fitted: Csr  # [items, terms]
    # `for_items` sets these from the current catalogue.
    inputs: Any = field(default=None, metadata={"stored": False})
    outputs: Any = field(default=None, metadata={"stored": False})
    favour: Any = field(default=None, metadata={"stored": False})
    masks: Any = field(default=None, metadata={"stored": False})
    among: str = "all"  # the items that `top` lists: "all", "new", or those "taken" by someone
    uses_catalogue: ClassVar[bool] = True

    @classmethod
    def of_cosines(cls, items: ItemStats, scale: Scale) -> Self:
        """With no fit: a score is the sum of the item's cosines with the user's items."""
        vocabulary = Vocabulary.of(items.content)
        nothing = csr(sparse.csr_matrix((len(items), len(vocabulary))))
        weighting = Weighting(scale, disliked=0.1, counts=False)
        return cls(vocabulary, weighting, np.ones(len(vocabulary), np.float32), nothing).for_items(items)

    def for_items(self, items: ItemStats) -> Self:
        vectors, unfitted = self.vocabulary.vectors(items.content), np.diff(self.fitted[0]) == 0
        inputs = sparse.diags(unfitted * np.float32(1)) @ vectors @ sparse.diags(self.term_weights)
        inputs = (inputs + as_matrix(self.fitted, len(self.vocabulary))).sorted_indices()
        favour = (1 - TIE_BREAK / np.log2(2 + items.count)).astype(np.float32)
        masks = {"all": True, "new": items.new, "taken": items.count > 0}
        return replace(self, inputs=csr(inputs), outputs=csr(vectors), favour=favour, masks=masks)

    def refreshed(self, items: ItemStats, was: np.ndarray, refresh: Refresh) -> Self:
        def reindexed() -> "ContentProfile":
            fitted, blank = as_matrix(self.fitted, len(self.vocabulary)), sparse.csr_matrix((1, len(self.vocabulary)))
            return replace(self, fitted=csr(sparse.vstack([fitted, blank], "csr")[was])).for_items(items)

        return replace(refresh.once(self.term_weights, reindexed), weighting=self.weighting, among=self.among)

    @property
    def described(self) -> np.ndarray:
        """bool [items]: whether the item has a vector."""
        return np.diff(self.outputs[0]) > 0

    def _history(self, batch: Batch) -> Csr:
        return batch.once(self, "history", lambda: self.weighting.rows(batch.users))

    def _items_by_term(self, allowed: np.ndarray) -> Csr:
        def build() -> Csr:
            vectors = sparse.diags(allowed * np.float32(1)) @ as_matrix(self.outputs, len(self.vocabulary))
            return csr(pruned(vectors.T, ITEMS_PER_TERM, self.favour**1000))

        return self.for_mask(allowed, build)

    def top(self, batch: Batch, n: int) -> Ranked:
        by_term = self._items_by_term(batch.allowed & self.masks[self.among])
        history, inputs = (
            as_matrix(self._history(batch), len(self.favour)),
            as_matrix(self.inputs, len(self.vocabulary)),
        )
        profiles = csr(pruned_product(history, inputs, PROFILE_TERMS, np.diff(by_term[0]) > 0))
        items = topn.of_product(batch, profiles, by_term, 2 * n + 40, self.favour)[0]
        return topn.above_zero(topn.of_scores(batch, items, spread(items, self.score(batch, *pairs_of(items))), n))

    def score(self, batch: Batch, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        sides = self._history(batch), self.inputs, self.outputs
        return (
            profile_dots(*sides, len(self.vocabulary), rows.astype(np.int64), items.astype(np.int32))
            * self.favour[items]
        )

    def because(self, batch: Batch, items: np.ndarray) -> np.ndarray:
        return largest_profile_terms(self._history(batch), self.inputs, self.outputs, len(self.vocabulary), items)

    def extra_features(
        self, batch: Batch, rows: np.ndarray, items: np.ndarray, name: str, best: np.ndarray | None
    ) -> Features:
        if self.among == "new" and best is not None:
            new, scores = self.masks["new"][items], np.zeros(len(items), np.float32)
            scores[new] = self.score(batch, rows[new], items[new])
            yield "item is new", new
            yield "content score if new", scores / best

    def dense_vectors(self, width: int = 128) -> np.ndarray:
        """A random projection of the items' vectors, which keeps their cosines to within about 0.1."""
        signs = (
            np.random.default_rng(0).integers(2, size=(len(self.vocabulary), width), dtype=np.int8) * np.float32(2) - 1
        )
        return as_matrix(self.outputs, len(self.vocabulary)) @ signs


@dataclass(eq=False)
class SpreadOut(Scorer, kind="spread_out"):
    """For reserved slots: items go to those whom they suit more than they suit others, so none goes to everyone."""

    content: ContentProfile
    usual: np.ndarray  # [items]: the score for one average item of history

    @classmethod
    def of(cls, content: ContentProfile, items: ItemStats) -> Self:
        inputs, outputs = (as_matrix(each, len(content.vocabulary)) for each in (content.inputs, content.outputs))
        return cls(content, outputs @ (inputs.T @ (items.count / items.count.sum())))

    def top(self, batch: Batch, n: int) -> Ranked:
        users, (best, scores), allowed = (
            batch.users,
            self.content.top(batch, max(4 * n, 40)),
            np.flatnonzero(batch.allowed),
        )
        if not len(allowed):
            return best[:, :n], scores[:, :n]
        # Draws that are fixed for each user part the items that are much alike, and pick some where none suits them.
        who = hash_array(users.sums(hash_array(users.items) % 1000).astype(np.int64)).astype(np.int64) >> 32
        others = allowed[(who[:, None] + np.arange(min(n, len(allowed)))) % len(allowed)]
        row = np.arange(len(batch))[:, None]
        others[np.isin(pair_keys(row, others), pair_keys(row, best)) | (users.counts == 0)[:, None]] = -1
        items, scores = np.c_[best, others], np.c_[scores, np.full(others.shape, 1e-12)]
        rows, listed = pairs_of(items)
        expected = users.sums(np.abs(self.content.weighting.of(users)))[rows] * np.abs(self.usual[listed])
        draws = hash_array(pair_keys(who[rows], listed)) / 2.0**64
        lifts = scores[items >= 0] / (expected + 0.25 * scores.max(axis=1)[rows]) * (1 + 0.5 * draws)
        return topn.of_scores(batch, items, spread(items, lifts), n)

    def because(self, batch: Batch, items: np.ndarray) -> np.ndarray:
        return self.content.because(batch, items)
