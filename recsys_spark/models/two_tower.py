"""A content model: a user tower and an item tower whose unit outputs' dot product is the rating, scaled to [-1, 1].

An item is its genres, year and mean rating; a user is their mean rating by genre. So it scores unrated items too.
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
        (256, 128, 32), "Widths of each tower; the last is its output.", min_length=1
    )
    rare_genre_weight: float = setting(
        0.0, "A row weighs its rarest genre's frequency to the minus this power; 0 weighs all alike.", ge=0, le=1
    )

    def floats_per_item(self) -> int:
        return 2 * self.layers[-1] + 64

    def learner(self, data: Training) -> "Learner":
        from recsys_spark.models.neural.towers import TowerLearner

        return TowerLearner(self, data)
