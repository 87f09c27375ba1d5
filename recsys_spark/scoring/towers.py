"""The two-tower model in NumPy, with the features that it is trained and served on."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from recsys_spark.core.items import ItemStats
from recsys_spark.core.scale import Scale
from recsys_spark.features.tastes import TowerFeatures, genre_totals
from recsys_spark.scoring.mlp import dense_layers
from recsys_spark.scoring.scorer import Batch, Refresh
from recsys_spark.scoring.vectors import Encoded, Vectors

PROFILE_RATINGS = 10  # a stated taste counts as this many ratings


def _tower(features: np.ndarray, tower: list[np.ndarray]) -> np.ndarray:
    """`tower` is the inputs' means and divisors, and then its layers."""
    out = dense_layers(((features - tower[0]) / tower[1]).astype(np.float32), tower[2:])
    return out / np.sqrt(np.maximum(np.square(out).sum(axis=1, keepdims=True), np.float32(1e-12)))


@dataclass(eq=False)
class Towers(Vectors, kind="towers"):
    flags: np.ndarray  # [items, genres]
    features: TowerFeatures
    user_tower: list[np.ndarray]
    item_tower: list[np.ndarray]
    scale: Scale
    network: Any = field(default=None, metadata={"stored": False})
    predicts_ratings: ClassVar[bool] = True
    uses_catalogue: ClassVar[bool] = True

    def for_items(self, items: ItemStats) -> Self:
        """Any item can be scored, rated or not."""
        flags = items.content.genre_flags(self.features.genres)
        vectors = _tower(self.features.of_items(flags, items.content.year, items.total, items.count), self.item_tower)
        return replace(self, vectors=vectors, known=np.ones(len(items), bool), flags=flags)

    def refreshed(self, items: ItemStats, was: np.ndarray, refresh: Refresh) -> Self:
        return self.for_items(items)

    def from_features(self, features: np.ndarray) -> Encoded:
        half = (self.scale.high - self.scale.low) / 2  # the dot product runs from -1 to 1
        return Encoded(
            _tower(features, self.user_tower) * np.float32(half), np.full(len(features), self.scale.low + half)
        )

    def with_profile(self, batch: Batch, tastes: dict[str, float]) -> Batch:
        """A batch of one user, who gives these genres these ratings, and a mid-scale rating to the others."""
        ratings = np.array([tastes.get(name, (self.scale.low + self.scale.high) / 2) for name in self.features.genres])
        ratings = np.append(ratings, (ratings.mean() + np.mean(list(tastes.values()))) / 2)
        totals = PROFILE_RATINGS * np.array([[ratings, np.ones_like(ratings)]])
        return replace(batch, learned=batch.learned | {"tastes": totals})

    def encode(self, batch: Batch) -> Encoded:
        if "tastes" in batch.learned:
            return self.from_features(self.features.of_users(batch.learned["tastes"]))
        encoded = self.from_features(self.features.of_users(genre_totals(batch.users, self.flags)))
        encoded.vectors[batch.users.counts == 0] = np.nan
        return encoded
