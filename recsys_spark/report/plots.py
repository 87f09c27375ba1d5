"""Small plots as SVG. Matplotlib is used without pyplot, so a caller's own figures and backend are untouched."""

import base64
import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure as Canvas
from matplotlib.ticker import EngFormatter, FuncFormatter, MaxNLocator, NullLocator

from recsys_spark.report.page import Figure

BLUE, GREY, GREEN = "#2f6fb3", "#a9b4c0", "#1f8a5b"
STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "recsys",
    "font.size": 10.5,
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "xtick.color": "#52606d",
    "ytick.color": "#52606d",
    "axes.labelcolor": "#52606d",
    "legend.frameon": False,
}
WIDTH = 5.6  # inches


@contextmanager
def _axes(out: io.BytesIO, x: str = "", y: str = "", height: float = 2.8, left: float = 0.75) -> Iterator[Any]:
    """Margins are fixed, since working them out takes longer than the drawing."""
    with matplotlib.rc_context(STYLE):
        canvas = Canvas((WIDTH, height))
        axes = canvas.add_axes((left / WIDTH, 0.5 / height, 1 - (left + 0.15) / WIDTH, 1 - 0.6 / height))
        axes.set(xlabel=x, ylabel=y)
        axes.locator_params(nbins=5)
        yield axes
        canvas.savefig(out, format="svg", metadata={"Date": None, "Creator": None})


def _figure(caption: str, out: io.BytesIO) -> Figure:
    return Figure(caption, "data:image/svg+xml;base64," + base64.b64encode(out.getvalue()).decode())


def ranked(
    caption: str, rows: Mapping[str, Mapping[str, Any]], x: str, champion: str = "", bars: bool = True
) -> Figure:
    """A bar or dot for each name's `value`, with its interval where it has `low` and `high`."""
    out, values = io.BytesIO(), [row["value"] for row in rows.values()]
    colours = [GREEN if name == champion else GREY if champion else BLUE for name in rows]
    with _axes(out, x, height=0.75 + 0.27 * len(rows), left=0.25 + 0.085 * max(map(len, rows))) as axes:
        if bars:
            axes.barh(list(rows), values, 0.68, color=colours)
        else:
            axes.scatter(values, list(rows), color=colours, zorder=3)
        spans = [(at, row["low"], row["high"]) for at, row in enumerate(rows.values()) if row.get("low") is not None]
        if spans:
            axes.hlines(*zip(*spans, strict=True), color="#1f2933", linewidth=1)
        axes.set_ylim(len(rows) - 0.4, -0.6)
    return _figure(caption, out)


def columns(caption: str, labels: Sequence[Any], heights: Sequence[float], x: str, y: str) -> Figure:
    """A column chart. Labels are category names, or numbers that give the columns' x positions."""
    out = io.BytesIO()
    with _axes(out, x, y) as axes:
        gap = 1 if isinstance(labels[0], str) or len(labels) < 2 else np.diff(labels).min()
        axes.bar(labels, heights, 0.85 * gap, color=BLUE)
        axes.yaxis.set_major_formatter(EngFormatter(sep=""))
        if isinstance(labels[0], str) and len(labels) > 10:
            axes.set_xticks(range(0, len(labels), 2))
    return _figure(caption, out)


def lines(caption: str, series: Mapping[str, tuple[Sequence, Sequence]], x: str, y: str, log: str = "") -> Figure:
    """`log` names the axes that are logarithmic."""
    out = io.BytesIO()
    with _axes(out, x, y) as axes:
        for name, (xs, ys) in series.items():
            axes.plot(xs, ys, marker="o" if len(xs) < 40 else "", markersize=4, label=name)
        if all(isinstance(each, int) for xs, _ in series.values() for each in xs):
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        for name in log:
            getattr(axes, f"set_{name}scale")("log")
            getattr(axes, f"{name}axis").set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
            getattr(axes, f"{name}axis").set_minor_locator(NullLocator())
        if len(series) > 1:
            axes.legend(fontsize=9, ncols=1 + len(series) // 4)
    return _figure(caption, out)


def predicted_against_actual(caption: str, actual: Sequence[float], quantiles: Sequence[Sequence[float]]) -> Figure:
    out, (low, middle, high) = io.BytesIO(), np.array(quantiles).T
    with _axes(out, "actual rating", "predicted") as axes:
        axes.plot(actual, actual, color=GREY, linestyle="--", label="perfect")
        axes.fill_between(actual, low, high, color=BLUE, alpha=0.18, linewidth=0, label="the middle 80%")
        axes.plot(actual, middle, color=BLUE, marker="o", markersize=4, label="median")
        axes.legend(fontsize=9, loc="lower right")
    return _figure(caption, out)
