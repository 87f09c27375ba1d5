"""The two-tower model in NumPy, with the features that it is trained and served on."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from recsys_spark.data.features import genre_totals
from recsys_spark.data.items import Items
from recsys_spark.data.scale import Scale
from recsys_spark.scoring.mlp import dense_layers
from recsys_spark.scoring.scorer import Batch, Refresh, Stored
from recsys_spark.scoring.vectors import Encoded, Vectors

SMOOTHING = 4.0  # a mean starts from this many typical ratings


@dataclass(frozen=True)
class Features(Stored):
    """Features are made from sums and counts, so that a row's own rating can be taken out of them."""

    genres: tuple[str, ...]
    mean: float
    year: float  # stands in where the year is unknown

    def of_users(self, totals: np.ndarray) -> np.ndarray:
        sums, counts = totals[:, 0], totals[:, 1]
        overall = (sums[:, -1:] + SMOOTHING * self.mean) / (counts[:, -1:] + SMOOTHING)
        by_genre = (sums[:, :-1] + SMOOTHING * overall) / (counts[:, :-1] + SMOOTHING)
        return np.c_[by_genre - overall, overall].astype(np.float32)

    def of_items(self, flags: np.ndarray, year: np.ndarray, total: np.ndarray, count: np.ndarray) -> np.ndarray:
        mean = (total + SMOOTHING * self.mean) / (count + SMOOTHING)
        return np.c_[flags, np.nan_to_num(year, nan=self.year), mean].astype(np.float32)


def _tower(features: np.ndarray, tower: list[np.ndarray]) -> np.ndarray:
    """`tower` is the inputs' means and divisors, and then its layers."""
    out = dense_layers(((features - tower[0]) / tower[1]).astype(np.float32), tower[2:])
    return out / np.sqrt(np.maximum(np.square(out).sum(axis=1, keepdims=True), np.float32(1e-12)))


@dataclass(eq=False)
class Towers(Vectors):
    flags: np.ndarray  # [items, genres]
    features: Features
    user_tower: list[np.ndarray]
    item_tower: list[np.ndarray]
    scale: Scale
    network: Any = field(default=None, metadata={"stored": False})
    predicts_ratings: ClassVar[bool] = True

    def for_items(self, items: Items) -> Self:
        """Any item can be scored, rated or not."""
        flags = items.content.genre_flags(self.features.genres)
        vectors = _tower(self.features.of_items(flags, items.content.year, items.total, items.count), self.item_tower)
        return replace(self, vectors=vectors, known=np.ones(len(items), bool), flags=flags)

    def refreshed(self, items: Items, was: np.ndarray, refresh: Refresh) -> Self:
        return self.for_items(items)

    def from_features(self, features: np.ndarray) -> Encoded:
        half = (self.scale.high - self.scale.low) / 2  # the dot product runs from -1 to 1
        return Encoded(
            _tower(features, self.user_tower) * np.float32(half), np.full(len(features), self.scale.low + half)
        )

    def encode(self, batch: Batch) -> Encoded:
        if "tastes" in batch.learned:
            return self.from_features(self.features.of_users(batch.learned["tastes"]))
        encoded = self.from_features(self.features.of_users(genre_totals(batch.users, self.flags)))
        encoded.vectors[batch.users.counts == 0] = np.nan
        return encoded
