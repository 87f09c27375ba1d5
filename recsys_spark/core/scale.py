"""What the values in a dataset mean."""

from dataclasses import dataclass
from typing import Any

from recsys_spark.core.stored import Stored


@dataclass(frozen=True)
class Scale(Stored, kind="scale"):
    """The methods take numbers, NumPy arrays and Spark columns alike."""

    feedback: str  # ratings, counts or clicks
    low: float
    high: float
    liked_above: float

    @classmethod
    def of(cls, feedback: str, low: float, high: float, liked_above: float | None = None) -> "Scale":
        if feedback != "ratings":
            liked_above = 0.0
        elif liked_above is None:
            liked_above = round(0.6 * high, 6) if high > max(low, 0) else low - 1  # no usable scale: all are liked
        return cls(feedback, low, high, liked_above)

    def __str__(self) -> str:
        if self.rated:
            return f"ratings from {self.low:g} to {self.high:g}"
        return "events with counts" if self.feedback == "counts" else "events with no rating or count"

    @property
    def rated(self) -> bool:
        return self.feedback == "ratings"

    @property
    def span(self) -> float:
        return self.high - self.low or 1.0

    def to_unit(self, rating: Any) -> Any:
        return (rating - self.low) / self.span

    def from_unit(self, unit: Any) -> Any:
        return unit * (self.high - self.low) + self.low

    def liked(self, value: Any) -> Any:
        return value > self.liked_above + 1e-6 * abs(self.liked_above)  # values are float32, the threshold is not
