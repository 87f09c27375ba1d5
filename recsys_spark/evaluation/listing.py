"""The run's rules as evaluation applies them, so that the lists judged are those that would be published."""

from dataclasses import dataclass

import numpy as np

from recsys_spark.core import events
from recsys_spark.core.interactions import Interactions
from recsys_spark.core.items import ItemStats
from recsys_spark.core.settings import Rules
from recsys_spark.scoring.lists import ListRules
from recsys_spark.scoring.scorer import Batch


@dataclass(frozen=True, eq=False)
class Listing:
    rules: Rules
    allowed: np.ndarray  # bool [items], by every item rule but `min_item_ratings`, which depends on the period
    repeatable: np.ndarray

    def allowed_by(self, items: ItemStats) -> np.ndarray:
        return self.allowed & (items.count >= self.rules.min_item_ratings)

    def list_rules(self, items: ItemStats) -> ListRules | None:
        """Variety by similarity is left out, since it needs the item vectors of a model that is yet to be fitted."""
        diversity = 0.0 if self.rules.varies_by_similarity(bool(items.content.genre_names)) else self.rules.diversity
        if self.rules.max_per_genre or diversity:
            return ListRules(items.content.genres, self.rules.max_per_genre, diversity)
        return None

    def batch(self, history: Interactions, allowed: np.ndarray) -> Batch:
        return Batch(history, allowed, events.barred(history, self.repeatable))
