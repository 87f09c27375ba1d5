"""Choosing the model to publish, and the list for new users, on validation."""

from recsys_spark.core.settings import Settings
from recsys_spark.evaluation import metrics
from recsys_spark.evaluation.metrics import Result
from recsys_spark.models import registry
from recsys_spark.models.base import Model
from recsys_spark.training.validation import Validation


def choose(
    validation: dict[str, Result],
    settings: Settings,
    published: str | None,
    few_users: bool = False,
    only_new_items: bool = False,
) -> tuple[str, str]:
    """The champion, and why."""
    if settings.champion:
        return settings.champion, "named in the settings"
    if only_new_items and "content" in validation:
        return "content", "only items with no events may be listed"
    ndcg = {name: result.ratio("ndcg") for name, result in validation.items()}
    if not any(ratio.bottom.any() for ratio in ndcg.values()):
        return "als" if "als" in ndcg else next(iter(ndcg)), "a default: there were no validation events to choose by"
    best = max(ndcg, key=lambda name: ndcg[name].top.sum())
    margin = settings.train.switch_margin
    if margin is not None and published in ndcg and metrics.paired_z_score(ndcg[best], ndcg[str(published)]) <= margin:
        why = "it has the best" if published == best else f"{best} is not clearly better on"
        return str(published), f"kept, as {why} validation NDCG@10"
    # The ranker combines the others, so with few users it wins unless another model is clearly better.
    if few_users and settings.train.noise is None and "ranker" in ndcg:
        if best == "ranker":
            return best, "the best validation NDCG@10"
        if metrics.paired_z_score(ndcg[best], ndcg["ranker"]) <= 1:
            return "ranker", f"it combines the others, and too few users return to show that {best} is better"
    noise = 0.5 if settings.train.noise is None else settings.train.noise
    close = [name for name in ndcg if metrics.paired_z_score(ndcg[best], ndcg[name]) <= noise]
    simplest = min(close, key=lambda name: registry.configured(name, settings).cost)
    if simplest == best:
        return best, "the best validation NDCG@10"
    return simplest, f"simpler than {best}, and within noise of it on validation NDCG@10"


def best_fallback(validation: Validation, lists: list[Model]) -> str:
    """The non-personal list with the best NDCG@10. With no validation events, the most picked items."""
    if not validation.can_evaluate("ndcg"):
        return "most_picked" if any(model.name == "most_picked" for model in lists) else lists[0].name
    return max(lists, key=lambda model: validation.objective_value(validation.fitted(model), "ndcg")).name
