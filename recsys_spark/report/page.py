"""One self-contained HTML page. Everything but the plots is escaped, so users' text stays text."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib import resources
from typing import Any

import jinja2

from recsys_spark import __version__
from recsys_spark.core.terminal import cell


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    caption: str = ""
    marks: Sequence[str] = ()  # for each row: "good", "bad" or ""
    wide: bool = False


@dataclass(frozen=True)
class Figure:
    caption: str
    image: str  # a data URI


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    figures: Sequence[Figure] = ()
    tables: Sequence[Table] = ()


@dataclass(frozen=True)
class Verdict:
    good: bool
    headline: str
    text: str
    tiles: dict[str, str] = field(default_factory=dict)


def render(title: str, sections: Sequence[Section], verdict: Verdict | None = None) -> str:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["cell"] = cell
    template = environment.from_string(resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8"))
    filled = [section for section in sections if section.figures or section.tables]
    return template.render(title=title, sections=filled, verdict=verdict, version=__version__)
