"""On large data, a default run spends time only on the models that validation shows may win or help the ranker."""

from dataclasses import dataclass, field

from recsys_spark.core.terminal import log
from recsys_spark.evaluation.metrics import Result
from recsys_spark.models import registry
from recsys_spark.models.base import Composite, Model
from recsys_spark.models.ranker.model import Ranker
from recsys_spark.scoring.lists import NON_PERSONAL
from recsys_spark.scoring.reranker import Reranker
from recsys_spark.training import model_set
from recsys_spark.training.context import ValidationContext

ALWAYS_SCORED = "als", "svd"  # as baselines
WITHIN_REACH = 0.85  # of the best NDCG@10: a search might close such a gap
HOPELESS = 0.5
NO_HELP = 0.01  # of the ranker's feature importance


@dataclass
class EveryModel:
    """Which models are tuned, refitted and scored: here, all."""

    context: ValidationContext
    notes: list[str] = field(default_factory=list)  # for the report

    def tuned(self, names: list[str]) -> dict[str, Model]:
        return {name: self.context.tuned(name) for name in names}

    def refitted(self, models: dict[str, Model], results: dict[str, Result], champion: str) -> dict[str, Model]:
        return models

    def scored(self, names: list[str], champion: str) -> list[str]:
        """The models that get lists of their own for every user."""
        return names


def of(context: ValidationContext) -> EveryModel:
    screens = not context.settings.models and context.dataset.counts["events"] > model_set.LARGE
    return (Screening if screens else EveryModel)(context)


class Screening(EveryModel):
    @property
    def named(self) -> list[str]:
        return model_set.named(self.context.settings)

    def _note(self, text: str) -> None:
        log.info(text)
        self.notes.append(text)

    def tuned(self, names: list[str]) -> dict[str, Model]:
        """Each model is first fitted once, and searched only if it comes near the best without being a part of it."""
        context, ndcg, near, unsearched = self.context, dict[str, float](), set[str](), set[str]()
        if not context.validation.can_evaluate("ndcg"):
            return super().tuned(names)

        def may_search(model: Model) -> bool:
            if model.trials_refit and model.name not in (*self.named, *near):
                unsearched.add(model.name)
                return False
            return True

        context.may_search = may_search
        for name in names:
            if not self._is_hopeless(name, ndcg):
                ndcg[name] = context.result(context.tuned(name)).value("ndcg")

        best = max(ndcg, key=ndcg.__getitem__)
        rivals = unsearched - {*context.models[best].dependencies()}
        near |= {name for name in rivals if ndcg.get(name, 0) >= WITHIN_REACH * ndcg[best]}
        if far := [name for name in ndcg if name in unsearched - near]:
            self._note(
                f"Not searched, as parts of the leader, {best}, or under {WITHIN_REACH:.0%} of its validation NDCG@10: "
                f"{', '.join(far)}."
            )
        for name, model in list(context.models.items()):  # a part comes before what is made of it
            if name in near or (isinstance(model, Composite) and near & {*model.dependencies()}):
                context.tune_again(name)
                if context.tuned(name) != model:
                    context.validation.forget(model)
        return {name: context.tuned(name) for name in ndcg}

    def _is_hopeless(self, name: str, ndcg: dict[str, float]) -> bool:
        """Whether it ranks by predicted rating, and those that do so have all fallen far behind."""
        models = self.context.models
        alike = [each for each in ndcg if models[each].objective == "rmse"]
        if (
            name in (*self.named, *ALWAYS_SCORED)
            or registry.configured(name, self.context.settings).objective != "rmse"
        ):
            return False
        if not alike or ndcg[rival := max(alike, key=ndcg.__getitem__)] >= HOPELESS * max(ndcg.values()):
            return False
        self._note(
            f"{name} was not trained: it ranks by predicted rating, as {rival} does, whose validation NDCG@10 is "
            f"{ndcg[rival]:.4f} against the best {max(ndcg.values()):.4f}."
        )
        return True

    def refitted(self, models: dict[str, Model], results: dict[str, Result], champion: str) -> dict[str, Model]:
        """The champion, the baselines, the models that were named, and the parts that help any of those."""
        by_content = (name for name, model in models.items() if "content" in model.needs)  # for items that come later
        needed = {champion, *ALWAYS_SCORED, *NON_PERSONAL, *self.named, *by_content}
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
        scored = [name for name in names if name in (champion, *ALWAYS_SCORED, *self.named)]
        self._note(f"model_recommendations holds {', '.join(scored)}; --models chooses others.")
        return scored
