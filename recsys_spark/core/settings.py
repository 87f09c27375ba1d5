"""The settings of a run. Each model declares its own in its file."""

import codecs
import re
import tomllib
from datetime import UTC, date, datetime
from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat, TypeAdapter, ValidationError, field_validator, model_validator

from recsys_spark.core.export_settings import Export
from recsys_spark.core.settings_group import SettingsGroup, as_table, setting

MAX_TOP_N = 1000
MAX_BOOST = 20
LIST_FILE = "list_file"  # the `source` of a list that was made elsewhere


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
    rules_only: tuple[str, ...] = setting(
        (), "Columns of the catalogue that rules may use and models may not, such as stock or units sold."
    )
    user_columns: tuple[str, ...] | None = setting(
        None, "The columns of `--users`, in either form. The one role is user_id; the others are attributes."
    )
    query: str | None = setting(None, "Spark SQL over the input as `raw`. Its result is read as the events.")
    item_query: str | None = setting(
        None, "Spark SQL over the catalogue as `raw`. Its result is read as the catalogue."
    )
    user_query: str | None = setting(None, "Spark SQL over `--users` as `raw`. Its result is read as the users.")
    feedback: Literal["ratings", "counts", "clicks"] | None = setting(
        None, "The kind of feedback. Unset: inferred from the columns."
    )
    encoding: str | None = setting(None, "Encoding of the events' text files. Unset: UTF-8.")
    item_encoding: str | None = setting(None, "Encoding of the catalogue's text files. Unset: UTF-8.")
    user_encoding: str | None = setting(None, "Encoding of the text files of `--users`. Unset: UTF-8.")
    list_encoding: str | None = setting(
        None, "Encoding of every other file of IDs, such as those that rules name. Unset: `data.encoding`."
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

    @field_validator("encoding", "item_encoding", "user_encoding", "list_encoding")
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
        return as_table(value, "view:1,purchase:10")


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
        40_000_000,
        "Most events on the driver. Above it, models are fitted in Spark, and the driver holds a random sample of "
        "users: of this many events, or of `judged_users` if that is more.",
        ge=100,
    )
    max_model_mb: int = setting(
        2000, "Limit in MB on the arrays that each Python worker holds to score with all the models.", ge=1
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


class Promotion(SettingsGroup):
    where: str  # an SQL condition on the catalogue
    boost: float = Field(1.0, gt=0, le=MAX_BOOST)  # an item at rank r competes as if at rank r / boost
    slots: int = Field(0, ge=0)
    start: date | None = None
    end: date | None = None  # the last day

    @model_validator(mode="after")
    def _has_an_effect(self) -> Self:
        if self.boost == 1 and not self.slots:
            raise ValueError("a promotion needs a boost other than 1, or slots")
        if self.start and self.end and self.end < self.start:
            raise ValueError("a promotion's end is before its start")
        return self

    def runs_on(self, day: date) -> bool:
        return (self.start or day) <= day <= (self.end or day)


class Rules(SettingsGroup):
    catalogue_only: bool = setting(True, "List only the catalogue's items. False if it is a partial list of titles.")
    allow: tuple[str, ...] = setting((), "Only these items may be listed.")
    allow_file: str | None = setting(None, "A table whose `item_id` column adds to `allow`.")
    block: tuple[str, ...] = setting((), "These items are never listed.")
    block_file: str | None = setting(None, "A table whose `item_id` column adds to `block`.")
    where: str | None = setting(None, "An SQL condition on the catalogue that listed items must meet.")
    exclude_file: str | None = setting(None, "A table of `user_id, item_id` pairs that are never listed.")
    unavailable_file: str | None = setting(
        None, "A table of one attribute of `--users` and `item_id`: the items that are never listed for each group."
    )
    min_item_ratings: int = setting(0, "Listed items have at least this many ratings.", ge=0)
    max_per_genre: int | None = setting(None, "At most this many items of one genre in a list.", ge=1)
    repeats: bool | str = setting(
        False,
        "Whether items that the user already has may be listed: `true`, `false`, or an SQL condition on the catalogue "
        "for those that may.",
    )
    new_item_slots: int = setting(
        0, "Slots at the end of each list for new items, which nobody has taken yet. They are chosen by content.", ge=0
    )
    diversity: float = setting(0.0, "From 0 to 1: how much score to trade for variety.", ge=0, le=1)
    diversity_by: Literal["genres", "similarity"] | None = setting(
        None, "What makes two items alike for `diversity`. Unset: `genres` if there are any."
    )
    promotions: tuple[Promotion, ...] = setting(
        (), "Tables with `where`, an SQL condition on the catalogue; a `boost` or `slots`; and any `start` and `end`."
    )
    fatigue: int | None = setting(
        None,
        "An item gives way once it has been shown to a user this often within `fatigue_days`, and not taken.",
        ge=1,
    )
    fatigue_days: int = setting(14, "Days for which a showing counts towards `fatigue`.", ge=1, le=90)
    impressions_file: str | None = setting(
        None,
        "A table of `user_id, item_id` and any `timestamp`, with a row for each showing, for `fatigue`. Unset: each "
        "day in a published list is a showing.",
    )

    def varies_by_similarity(self, has_genres: bool) -> bool:
        return bool(self.diversity) and (self.diversity_by == "similarity" or not has_genres)

    @model_validator(mode="before")
    @classmethod
    def _promotions_from_text(cls, values: Any) -> Any:
        """`--set` gives them as in TOML: `{where = "price > 5", boost = 2}`, with commas between several."""
        given = values.get("promotions") if isinstance(values, dict) else None
        if not isinstance(given, str):
            return values
        return values | tomllib.loads("promotions = " + (given if given.startswith("[") else f"[{given}]"))

    @model_validator(mode="after")
    def _nothing_is_ignored(self) -> Self:
        if self.impressions_file and not self.fatigue:
            raise ValueError("rules.impressions_file needs rules.fatigue, the number of showings that tires an item")
        return self

    @field_validator("repeats", mode="before")
    @classmethod
    def _words_for_true_and_false(cls, value: Any) -> Any:
        try:
            return TypeAdapter(bool).validate_python(value.strip() or False if isinstance(value, str) else value)
        except ValidationError:
            return value


class Experiment(SettingsGroup):
    name: str | None = setting(None, "The experiment's name. It salts the assignment, so a new name draws new arms.")
    arms: dict[str, str] | None = setting(
        None,
        "What each arm gets, as in `control:none,ours:champion`: a model, `champion`, a file of lists, or `none`. "
        "The others are compared with the first.",
        min_length=2,
        max_length=10,
    )
    shares: dict[str, PositiveFloat] | None = setting(
        None, "Each arm's relative size, as in `control:1,ours:9`. Unset: equal."
    )
    days: float = setting(14, "The planned length in days. Earlier results carry a warning.", gt=0)

    @property
    def files(self) -> dict[str, str]:
        """The arms that get a file of lists. A model's name has no point, colon or slash."""
        return {arm: given for arm, given in (self.arms or {}).items() if re.search("[.:/]", given)}

    @property
    def models(self) -> list[str]:
        return [
            each
            for arm, each in (self.arms or {}).items()
            if arm not in self.files and each not in ("champion", "none")
        ]

    def served_by(self, champion: str) -> dict[str, str | None]:
        """By arm: a model, `LIST_FILE`, or None for no list."""
        named = {"champion": champion, "none": None} | dict.fromkeys(self.files.values(), LIST_FILE)
        return {arm: named.get(given, given) for arm, given in (self.arms or {}).items()}

    @property
    def fractions(self) -> dict[str, float]:
        """Each arm's share of the users."""
        sizes = {arm: (self.shares or {}).get(arm, 1.0) for arm in self.arms or {}}
        return {arm: size / sum(sizes.values()) for arm, size in sizes.items()}

    @field_validator("arms", "shares", mode="before")
    @classmethod
    def _from_entries(cls, value: Any) -> Any:
        return as_table(value, "control:none,ours:champion or control:1,ours:9")

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if bool(self.name) != bool(self.arms):
            raise ValueError("an experiment needs both experiment.name and experiment.arms")
        if self.shares and self.shares.keys() != (self.arms or {}).keys():
            raise ValueError("experiment.shares must name the same arms as experiment.arms")
        return self


class Score(SettingsGroup):
    group_by: str | None = setting(
        None,
        "The attribute of `--users` whose groups' lists go to users with no events. Unset: the one that says most "
        "about what users take.",
    )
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
        None,
        "Keep the published tables as external tables in this schema of Spark's catalog.",
        pattern=r"^\w+(\.\w+)?$",
    )


class Settings(SettingsGroup):
    ratings: str | None = setting(None, "`--ratings`: a file, folder, glob, URI or `table:NAME`.")
    items: str | None = setting(None, "`--items`: the catalogue, in the same forms.")
    users: str | None = setting(None, "`--users`: the users' attributes, in the same forms.")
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
    experiment: Experiment = Field(default_factory=Experiment)
    score: Score = Field(default_factory=Score)
    checks: Checks = Field(default_factory=Checks)
    store: Store = Field(default_factory=Store)
    export: Export = Field(default_factory=Export)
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
