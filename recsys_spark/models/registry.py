"""The models by name. A registered model can be trained, tuned and scored, and gets the contract tests."""

import difflib
import runpy
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from recsys_spark.core.errors import InputError
from recsys_spark.core.settings import Settings
from recsys_spark.core.settings_group import validated
from recsys_spark.models.als import Als
from recsys_spark.models.base import Model
from recsys_spark.models.bayesian_mf import BayesianMf
from recsys_spark.models.content import Content
from recsys_spark.models.ease import Ease
from recsys_spark.models.graph import Graph
from recsys_spark.models.hybrid import Hybrid
from recsys_spark.models.most_picked import MostPicked
from recsys_spark.models.ncf import Ncf
from recsys_spark.models.ncf_implicit import NcfImplicit
from recsys_spark.models.neural_mf import NeuralMf
from recsys_spark.models.nmf import Nmf
from recsys_spark.models.popularity import Popularity
from recsys_spark.models.ranker.model import Ranker
from recsys_spark.models.repeat import Repeat
from recsys_spark.models.sasrec import Sasrec
from recsys_spark.models.sequence import Sequence
from recsys_spark.models.spark_als import SparkAls
from recsys_spark.models.svd import Svd
from recsys_spark.models.trending import Trending
from recsys_spark.models.two_tower import TwoTower

M = TypeVar("M", bound=type[Model])
ModelTypes = dict[str, type[Model]]

_BUILT_IN = (
    *(Popularity, MostPicked, Trending, Repeat, Als, SparkAls, Svd, Nmf, BayesianMf, Ease, Sequence, Graph),
    *(Content, Ncf, NcfImplicit, NeuralMf, TwoTower, Sasrec, Hybrid, Ranker),
)
MODELS: ModelTypes = {model.name: model for model in _BUILT_IN}  # type: ignore[attr-defined,misc]


_registering: ContextVar[ModelTypes] = ContextVar("registering")


def register(model: M) -> M:
    """A class decorator for a model of your own. In a plug-in file, only the runs that name that file get the model."""
    if MODELS.get(model.name) in _BUILT_IN:
        raise InputError(f'"{model.name}" is the name of a built-in model')
    _registering.get(MODELS)[model.name] = model
    return model


def with_plugins(paths: Iterable[str]) -> ModelTypes:
    """The registered models plus those in these plug-in files. A file is run once, and again only if it changes."""
    models = dict(MODELS)
    for path in map(Path, paths):
        if not path.is_file():
            raise InputError(f"plugins: {path}: no such file")
        models |= _run_plugin(path.resolve(), path.stat().st_mtime_ns)
    return models


@cache
def _run_plugin(path: Path, modified: int) -> ModelTypes:
    found: ModelTypes = {}
    token = _registering.set(found)
    try:
        runpy.run_path(str(path))
    finally:
        _registering.reset(token)
    return found


def find(name: str, models: ModelTypes) -> type[Model]:
    if name not in models:
        close = difflib.get_close_matches(name, models, 1)
        hint = f'did you mean "{close[0]}"?' if close else f"the models are {', '.join(models)}"
        raise InputError(f'unknown model "{name}"; {hint}')
    return models[name]


def configured(name: str, settings: Settings, changes: Mapping[str, Any] | None = None) -> Model:
    """A model with the settings that the user gave it, and any `changes`."""
    values = settings.given.get(name, {}) | dict(changes or {})
    return validated(find(name, with_plugins(settings.plugins)), values, name)
