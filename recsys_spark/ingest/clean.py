"""From columns as read to typed rows. A row that cannot be read gets a `problem`; none is dropped here."""

from collections.abc import Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from recsys_spark.core.errors import InputError
from recsys_spark.core.ids import as_text_column
from recsys_spark.core.schema import (
    ATTRIBUTE,
    COUNT,
    EVENT,
    FIELDS,
    GENRES,
    ITEM_ID,
    ORDER_ID,
    PRICE,
    PROBLEM,
    RANK,
    RATING,
    SOURCE_FILE,
    TIMESTAMP,
    TITLE,
    USER_ID,
    YEAR,
)
from recsys_spark.core.settings import Data, Settings
from recsys_spark.ingest import times
from recsys_spark.ingest.columns import CATALOGUE, EVENT_LOG, Kind, Reading
from recsys_spark.ingest.event_kinds import BETWEEN_WORDS
from recsys_spark.ingest.ignored import NO, OUT_OF, YES

MAX_ID = 1000  # bytes
PLAIN_NUMBER = r"^[+-]?\d*[.,]?\d+([eE][+-]\d+)?$"
BLANKS = "nan", "null", "n/a", "#n/a", "\\n"  # in an attribute, in lower case
NO_TIME = "timestamp is missing"
GENRE_SEPARATORS = "|", ">", ";", ","  # the first that a column holds anywhere is its separator


def feedback_of(reading: Reading, settings: Settings, where: str) -> str:
    """The kind of feedback. A setting that the columns give nothing to act on is an error."""
    roles, data, events = reading.roles, settings.data, settings.events
    feedback = data.feedback or ("ratings" if RATING in roles else "counts" if COUNT in roles else "clicks")
    needs = {
        f"data.feedback={feedback}": ("rating or count", feedback == "clicks" or RATING in roles or COUNT in roles),
        "data.unrated": ("rating", data.unrated is None or feedback == "ratings"),
        "[events]": ("event", EVENT in roles or not (events.weights or events.goal)),
        "--as-of": ("timestamp", TIMESTAMP in roles or not settings.as_of),
    }
    for setting, (column, met) in needs.items():
        if not met:
            raise InputError(f"{where} has no {column} column, which {setting} needs")
    if feedback == "ratings" and EVENT in roles:
        raise InputError(f"{where} has both ratings and kinds of event. Ignore one of those columns, as _:NAME")
    return feedback


def value_role(roles: Sequence[str], feedback: str) -> str | None:
    """The column that gives an event's value."""
    preferred = (RATING, COUNT) if feedback == "ratings" else (COUNT, RATING) if feedback == "counts" else ()
    return next((role for role in preferred if role in roles), None)


def _problem_text(name: str, why: str) -> Column:
    return F.concat(F.lit(f'{name} "'), F.substring(F.col(name).cast("string"), 1, 60), F.lit(f'" {why}'))


def _misread(name: str, kind: Kind) -> Column:
    why = f"is not in the file's encoding; name that, as in --set {kind.encoding_setting}=cp1252"
    return F.when(F.col(name).contains("\ufffd"), _problem_text(name, why))


def id_problem(raw: DataFrame, name: str, table: Kind) -> Column:
    kind, text = raw.schema[name].dataType, F.col(name)
    missing = F.when(text.isNull(), f"{name} is missing")
    if isinstance(kind, T.StringType):
        rounded = "was rounded by a spreadsheet; export the column again, formatted as text"
        found = (
            missing.when(text == "", f"{name} is missing")
            .when(F.octet_length(text) > MAX_ID, _problem_text(name, f"is longer than the limit of {MAX_ID:,} bytes"))
            .when(text.contains("+") & text.rlike(r"^\d([.,]\d+)?[eE]\+\d+$"), _problem_text(name, rounded))
        )
        return F.coalesce(found, _misread(name, table))
    if isinstance(kind, T.FractionalType):
        return missing.when(F.isnan(name), f"{name} is missing")
    if not isinstance(kind, T.IntegralType):
        query = f". Make it one with {table.prefix}query" if table.prefix else ""
        raise InputError(f"{name} is of type {kind.simpleString()[:200]}; an ID must be text or a number{query}")
    return missing


def _number(raw: DataFrame, name: str) -> Column:
    """Null where it is not a finite number. `4,5` has a decimal comma; `1,234` could mean two things."""
    kind = raw.schema[name].dataType
    number = F.expr(f"try_cast({name if isinstance(kind, T.AtomicType) else 'null'} as double)")
    if isinstance(kind, T.StringType):
        with_comma = F.col(name).rlike(r"^[+-]?\d+,(\d{1,2}|\d{4,})$")
        number = F.coalesce(number, F.when(with_comma, F.translate(name, ",", ".").cast("double")))
    return F.nanvl(number, F.lit(None))


def _rating_in_words(name: str) -> Column:
    """Yes is 1 and no is 0. `4/5` and `8/10` are both 4."""
    text = F.lower(F.col(name).cast("string"))
    words = F.create_map(
        *(F.lit(each) for value, side in ((1.0, YES), (0.0, NO)) for word in side for each in (word, value))
    )
    top, bottom = (F.regexp_extract(text, f"^{OUT_OF}$", group).cast("double") for group in (1, 2))
    return F.when(text.rlike(f"^{OUT_OF}$"), 5 * top / bottom).otherwise(F.try_element_at(words, text))


def _text(raw: DataFrame, name: str) -> Column:
    return F.nullif(F.trim(as_text_column(raw, name)), F.lit(""))


def _is_guest(raw: DataFrame, marks: Sequence[str]) -> Column:
    user, kind = F.col(USER_ID), raw.schema[USER_ID].dataType
    if isinstance(kind, T.StringType):
        return user.isNull() | F.lower(user).isin("", *(mark.lower() for mark in marks))
    numbers = [float(mark) for mark in marks if times.is_number(mark)]
    return user.isNull() | user.isin(numbers) | (F.isnan(user) if isinstance(kind, T.FractionalType) else F.lit(False))


def _value(raw: DataFrame, name: str, feedback: str, data: Data, semicolons: bool) -> tuple[Column, Column]:
    """An event's value, NaN if it is unrated; and the problem with `_value`, which holds that."""
    value, text, number = _number(raw, name), F.col(name).cast("string"), F.col("_value")
    low, high = data.scale or (-1e30, 1e30)
    missing = f"{name} is missing"
    if feedback == "ratings":
        value, mark = F.coalesce(value, _rating_in_words(name)), data.unrated
        missing += "; if that means seen but not rated, pass --set data.unrated=blank"
        if mark is not None:
            as_text = _text(raw, name).isNull() if mark == "blank" else text == mark
            value = F.when(value == float(mark) if times.is_number(mark) else as_text, float("nan")).otherwise(value)
    elif EVENT in raw.columns:  # often only purchases have a quantity
        value = F.when(_text(raw, name).isNull(), 1.0).otherwise(value)
    problem = (
        F.when(number.isNull() & text.isNull(), missing)
        .when(number.isNull(), _problem_text(name, "is not a number"))
        .when(
            ~F.isnan(number) & ~number.between(low, high),
            _problem_text(name, "is outside data.scale" if data.scale else "is too large"),
        )
    )
    if semicolons and feedback == "counts":  # where commas are decimal, points group thousands
        ambiguous = _problem_text(name, "is ambiguous; write it with no thousands separator")
        problem = problem.when(text.rlike(r"^\d{1,3}\.\d{3}$"), ambiguous)
    return value, problem


def events(
    raw: DataFrame,
    feedback: str,
    data: Data,
    pattern: str | None = None,
    semicolons: bool = False,
    left_out: Sequence[str] = (),
) -> DataFrame:
    """`raw` with typed roles, and each row's `problem`. `pattern` is that of its dates. Kinds `left_out` need no item.

    `user_id` is null for a guest. `rating` is the event's value, whatever column gave it. `timestamp` is in seconds, or
    null. `order_id` is a hash, or 0. `price` is null where it is not a number.
    """
    value, time, guest = F.lit(1.0), F.lit(None).cast("double"), _is_guest(raw, data.guests)
    problems = [F.col(PROBLEM), F.when(~F.col("_guest"), id_problem(raw, USER_ID, EVENT_LOG))]
    problems.append(id_problem(raw, ITEM_ID, EVENT_LOG))
    if EVENT in raw.columns:
        problems[-1] = F.when(
            ~F.regexp_replace(F.lower(_text(raw, EVENT)), BETWEEN_WORDS, "").isin(list(left_out)), problems[-1]
        )
    if name := value_role(raw.columns, feedback):
        value, problem = _value(raw, name, feedback, data, semicolons)
        problems.append(problem)
    elif COUNT in raw.columns:
        value = F.when(_number(raw, COUNT) < 0, -1.0).otherwise(1.0)
    if TIMESTAMP in raw.columns:
        time = times.seconds(raw, _number(raw, TIMESTAMP), pattern)
        form = f"in the pattern {pattern}" if pattern else "a Unix time or an ISO date"
        advice = f"is not {form}; give its pattern, as in --set data.time_format=dd/MM/yyyy"
        problems.append(
            F.when(F.col(TIMESTAMP).isNull(), NO_TIME).when(F.col("_time").isNull(), _problem_text(TIMESTAMP, advice))
        )
    typed = {USER_ID: F.when(~F.col("_guest"), F.col(USER_ID)), RATING: F.col("_value").cast("float")}
    typed[TIMESTAMP] = F.col("_time")
    if EVENT in raw.columns:
        problems.append(F.when(_text(raw, EVENT).isNull(), "event is missing").otherwise(_misread(EVENT, EVENT_LOG)))
        typed[EVENT] = F.substring(_text(raw, EVENT), 1, 100)
    if ORDER_ID in raw.columns:
        typed[ORDER_ID] = F.when(_text(raw, ORDER_ID).isNull(), 0).otherwise(F.xxhash64(_text(raw, ORDER_ID)))
    if PRICE in raw.columns:
        typed[PRICE] = _number(raw, PRICE).cast("float")
    described = _described(raw)
    problems += [_misread(name, EVENT_LOG) for name in described if dict(raw.dtypes)[name] == "string"]
    checked = raw.withColumns({"_value": value, "_time": time, "_guest": guest})
    of_bad_rows = {name: F.when(F.col(PROBLEM).isNotNull(), F.col(name)) for name in (SOURCE_FILE, FIELDS)}
    return checked.withColumn(PROBLEM, F.coalesce(*problems)).withColumns(typed | described | of_bad_rows)


def _described(raw: DataFrame) -> dict[str, Column]:
    """Any title and genres, as text. A list of genres, at any depth, is joined by `|`."""
    found = {name: _text(raw, name) for name in (TITLE, GENRES) if name in raw.columns}
    if GENRES in found and isinstance(kind := raw.schema[GENRES].dataType, T.ArrayType):
        genres = F.col(GENRES)
        while isinstance(kind := kind.elementType, T.ArrayType):  # type: ignore[attr-defined]
            genres = F.flatten(genres)
        found[GENRES] = F.nullif(F.array_join(F.array_distinct(genres).cast("array<string>"), "|"), F.lit(""))
    return found


def catalogue(raw: DataFrame) -> DataFrame:
    """The catalogue's own columns, with `title`, `genres` and `year` always there, and problems."""
    blanks = {name: F.lit(None).cast("string") for name in (TITLE, GENRES, YEAR) if name not in raw.columns}
    table = raw.withColumns(blanks | _described(raw))
    problems = (
        F.col(PROBLEM),
        id_problem(raw, ITEM_ID, CATALOGUE),
        *(_misread(name, CATALOGUE) for name in (TITLE, GENRES)),
    )
    year = F.nullif(F.regexp_extract(F.col(YEAR).cast("string"), r"^(\d{4})", 1), F.lit("")).cast("int")
    return table.withColumns({YEAR: year, PROBLEM: F.coalesce(*problems)})


def attribute_values(raw: DataFrame, name: str) -> tuple[Column, Column]:
    """An attribute as text, and as a number: its own or, for words, a hash that ignores case. Both null if blank."""
    text = F.substring(_text(raw, name), 1, 200)
    text = F.when(~F.lower(text).isin(*BLANKS), text)
    number = _number(raw, name)
    if isinstance(raw.schema[name].dataType, T.StringType):  # Java would read the codes 1D and 1E2 as numbers
        number = F.when(text.rlike(PLAIN_NUMBER), number)
    hashed = F.shiftright(F.xxhash64(F.lower(text)), 12).cast("double")  # 52 bits, which a double holds exactly
    return text, F.when(text.isNotNull(), F.coalesce(F.when(F.abs(number) < 2.0**53, number), hashed))


def side_table(raw: DataFrame, kind: Kind, time_pattern: str | None = None) -> DataFrame:
    """A table of IDs, with any rank, time and attributes. It gets `row`, which increases in the file's order."""
    ids = [name for name in (USER_ID, ITEM_ID) if name in kind.roles]
    problems, typed = [F.col(PROBLEM), *(id_problem(raw, name, kind) for name in ids)], {}
    if RANK in raw.columns:
        typed[RANK] = _number(raw, RANK)
    if TIMESTAMP in raw.columns:
        readings = (times.seconds(raw, _number(raw, TIMESTAMP), each) for each in (time_pattern, None))
        typed[TIMESTAMP] = F.coalesce(*readings)
    for name, value in typed.items():
        wrong = _problem_text(name, "is not a number" if name == RANK else "is not a time")
        problems.append(F.when(value.isNull(), F.coalesce(wrong, F.lit(f"{name} is missing"))))
    problems += [_misread(name, kind) for name, of in raw.dtypes if name.startswith(ATTRIBUTE) and of == "string"]
    return raw.withColumns(typed | {PROBLEM: F.coalesce(*problems), "row": F.monotonically_increasing_id()})


def with_separate_genres(items: DataFrame) -> DataFrame:
    """Genres joined by `|`, whatever separated them: `A, B` and the path `A > B` are both two genres."""
    used = items.select(*(F.bool_or(F.col(GENRES).contains(each)) for each in GENRE_SEPARATORS)).collect()[0]
    separator = next((each for each, found in zip(GENRE_SEPARATORS, used, strict=True) if found), "|")
    return items if separator == "|" else items.withColumn(GENRES, F.regexp_replace(GENRES, f" *{separator}+ *", "|"))
