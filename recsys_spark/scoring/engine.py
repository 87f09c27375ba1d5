"""Everything on the item side of scoring: what is broadcast, and what a look-up loads."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recsys_spark.core import events
from recsys_spark.core.errors import InputError
from recsys_spark.core.interactions import Interactions, ragged
from recsys_spark.core.items import ItemStats
from recsys_spark.core.scale import Scale
from recsys_spark.core.schema import EXCLUDED
from recsys_spark.core.settings import Rules
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.scoring.content import by_content
from recsys_spark.scoring.lists import POPULARITY, ListBuilder, ListRules, Lists
from recsys_spark.scoring.mlp import Mlp
from recsys_spark.scoring.scorer import Batch, Scorer, scoring_new_items


def learned_column(key: str) -> str:
    return f"learned_{key}"


@dataclass(frozen=True)
class ScoringEngine:
    builder: ListBuilder
    allowed: np.ndarray
    repeatable: np.ndarray
    scale: Scale
    widths: dict[str, int]  # of each network's user vectors

    @classmethod
    def of(
        cls, scorers: dict[str, Scorer], dataset: Dataset, items: ItemStats, rules: Rules, allowed: np.ndarray,
        repeatable: np.ndarray, fallback: str = POPULARITY,
    ) -> "ScoringEngine":  # fmt: skip
        for name in ("max_per_genre", "diversity", "new_item_slots"):
            if getattr(rules, name) and not items.content.genre_names:
                raise InputError(f"rules.{name} needs genres: pass a catalogue with --items")
        content = None
        if rules.new_item_slots:
            trained = scoring_new_items(scorers)
            content = scorers[trained[0]] if trained else by_content(items.content, dataset.scale)
        list_rules = ListRules(
            items.content.genres, rules.max_per_genre, rules.diversity, rules.new_item_slots, items.count == 0, content
        )
        members = [member for scorer in scorers.values() for member in scorer.family()]
        widths = {member.key: member.vectors.shape[1] for member in members if isinstance(member, Mlp)}
        return cls(ListBuilder(scorers, list_rules, fallback), allowed, repeatable, dataset.scale, widths)

    def batch(self, rows: pa.RecordBatch | pa.Table) -> Batch:
        """A batch from rows of the users' table, with their learned vectors and any exclusions."""
        users = events.as_pairs(Interactions.from_arrow(rows), self.scale.rated)
        learned = {key: user_vectors(rows[learned_column(key)], width) for key, width in self.widths.items()}
        return Batch(users, self.allowed, barred(users, rows, self.repeatable), learned)

    def cold_user(self, user: Interactions | None = None) -> Batch:
        """One user who is not in the data, with a history or none."""
        user = user or Interactions.of(np.zeros(2, np.int64), np.empty(0))
        learned = {key: np.full((1, width), np.nan, np.float32) for key, width in self.widths.items()}
        return Batch(user, self.allowed, barred(user, pa.table({}), self.repeatable), learned)

    def for_cold_user(self, model: str, n: int) -> Lists:
        return self.builder.lists(model, self.cold_user(), n)


def barred(users: Interactions, rows: pa.RecordBatch | pa.Table, repeatable: np.ndarray) -> events.Barred:
    """The items barred for each user by their own events, and their exclusions."""
    own = events.barred(users, repeatable)
    return events.joined(own, ragged(rows[EXCLUDED], np.int32)) if EXCLUDED in rows.schema.names else own


def user_vectors(column: pa.Array | pa.ChunkedArray, width: int) -> np.ndarray:
    """A column of learned vectors as [users, width], NaN for a user who has none."""
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    out = np.full((len(column), width), np.nan, np.float32)
    out[column.is_valid().to_numpy(zero_copy_only=False)] = column.flatten().to_numpy().reshape(-1, width)
    return out
