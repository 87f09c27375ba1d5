"""Small aggregates of the test events, for the report."""

from typing import Any

import numpy as np

from recsys_spark.evaluation.evaluator import Evaluator
from recsys_spark.evaluation.metrics import Result


def diagnostics(evaluator: Evaluator, results: dict[str, Result]) -> dict[str, Any]:
    """NDCG by quartile of user activity, and the best rating model's predictions and residuals."""
    counts = evaluator.history.counts
    found: dict[str, Any] = {"by_activity": {}}
    if evaluator.can_evaluate("ndcg"):
        edges = np.unique(np.quantile(counts[evaluator.relevant > 0], [0, 0.25, 0.5, 0.75], method="lower"))
        for low, high in zip(edges, [*edges[1:], counts.max() + 1], strict=True):
            users = (counts >= low) & (counts < high)
            found["by_activity"][f"{low}-{high - 1}"] = {
                name: result.ratio("ndcg").among(users).estimate()[0] for name, result in results.items()
            }
    predictors = [name for name, result in results.items() if result.predicted is not None and len(result.predicted)]
    if predictors:
        best = min(predictors, key=lambda name: results[name].value("rmse"))
        predicted, actual = np.asarray(results[best].predicted), evaluator.truth.values
        levels = np.round(evaluator.scale.to_unit(actual) * 20)
        heights, edges = np.histogram(predicted - actual, 31, (-evaluator.scale.span, evaluator.scale.span))
        found["predictions"] = {
            "model": best,
            "actual": [float(actual[levels == level].mean()) for level in np.unique(levels)],
            "quantiles": [np.quantile(predicted[levels == at], [0.1, 0.5, 0.9]).tolist() for at in np.unique(levels)],
            "residuals": [edges.tolist(), heights.tolist()],
        }
    return found
