"""The settings of a run. Each model declares its own in its file."""

import codecs
import re
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import Field, TypeAdapter, ValidationError, field_validator

from recsys_spark.core.settings_group import SettingsGroup, as_list, setting

MAX_TOP_N = 1000


class Data(SettingsGroup):
    columns: tuple[str, ...] | None = setting(
        None,
        "The events' columns, by name (`user_id:CustomerID,count:Qty`, and `_:Name` to ignore one) or all in order "
        "(`item_id,user_id,_,rating`). The roles are user_id, item_id, rating, count, timestamp, event, order_id, "
        "price, title and genres.",
    )
    item_columns: tuple[str, ...] | None = setting(
        None, "The catalogue's columns, in either form. The roles are item_id, title, genres and year."
    )
    query: str | None = setting(None, "Spark SQL over the input as `raw`. Its result is read as the events.")
    item_query: str | None = setting(
        None, "Spark SQL over the catalogue as `raw`. Its result is read as the catalogue."
    )
    feedback: Literal["ratings", "counts", "clicks"] | None = setting(
        None, "The kind of feedback. Unset: inferred from the columns."
    )
    encoding: str | None = setting(None, "Encoding of the events' text files. Unset: UTF-8.")
    item_encoding: str | None = setting(None, "Encoding of the catalogue's text files. Unset: UTF-8.")
    list_encoding: str | None = setting(
        None, "Encoding of the files of IDs that rules, `score.users_file` and `--pairs` name. Unset: `data.encoding`."
    )
    time_format: str | None = setting(
        None, "A date pattern such as `dd/MM/yyyy`, or `spreadsheet`, `unix`, or `days` for day numbers."
    )
    unrated: str | None = setting(None, 'The rating that means "seen, not rated"; `blank` for an empty field.')
    guests: tuple[str, ...] = setting(
        ("\\N", "null", "nan", "none", "n/a", "(not set)", "guest", "anonymous"),
        "User IDs that mean a guest, in upper or lower case. An empty ID always does.",
    )
    scale: tuple[float, float] | None = setting(None, "Lowest and highest rating. Unset: those in the data.")
    liked_above: float | None = setting(None, "A rating above this is liked. Unset: 60% of the scale's top.")
    max_uncatalogued_share: float = setting(
        0.3,
        "Refuse the catalogue as truncated if more than this share of recent events are of items missing from it, "
        "or more than this share of rated items come after its last ID.",
        ge=0,
        le=1,
    )
    max_bad_share: float = setting(0.0, "Share of bad rows tolerated; they go to a rejects table.", ge=0, lt=1)

    @field_validator("encoding", "item_encoding", "list_encoding")
    @classmethod
    def _is_an_encoding(cls, name: str | None) -> str | None:
        """Python knows most of Java's names, without their `x-`."""
        try:
            return name and codecs.lookup(name.removeprefix("x-").lower().replace("windows-31j", "cp932")).name
        except LookupError:
            raise ValueError("it must be an encoding, such as cp1252, cp932, mac_roman or utf-16") from None

    @field_validator("time_format")
    @classmethod
    def _is_a_java_pattern(cls, pattern: str | None) -> str | None:
        letters = re.sub("'[^']*'", "", pattern or "")
        no_hour, twelve_hours = not re.search("[HhKk]", letters), "h" in letters and "a" not in letters
        mistaken = re.search("%|Y|D.*M|M.*D|:M", letters) or ("m" in letters and (no_hour or "M" not in letters))
        if pattern not in (None, "spreadsheet", "unix", "days") and (mistaken or twelve_hours or "y" not in letters):
            raise ValueError(
                "yyyy is the year, MM the month, dd the day, HH the hour and mm the minute: dd/MM/yyyy HH:mm"
            )
        return pattern

    @property
    def id_list_encoding(self) -> str | None:
        return self.list_encoding or self.encoding


class Events(SettingsGroup):
    weights: dict[str, float] | None = setting(
        None,
        "The weight of each kind of event, as in `view:1,purchase:10,dislike:-5`; 0 leaves a kind out. Common kinds "
        "have defaults.",
        max_length=50,
    )
    goal: str | None = setting(
        None, "The kind that is predicted, and that counts as already had. Unset: the one with the highest weight."
    )

    @field_validator("weights", mode="before")
    @classmethod
    def _from_entries(cls, value: Any) -> Any:
        entries = as_list(value) if isinstance(value, str) else value
        if not isinstance(entries, list | tuple):
            return value
        pairs = [re.fullmatch(r"(.+?)\s*[:=]\s*([^:=]+)", str(entry)) for entry in entries]
        weights = {pair[1]: pair[2] for pair in pairs if pair}
        if len(weights) < len(pairs):
            raise ValueError("it must give each kind one weight, as in view:1,purchase:10")
        return weights or None


class Split(SettingsGroup):
    kind: Literal["random", "next", "time"] | None = setting(None, "`--split`. Unset: chosen from the data.")
    holdout: int = setting(5, "Events per user that `next` holds out, from users with at least twice as many.", ge=1)
    parts: int = setting(
        10, "`random` and `time` hold out 1/parts of the events for validation, and as many for test.", ge=4, le=100
    )
    min_returning_users: int = setting(
        500, "With fewer returning users in the validation period, `time` pools earlier periods.", ge=1
    )


class Train(SettingsGroup):
    min_ratings: int = setting(1, "Train on users with at least this many events. Everyone still gets a list.", ge=1)
    max_rows: int = setting(
        40_000_000, "Most events loaded on the driver. Above it, only the most active users are loaded.", ge=100
    )
    max_model_mb: int = setting(
        2000, "Size limit in MB on the broadcast item-side arrays of all models together.", ge=1
    )
    trials: int | None = setting(
        None, "Tuning trials per model. Unset: 8, fewer on large data or with pooled periods.", ge=1
    )
    judged_users: int = setting(20_000, "Metrics come from a seeded sample of about this many users.", ge=1)
    noise: float | None = setting(
        None,
        "A simpler model becomes champion if it is within this many standard errors of the best. Unset: 0.5.",
        ge=0,
    )
    switch_margin: float | None = setting(
        None, "Keep the published champion unless another gains this many standard errors.", ge=0
    )
    max_age_days: float | None = setting(
        None, "`run` skips training and only scores while the models are younger than this many days.", ge=0
    )


class Rules(SettingsGroup):
    catalogue_only: bool = setting(True, "List only the catalogue's items. False if it is a partial list of titles.")
    allow: tuple[str, ...] = setting((), "Only these items may be listed.")
    allow_file: str | None = setting(None, "A table whose `item_id` column adds to `allow`.")
    block: tuple[str, ...] = setting((), "These items are never listed.")
    block_file: str | None = setting(None, "A table whose `item_id` column adds to `block`.")
    where: str | None = setting(None, "An SQL condition on the catalogue that listed items must meet.")
    exclude_file: str | None = setting(None, "A table of `user_id, item_id` pairs that are never listed.")
    min_item_ratings: int = setting(0, "Listed items have at least this many ratings.", ge=0)
    max_per_genre: int | None = setting(None, "At most this many items of one genre in a list.", ge=1)
    repeats: bool | str = setting(
        False,
        "Whether items that the user already has may be listed: `true`, `false`, or an SQL condition on the catalogue "
        "for those that may.",
    )
    new_item_slots: int = setting(
        0, "Slots at the end of each list for items with no ratings, chosen by content.", ge=0
    )
    diversity: float = setting(0.0, "From 0 to 1: how much score to trade for variety of genre.", ge=0, le=1)

    @field_validator("repeats", mode="before")
    @classmethod
    def _words_for_true_and_false(cls, value: Any) -> Any:
        try:
            return TypeAdapter(bool).validate_python(value.strip() or False if isinstance(value, str) else value)
        except ValidationError:
            return value


class Score(SettingsGroup):
    users_file: str | None = setting(None, "Score only this table's `user_id`s. Such a run is never published.")
    similar_candidates: int = setting(100_000, "Neighbours come from this many of the most rated items.", ge=1)


class Checks(SettingsGroup):
    max_row_drop: float = setting(0.05, "Largest relative fall in input events between runs a day apart.", ge=0, le=1)
    max_user_drop: float = setting(0.05, "Largest relative fall in the number of users.", ge=0, le=1)
    max_duplicate_rise: float = setting(
        0.1, "Largest rise in the share of events that are exact duplicates.", ge=0, le=1
    )
    max_catalogue_drop: float = setting(0.2, "Largest relative fall in the number of catalogue items.", ge=0, le=1)
    max_item_jump: float = setting(
        0.5, "Largest relative rise in the number of items with events; a fall is limited to the same ratio.", ge=0
    )
    max_lost_ids: float = setting(
        0.5, "Largest share of the published run's users, or items, whose IDs are no longer in the input.", ge=0, le=1
    )
    max_coverage_drop: float = setting(
        0.5, "Largest relative fall in distinct recommended items, if the champion is unchanged.", ge=0, le=1
    )
    max_quality_drop: float = setting(
        0.3, "Largest relative fall in validation NDCG@10, if the split is unchanged.", ge=0, le=1
    )
    max_fallback_rise: float = setting(0.2, "Largest rise in the share of fallback lists.", ge=0, le=1)
    max_input_age_hours: float | None = setting(
        None, "Refuse input whose newest event is older than this many hours.", gt=0
    )


class Store(SettingsGroup):
    keep_runs: int = setting(5, "Published runs that are always kept.", ge=1)
    grace_hours: float = setting(48, "Nothing is deleted until it has been out of use this long.", ge=0)
    catalog_schema: str | None = setting(
        None, "Keep views of the published tables in this schema of Spark's catalog.", pattern=r"^\w+(\.\w+)?$"
    )


class Settings(SettingsGroup):
    ratings: str | None = setting(None, "`--ratings`: a file, folder, glob, URI or `table:NAME`.")
    items: str | None = setting(None, "`--items`: the catalogue, in the same forms.")
    output: str = setting("out", "`--output`: where datasets, models and runs are kept.", min_length=1)
    models: tuple[str, ...] = setting((), "`--models`. Unset: a set that suits the data.")
    champion: str | None = setting(None, "The model to publish. Unset: the best on validation.")
    top_n: int = setting(10, "`--top-n`: the length of a list.", ge=1, le=MAX_TOP_N)
    seed: int = setting(42, "The same input and seed give the same lists.", ge=0, lt=2**31)
    as_of: datetime | None = setting(None, "`--as-of`: use only events from before this UTC date or time.")
    force: bool = setting(False, "`--force`: publish even if the comparison with the last run fails.")
    plugins: tuple[str, ...] = setting((), "Python files that register models of your own.")
    data: Data = Field(default_factory=Data)
    events: Events = Field(default_factory=Events)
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
        """`20231215` and `20231215120000` are dates. Other digits are Unix times, or refused if ambiguous."""
        digits = str(value).strip()
        if re.fullmatch(r"(19|20)\d{6}(\d{4}|\d{6})?", digits):
            return datetime.strptime(digits.ljust(14, "0"), "%Y%m%d%H%M%S")
        if re.fullmatch(r"\d{1,8}|20\d\d(0[1-9]|1[0-2])[0-3]\d[0-2]\d", digits):
            raise ValueError("it must be a date such as 2023-12-15 or 20231215, a date and time, or a Unix time")
        return value

    @field_validator("as_of")
    @classmethod
    def _in_utc(cls, value: datetime | None) -> datetime | None:
        return value if value is None or value.tzinfo else value.replace(tzinfo=UTC)
