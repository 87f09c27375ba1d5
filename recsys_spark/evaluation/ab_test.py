"""The results of an experiment: each arm's means, and their differences from the first arm's, with 95% intervals."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from recsys_spark.core.items import DAY
from recsys_spark.core.settings import Experiment

FEWEST_USERS = 30  # in each arm, for a verdict
SIZE_ALARM = 0.001  # the p-value below which the arms' sizes do not fit their shares


class Totals(NamedTuple):
    users: int
    total: float
    squares: float

    @property
    def mean(self) -> float:
        return self.total / self.users

    @property
    def variance_of_mean(self) -> float:
        return max(self.squares - self.total * self.mean, 0) / max(self.users - 1, 1) / self.users


def results(experiment: Experiment, totals: dict[str, dict[str, Totals]]) -> list[dict[str, Any]]:
    """Rows of `arm_results`. With several arms against the first, the differences' intervals widen (Bonferroni)."""
    arms, rows = list(experiment.arms or {}), []
    z = float(special.ndtri(1 - 0.025 / (len(arms) - 1)))
    for metric, by_arm in totals.items():
        first = by_arm.get(arms[0])
        for arm in filter(by_arm.__contains__, arms):
            own = by_arm[arm]
            margin = 1.96 * own.variance_of_mean**0.5
            low, high = own.mean - margin, own.mean + margin
            row = {"experiment": experiment.name, "arm": arm, "users": own.users, "metric": metric, "value": own.mean}
            row |= (
                {"low": max(low, 0.0), "high": min(high, 1.0)} if metric == "conversion" else {"low": low, "high": high}
            )
            differences: list = [None] * 3
            if first and arm != arms[0]:
                gap, margin = own.mean - first.mean, z * (own.variance_of_mean + first.variance_of_mean) ** 0.5
                differences = [gap, gap - margin, gap + margin]
            rows.append(row | dict(zip(("difference", "difference_low", "difference_high"), differences, strict=True)))
    return rows


def sizes_p_value(sizes: list[int], shares: list[float]) -> float:
    """Pearson's chi-squared test for a sample ratio mismatch."""
    expected = sum(sizes) * np.array(shares)
    return float(special.chdtrc(len(sizes) - 1, (np.square(sizes - expected) / expected).sum()))


def summary(experiment: Experiment, totals: dict[str, dict[str, Totals]], started: float, now: float) -> dict[str, Any]:
    """The experiment's part of a run's manifest. `notes` says it in sentences."""
    rows, days, shares = results(experiment, totals), (now - started) / DAY, experiment.fractions
    sizes = {arm: totals["conversion"].get(arm, Totals(0, 0, 0)).users for arm in shares} if rows else {}
    p_value = sizes_p_value(list(sizes.values()), list(shares.values())) if rows else None
    notes = [
        f"Experiment {experiment.name}: "
        + (f"day {days:.0f} of {experiment.days:g}." if rows else "later runs report its results.")
    ]
    if p_value is not None:
        counts = ", ".join(f"{arm} {size:,}" for arm, size in sizes.items())
        fit = "fit their shares" if p_value >= SIZE_ALARM else "do NOT fit their shares, so do not trust the results"
        notes.append(f"The arms' sizes ({counts}) {fit} (p = {p_value:.2g}).")
        enough = min(sizes.values()) >= FEWEST_USERS
        notes += [_verdict(row, next(iter(shares)), enough) for row in rows if row["difference"] is not None]
        if days < experiment.days - 0.5:
            notes.append(
                "It is too early to decide: if you look every day and stop at the first clear difference, equal arms "
                f"will seem to differ far more often than one time in twenty. Wait for day {experiment.days:g}."
            )
    return {
        "name": experiment.name,
        "shares": shares,
        "started": started,
        "days": days,
        "results": rows,
        "sizes_p_value": p_value,
        "notes": notes,
    }


def shown(metric: str, value: float) -> str:
    return f"{value:.2%}" if metric == "conversion" else f"{value:,.2f}"


def _verdict(row: dict[str, Any], first: str, enough: bool) -> str:
    unit, name = (100, " points") if row["metric"] == "conversion" else (1, "")
    gap, low, high = (f"{unit * row[each]:+,.2f}" for each in ("difference", "difference_low", "difference_high"))
    found = "higher" if row["difference_low"] > 0 else "lower" if row["difference_high"] < 0 else "no clear difference"
    what = "Conversion" if row["metric"] == "conversion" else "Revenue per user"
    found = found if enough else "too few users to tell"
    return f"{what}, {row['arm']} against {first}: {gap}{name} ({low} to {high}); {found}."
