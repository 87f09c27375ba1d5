"""Everything on the item side of scoring: what is broadcast, and what a look-up loads."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from recsys_spark.core import events
from recsys_spark.core.errors import InputError
from recsys_spark.core.interactions import Interactions, ragged
from recsys_spark.core.items import ItemStats
from recsys_spark.core.scale import Scale
from recsys_spark.core.schema import EXCLUDED, GIVEN, TIRED
from recsys_spark.core.settings import MAX_BOOST, Rules
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.features.items import unit_rows
from recsys_spark.scoring.content import ContentProfile, SpreadOut
from recsys_spark.scoring.lists import POPULARITY, ListBuilder, ListRules, Lists
from recsys_spark.scoring.mlp import Mlp
from recsys_spark.scoring.rules import Resolved
from recsys_spark.scoring.scorer import Batch, Scorer, Unavailable
from recsys_spark.scoring.similar import item_vectors


def learned_column(key: str) -> str:
    return f"learned_{key}"


@dataclass(frozen=True)
class ScoringEngine:
    builder: ListBuilder
    allowed: np.ndarray
    repeatable: np.ndarray
    scale: Scale
    widths: dict[str, int]  # of each network's user vectors
    unavailable: Unavailable | None = None

    @classmethod
    def of(
        cls, scorers: dict[str, Scorer], dataset: Dataset, items: ItemStats, rules: Rules, resolved: Resolved,
        fallback: str = POPULARITY, others: dict[str, Scorer] | None = None,
    ) -> "ScoringEngine":  # fmt: skip
        builder = ListBuilder(scorers, _list_rules(scorers, dataset, items, rules, resolved), fallback, others or {})
        members = [member for scorer in scorers.values() for member in scorer.family()]
        widths = {member.key: member.vectors.shape[1] for member in members if isinstance(member, Mlp)}
        unavailable = Unavailable.of(resolved.stock_outs) if resolved.stock_outs else None
        return cls(builder, resolved.allowed, resolved.repeatable, dataset.scale, widths, unavailable)

    def without_models(self) -> "ScoringEngine":
        """A small engine that only makes batches."""
        return replace(self, builder=ListBuilder({}), widths={})

    def batch(self, rows: pa.RecordBatch | pa.Table) -> Batch:
        """A batch from rows of the users' table, with their learned vectors and any lists that rules add."""
        users = events.as_pairs(Interactions.from_arrow(rows), self.scale.rated)
        learned = {key: user_vectors(rows[learned_column(key)], width) for key, width in self.widths.items()}
        excluded, tired, given = (
            ragged(rows[name], np.int32) if name in rows.schema.names else None for name in (EXCLUDED, TIRED, GIVEN)
        )
        batch = Batch(
            users, self.allowed, events.barred(users, self.repeatable), learned, self.unavailable, tired, given
        )
        return batch.barring(excluded) if excluded else batch

    def cold_users(self, users: Interactions | None = None) -> Batch:
        """Users who are not in the data. By default, one with no history."""
        users = users or Interactions.of(np.zeros(2, np.int64), np.empty(0))
        learned = {key: np.full((len(users), width), np.nan, np.float32) for key, width in self.widths.items()}
        return Batch(users, self.allowed, events.barred(users, self.repeatable), learned, self.unavailable)

    def for_cold_user(self, model: str, n: int) -> Lists:
        return self.builder.lists(model, self.cold_users(), n)


def _list_rules(
    scorers: dict[str, Scorer], dataset: Dataset, items: ItemStats, rules: Rules, resolved: Resolved
) -> ListRules:
    has_genres = bool(items.content.genre_names)
    needing = {"max_per_genre": rules.max_per_genre, "diversity_by": rules.diversity_by == "genres"}
    for name, needs in needing.items():
        if needs and not has_genres:
            raise InputError(f"rules.{name} needs genres: pass a catalogue with --items")
    content = None
    if rules.new_item_slots:
        trained = (each for each in scorers.values() if isinstance(each, ContentProfile))
        profile = next(trained, None) or ContentProfile.of_cosines(items, dataset.scale)
        if items.content.added is None or not len(profile.vocabulary):
            raise InputError("rules.new_item_slots needs a catalogue with titles or genres: pass it with --items")
        content = SpreadOut.of(profile, items)
    similarity = _similarity(scorers, items, dataset.scale) if rules.varies_by_similarity(has_genres) else None
    promotions = [(rules.promotions[at], promoted) for at, promoted in resolved.promoted]
    boosts = [np.where(promoted, each.boost, 1.0) for each, promoted in promotions if each.boost != 1]
    return ListRules(
        items.content.genres, rules.max_per_genre, rules.diversity, rules.new_item_slots, items.new, content,
        similarity, np.prod(boosts, axis=0).clip(max=MAX_BOOST) if boosts else None,
        tuple((promoted, each.slots) for each, promoted in promotions if each.slots),
    )  # fmt: skip


def _similarity(scorers: dict[str, Scorer], items: ItemStats, scale: Scale) -> np.ndarray:
    """Unit vectors whose cosine is the mean of that by who takes the items and that by their content."""
    found, by_content = item_vectors(scorers), unit_rows(ContentProfile.of_cosines(items, scale).dense_vectors())
    spaces = [each for each in (*(found or ())[1:], by_content) if np.any(each)]
    if not spaces:
        raise InputError("rules.diversity needs genres, titles, or a model with item vectors such as als")
    return unit_rows(np.hstack(spaces))


def user_vectors(column: pa.Array | pa.ChunkedArray, width: int) -> np.ndarray:
    """A column of learned vectors as [users, width], NaN for a user who has none."""
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    out = np.full((len(column), width), np.nan, np.float32)
    out[column.is_valid().to_numpy(zero_copy_only=False)] = column.flatten().to_numpy().reshape(-1, width)
    return out
