"""Settings: their declarations, and reading them from TOML and `--set`. Models declare their own."""

import difflib
import re
import tomllib
from collections.abc import Container, Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationError, field_validator

from recsys_spark.errors import InputError
from recsys_spark.models import registry
from recsys_spark.models.base import Model
from recsys_spark.section import Section, as_list, setting

MAX_TOP_N = 1000
LISTS = "models", "plugins", "rules.allow", "rules.block"  # when one is given twice, the values add up


class Data(Section):
    columns: tuple[str, ...] | None = setting(
        None, "The ratings' columns in order: user_id, item_id, rating, count, timestamp, or `_` to skip one."
    )
    item_columns: tuple[str, ...] | None = setting(
        None, "The catalogue's columns in order: item_id, title, genres, year, or any other name."
    )
    feedback: Literal["ratings", "counts", "clicks"] | None = setting(None, "Follows from the columns unless set.")
    encoding: str | None = setting(None, "Encoding of text files that are not UTF-8 or a known MovieLens layout.")
    time_format: str | None = setting(None, "A date pattern such as `dd/MM/yyyy`, or `spreadsheet`, or `unix`.")
    scale: tuple[float, float] | None = setting(None, "Lowest and highest rating. Unset: those in the data.")
    liked_above: float | None = setting(None, "A rating above this is liked. Unset: 60% of the scale's top.")
    max_uncatalogued_share: float = setting(
        0.3,
        "A catalogue that lacks more of the recent events, or of the last item IDs, is refused as cut off.",
        ge=0,
        le=1,
    )
    max_bad_share: float = setting(0.0, "Share of bad rows tolerated; they go to a rejects table.", ge=0, lt=1)


class Split(Section):
    kind: Literal["random", "next", "time"] | None = setting(None, "`--split`. Unset: chosen from the data.")
    holdout: int = setting(5, "Rows held out of each user by `next`, from users with twice as many.", ge=1)
    parts: int = setting(10, "`random` and `time` hold out one part in this many, twice.", ge=4, le=100)
    min_returning_users: int = setting(
        500, "With fewer returning users in the validation period, `time` pools earlier periods.", ge=1
    )


class Train(Section):
    min_ratings: int = setting(1, "Train on users with at least this many rows. Everyone still gets a list.", ge=1)
    max_rows: int = setting(40_000_000, "Rows held on the driver; past it, the most active users' are.", ge=100)
    max_model_mb: int = setting(2000, "Largest item side to broadcast, all models together.", ge=1)
    trials: int | None = setting(
        None, "Validation trials a model. Unset: 8, fewer on large data or with pooled periods.", ge=1
    )
    judged_users: int = setting(20_000, "Metrics come from a seeded sample of about this many users.", ge=1)
    noise: float = setting(0.5, "A simpler model is champion when within this many standard errors.", ge=0)
    switch_margin: float | None = setting(
        None, "Keep the published champion unless another gains this many standard errors.", ge=0
    )
    max_age_days: float | None = setting(None, "`run` keeps models younger than this, and only scores.", ge=0)


class Rules(Section):
    catalogue_only: bool = setting(True, "List only the catalogue's items. False if it is a partial list of titles.")
    allow: tuple[str, ...] = setting((), "Only these items may be listed.")
    allow_file: str | None = setting(None, "A table whose `item_id` column adds to `allow`.")
    block: tuple[str, ...] = setting((), "These items are never listed.")
    block_file: str | None = setting(None, "A table whose `item_id` column adds to `block`.")
    where: str | None = setting(None, "An SQL condition on the catalogue that listed items must meet.")
    exclude_file: str | None = setting(None, "A table of `user_id, item_id` pairs that are never listed.")
    min_item_ratings: int = setting(0, "Listed items have at least this many ratings.", ge=0)
    max_per_genre: int | None = setting(None, "At most this many items of one genre in a list.", ge=1)
    repeats: bool = setting(False, "Let items that the user has already rated back in.")
    new_item_slots: int = setting(0, "The last slots of a list go to unrated items, chosen by content.", ge=0)
    diversity: float = setting(0.0, "From 0 to 1: how much score to trade for variety of genre.", ge=0, le=1)


class Score(Section):
    users_file: str | None = setting(None, "Score only this table's `user_id`s. Such a run is never published.")
    similar_candidates: int = setting(100_000, "Neighbours come from this many of the most rated items.", ge=1)


class Checks(Section):
    max_row_drop: float = setting(0.05, "Largest fall in input rows in one night.", ge=0, le=1)
    max_user_drop: float = setting(0.05, "Largest fall in users.", ge=0, le=1)
    max_duplicate_rise: float = setting(0.1, "Largest rise in the share of rows that are exact copies.", ge=0, le=1)
    max_catalogue_drop: float = setting(0.2, "Largest fall in the catalogue's items.", ge=0, le=1)
    max_coverage_drop: float = setting(0.5, "Largest fall in distinct listed items, same champion.", ge=0, le=1)
    max_quality_drop: float = setting(0.3, "Largest fall in validation NDCG@10, same split.", ge=0, le=1)
    max_fallback_rise: float = setting(0.2, "Largest rise in the share of fallback lists.", ge=0, le=1)
    max_input_age_hours: float | None = setting(None, "Refuse input whose newest row is older.", gt=0)


class Store(Section):
    keep_runs: int = setting(5, "Published runs that are always kept.", ge=1)
    grace_hours: float = setting(48, "Nothing is deleted until it has been out of use this long.", ge=0)
    catalog_schema: str | None = setting(
        None, "Keep views of the published tables in this schema of Spark's catalog.", pattern=r"^\w+(\.\w+)?$"
    )


class Settings(Section):
    ratings: str | None = setting(None, "`--ratings`: a file, folder, glob, URI or `table:NAME`.")
    items: str | None = setting(None, "`--items`: the catalogue, in the same forms.")
    output: str = setting("out", "`--output`: where datasets, models and runs are kept.", min_length=1)
    models: tuple[str, ...] = setting((), "`--models`. Unset: a set that suits the data.")
    champion: str | None = setting(None, "The model to publish. Unset: the best on validation.")
    top_n: int = setting(10, "`--top-n`: the length of a list.", ge=1, le=MAX_TOP_N)
    seed: int = setting(42, "The same input and seed give the same lists.", ge=0, lt=2**31)
    as_of: datetime | None = setting(None, "`--as-of`: use only rows from before this UTC date or time.")
    force: bool = setting(False, "`--force`: publish whatever the comparison with the last run says.")
    plugins: tuple[str, ...] = setting((), "Python files that register models of your own.")
    data: Data = Field(default_factory=Data)
    split: Split = Field(default_factory=Split)
    train: Train = Field(default_factory=Train)
    rules: Rules = Field(default_factory=Rules)
    score: Score = Field(default_factory=Score)
    checks: Checks = Field(default_factory=Checks)
    store: Store = Field(default_factory=Store)
    given: dict[str, dict[str, Any]] = Field(default_factory=dict)  # what the user set, by model

    @field_validator("as_of", mode="before")
    @classmethod
    def _digits_are_a_date(cls, value: Any) -> Any:
        """`20231215` and `20231215120000` are dates. Other numbers are Unix times, unless they are too short."""
        digits = str(value).strip()
        if re.fullmatch(r"(19|20)\d{6}(\d{4}|\d{6})?", digits):
            return datetime.strptime(digits.ljust(14, "0"), "%Y%m%d%H%M%S")
        if re.fullmatch(r"\d{1,8}", digits):
            raise ValueError("it must be a date such as 2023-12-15 or 20231215, a date and time, or a Unix time")
        return value

    @field_validator("as_of")
    @classmethod
    def _in_utc(cls, value: datetime | None) -> datetime | None:
        return value if value is None or value.tzinfo else value.replace(tzinfo=UTC)

    def model(self, name: str) -> Model:
        return registry.find(name)(**self.given.get(name, {}))


def declared() -> Iterator[tuple[str, Any]]:
    """Every setting's dotted name and its pydantic field."""
    sections: dict[str, Any] = {}
    for name, field in Settings.model_fields.items():
        if field.description:
            yield name, field
        elif name != "given":
            sections[name] = field.annotation
    for prefix, section in (sections | registry.MODELS).items():
        yield from ((f"{prefix}.{name}", field) for name, field in section.model_fields.items() if field.description)


def flatten(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in table.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
    return flat


def assignments(texts: list[str], option: str, lists: Container[str] | None = ()) -> dict[str, str]:
    """From `name=value` texts. A repeated name is refused unless it is among `lists`; None stands for all."""
    found: dict[str, str] = {}
    for text in texts:
        name, equals, value = (part.strip() for part in text.partition("="))
        if not equals:
            raise InputError(f'{option} takes name=value, not "{text}"')
        if found.get(name, value) != value:
            if lists is not None and name not in lists:
                raise InputError(f'{option} gives {name} twice, as "{found[name]}" and "{value}"; keep one')
            value = ",".join(filter(None, (found[name], value)))
        found[name] = value
    return found


def layered(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later layers win, except that blocked items and plugins add up. An empty value clears those."""
    merged: dict[str, Any] = {}
    for key, value in (pair for layer in layers for pair in layer.items()):
        key = "split.kind" if key == "split" else key
        if key in ("rules.block", "plugins") and merged.get(key) and value:
            value = [*_as_list(merged[key]), *_as_list(value)]
        merged[key] = value
    return merged


def _as_list(value: Any) -> list:
    return as_list(value) if isinstance(value, str) else list(value) if isinstance(value, list | tuple) else [value]


def read_toml(path: str) -> dict[str, Any]:
    try:
        return flatten(tomllib.loads(Path(path).read_text(encoding="utf-8-sig")))
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read the config file {path}: {error}") from None


def build(values: Mapping[str, Any]) -> Settings:
    """Settings from dotted names or nested tables. A wrong name or value is an `InputError`."""
    flat = layered(flatten(values))
    for path in _validated(Settings, {"plugins": flat.get("plugins", ())}).plugins:
        registry.load_plugin(path)
    known = dict(declared())
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        if key not in known:
            close = [name for name in known if name.endswith(f".{key}")] or difflib.get_close_matches(key, known, 1)
            raise InputError(f'unknown setting "{key}"' + (f'; did you mean "{close[0]}"?' if close else ""))
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = value
    given = {
        name: _validated(kind, nested.pop(name), name).model_dump(exclude_unset=True)
        for name, kind in registry.MODELS.items()
        if name in nested
    }
    settings: Settings = _validated(Settings, nested | {"given": given})
    for name in filter(None, (*settings.models, settings.champion)):
        registry.find(name)
    if settings.champion and settings.models and settings.champion not in settings.models:
        raise InputError(f'the champion "{settings.champion}" is not among the models {",".join(settings.models)}')
    if settings.rules.new_item_slots > settings.top_n:
        raise InputError(f"rules.new_item_slots is {settings.rules.new_item_slots}, more than top_n")
    if settings.data.scale and settings.data.scale[0] >= settings.data.scale[1]:
        raise InputError("data.scale is the lowest rating and then the highest, such as 1,5")
    return settings


def _validated(kind: type[Section], values: dict[str, Any], *prefix: str) -> Any:
    try:
        return kind(**values)
    except ValidationError as error:
        first = error.errors()[0]
        name = ".".join([*prefix, *(part for part in first["loc"] if isinstance(part, str))])
        raise InputError(f'setting {name} = "{first["input"]}": {first["msg"]}') from None
