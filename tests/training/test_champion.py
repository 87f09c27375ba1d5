import numpy as np
import pytest

from recsys_spark import config
from recsys_spark.evaluation.metrics import Ratio, Result
from recsys_spark.training.champion import choose


def ranker_and_als(gain):
    base, wobble = np.full(100, 0.3), np.resize([0.1, -0.1], 100)  # a standard error of 0.01
    return {
        name: Result({("ndcg", 10): Ratio(top, np.ones(100))})
        for name, top in (("ranker", base + wobble + gain), ("als", base))
    }


@pytest.mark.parametrize(
    ("gain", "values", "published", "champion"),
    [
        (0.001, {}, None, "als"),
        (0.01, {}, None, "ranker"),
        (0.01, {"train.switch_margin": 2}, "als", "als"),
        (0.05, {"train.switch_margin": 2}, "als", "ranker"),
        (0.05, {"champion": "als"}, None, "als"),
        (0.001, {"train.switch_margin": 2}, "ranker", "ranker"),
        (-0.001, {"train.switch_margin": 2}, "ranker", "ranker"),
        (-0.05, {"train.switch_margin": 2}, "ranker", "als"),
    ],
)
def test_the_champion_must_earn_its_complexity(gain, values, published, champion):
    assert choose(ranker_and_als(gain), config.build(values), published)[0] == champion


@pytest.mark.parametrize(
    ("gain", "values", "champion"), [(-0.005, {}, "ranker"), (-0.02, {}, "als"), (0.001, {"train.noise": 0.5}, "als")]
)
def test_with_few_returning_users_the_ranker_stays_unless_it_is_clearly_behind(gain, values, champion):
    assert choose(ranker_and_als(gain), config.build(values), None, few_users=True)[0] == champion
