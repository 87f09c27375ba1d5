"""The models by name. A registered model can be trained, tuned and scored, and takes the contract tests."""

import difflib
import runpy
from functools import cache
from pathlib import Path
from typing import TypeVar

from recsys_spark.errors import InputError
from recsys_spark.models.als import Als
from recsys_spark.models.base import Model
from recsys_spark.models.bayesian_mf import BayesianMf
from recsys_spark.models.ease import Ease
from recsys_spark.models.hybrid import Hybrid
from recsys_spark.models.most_picked import MostPicked
from recsys_spark.models.ncf import Ncf
from recsys_spark.models.ncf_implicit import NcfImplicit
from recsys_spark.models.neural_mf import NeuralMf
from recsys_spark.models.nmf import Nmf
from recsys_spark.models.popularity import Popularity
from recsys_spark.models.ranker import Ranker
from recsys_spark.models.sequence import Sequence
from recsys_spark.models.spark_als import SparkAls
from recsys_spark.models.svd import Svd
from recsys_spark.models.trending import Trending
from recsys_spark.models.two_tower import TwoTower

M = TypeVar("M", bound=type[Model])

_BUILT_IN = (
    *(Popularity, MostPicked, Trending, Als, SparkAls, Svd, Nmf, BayesianMf, Ease, Sequence),
    *(Ncf, NcfImplicit, NeuralMf, TwoTower, Hybrid, Ranker),
)
MODELS: dict[str, type[Model]] = {model.name: model for model in _BUILT_IN}  # type: ignore[attr-defined,misc]


def register(model: M) -> M:
    """A class decorator for a model of your own."""
    if MODELS.get(model.name) in _BUILT_IN:
        raise InputError(f'"{model.name}" is the name of a built-in model')
    MODELS[model.name] = model
    return model


def find(name: str) -> type[Model]:
    if name not in MODELS:
        close = difflib.get_close_matches(name, MODELS, 1)
        hint = f'did you mean "{close[0]}"?' if close else f"the models are {', '.join(MODELS)}"
        raise InputError(f'unknown model "{name}"; {hint}')
    return MODELS[name]


@cache
def load_plugin(path: str) -> None:
    if not Path(path).is_file():
        raise InputError(f"plugins: {path}: no such file")
    runpy.run_path(path)
