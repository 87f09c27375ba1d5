"""A weighted sum of the logarithms of features: a product of powers, which ranks well from little data."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from recsys_spark.core.stored import Stored

MISSING = np.float32(-1e6)  # a feature with no value; trees see it as the lowest


@dataclass(frozen=True)
class LogLinear(Stored, kind="log_linear"):
    """All arrays are float32. A feature is clipped to the range that it had in training."""

    low: np.ndarray  # [features]
    high: np.ndarray
    unit: np.ndarray  # a feature's typical size: below it the logarithm is about linear
    weights: np.ndarray  # [terms]

    def terms(self, columns: np.ndarray) -> Iterator[np.ndarray]:
        """From [features, pairs]: the log of each feature's magnitude, plus a signed copy if it can be negative."""
        for column, low, high, unit in zip(columns, self.low, self.high, self.unit, strict=True):
            values = np.where(column == MISSING, np.float32(0), column).clip(low, high)
            size = np.log(1 + np.abs(values) / unit)
            yield from (size, np.copysign(size, values)) if low < 0 else (size,)

    def predict(self, columns: np.ndarray) -> np.ndarray:
        scores = np.zeros(columns.shape[1], np.float32)
        for weight, term in zip(self.weights, self.terms(columns), strict=True):
            scores += weight * term
        return scores
