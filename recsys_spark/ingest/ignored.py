"""Refusing to ignore a column that would change what the events mean.

The same rules judge a file's first rows, before Spark starts, and then all its rows, in the one pass that stages them.
"""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from recsys_spark.core.errors import InputError
from recsys_spark.core.schema import COUNT, EVENT, ITEM_ID, ORDER_ID, PRICE, RATING, TIMESTAMP
from recsys_spark.core.settings import Data
from recsys_spark.ingest.columns import SKIP, Reading, with_entry
from recsys_spark.ingest.event_kinds import DEFAULT_WEIGHTS, RETURNS
from recsys_spark.ingest.times import DATE, NUMBER, NUMERIC_DATE, looks_like_time

YES, NO = "true yes y t like liked up thumbs_up".split(), "false no n f dislike disliked down thumbs_down".split()
OUT_OF = r"(\d+\.?\d*) ?(?:/|out of) ?([1-9]\d*)(?: stars)?"  # as in 4/5
_KINDS = "|".join(name.replace("_", "[ _-]?") + "s?" for name in (*DEFAULT_WEIGHTS, *RETURNS))
_UNDONE = r"([a-z]{1,10}[ _-]?)?(cancel(l?ed)?|refund(ed)?|return(ed)?|disliked?)"
_SAMPLED = "_sampled"
_ID_NAME = r"(^|[\W_])[iI][dD]$|[a-z](Id|ID)$"
_ROW_NUMBERS = r"(__index_level_\d+__|Unnamed: \d+|index|)$"
_SEVERAL_IDS = r"\[.*,.*\]|[\w-]+([,;][\w-]+)+|\w*\d\w*(, \w*\d\w*)+|\d+([ |]\d+){2,}"


class Suspicion(NamedTuple):
    """If this `share` of a column's values match `pattern`, it holds `what`, and should have `role`."""

    at: int
    role: str | None
    what: str
    pattern: str
    share: float = 0.5


def suspicions(reading: Reading, data: Data) -> Iterator[Suspicion]:
    roles, times = reading.roles, reading.values(TIMESTAMP)
    has_times = TIMESTAMP in reading.named or any(map(looks_like_time, times))
    has_feedback = RATING in roles or EVENT in roles or data.feedback
    # In an order export, or once the settings name columns, a column of numbers is an amount and not a rating.
    has_amounts = roles.keys() & {COUNT, ORDER_ID, PRICE} or data.columns or data.query
    for at in reading.others:
        name = reading.head.names[at]
        is_id = re.search(_ID_NAME, name)
        if re.match(_ROW_NUMBERS, name) and not any(map(looks_like_time, reading.head.values(at))):
            continue
        if not has_times:
            yield Suspicion(at, TIMESTAMP, "times", DATE if is_id else f"{DATE}|{NUMERIC_DATE}")
        if EVENT not in roles:
            yield Suspicion(at, EVENT, "kinds of event", _KINDS)
            yield Suspicion(at, None, "returns, cancellations or dislikes", _UNDONE, 0.005)
        if re.search("return(?!ing)|cancel|refund|dislike", name, re.I) and not is_id:
            yield Suspicion(at, None, "returns, cancellations or dislikes", "|".join([*YES, r"1(\.0)?"]), 0)
        if not has_feedback and not is_id:
            yield Suspicion(at, RATING, "yes or no", "|".join([*YES, *NO] + [r"[01](\.0)?"] * (COUNT not in roles)))
            any_number = not has_amounts or re.search("rating|stars|score|grade", name, re.I)
            yield Suspicion(at, RATING, "numbers", f"{OUT_OF}|{NUMBER}" if any_number else OUT_OF)


def check_head(reading: Reading, data: Data, where: str) -> None:
    items = reading.values(ITEM_ID)
    several = [each for each in items if re.fullmatch(_SEVERAL_IDS, each)]
    if 2 * len(several) > len(items) and not data.query:
        name = reading.name(ITEM_ID)
        kept = ", ".join(_quoted(each) for each in reading.head.names if each and each != name)
        split = f"explode(regexp_extract_all(cast({_quoted(name)} AS string), '([-_A-Za-z0-9]+)')) AS {_quoted(name)}"
        raise InputError(
            f'in {where}, "{name}" holds several items in a row, such as "{several[0][:60]}". Give each its own row: '
            f'--set "data.query=SELECT {kept}, {split} FROM raw". '
            'If that is one ID, pass --set "data.query=SELECT * FROM raw"'
        )
    for each in suspicions(reading, data):
        values = reading.head.values(each.at)
        matching = [value for value in values if re.fullmatch(each.pattern, value, re.I)]
        blanks = len(values) < len(reading.head.rows)
        _judge(each, reading, data, where, len(matching), len(values), len(set(values)) > 1, blanks)


def _quoted(name: str) -> str:
    return name if re.fullmatch(r"\w+", name) else f"\\`{name}\\`"


def _among(raw: DataFrame, reading: Reading, data: Data) -> list[Suspicion]:
    return [each for each in suspicions(reading, data) if other(reading.head.names[each.at]) in raw.columns]


def measured(raw: DataFrame, reading: Reading, data: Data) -> tuple[DataFrame, dict[str, Column]]:
    """`raw` with a column that the aggregates need, and the aggregates to observe for `check_all`."""
    names, found = reading.head.names, _among(raw, reading, data)
    measures: dict[str, Column] = {}
    for number, each in enumerate(found):
        text = F.nullif(F.col(other(names[each.at])).cast("string"), F.lit(""))
        sampled = F.when(F.col(_SAMPLED), text)
        measures |= {
            f"matching {number}": F.count_if(sampled.rlike(f"(?i)^(?:{each.pattern})$")),
            f"filled {each.at}": F.count(sampled),
            f"low {each.at}": F.min(F.when(text.isNotNull(), F.xxhash64(text))),
            f"high {each.at}": F.max(F.when(text.isNotNull(), F.xxhash64(text))),
            f"blanks {each.at}": F.count_if(F.col(_SAMPLED) & text.isNull()),
        }
    # Patterns are slow, so past a task's first rows they are tried on a sample.
    row = F.monotonically_increasing_id().bitwiseAND((1 << 33) - 1)
    return raw.withColumn(_SAMPLED, (row < 100_000) | (row % 61 == 0)) if found else raw, measures


def check_all(raw: DataFrame, observed: Mapping, reading: Reading, data: Data, where: str) -> None:
    for number, each in enumerate(_among(raw, reading, data)):
        filled, low, high, blanks = (
            observed.get(f"{name} {each.at}", 0) for name in ("filled", "low", "high", "blanks")
        )
        _judge(each, reading, data, where, observed.get(f"matching {number}", 0), filled, low != high, blanks)


def other(name: str) -> str:
    """The name, in a DataFrame of events, of a column that has no role."""
    return f"_other_{name.encode().hex()}"


def _judge(
    suspicion: Suspicion, reading: Reading, data: Data, where: str, matching: int, filled: int, varies: int, blanks: int
) -> None:
    says_nothing = not (varies or blanks or suspicion.what in ("times", "numbers"))
    if not matching or matching < suspicion.share * filled or says_nothing:
        return
    name, role = reading.head.names[suspicion.at], suspicion.role
    if role:
        unrated = " --set data.unrated=blank" * bool(blanks and role == RATING)
        cause = f'has no {role} column, but "{name}" holds {suspicion.what}'
        use = f"To use it, pass {with_entry(data.columns, role, name)}{unrated}"
    else:
        cause = f'has a column "{name}" that marks {suspicion.what}'
        use = f"Leave those rows out, or negate their counts, in a data.query whose result lacks {name}"
    raise InputError(f"{where} {cause}. {use} ; to ignore it, {with_entry(data.columns, SKIP, name)}")
