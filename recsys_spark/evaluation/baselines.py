"""Whether a baseline does better than the model that is published."""

from recsys_spark.evaluation.metrics import MAIN_CUT
from recsys_spark.scoring.lists import NON_PERSONAL

BASELINES = (*NON_PERSONAL, "repeat", "als", "ease", "spark_als", "svd")


def ahead_of(champion: str, metrics: list[dict]) -> str | None:
    """A sentence on the best baseline, if its NDCG@10 is above the champion's on validation or on test."""
    for split in ("validation", "test"):
        ndcg = {
            row["model"]: row for row in metrics if (row["split"], row["metric"], row["k"]) == (split, "ndcg", MAIN_CUT)
        }
        own, rivals = ndcg.get(champion), [row for name, row in ndcg.items() if name in BASELINES]
        best = max(rivals, key=lambda row: row["value"], default=None)
        if own and best and best["value"] > own["value"]:
            return (
                f"The baseline {best['model']} beats {champion}: {split} NDCG@10 {best['value']:.4f} against "
                f"{own['value']:.4f}" + ("." if best["low"] > own["high"] else ", though their intervals overlap.")
            )
    return None
