"""Metrics as arrays with an entry for each user, so that any of them has an interval and models can be paired."""

from dataclasses import dataclass, field

import numpy as np

CUTS = 5, 10
MAIN_CUT = 10


@dataclass(frozen=True)
class Ratio:
    """sum(top) / sum(bottom) over users. A plain mean has a bottom of 1 for each user who counts."""

    top: np.ndarray
    bottom: np.ndarray
    root: bool = False

    def estimate(self) -> tuple[float, float, float]:
        """The value and its 95% interval, by the delta method, with users as the independent units."""
        total, users = self.bottom.sum(), np.count_nonzero(self.bottom)
        if not total:
            return np.nan, np.nan, np.nan
        value = self.top.sum() / total
        error = np.sqrt(np.square(self.top - value * self.bottom).sum() * users / max(users - 1, 1)) / total
        bounds = np.array([value, value - 1.96 * error, value + 1.96 * error])
        if self.top.min() >= 0:
            bounds = np.maximum(bounds, 0)
        return tuple((np.sqrt(bounds) if self.root else bounds).tolist())

    def among(self, users: np.ndarray) -> "Ratio":
        return Ratio(self.top * users, self.bottom * users, self.root)


@dataclass
class Result:
    ratios: dict[tuple[str, int | None], Ratio] = field(default_factory=dict)
    coverage: float | None = None
    predicted: np.ndarray | None = None  # for each held-out event
    users: np.ndarray = field(default_factory=lambda: np.empty(0, int))  # the `user_idx` of each entry of a ratio

    @classmethod
    def pooled(cls, folds: list["Result"]) -> "Result":
        """Several folds as one result. A user who is in several folds counts as one independent unit."""
        users, where = np.unique(np.concatenate([fold.users for fold in folds]), return_inverse=True)

        def added(key: tuple[str, int | None], side: str) -> np.ndarray:
            return np.bincount(where, np.concatenate([getattr(fold.ratios[key], side) for fold in folds]), len(users))

        ratios = {
            key: Ratio(added(key, "top"), added(key, "bottom"), each.root) for key, each in folds[0].ratios.items()
        }
        coverages = [fold.coverage for fold in folds if fold.coverage is not None]
        return cls(ratios, float(np.mean(coverages)) if coverages else None, users=users)

    def objective_value(self, objective: str) -> float:
        """The value of "ndcg" or "rmse", signed so that higher is better."""
        return -self.value(objective) if objective == "rmse" else self.value(objective)

    def ratio(self, metric: str) -> Ratio:
        return self.ratios.get((metric, MAIN_CUT)) or self.ratios[metric, None]

    def value(self, metric: str) -> float:
        return self.ratio(metric).estimate()[0]

    def rows(self, model: str, split: str) -> list[dict]:
        """Rows of the `metrics` table. A metric that is undefined for every user gets no row."""
        found = {key: ratio.estimate() for key, ratio in self.ratios.items()}
        estimates: dict = {key: each for key, each in found.items() if not np.isnan(each[0])}
        if self.coverage is not None:
            estimates["coverage", MAIN_CUT] = self.coverage, None, None
        return [
            {"model": model, "split": split, "metric": metric, "k": k, "value": value, "low": low, "high": high}
            for (metric, k), (value, low, high) in estimates.items()
        ]


def ranking(hits: np.ndarray, relevant: np.ndarray) -> dict[tuple[str, int | None], Ratio]:
    """From [users, 10] hits and each user's number of relevant items. Users with none do not count."""
    counted = (relevant > 0).astype(float)
    ratios: dict[tuple[str, int | None], Ratio] = {}
    discounts = 1 / np.log2(np.arange(2, hits.shape[1] + 2))
    for k in CUTS:
        found = hits[:, :k].sum(axis=1)
        ideal = np.cumsum(discounts)[np.clip(relevant, 1, k) - 1]
        values = {
            "precision": found / k,
            "recall": found / np.maximum(relevant, 1),
            "hit_rate": (found > 0).astype(float),
            "ndcg": hits[:, :k] @ discounts[:k] / ideal,
        }
        ratios |= {(name, k): Ratio(each * counted, counted) for name, each in values.items()}
    return ratios


def rating_errors(errors: np.ndarray, row_indices: np.ndarray, n_users: int) -> dict[tuple[str, int | None], Ratio]:
    counts = np.bincount(row_indices, minlength=n_users).astype(float)
    return {
        ("rmse", None): Ratio(np.bincount(row_indices, np.square(errors), n_users), counts, root=True),
        ("mae", None): Ratio(np.bincount(row_indices, np.abs(errors), n_users), counts),
    }


def _paired(first: Ratio, second: Ratio) -> tuple[float, float]:
    """For two means over the same users: the mean of first - second, and its standard error."""
    differences = (first.top - second.top)[first.bottom > 0]
    if len(differences) < 2:
        return 0.0, 0.0
    return float(differences.mean()), float(differences.std(ddof=1) / np.sqrt(len(differences)))


def paired_z_score(first: Ratio, second: Ratio) -> float:
    mean, error = _paired(first, second)
    return mean / max(error, 1e-12)


def paired_difference(first: Ratio, second: Ratio) -> tuple[float, float, float]:
    """first - second, and its 95% interval."""
    mean, error = _paired(first, second)
    return mean, mean - 1.96 * error, mean + 1.96 * error
