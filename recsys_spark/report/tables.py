"""Metric rows as a side-by-side table, for the terminal and the page."""

from typing import Any

LABELS = {
    ("ndcg", 10): "NDCG@10",
    ("ndcg_new", 10): "NDCG@10, first-time",
    ("ndcg_repeat", 10): "NDCG@10, repeats",
    ("ndcg_among_new_items", 10): "NDCG@10, among new items",
    ("ndcg", 5): "NDCG@5",
    ("precision", 10): "Precision@10",
    ("recall", 10): "Recall@10",
    ("hit_rate", 10): "HitRate@10",
    ("rmse", None): "RMSE",
    ("mae", None): "MAE",
    ("likability", 10): "Likability",
    ("coverage", 10): "Coverage",
    ("novelty", 10): "Novelty",
    ("sampled_hit_rate", 10): "Sampled HitRate@10",
    ("sampled_ndcg", 10): "Sampled NDCG@10",
}


def by_model(rows: list[dict], split: str, metric: str, k: int | None = 10) -> dict[str, dict]:
    return {row["model"]: row for row in rows if (row["split"], row["metric"], row["k"]) == (split, metric, k)}


def comparison(rows: list[dict], split: str, intervals: bool = False) -> tuple[list[str], list[list[Any]]]:
    """A header and one row per model. The test table also shows the validation NDCG that chose the champion."""
    columns = {"Validation NDCG@10": by_model(rows, "validation", "ndcg")} if split == "test" else {}
    columns |= {label: by_model(rows, split, *key) for key, label in LABELS.items()}
    columns = {label: column for label, column in columns.items() if column}

    def shown(row: dict | None) -> str:
        if row is None:
            return ""
        digits = 2 if row["metric"] in ("likability", "novelty") else 4
        margin = f" ±{row['high'] - row['value']:.{digits}f}" if intervals and row["high"] is not None else ""
        return f"{row['value']:.{digits}f}{margin}"

    models = dict.fromkeys(model for column in columns.values() for model in column)
    return ["Model", *columns], [
        [model, *(shown(column.get(model)) for column in columns.values())] for model in models
    ]
