"""Similar items. Unit vectors' squared distance is 2 - 2 * cosine, so the nearest are a top-N by dot product."""

from dataclasses import dataclass

import numpy as np

from recsys_spark.core.errors import InputError
from recsys_spark.core.interactions import Interactions
from recsys_spark.core.items import ItemStats
from recsys_spark.core.scale import Scale
from recsys_spark.features.items import unit_rows
from recsys_spark.kernels import topn
from recsys_spark.scoring.content import by_content
from recsys_spark.scoring.scorer import Batch, Scorer, scoring_new_items
from recsys_spark.scoring.vectors import Vectors

PREFERRED = "als", "spark_als", "ncf_implicit", "bayesian_mf", "svd"


def item_vectors(
    scorers: dict[str, Scorer], items: ItemStats, scale: Scale, model: str | None = None
) -> dict[str, np.ndarray]:
    """Unit vectors, NaN where there is none: those of `model` or of the most suitable model, and then by content."""
    with_vectors = {name: scorer for name, scorer in scorers.items() if isinstance(scorer, Vectors)}
    if model and model not in with_vectors:
        raise InputError(f"{model} has no item vectors; these do: {', '.join(with_vectors) or 'none that was trained'}")
    content_models = scoring_new_items(scorers)
    first = model or next((name for name in (*PREFERRED, *content_models, *with_vectors) if name in with_vectors), "")
    chosen = {name: with_vectors[name] for name in (first, *content_models) if name in with_vectors}
    chosen["content"] = by_content(items.content, scale)
    found = {name: unit_rows(scorer.similarity_vectors()) for name, scorer in chosen.items()}
    for name, vectors in found.items():
        vectors[~(chosen[name].known & vectors.any(axis=1))] = np.nan
    return found


@dataclass(frozen=True)
class Neighbours:
    """An item is compared in the first space that has a vector for it."""

    names: list[str]
    spaces: list[tuple[np.ndarray, topn.ByNorm]]
    n_items: int

    @classmethod
    def among(
        cls,
        scorers: dict[str, Scorer],
        items: ItemStats,
        scale: Scale,
        allowed: np.ndarray,
        limit: int,
        model: str | None = None,
    ) -> "Neighbours":
        """Use the item vectors of `model`, or of the most suitable model. Unrated items are compared by content."""
        by_count, spaces = np.argsort(-items.count, kind="stable"), []
        chosen = item_vectors(scorers, items, scale, model)
        for vectors in chosen.values():
            eligible = by_count[(allowed & ~np.isnan(vectors[:, 0]))[by_count]][:limit]
            spaces.append((vectors, topn.ByNorm.of(vectors, np.isin(np.arange(len(items)), eligible))))
        return cls(list(chosen), spaces, len(items))

    def of(self, own: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """[len(own), n] items and cosines, and for each row the space that it came from."""
        items, scores = np.full((len(own), n), -1, np.int32), np.zeros((len(own), n), np.float32)
        sources = np.full(len(own), -1, np.int32)
        for at, (vectors, index) in enumerate(self.spaces):
            rows = np.flatnonzero((sources < 0) & ~np.isnan(vectors[own, 0]))
            itself = Interactions.of(np.arange(len(rows) + 1), own[rows])  # an item is never its own neighbour
            items[rows], scores[rows] = topn.of_vectors(
                Batch.unseen(itself, self.n_items), vectors[own[rows]], index, n
            )
            sources[rows] = at
        return items, np.minimum(scores, 1), sources
