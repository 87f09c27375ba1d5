"""A ranker's retrievers and feature models: the fitted models, and variants of them that need no refit."""

from dataclasses import replace
from typing import Any

from recsys_spark.models.training import Training
from recsys_spark.scoring.lists import NON_PERSONAL
from recsys_spark.scoring.periods import PastPopularity
from recsys_spark.scoring.reranker import Reranker
from recsys_spark.scoring.scorer import Scorer


def untrained(data: Training, retrievers: dict[str, Scorer], feature_models: dict[str, Scorer], depth: int) -> Reranker:
    """A reranker that only fuses its retrievers' ranks."""
    fitted: dict[str, Any] = retrievers | feature_models

    def variant(name: str, label: str, **changes: Any) -> dict[str, Scorer]:
        """That model with different weights on a user's events, or nothing if the ranker does not use it."""
        if name not in fitted:
            return {}
        return {f"{name} {label}": replace(fitted[name], weighting=replace(fitted[name].weighting, **changes))}

    # The `next` split predicts as of each user's last event, but other users' training events continue past that time.
    as_of_last_event = data.split == "next" and data.timed
    non_personal = {name: each for name, each in retrievers.items() if name in NON_PERSONAL}
    retrievers = {name: each for name, each in retrievers.items() if name not in NON_PERSONAL}
    if data.scale.rated and "ease" in fitted:
        disliked = 1.0 if fitted["ease"].weighting.disliked < 0.2 else 0.0
        feature_models = feature_models | variant("ease", "with dislikes reweighed", disliked=disliked)
    if data.timed:
        past = PastPopularity.count(data.rows, data.n_items)
        retrievers |= variant("ease", "of recent events", decay=8.0, disliked=1.0) | {"latest popularity": past}
        feature_models = (
            feature_models
            | {f"popularity in {window} periods": replace(past, window=window) for window in ("active", "all")}
            | variant("sequence", "of last events", decay=1.0)
            | variant("als", "of recent events", decay=10.0)
            | variant("content", "of last events", decay=2.0)
        )
        retrievers |= variant("graph", "of last events", decay=3.0, disliked=1.0)
    if "content" in retrievers:  # old stock is no candidate
        retrievers["content"] = replace(fitted["content"], among="taken")
        if not as_of_last_event and data.items.content.added is not None:
            retrievers["content of new items"] = replace(fitted["content"], among="new")
    retrievers |= {} if as_of_last_event else non_personal
    own = bool(data.listing.repeatable.any()), data.has_other_kinds
    return Reranker(retrievers, feature_models, depth, data.scale, as_of_last_event, *own).for_items(data.items)
