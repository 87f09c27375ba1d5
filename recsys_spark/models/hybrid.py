"""An implicit and an explicit model together, for lists that people both pick and rate highly."""

from typing import Literal

from recsys_spark.errors import InputError
from recsys_spark.models.base import Bench, Composite
from recsys_spark.models.training import Training
from recsys_spark.scoring.blend import Blend, Interleave
from recsys_spark.scoring.scorer import Scorer
from recsys_spark.section import setting

WEIGHTS = (0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5)
KEPT_NDCG = 0.99  # of the implicit part's, on validation; below 1 by less than is promised, to leave room for noise


class Hybrid(Composite):
    name = "hybrid"
    needs = ("ratings",)
    cost = 80
    space = {"weight": WEIGHTS}

    implicit: str = setting("ncf_implicit", "The model of what people pick.")
    explicit: str = setting("neural_mf", "The model of how they rate it.")
    mode: Literal["blend", "interleave"] = setting(
        "blend", "A weighted sum of standardised scores, or one list of both."
    )
    weight: float = setting(0.2, "Of the explicit score in a blend. Searched.", ge=0, le=1)
    shortlist: int = setting(100, "Items of the implicit list that a blend reranks.", ge=1, le=10_000)
    implicit_share: float = setting(
        0.6, "Of an interleave's places, the share that the implicit list leads.", ge=0, le=1
    )

    def made_of(self) -> tuple[str, ...]:
        return self.implicit, self.explicit

    def settle(self, bench: Bench) -> "Hybrid":
        """The weight with the highest likability among those that keep the implicit part's NDCG."""
        if self.name in self.made_of():
            raise InputError("hybrid cannot be a part of itself")
        validation = bench.validation
        model = self.but(parts=tuple(map(bench.settled, self.made_of())))
        if self.mode != "blend" or "weight" in self.model_fields_set or not validation.can_tell("ndcg"):
            return model
        floor = KEPT_NDCG * validation.merit(validation.fitted(model.parts[0]), "ndcg")
        results = {weight: validation.result(validation.fit(model.but(weight=weight))) for weight in WEIGHTS}
        good = [weight for weight in WEIGHTS if results[weight].value("ndcg") >= floor] or [WEIGHTS[0]]
        return model.but(weight=max(good, key=lambda weight: results[weight].value("likability")))

    def fit(self, data: Training) -> Scorer:
        implicit, explicit = (data.fitted(part) for part in self.parts)
        if self.mode == "interleave":
            return Interleave(implicit, explicit, self.implicit_share)
        return Blend(implicit, explicit, self.weight, self.shortlist)
