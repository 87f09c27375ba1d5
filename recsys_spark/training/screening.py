"""On large data, a default run spends time only on the models that validation shows may win or help the ranker."""

from dataclasses import dataclass, field

import numpy as np

from recsys_spark.core.settings import Settings
from recsys_spark.core.terminal import log
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.evaluation.metrics import Result
from recsys_spark.models.base import Composite, Model
from recsys_spark.models.ranker.model import Ranker
from recsys_spark.scoring.lists import NON_PERSONAL
from recsys_spark.scoring.reranker import Reranker
from recsys_spark.training import model_set
from recsys_spark.training.context import ValidationContext

BASELINES = "als", "svd"  # these are always refitted and scored
WITHIN_REACH = 0.85  # of the best NDCG@10: a search might close such a gap
HOPELESS = 0.5
NO_HELP = 0.01  # of the ranker's feature importance


def applies(settings: Settings, dataset: Dataset) -> bool:
    return not settings.models and dataset.counts["events"] > model_set.LARGE


@dataclass
class Screening:
    context: ValidationContext
    notes: list[str] = field(default_factory=list)  # for the report

    def __post_init__(self) -> None:
        self.named = model_set.named(self.context.settings)

    def _note(self, text: str) -> None:
        log.info(text)
        self.notes.append(text)

    def tuned(self, names: list[str]) -> dict[str, Model]:
        """Each model is first fitted once, and searched only if it then comes near the best."""
        context, ndcg = self.context, dict[str, float]()
        if not context.validation.can_evaluate("ndcg"):
            return {name: context.tuned(name) for name in names}
        context.unsearched = {name for name in names if name not in self.named}
        for name in names:
            if name == "ncf" and name not in self.named and ndcg.get("svd", np.inf) < HOPELESS * max(ndcg.values()):
                self._note(
                    f"ncf was not trained: it ranks by predicted rating, as svd does, whose validation NDCG@10 is "
                    f"{ndcg['svd']:.4f} against the best {max(ndcg.values()):.4f}."
                )
            else:
                ndcg[name] = context.result(context.tuned(name)).value("ndcg")
        near = {name for name in context.cut_short if ndcg.get(name, 0) >= WITHIN_REACH * max(ndcg.values())}
        if far := [name for name in ndcg if name in context.cut_short - near]:
            self._note(f"Not searched, as under {WITHIN_REACH:.0%} of the best validation NDCG@10: {', '.join(far)}.")
        context.unsearched -= near
        for name, model in list(context.models.items()):  # a part comes before what is made of it
            if name in near or (isinstance(model, Composite) and near & {*model.dependencies()}):
                context.tune_again(name)
                if context.tuned(name) != model:
                    context.validation.forget(model)
        return {name: context.tuned(name) for name in ndcg}

    def refitted(self, models: dict[str, Model], results: dict[str, Result], champion: str) -> dict[str, Model]:
        """The champion, the baselines, the models that were named, and the parts that help any of those."""
        # `content` alone can list the items that come after training.
        needed = {champion, *BASELINES, *NON_PERSONAL, *self.named, "content"}
        kept = {name: model for name, model in models.items() if name in needed}
        if isinstance(ranker := kept.get("ranker"), Ranker) and "ranker" not in self.named:
            best = max(result.value("ndcg") for result in results.values())
            weak = {name for name in models.keys() - needed if results[name].value("ndcg") < HOPELESS * best}
            parts = tuple(part for part in ranker.parts if part.name not in weak or self._helps(ranker, part.name))
            kept["ranker"] = ranker.with_params(parts=parts)
        parts_of_kept = {part.name for model in kept.values() for part in getattr(model, "parts", ())}
        kept = {name: kept.get(name, model) for name, model in models.items() if name in {*kept, *parts_of_kept}}
        if dropped := [name for name in models if name not in kept]:
            self._note(f"Not refitted, as they neither win nor help the champion: {', '.join(dropped)}.")
        return kept

    def _helps(self, ranker: Ranker, part: str) -> bool:
        fitted = self.context.data.fitted(ranker)
        assert isinstance(fitted, Reranker)
        shares = [max(each) for feature, each in fitted.importance.items() if feature.startswith(f"{part} ")]
        return not shares or sum(shares) >= NO_HELP

    def scored(self, names: list[str], champion: str) -> list[str]:
        """The models that get lists of their own for every user."""
        scored = [name for name in names if name in (champion, *BASELINES, *self.named)]
        self._note(f"model_recommendations holds {', '.join(scored)}; --models chooses others.")
        return scored
