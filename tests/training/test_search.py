from types import SimpleNamespace

import pytest

from recsys_spark import config
from recsys_spark.models.registry import MODELS
from recsys_spark.training import search
from recsys_spark.training.context import ValidationContext

SPACE = {"a": range(9), "b": range(9)}


def tried_by(strategy):
    tried = []

    def evaluate(points):
        tried.extend((point["a"], point["b"]) for point in points)
        return [-abs(point["a"] - 6) - abs(point["b"] - 2) for point in points]

    search.search(strategy, evaluate)
    return tried


def test_a_climb_steps_along_each_setting_until_it_gets_worse():
    expected = [(4, 4), (5, 4), (6, 4), (7, 4), (6, 5), (6, 3), (6, 2), (6, 1)]
    assert tried_by(search.climb(SPACE, {"a": 4, "b": 4}, 20)) == expected
    assert tried_by(search.climb(SPACE, {"a": 4, "b": 4}, 3)) == [(4, 4), (5, 4), (5, 5)]


def test_a_grid_tries_everything_and_optuna_gets_close_without_repeats():
    assert len(set(tried_by(search.grid(SPACE)))) == 81
    tried = tried_by(search.parzen(SPACE, {"a": 4, "b": 4}, 40, seed=0))
    assert tried[0] == (4, 4) and len(set(tried)) == len(tried) <= 40
    assert min(abs(a - 6) + abs(b - 2) for a, b in tried) <= 1


@pytest.mark.parametrize("name", ["als", "sequence", "svd", "ease"])
@pytest.mark.parametrize("given", [None, 4])
def test_on_large_data_every_searched_setting_is_tried_though_the_first_keeps_improving(name, given):
    default, tried = MODELS[name](), []
    data = SimpleNamespace(n_pairs=33_000_000, scale=SimpleNamespace(rated=True))
    validation = SimpleNamespace(
        folds=[(data, SimpleNamespace(validation_slices=(1,)))], can_evaluate=lambda _: True, remember=lambda *_: None,
        fit=lambda model: tried.append(model) or model, results=lambda fits, _: fits,
    )  # fmt: skip
    context = ValidationContext(config.build({"train.trials": given}), None, validation, {})
    context.search(default, lambda model: getattr(model, default.searched[0]))
    assert len(tried) <= (given or 5)
    for setting in default.searched:
        assert any(getattr(model, setting) != getattr(default, setting) for model in tried), setting
