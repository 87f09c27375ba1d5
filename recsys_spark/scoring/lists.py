"""The one path from scorers to lists: rules, ranking and fallback. Evaluation, publishing and look-ups all take it."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from recsys_spark.core.scale import Scale
from recsys_spark.kernels.list_building import extend_lists
from recsys_spark.scoring.scorer import Batch, Scorer

POPULARITY = "popularity"  # it ranks every item
NON_PERSONAL = POPULARITY, "most_picked", "trending"
NEW_ITEM = "new_item"  # the `source` of a slot given to an unrated item
BATCH_USERS = 512


@dataclass(frozen=True)
class Lists:
    """[users, n] arrays. An empty slot holds item -1."""

    items: np.ndarray
    scores: np.ndarray
    sources: np.ndarray  # positions in `ListBuilder.sources`
    because: np.ndarray


@dataclass(frozen=True)
class ListRules:
    """The rules that act on a list as a whole."""

    genres: sparse.csr_matrix
    max_per_genre: int | None = None
    diversity: float = 0.0
    new_item_slots: int = 0
    new_items: np.ndarray | None = None  # bool [items]
    by_content: Scorer | None = None


@dataclass(frozen=True)
class ListBuilder:
    scorers: dict[str, Scorer]  # the best first; `POPULARITY` is among them
    rules: ListRules | None = None
    fallback: str = POPULARITY  # the non-personal list for a user whom no personal model can serve

    @property
    def sources(self) -> list[str]:
        return [*self.scorers, NEW_ITEM]

    def chain(self, model: str) -> list[str]:
        """The fallback order for users whom `model` cannot serve: the other models, best first, then popularity."""
        skipped = {model, POPULARITY, *(name for name in NON_PERSONAL if name != self.fallback)}
        others = [name for name in self.scorers if name not in skipped]
        return [model] if model == POPULARITY else [model, *others, POPULARITY]

    def lists(self, model: str, batch: Batch, n: int, explain: bool = False) -> Lists:
        size = len(batch), n
        out = Lists(*(np.full(size, -1, kind) for kind in (np.int32, np.float32, np.int16, np.int32)))
        rules = self.rules
        if rules and rules.new_item_slots and rules.by_content and rules.new_items is not None:
            self._fill_by_chain(out, model, batch, n - min(rules.new_item_slots, n), explain)
            fresh = replace(batch, allowed=batch.allowed & rules.new_items, _memo={})
            self._fill(out, np.arange(len(batch)), NEW_ITEM, rules.by_content, fresh, n, explain)
        self._fill_by_chain(out, model, batch, n, explain)
        return out

    def _fill_by_chain(self, out: Lists, model: str, batch: Batch, upto: int, explain: bool) -> None:
        for name in self.chain(model):
            short = np.flatnonzero((out.items >= 0).sum(axis=1) < upto)
            if len(short):
                self._fill(out, short, name, self.scorers[name], batch.take(short), upto, explain)

    def _fill(
        self, out: Lists, rows: np.ndarray, name: str, scorer: Scorer, batch: Batch, upto: int, explain: bool
    ) -> None:
        rules = self.rules or ListRules(sparse.csr_matrix((len(batch.allowed), 0)))
        genres, cap = rules.genres, rules.max_per_genre or upto + 1
        depth = 5 * upto if rules.max_per_genre or rules.diversity else upto
        while len(rows):
            pool, scores = scorer.top(batch, min(depth, len(batch.allowed)))
            added = extend_lists(
                out.items, out.scores, rows, upto, pool, scores, genres.indptr, genres.indices, genres.shape[1], cap,
                rules.diversity,
            )  # fmt: skip
            out.sources[rows] = np.where(added, self.sources.index(name), out.sources[rows])
            if explain:
                reasons = scorer.because(batch, np.where(added, out.items[rows], -1))
                out.because[rows] = np.where(added, reasons, out.because[rows])
            # The rules may have rejected so many candidates that a list is short: fetch more for those users.
            again = np.flatnonzero((out.items[rows, upto - 1] < 0) & (pool[:, -1] >= 0) & (depth < len(batch.allowed)))
            rows, batch, depth = rows[again], batch.take(again), 8 * depth

    def predict(self, model: str, batch: Batch, rows: np.ndarray, items: np.ndarray, scale: Scale) -> np.ndarray:
        """Ratings for pairs, clipped to the scale. Pairs that a model cannot predict go to the next rating model."""
        out = np.full(len(rows), np.nan, np.float32)
        for name in self.chain(model):
            missing = np.isnan(out)
            if self.scorers[name].predicts_ratings and missing.any():
                out[missing] = self.scorers[name].score(batch, rows[missing], items[missing])
                if name == POPULARITY != model:  # the item's average plus the user's bias
                    users = batch.users
                    excess = users.values - self.scorers[name].score(batch, users.row_indices(), users.items)
                    out[missing] += (users.sums(excess) / (users.counts + 3))[rows[missing]]
        return np.clip(out, scale.low, scale.high)
