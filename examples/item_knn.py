"""A model of your own, in one file: item-to-item cosine similarity.

recsys run --ratings ratings.csv --models item_knn,als --set plugins=examples/item_knn.py
"""

import numpy as np

from recsys_spark.api import Model, Training, register, setting
from recsys_spark.scoring.item_weights import ItemWeights
from recsys_spark.scoring.weighting import Weighting


@register
class ItemKnn(Model):
    name = "item_knn"
    space = {"neighbours": (20, 50, 100, 200)}
    searched = ("neighbours",)

    neighbours: int = setting(50, "Similar items kept for each item.", ge=1)

    def fit(self, data: Training) -> ItemWeights:
        head, weighting = data.items.most_rated(5000), Weighting(data.scale, disliked=0.0)
        liked = data.rows.matrix(weighting.of(data.rows), data.n_items)[:, head]
        together = (liked.T @ liked).toarray()
        norms = np.sqrt(together.diagonal()) + 1
        np.fill_diagonal(together, 0)
        return ItemWeights.strongest(together / np.outer(norms, norms), head, data.n_items, self.neighbours, weighting)
