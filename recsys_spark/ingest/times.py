"""From a column of times to Unix seconds. A time with no zone is UTC, whatever the session's zone."""

import re
from collections.abc import Callable, Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from recsys_spark.core.errors import InputError
from recsys_spark.core.schema import TIMESTAMP

UNIX_EPOCH_DAY = 25_569  # as spreadsheets number days
# These patterns mean the same to Python and to Java, and match a whole value.
NUMBER = r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?"
DATE = (
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](\d\d?|[a-z]{3,9})[-/. ](\d\d){1,2}|[a-z]{3,9} \d\d?,? \d{4})([T ,+Z].*)?"
)
NUMERIC_DATE = r"1\d{9}(\d{3}){0,3}(\.\d+)?|(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d(\d{6})?"

_COMPACT = r"^(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d{6})?$"
_YEAR_LAST = r"^(\d\d?)([-/.])(\d\d?)[-/.]\d{4}"
_NAMED_MONTH = {
    r"\d\d? [a-z]{3} \d{4}": "d MMM yyyy",
    r"\d\d?-[a-z]{3}-\d{4}": "d-MMM-yyyy",
    r"\d\d? [a-z]{3,9} \d{4}": "d MMMM yyyy",
    r"[a-z]{3} \d\d?,? \d{4}": "MMM d[,] yyyy",
    r"[a-z]{3,9} \d\d?,? \d{4}": "MMMM d[,] yyyy",
}


def is_number(text: str) -> bool:
    return re.fullmatch(NUMBER, text) is not None


def looks_like_time(text: str) -> bool:
    return float(text.replace(",", ".")) >= 1e7 if is_number(text) else bool(re.fullmatch(DATE, text, re.I))


def pattern_of(sample: Sequence[str], whole: Callable[[], DataFrame], where: str) -> str | None:
    """The pattern of dates that end in the year, if only one reading fits. None for any other times.

    The `whole` table is scanned only if the sample leaves open whether the day or the month comes first.
    """

    def most_match(form: str) -> bool:
        return sum(bool(re.match(form, text, re.I)) for text in sample) > 0.95 * len(sample)

    clock = "[[,] h:mm[:ss] a]" if any(text.upper().endswith("M") for text in sample) else "[[,] H:mm[:ss]]"
    if named := next((pattern for form, pattern in _NAMED_MONTH.items() if most_match(form)), None):
        return named + clock
    dates = [found for text in sample if (found := re.match(_YEAR_LAST, text))]
    if 2 * len(dates) <= len(sample):
        return None
    mark, largest = dates[0][2], [max(int(date[group]) for date in dates) for group in (1, 3)]
    if max(largest) <= 12:
        parts = (F.nullif(F.regexp_extract(TIMESTAMP, _YEAR_LAST, group), F.lit("")).cast("int") for group in (1, 3))
        largest = [each or 0 for each in whole().select(*map(F.max, parts)).collect()[0]]
    if max(largest) <= 12 and mark != ".":  # with points, the day comes first everywhere
        day_first, month_first = (f"'data.time_format={a}{mark}{b}{mark}yyyy{clock}'" for a, b in ("dM", "Md"))
        raise InputError(
            f'the dates in {where}, such as "{dates[0].string}", may have the day or the month first. '
            f"Pass --set {day_first} or --set {month_first}"
        )
    return mark.join(("M", "d", "yyyy") if largest[1] > 12 >= largest[0] else ("d", "M", "yyyy")) + clock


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


def seconds(raw: DataFrame, number: Column, pattern: str | None) -> Column:
    """Null where the time cannot be read. `number` is the column as a number."""
    kind = raw.schema[TIMESTAMP].dataType
    if isinstance(kind, T.TimestampType):
        return F.col(TIMESTAMP).cast("double")
    if isinstance(kind, T.TimestampNTZType | T.DateType):
        return _as_utc(F.col(TIMESTAMP).cast("timestamp_ntz"))
    text = F.col(TIMESTAMP).cast("string")
    if pattern == "spreadsheet":
        return (number - UNIX_EPOCH_DAY) * 86_400
    if pattern == "days":
        return number * 86_400
    if pattern and pattern != "unix":
        return _parsed(text, pattern)
    # 1e11 seconds is the year 5138 and 1e11 milliseconds is 1973, so a number's size gives its unit.
    unit = F.when(number < 1e11, 1.0).when(number < 1e14, 1e3).when(number < 1e17, 1e6).when(number < 1e20, 1e9)
    compact = F.when((number.between(19e6, 21e6) | number.between(19e12, 21e12)) & text.rlike(_COMPACT), text)
    iso = F.when(text.rlike(r"^\d{4}[-/]"), F.translate(text, "/", "-"))
    if raw.sparkSession.conf.get("spark.sql.session.timeZone") != "UTC":
        iso = _with_zone(iso)
    return F.coalesce(
        _parsed(F.rpad(compact, 14, "0"), "yyyyMMddHHmmss"), number / unit, F.try_to_timestamp(iso).cast("double")
    )
