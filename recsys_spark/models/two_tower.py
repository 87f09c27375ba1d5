"""A content model: the cosine of a user tower's and an item tower's outputs predicts the rating, scaled to [-1, 1].

Item features are genres, year and mean rating; user features are mean ratings by genre. So it can score unrated items.
"""

from typing import TYPE_CHECKING

from pydantic import PositiveInt

from recsys_spark.core.settings_group import setting
from recsys_spark.models.network import Network
from recsys_spark.models.training import Training

if TYPE_CHECKING:
    from recsys_spark.models.neural.loop import Learner


class TwoTower(Network):
    name = "two_tower"
    needs = ("ratings", "catalogue")
    objective = "rmse"
    cost = 66
    space = {"learning_rate": (0.0003, 0.001, 0.003), "rare_genre_weight": (0.0, 0.25, 0.5)}

    layers: tuple[PositiveInt, ...] = setting(
        (256, 128, 32), "Widths of each tower's layers; the last is its output.", min_length=1
    )
    rare_genre_weight: float = setting(
        0.0,
        "Weight each event by 1 / (frequency of its item's rarest genre) to this power; 0 gives equal weights.",
        ge=0,
        le=1,
    )

    def floats_per_item(self, n_items: int) -> int:
        return 2 * self.layers[-1] + 64

    def learner(self, data: Training) -> "Learner":
        from recsys_spark.models.neural.towers import TowerLearner

        return TowerLearner(self, data)
