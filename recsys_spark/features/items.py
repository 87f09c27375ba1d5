"""Features of each item, from its statistics and content."""

from dataclasses import dataclass

import numpy as np

from recsys_spark.core.items import DAY, HALF_LIVES, ItemStats


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    return (vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30)).astype(np.float32)


@dataclass(frozen=True, eq=False)
class ItemFeatures:
    columns: dict[str, np.ndarray]  # float32 [items], by name
    first: np.ndarray  # the time of each item's first event; NaN if it has none
    last: np.ndarray
    genres: np.ndarray  # [items, genres], unit rows
    now: float

    @classmethod
    def of(cls, items: ItemStats) -> "ItemFeatures":
        """Counts are taken as shares, so that a model fitted on last month's volume still applies at today's."""
        count = np.maximum(items.count, 1)
        shares = dict(zip(HALF_LIVES, (items.decayed / np.maximum(items.decayed.sum(axis=0), 1e-30)).T, strict=True))
        overall = count / count.sum()
        columns = {
            "log popularity": np.log(overall),
            "liked share": (items.liked + 3 * items.liked.sum() / count.sum()) / (items.count + 3),
            "Bayesian average": items.bayesian_average(5.0),
            "year": items.content.year,
            "item age": (items.now - items.first) / DAY,
            "item idle days": (items.now - items.last) / DAY,
            "share over 1 day": shares[1],
            **{f"share over {days} days": shares[days] for days in (7, 90)},
            **{f"momentum over {days} days": shares[days] / overall for days in (3, 30, 365)},
            "momentum of 1 day over 7": shares[1] / (shares[7] + 1e-6),
        }
        buyers = items.repeats[:, 0]
        if buyers.any():
            columns["buyers per user"] = (buyers + 3 * buyers.sum() / count.sum()) / (items.count + 3)
            columns["item repeat share"], columns["item repeats per buyer"] = items.repeat_rates()
        columns = {name: column.astype(np.float32) for name, column in columns.items()}
        return cls(columns, items.first, items.last, unit_rows(items.content.genre_flags()), items.now)
