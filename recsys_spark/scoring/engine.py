"""Everything on the item side of scoring: what is broadcast, and what a look-up loads."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recsys_spark.config import Rules
from recsys_spark.data.dataset import Dataset
from recsys_spark.data.histories import Histories, from_pair_keys, pair_keys, ragged
from recsys_spark.data.items import Items
from recsys_spark.data.scale import Scale
from recsys_spark.errors import InputError
from recsys_spark.schema import EXCLUDED
from recsys_spark.scoring.content import by_content
from recsys_spark.scoring.lists import LAST_RESORT, Lister, Lists, Shape
from recsys_spark.scoring.mlp import Mlp
from recsys_spark.scoring.scorer import Batch, Scorer
from recsys_spark.store.models import user_vectors


def learned_column(key: str) -> str:
    return f"learned_{key}"


@dataclass(frozen=True)
class Engine:
    lister: Lister
    allowed: np.ndarray
    repeats: bool
    scale: Scale
    widths: dict[str, int]  # of each network's user vectors

    @classmethod
    def of(
        cls, scorers: dict[str, Scorer], dataset: Dataset, items: Items, rules: Rules, allowed: np.ndarray,
        fallback: str = LAST_RESORT,
    ) -> "Engine":  # fmt: skip
        for name in ("max_per_genre", "diversity", "new_item_slots"):
            if getattr(rules, name) and not items.content.genre_names:
                raise InputError(f"rules.{name} needs genres: pass a catalogue with --items")
        content = (
            (scorers.get("two_tower") or by_content(items.content, dataset.scale)) if rules.new_item_slots else None
        )
        shape = Shape(
            items.content.genres, rules.max_per_genre, rules.diversity, rules.new_item_slots, items.count == 0, content
        )
        members = [member for scorer in scorers.values() for member in scorer.family()]
        widths = {member.key: member.vectors.shape[1] for member in members if isinstance(member, Mlp)}
        return cls(Lister(scorers, shape, fallback), allowed, rules.repeats, dataset.scale, widths)

    def batch(self, rows: pa.RecordBatch | pa.Table) -> Batch:
        """From users' rows, with their learned vectors and any exclusions."""
        users = Histories.from_arrow(rows)
        learned = {key: user_vectors(rows[learned_column(key)], width) for key, width in self.widths.items()}
        return Batch(users, self.allowed, barred(users, rows, self.repeats), learned)

    def visitor(self, user: Histories | None = None) -> Batch:
        """One user who is not in the data, with a history or none."""
        user = user or Histories.of(np.zeros(2, np.int64), np.empty(0))
        learned = {key: np.full((1, width), np.nan, np.float32) for key, width in self.widths.items()}
        return Batch(user, self.allowed, barred(user, pa.table({}), self.repeats), learned)

    def for_a_stranger(self, model: str, n: int) -> Lists:
        return self.lister.lists(model, self.visitor(), n)


def barred(users: Histories, rows: pa.RecordBatch | pa.Table, repeats: bool) -> tuple[np.ndarray, np.ndarray]:
    """What each user may not be given: what they have seen, and their exclusions."""
    seen = users.where(np.zeros(len(users.items), bool)) if repeats else users
    if EXCLUDED not in rows.schema.names:
        return seen.indptr, seen.items
    indptr, items = ragged(rows[EXCLUDED], np.int32)
    owners = np.r_[seen.owners(), np.repeat(np.arange(len(users)), np.diff(indptr))]
    return from_pair_keys(np.unique(pair_keys(owners, np.r_[seen.items, items])), len(users))
