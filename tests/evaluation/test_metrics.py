import numpy as np
import pytest

from recsys_spark.evaluation import metrics
from recsys_spark.evaluation.metrics import Ratio, Result


def test_ranking_metrics_of_a_worked_example():
    hits = np.zeros((3, 10), bool)
    hits[0, [0, 6]] = True  # of three relevant; the second user has one and misses it; the third has none
    found = {key: ratio.estimate()[0] for key, ratio in metrics.ranking(hits, np.array([3, 1, 0])).items()}
    ideal = 1 + 1 / np.log2(3) + 1 / 2
    expected = {
        **{("precision", 5): 0.1, ("recall", 5): 1 / 6, ("hit_rate", 5): 0.5, ("ndcg", 5): 1 / ideal / 2},
        **{("precision", 10): 0.1, ("recall", 10): 1 / 3, ("hit_rate", 10): 0.5, ("ndcg", 10): (1 + 1 / 3) / ideal / 2},
    }
    assert found == pytest.approx(expected)


def test_rating_errors_are_over_rows_not_users():
    found = metrics.rating_errors(np.array([1.0, -1, 4]), np.array([0, 0, 1]), 2)
    assert [found[name, None].estimate()[0] for name in ("rmse", "mae")] == pytest.approx([6**0.5, 2])


def test_intervals_hold_the_truth_about_95_times_in_100():
    random = np.random.default_rng(0)
    found = [Ratio(random.binomial(1, 0.3, 400).astype(float), np.ones(400)).estimate() for _ in range(1000)]
    assert 0.93 < np.mean([low <= 0.3 <= high for _, low, high in found]) < 0.97


def test_pooled_folds_count_each_user_once():
    folds = [
        Result({("ndcg", 10): Ratio(np.array(top), np.ones(2))}, users=np.array(users))
        for top, users in (([0.1, 0.2], [3, 7]), ([0.4, 0.5], [7, 9]))
    ]
    pooled = Result.pooled(folds).ratio("ndcg")
    assert (pooled.top.tolist(), pooled.bottom.tolist()) == (pytest.approx([0.1, 0.6, 0.5]), [1, 2, 1])
