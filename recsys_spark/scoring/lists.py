"""The one path from scorers to lists: rules, ranking and fallback. Evaluation, publishing and look-ups all take it."""

from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from recsys_spark.core import events
from recsys_spark.core.scale import Scale
from recsys_spark.core.settings import LIST_FILE
from recsys_spark.kernels.list_building import extend_lists
from recsys_spark.scoring.scorer import Batch, Scorer, pairs_of

POPULARITY = "popularity"  # it ranks every item
NON_PERSONAL = POPULARITY, "most_picked", "trending"
# The values of `source` that are no trained model.
NEW_ITEM = "new_item"  # a slot given to an unrated item
PROMOTION = "promotion"  # a slot reserved by a promotion
GROUP_TRENDING = "group_trending"  # the list of the group of a user who has no events
BATCH_USERS = 512
_NO_VECTORS = np.empty((0, 0), np.float32)


@dataclass(frozen=True)
class Lists:
    """[users, n] arrays. An empty slot holds item -1."""

    items: np.ndarray
    scores: np.ndarray
    sources: np.ndarray  # positions in `ListBuilder.sources`
    because: np.ndarray
    rebuys: np.ndarray  # 1 where the user has the item already; like `because`, only in lists that are explained

    @property
    def lengths(self) -> np.ndarray:
        return (self.items >= 0).sum(axis=1)


@dataclass(frozen=True)
class ListRules:
    """The rules that act on a list as a whole."""

    genres: sparse.csr_matrix
    max_per_genre: int | None = None
    diversity: float = 0.0
    new_item_slots: int = 0
    new_items: np.ndarray | None = None  # bool [items]
    by_content: Scorer | None = None
    similarity: np.ndarray | None = None  # the items' unit vectors, if `diversity` is not by genres
    boosts: np.ndarray | None = None  # [items]
    slots: tuple[tuple[np.ndarray, int], ...] = ()  # a mask of items, and how many of them each list must hold

    def depth(self, n: int) -> int:
        """How many candidates a list of n is chosen from."""
        boosts = np.ones(1) if self.boosts is None else self.boosts
        reorders = self.max_per_genre or self.diversity or boosts.min() < 1
        return int(np.ceil(n * max(5 if reorders else 1, boosts.max())))

    def boosted(self, pool: np.ndarray) -> np.ndarray:
        """The order of each pool once an item at rank r competes as if at rank r / boost, where it wins a tie."""
        ranks = np.broadcast_to(np.arange(pool.shape[1]), pool.shape)
        if self.boosts is None:
            return ranks
        return np.lexsort((-ranks, np.where(pool >= 0, (ranks + 1) / self.boosts[pool], np.inf)))


@dataclass(frozen=True)
class ListBuilder:
    scorers: dict[str, Scorer]  # the best first; `POPULARITY` is among them
    rules: ListRules | None = None
    fallback: str = POPULARITY  # the non-personal list for a user whom no personal model can serve
    others: dict[str, Scorer] = field(default_factory=dict)  # sources that are no model, and fill no model's list

    @property
    def sources(self) -> list[str]:
        return [*self.scorers, *self.others, NEW_ITEM, PROMOTION]

    def chain(self, model: str) -> list[str]:
        """The fallback order for users whom `model` cannot serve: the other models, best first, then popularity."""
        skipped = {model, POPULARITY, *(name for name in NON_PERSONAL if name != self.fallback)}
        others = [name for name in self.scorers if name not in skipped]
        if model == LIST_FILE:  # filling it from a personal model would blur the comparison with that model
            others = [name for name in others if name in NON_PERSONAL]
        return [model] if model == POPULARITY else [model, *others, POPULARITY]

    def lists(self, model: str, batch: Batch, n: int, explain: bool = False) -> Lists:
        kinds = np.int32, np.float32, np.int16, np.int32, np.int8
        out = Lists(*(np.full((len(batch), n), -1, kind) for kind in kinds))
        chain = self.chain(model)
        if GROUP_TRENDING in self.others and batch.users.attributes:
            chain.insert(model == LIST_FILE, GROUP_TRENDING)
        # Fatigue would replace a file's lists, and its arm would no longer show how they do.
        tired = batch.tired if model != LIST_FILE else None
        rested = [batch.barring(tired)] if tired and len(tired[1]) else []
        self._fill_with_slots(out, chain, [*rested, batch], explain)
        if explain:
            out.rebuys[out.items >= 0] = events.had(batch.users).find(*pairs_of(out.items)) >= 0
            out.because[(out.because == out.items) | (out.rebuys > 0)] = -1
        return out

    def _fill_with_slots(self, out: Lists, chain: list[str], batches: list[Batch], explain: bool) -> None:
        """The model's own choice comes first, then promoted items that it left out, and new items last.

        Each step takes what it can from the first of `batches`, and the rest from the next.
        """
        rules, n = self.rules, out.items.shape[1]

        def fill(upto: int | np.ndarray, among: np.ndarray | None = None, source: str = "") -> None:
            for batch in batches:
                self._fill_by_chain(out, chain, batch if among is None else batch.only(among), upto, explain, source)

        if rules and (rules.slots or rules.new_item_slots):
            before_new = n - rules.new_item_slots
            if not rules.max_per_genre:  # under a cap, the promoted items must get their genres' room first
                fill(before_new - sum(slots for _, slots in rules.slots))
            for items, slots in rules.slots:
                missing = (slots - (items[out.items] & (out.items >= 0)).sum(axis=1)).clip(0)
                fill((out.lengths + missing).clip(max=n), items, PROMOTION)
            fill(before_new)
            order = np.argsort((out.sources == self.sources.index(PROMOTION)) + 2 * (out.items < 0), kind="stable")
            for column in vars(out).values():
                column[:] = np.take_along_axis(column, order, axis=1)
            if rules.by_content and rules.new_items is not None:
                batch, upto = batches[0].only(rules.new_items), np.full(len(out.items), n)
                self._fill(out, np.arange(len(batch)), NEW_ITEM, rules.by_content, batch, upto, explain)
        fill(n)

    def _fill_by_chain(
        self, out: Lists, chain: list[str], batch: Batch, upto: int | np.ndarray, explain: bool, source: str = ""
    ) -> None:
        lengths = np.broadcast_to(upto, len(batch))
        for name in chain:
            short = np.flatnonzero((out.lengths < lengths) & ((batch.users.counts == 0) | (name != GROUP_TRENDING)))
            if len(short):
                scorer = self.scorers.get(name) or self.others[name]
                self._fill(out, short, source or name, scorer, batch.take(short), lengths[short], explain)

    def _fill(
        self, out: Lists, rows: np.ndarray, name: str, scorer: Scorer, batch: Batch, upto: np.ndarray, explain: bool
    ) -> None:
        rules = self.rules or ListRules(sparse.csr_matrix((len(batch.allowed), 0)))
        genres, n = rules.genres, out.items.shape[1]
        similarity, depth = _NO_VECTORS if rules.similarity is None else rules.similarity, rules.depth(n)
        while len(rows):
            pool, descending = scorer.top(batch, min(depth, len(batch.allowed)))
            order, items = rules.boosted(pool), out.items[rows]
            boosted, scores = (np.take_along_axis(each, order, axis=1) for each in (pool, descending))
            picks = extend_lists(
                items, upto, boosted, descending, genres.indptr, genres.indices, genres.shape[1],
                rules.max_per_genre or n + 1, rules.diversity, similarity,
            )  # fmt: skip
            added, out.items[rows] = picks >= 0, items
            out.scores[rows] = np.where(added, np.take_along_axis(scores, picks, axis=1), out.scores[rows])
            out.sources[rows] = np.where(added, self.sources.index(name), out.sources[rows])
            if explain:
                out.because[rows] = np.where(
                    added, scorer.because(batch, np.where(added, items, -1)), out.because[rows]
                )
            # The rules may have rejected so many candidates that a list is short: fetch more for those users.
            again = np.flatnonzero(
                ((items >= 0).sum(axis=1) < upto) & (pool[:, -1] >= 0) & (depth < len(batch.allowed))
            )
            rows, batch, upto, depth = rows[again], batch.take(again), upto[again], 8 * depth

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
