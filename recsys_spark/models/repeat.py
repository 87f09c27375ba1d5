"""A user's own items, by decayed count and how due they are.

score = decayed purchases * (1 - due * (1 - min(days since the last / usual gap, 1))) * item's repeat rate ^ rate_power

A purchase is a visit with a goal event. Events of other kinds, such as views, add a little for a week or so.
"""

from recsys_spark.core.settings import Rules
from recsys_spark.core.settings_group import setting
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.models.base import Model
from recsys_spark.models.training import Training
from recsys_spark.scoring.own_items import Repeats
from recsys_spark.scoring.scorer import Scorer


class Repeat(Model):
    name = "repeat"
    cost = 15
    space = {
        "half_life_days": (7.0, 15.0, 30.0, 60.0, 120.0, 240.0, 730.0),
        "due": (0.0, 0.3, 0.6, 0.9),
        "rate_power": (0.0, 0.5, 1.0, 2.0),
    }
    searched = ("half_life_days", "due", "rate_power")
    trials_refit = False

    half_life_days: float = setting(60.0, "Days in which a purchase's weight halves. Searched.", gt=0)
    due: float = setting(
        0.3,
        "How much an item is marked down just after its purchase, until its usual gap has passed. Searched.",
        ge=0,
        le=1,
    )
    rate_power: float = setting(0.5, "Power of the share of an item's buyers who bought it again. Searched.", ge=0)

    @classmethod
    def has_items_to_list(cls, dataset: Dataset, rules: Rules) -> bool:
        return dataset.has_other_kinds or bool(rules.repeats and dataset.repeat_share)

    def fit(self, data: Training) -> Scorer:
        return Repeats(self.half_life_days, self.due, self.rate_power, data.visit).for_items(data.items)
