"""Similar items. Unit vectors' squared distance is 2 - 2 * cosine, so the nearest are a top-N by dot product."""

from dataclasses import dataclass

import numpy as np

from recsys_spark.core.errors import InputError
from recsys_spark.core.interactions import Interactions
from recsys_spark.core.items import ItemStats
from recsys_spark.core.scale import Scale
from recsys_spark.features.items import unit_rows
from recsys_spark.kernels import topn
from recsys_spark.scoring.content import ContentProfile
from recsys_spark.scoring.scorer import Batch, Scorer
from recsys_spark.scoring.vectors import Vectors

PREFERRED = "als", "spark_als", "ncf_implicit", "bayesian_mf", "svd"
FEW_USERS = 3  # an item with fewer is compared by its content, if it has any


def item_vectors(scorers: dict[str, Scorer], model: str | None = None) -> tuple[str, np.ndarray] | None:
    """The name and the unit vectors of `model`, or of the most suitable model. An item with none has zeros."""
    with_vectors = {name: scorer for name, scorer in scorers.items() if isinstance(scorer, Vectors)}
    if model and model not in with_vectors:
        raise InputError(f"{model} has no item vectors; these do: {', '.join(with_vectors) or 'none that was trained'}")
    name = model or next((name for name in (*PREFERRED, *with_vectors) if name in with_vectors), None)
    return (
        (name, unit_rows(with_vectors[name].similarity_vectors()) * with_vectors[name].known[:, None]) if name else None
    )


@dataclass(frozen=True)
class Neighbours:
    """An item is compared by a model's vectors or, if it has few users or none, by its content."""

    names: list[str]
    vectors: np.ndarray  # zero for an item that is compared by content
    index: topn.ByNorm
    content: ContentProfile
    allowed: np.ndarray

    @classmethod
    def among(
        cls, scorers: dict[str, Scorer], items: ItemStats, scale: Scale, allowed: np.ndarray, limit: int,
        model: str | None = None,
    ) -> "Neighbours":  # fmt: skip
        content = ContentProfile.of_cosines(items, scale)
        found = None if model == "content" else item_vectors(scorers, model)
        name, vectors = found or ("", np.zeros((len(items), 1), np.float32))
        by_count = np.argsort(-items.count, kind="stable")
        eligible = by_count[(allowed & vectors.any(axis=1))[by_count]][:limit]
        index = topn.ByNorm.of(vectors, np.isin(np.arange(len(items)), eligible))
        if not model:
            vectors[(items.count < FEW_USERS) & content.described] = 0
        return cls([name, "content"], vectors, index, content, allowed)

    @property
    def n_items(self) -> int:
        return len(self.allowed)

    def of(self, own: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """[len(own), n] items and cosines, and for each row the position of its source in `names`."""
        items, scores = np.full((len(own), n), -1, np.int32), np.zeros((len(own), n), np.float32)
        by_content, value = ~self.vectors[own].any(axis=1), max(self.content.weighting.scale.high, 1)
        itself = Interactions.of(np.arange(len(own) + 1), own, value)  # an item is never its own neighbour
        batch = Batch(itself, self.allowed, (itself.indptr, itself.items))
        if len(rows := np.flatnonzero(~by_content)):
            items[rows], scores[rows] = topn.of_vectors(batch.take(rows), self.vectors[own[rows]], self.index, n)
        if len(rows := np.flatnonzero(by_content & self.content.described[own])):
            items[rows], scores[rows] = self.content.top(batch.take(rows), n)
        return items, np.minimum(scores, 1), by_content.astype(np.int32)
