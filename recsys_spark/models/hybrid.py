"""An implicit and an explicit model together, for lists that people both pick and rate highly."""

from typing import Literal

import numpy as np

from recsys_spark.core.settings_group import setting
from recsys_spark.models.base import Composite, TuningContext
from recsys_spark.models.training import Training
from recsys_spark.scoring.blend import Blend, Interleave
from recsys_spark.scoring.scorer import Scorer

WEIGHTS = (0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5)
KEPT_NDCG = 0.99  # share of the implicit part's validation NDCG to keep; above the promised share, to allow for noise


class Hybrid(Composite):
    name = "hybrid"
    needs = ("ratings",)
    cost = 80
    space = {"weight": WEIGHTS}
    searched = ("weight",)
    exhaustive = True

    implicit: str = setting("ncf_implicit", "The implicit-feedback model, which predicts what users pick.")
    explicit: str = setting("neural_mf", "The explicit-feedback model, which predicts how users rate it.")
    mode: Literal["blend", "interleave"] = setting(
        "blend", "`blend` is a weighted sum of standardised scores; `interleave` merges the two models' lists."
    )
    weight: float = setting(0.2, "Weight of the explicit score in a blend. Searched.", ge=0, le=1)
    shortlist: int = setting(100, "Items of the implicit list that a blend reranks.", ge=1, le=10_000)
    implicit_share: float = setting(
        0.6, "Share of an interleaved list, from the top, that comes from the implicit model.", ge=0, le=1
    )

    def dependencies(self) -> tuple[str, ...]:
        return self.implicit, self.explicit

    def tune(self, context: TuningContext) -> "Hybrid":
        """Choose the weight with the highest likability among those that keep the implicit part's NDCG."""
        model = self.with_params(parts=tuple(map(context.tuned, self.dependencies())))
        floor = KEPT_NDCG * context.result(model.parts[0]).value("ndcg")
        return context.search(model, lambda each: each.value("likability") if each.value("ndcg") >= floor else -np.inf)

    def affects_fit(self, name: str, data: Training) -> bool:
        return self.mode == "blend"

    def fit(self, data: Training) -> Scorer:
        implicit, explicit = (data.fitted(part) for part in self.parts)
        if self.mode == "interleave":
            return Interleave(implicit, explicit, self.implicit_share)
        return Blend(implicit, explicit, self.weight, self.shortlist)
