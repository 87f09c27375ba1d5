"""From columns as read to typed rows. A row that cannot be read gets a `problem`; none is dropped here."""

import re

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from recsys_spark.core.errors import InputError
from recsys_spark.core.schema import (
    COUNT,
    FIELDS,
    GENRES,
    ITEM_ID,
    PROBLEM,
    RATING,
    SOURCE_FILE,
    TIMESTAMP,
    TITLE,
    USER_ID,
    YEAR,
)
from recsys_spark.ingest.layout import MAX_FIELD, is_number, looks_like_time
from recsys_spark.ingest.read import ADDED

UNIX_EPOCH_DAY = 25_569  # as spreadsheets number days
MAX_ID = 1000  # bytes
NO_TIME = "timestamp is missing"
_DATE_AS_NUMBER = r"^(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d{6})?$"


def feedback_of(raw: DataFrame, given: str | None, columns_given: bool, where: str) -> str:
    """The kind of feedback. An unrecognised column that might hold the ratings or the times is an error."""
    if given not in (None, "clicks") and not {RATING, COUNT} & set(raw.columns):
        raise InputError(f"{where} has no rating or count column, which data.feedback={given} needs")
    others = [name for name in raw.columns if name not in (USER_ID, ITEM_ID, RATING, COUNT, TIMESTAMP, *ADDED)]
    no_ratings, no_times = given is None and RATING not in raw.columns, TIMESTAMP not in raw.columns
    sample = raw.head(50) if others and not columns_given and (no_ratings or no_times) else []
    advice = "Name the columns in order, with _ for one to ignore: --set data.columns=..."
    for name in others:
        values = [str(row[name]) for row in sample if row[name] is not None]
        if values and re.search("time|date|_at$", name.lower()) and all(map(looks_like_time, values)):
            if no_times:
                raise InputError(f'{where} has no timestamp column, but "{name}" holds times. {advice}')
        elif values and no_ratings and all(map(is_number, values)):
            raise InputError(
                f'{where} has no rating column, but "{name}" holds numbers. {advice}, or set data.feedback'
            )
    return given or ("ratings" if RATING in raw.columns else "counts" if COUNT in raw.columns else "clicks")


def _problem_text(name: str, why: str) -> Column:
    return F.concat(F.lit(f'{name} "'), F.substring(F.col(name).cast("string"), 1, 60), F.lit(f'" {why}'))


def _text_problem(name: str, limit: int) -> Column:
    text = F.col(name)
    return F.when(
        F.octet_length(text) > limit, _problem_text(name, f"is longer than the limit of {limit:,} bytes")
    ).when(
        text.contains("\ufffd"),
        _problem_text(name, "is not in the file's encoding; name that with --set data.encoding=..."),
    )


def id_problem(raw: DataFrame, name: str) -> Column:
    kind = raw.schema[name].dataType
    missing = F.when(F.col(name).isNull(), f"{name} is missing")
    if isinstance(kind, T.StringType):
        return F.coalesce(missing.when(F.col(name) == "", f"{name} is missing"), _text_problem(name, MAX_ID))
    if isinstance(kind, T.FractionalType):
        return missing.when(F.isnan(name), f"{name} is missing")
    if not isinstance(kind, T.IntegralType):
        raise InputError(f"{name} is of type {kind.simpleString()}; an ID must be text or a number")
    return missing


def _number(raw: DataFrame, name: str) -> Column:
    """Null where it is not a finite number. `4,5` has a decimal comma; `1,234` could mean two things."""
    number = F.expr(f"try_cast({name} as double)")
    if isinstance(raw.schema[name].dataType, T.StringType):
        with_comma = F.col(name).rlike(r"^[+-]?\d+,(\d{1,2}|\d{4,})$")
        number = F.coalesce(number, F.when(with_comma, F.translate(name, ",", ".").cast("double")))
    return F.nanvl(number, F.lit(None))


def _as_utc(time: Column) -> Column:
    """The Unix time of a timestamp that has no zone. A cast would take it to be in the session's."""
    seconds = F.date_part(F.lit("SECOND"), time).cast("double")
    return F.unix_date(time.cast("date")) * 86_400.0 + F.hour(time) * 3600 + F.minute(time) * 60 + seconds


def _with_zone(iso: Column) -> Column:
    """An ISO date or time, completed to a full UTC timestamp unless it names a zone."""
    endings = {r"^\d{4}-\d\d?$": "-01 00:00:00Z", r"^[\d-]+$": " 00:00:00Z", r"[ T]\d\d?$": ":00:00Z"}
    endings |= {r"[ T]\d\d?:\d\d?$": ":00Z", r"[ T]\d\d?:\d\d?:[\d.]+$": "Z"}
    return F.concat(iso, F.coalesce(*(F.when(iso.rlike(form), end) for form, end in endings.items()), F.lit("")))


def _parsed(text: Column, pattern: str) -> Column:
    """The Unix time of text in a date pattern. It is UTC unless the pattern has a zone."""
    if not re.search("[VzOXxZ]", re.sub("'[^']*'", "", pattern)):
        text, pattern = F.concat(text, F.lit(" Z")), f"{pattern} X"
    return F.try_to_timestamp(text, F.lit(pattern)).cast("double")


def _seconds(raw: DataFrame, pattern: str | None) -> Column:
    kind = raw.schema[TIMESTAMP].dataType
    if isinstance(kind, T.TimestampType):
        return F.col(TIMESTAMP).cast("double")
    if isinstance(kind, T.TimestampNTZType | T.DateType):
        return _as_utc(F.col(TIMESTAMP).cast("timestamp_ntz"))
    text = F.col(TIMESTAMP).cast("string")
    if pattern == "spreadsheet":
        return (_number(raw, TIMESTAMP) - UNIX_EPOCH_DAY) * 86_400
    if pattern and pattern != "unix":
        return _parsed(text, pattern)
    number = _number(raw, TIMESTAMP)
    # 1e11 seconds is the year 5138 and 1e11 milliseconds is 1973, so a number's size gives its unit.
    unit = F.when(number < 1e11, 1.0).when(number < 1e14, 1e3).when(number < 1e17, 1e6).when(number < 1e20, 1e9)
    compact = F.when((number.between(19e6, 21e6) | number.between(19e12, 21e12)) & text.rlike(_DATE_AS_NUMBER), text)
    iso = F.when(text.rlike(r"^\d{4}[-/]"), F.translate(text, "/", "-"))
    if raw.sparkSession.conf.get("spark.sql.session.timeZone") != "UTC":
        iso = _with_zone(iso)
    return F.coalesce(
        _parsed(F.rpad(compact, 14, "0"), "yyyyMMddHHmmss"), number / unit, F.try_to_timestamp(iso).cast("double")
    )


def events(
    raw: DataFrame, feedback: str, time_format: str | None = None, scale: tuple[float, float] | None = None
) -> DataFrame:
    """`user_id, item_id, rating, timestamp` (seconds, null without), and for a bad row its problem, file and fields."""
    value, time = F.lit(1.0), F.lit(None).cast("double")
    problems = [F.col(PROBLEM), id_problem(raw, USER_ID), id_problem(raw, ITEM_ID)]
    if feedback != "clicks":
        name = min({RATING, COUNT} & set(raw.columns), key=lambda each: (each == RATING) != (feedback == "ratings"))
        value = _number(raw, name)
        low, high = scale or (-1e30 if feedback == "ratings" else 0, 1e30)
        beyond = "is outside data.scale" if scale else "is negative or too large"
        problems.append(
            F.when(F.col(name).isNull(), f"{name} is missing")
            .when(F.col("_value").isNull(), _problem_text(name, "is not a number"))
            .when(~F.col("_value").between(low, high), _problem_text(name, beyond))
        )
    if TIMESTAMP in raw.columns:
        time = _seconds(raw, time_format)
        advice = "is not a Unix time or an ISO date; give its pattern, as in --set data.time_format=dd/MM/yyyy"
        problems.append(
            F.when(F.col(TIMESTAMP).isNull(), NO_TIME).when(F.col("_time").isNull(), _problem_text(TIMESTAMP, advice))
        )
    checked = raw.withColumns({"_value": value, "_time": time}).withColumn(PROBLEM, F.coalesce(*problems))
    return checked.select(
        USER_ID,
        ITEM_ID,
        F.col("_value").cast("float").alias(RATING),
        F.col("_time").alias(TIMESTAMP),
        PROBLEM,
        *(F.when(F.col(PROBLEM).isNotNull(), F.col(name)).alias(name) for name in (SOURCE_FILE, FIELDS)),
    )


def catalogue(raw: DataFrame) -> DataFrame:
    """The catalogue's own columns, with `title`, `genres` (joined by `|`) and `year` always there, and problems."""
    table = raw.withColumns(
        {name: F.lit(None).cast("string") for name in (TITLE, GENRES, YEAR) if name not in raw.columns}
    )
    listed = isinstance(table.schema[GENRES].dataType, T.ArrayType)
    table = table.withColumns(
        {
            TITLE: F.col(TITLE).cast("string"),
            GENRES: F.nullif(F.array_join(GENRES, "|") if listed else F.col(GENRES).cast("string"), F.lit("")),
        }
    )
    years = [
        F.regexp_extract(F.col(YEAR).cast("string"), r"^(\d{4})", 1),
        F.regexp_extract(TITLE, r"\((\d{4})\)\s*$", 1),
    ]
    problems = F.col(PROBLEM), id_problem(raw, ITEM_ID), *(_text_problem(name, MAX_FIELD) for name in (TITLE, GENRES))
    year = F.coalesce(*(F.nullif(text, F.lit("")) for text in years)).cast("int")
    return table.withColumns({YEAR: year, PROBLEM: F.coalesce(*problems)})
