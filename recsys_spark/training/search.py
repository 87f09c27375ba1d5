"""Searching a model's settings. A strategy proposes points; `search` has them evaluated and hands the values back."""

import itertools
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import suppress
from typing import Any

Point = dict[str, Any]  # a value for each of some settings
Space = Mapping[str, Sequence[Any]]  # each setting's values, in order
Strategy = Generator[list[Point], list[float], None]  # it is sent its points' objective values; higher is better

WAVE = 4  # points that Optuna proposes at a time: fixed, so that results are the same on any cluster


def search(strategy: Strategy, evaluate: Callable[[list[Point]], list[float]]) -> None:
    with suppress(StopIteration):
        points = next(strategy)
        while True:
            points = strategy.send(evaluate(points))


def grid(space: Space) -> Strategy:
    """Every combination."""
    yield [dict(zip(space, values, strict=True)) for values in itertools.product(*space.values())]


def climb(space: Space, start: Point, budget: int) -> Strategy:
    """Hill climbing: step each setting in turn while the objective improves. One trial is reserved per setting."""
    best, left = start, budget - 1
    (best_value,) = yield [best]
    for later, (name, values) in zip(reversed(range(len(space))), space.items(), strict=True):
        reserved = max(min(later, left - 1), 0)
        for step in (1, -1):
            first = at = values.index(best[name])
            while 0 <= at + step < len(values) and left > reserved:
                trial, left = best | {name: values[at + step]}, left - 1
                (value,) = yield [trial]
                if value <= best_value:
                    break
                best, best_value, at = trial, value, at + step
            if at != first:
                break


def parzen(space: Space, start: Point, budget: int, seed: int) -> Strategy:
    """Optuna's tree-structured Parzen estimator. A point that it proposes again is not evaluated again."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=2 * WAVE)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    study.enqueue_trial({name: values.index(start[name]) for name, values in space.items() if start[name] in values})
    found: dict[tuple, float] = {}
    for done in range(0, budget, WAVE):
        trials = [study.ask() for _ in range(min(WAVE, budget - done))]
        points = [
            tuple(values[trial.suggest_int(name, 0, len(values) - 1)] for name, values in space.items())
            for trial in trials
        ]
        if new := [point for point in dict.fromkeys(points) if point not in found]:
            found |= zip(new, (yield [dict(zip(space, point, strict=True)) for point in new]), strict=True)
        for trial, point in zip(trials, points, strict=True):
            study.tell(trial, found[point])
