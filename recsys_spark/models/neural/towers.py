"""The two-tower network, and its translation to NumPy."""

from typing import Any

import numpy as np

from recsys_spark.core.items import FEATURE_GENRES
from recsys_spark.core.schema import USER_IDX
from recsys_spark.features.tastes import TowerFeatures, user_genre_totals
from recsys_spark.models.neural.backend import keras
from recsys_spark.models.neural.pairs import Examples, PairLearner
from recsys_spark.models.training import Training
from recsys_spark.scoring.scorer import Scorer
from recsys_spark.scoring.towers import Towers


class TowerLearner(PairLearner):
    def __init__(self, model: Any, data: Training) -> None:
        super().__init__(model, data)
        content, rows = data.items.content, data.rows
        self.unit, self.flags = data.scale.span / 2, content.genre_flags()
        years = content.year[~np.isnan(content.year)]
        year = float(np.median(years)) if len(years) else 0.0
        self.features = TowerFeatures(content.genre_names[:FEATURE_GENRES], data.items.mean, year)

        table = user_genre_totals(data.cluster.users(), self.flags, data.slices).toPandas().sort_values(USER_IDX)
        totals = np.frombuffer(b"".join(table["totals"]), np.float32).reshape(len(table), 2, -1)
        self.totals = totals[np.isin(table[USER_IDX], self.trained)]

        frequency = np.where(self.flags > 0, data.items.count @ self.flags + 1, np.inf).min(axis=1)
        self.weights = np.minimum(frequency, data.n_pairs) ** -model.rare_genre_weight
        self.weights = (self.weights / self.weights[rows.items].mean()).astype(np.float32)

        some = data.random().integers(len(rows.items), size=50_000)
        users = self.position[rows.user_idx[np.searchsorted(rows.indptr, some, "right") - 1]]
        samples = self.examples(users, rows.items[some], rows.values[some], learning=True)[:2]
        self.standards = [[sample.mean(axis=0), np.maximum(sample.std(axis=0), 0.05)] for sample in samples]

        inputs, outputs = [keras.Input(sample.shape[1:]) for sample in samples], []
        for side, x, (mean, deviation) in zip(("user", "item"), inputs, self.standards, strict=True):
            x = self.hidden(keras.layers.Normalization(mean=mean, variance=deviation**2)(x), model.layers[:-1], side)
            outputs.append(self.dense(model.layers[-1], f"{side}_{len(model.layers) - 1}")(x))
        self.head = keras.Model(inputs, keras.layers.Dot(axes=1, normalize=True)(outputs), name=model.name)

    def scorable(self, items: np.ndarray) -> np.ndarray:
        return np.ones(len(items), bool)

    def examples(self, users: np.ndarray, items: np.ndarray, ratings: np.ndarray, learning: bool) -> Examples:
        stats, flags = self.data.items, self.flags[items]
        totals, total, count = self.totals[users], stats.total[items], stats.count[items]
        if learning:  # subtract the event from these sums, so that its own rating does not leak into its features
            own = np.c_[flags, np.ones(len(flags), np.float32)]
            totals = totals - np.stack([own * ratings[:, None], own], axis=1)
            total, count = total - ratings, count - 1
        item_side = self.features.of_items(flags, stats.content.year[items], total, count)
        return self.features.of_users(totals), item_side, 2 * self.data.scale.to_unit(ratings) - 1, self.weights[items]

    def scorer(self) -> Scorer:
        depth = range(len(self.settings.layers))
        user_tower, item_tower = (
            [*standard, *(array for at in depth for array in self.head.get_layer(f"{side}_{at}").get_weights())]
            for side, standard in zip(("user", "item"), self.standards, strict=True)
        )
        empty = np.empty(0)
        towers = Towers(empty, empty, empty, self.features, user_tower, item_tower, self.data.scale, self.head)
        return towers.for_items(self.data.items)
