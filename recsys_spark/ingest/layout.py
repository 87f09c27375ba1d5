"""How a delimited text file is laid out: its separator and its header. Only the head of the file is read for that."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import islice

from recsys_spark.core import schema
from recsys_spark.core.errors import InputError
from recsys_spark.ingest.columns import EVENT_LOG, NAMES, SKIP, Head, Kind, by_name, candidates, key
from recsys_spark.ingest.formats import TOO_LONG, Format, lines
from recsys_spark.ingest.times import is_number, looks_like_time
from recsys_spark.storage.location import Location

SAMPLE_ROWS = 200
DELIMITERS = ("::", "\t", ",", ";", "|", " ")

Rows = list[tuple[str, ...]]


@dataclass(frozen=True)
class Layout:
    delimiter: str
    names: tuple[str, ...]  # the header's; without one, _c0, _c1, ... as in Spark
    skipped: tuple[tuple[str, ...], ...]  # the header and the rows above it
    quoted: bool  # a field may hold a line break
    line_end: str = "\n"  # a carriage return before it is trimmed with the field
    has_header: bool = True


def records(text: Iterator[str] | list[str], delimiter: str) -> Iterator[tuple[int, tuple[str, ...]]]:
    """Each row that holds something, with its line number, and without its empty last fields."""
    if delimiter == "::":
        reader = csv.reader((line.replace("::", "\x1f") for line in text), delimiter="\x1f", quoting=csv.QUOTE_NONE)
    else:
        reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        fields = [field.strip() for field in row]
        while fields and not fields[-1]:
            fields.pop()
        if fields:
            yield reader.line_num, tuple(fields)


def sniff(file: Location, form: Format, kind: Kind, given: Sequence[str] | None) -> tuple[Layout, Head] | None:
    """Detect a text file's layout from its first lines. None for an empty file."""
    with closing(lines(file, form)) as text:  # type: ignore[type-var]
        head = list(islice((line for line in text if line.strip()), SAMPLE_ROWS))
    if any("\0" in line for line in head) or (head and "\ufffd" in head[0]):
        example = "utf-16-le" if "\0" in head[0] else "cp1252"
        raise InputError(
            f"{file.name} is not {form.encoding} text. If it is text, name its encoding, "
            f"as in --set {kind.encoding_setting}={example}"
        )
    try:
        tables = {delimiter: [row for _, row in records(head, delimiter)] for delimiter in DELIMITERS}
    except csv.Error:
        raise InputError(f"{file.name} has {TOO_LONG}, or a quote left open") from None
    if not all(tables.values()):
        return None
    named = {key(name) for _, name in by_name(given)}
    choices = DELIMITERS if kind.required > 1 else DELIMITERS[:-1]  # titles and lone IDs may hold spaces
    delimiter = max(choices, key=lambda each: _plausibility(tables[each], kind, named))
    rows = tables[delimiter]
    width, at, has_header = _usual_width(rows)[0], _header_row(rows, kind, named)[0], True
    if at is None:
        at = next(at for at, row in enumerate(rows) if len(row) >= min(width, 2) or is_number(row[0]))  # past titles
        has_header = _reads_as_header(rows[at], rows[at + 1 :])
    if kind.others:  # its last fields may be empty in most rows
        width = len(given) if given and not named else max(map(len, rows))
    names = rows[at] if has_header else tuple(f"_c{column}" for column in range(width))
    quoted, line_end = any('"' in line for line in head), "\r" if head[0].endswith("\r") else "\n"
    start = at + has_header
    return Layout(delimiter, names, tuple(rows[:start]), quoted, line_end, has_header), Head(names, rows[start:])


def _header_row(rows: Rows, kind: Kind, named: set[str]) -> tuple[int | None, int]:
    """Of the first rows, the one with the most column names, and how many it has.

    It must hold a name that the settings give, or else the required roles' names and no number.
    """
    needed, width, best = set(kind.roles[: kind.required]), _usual_width(rows)[0], (0, 0)
    for at, row in enumerate(rows[:20]):
        roles, n_named = candidates(row, kind), len(named & set(map(key, row)))
        if len(row) >= width - 1 and (n_named or (needed <= set(roles) and not any(map(is_number, row)))):
            best = max(best, (len(roles) + n_named, -at))
    return -best[1] if best[0] else None, best[0]


def _usual_width(rows: Rows) -> tuple[int, int]:
    return max(Counter(map(len, rows)).items(), key=lambda pair: pair[::-1])


def _plausibility(rows: Rows, kind: Kind, named: set[str]) -> tuple[int, bool]:
    """Rank a delimiter: by the header names that it reveals, then by whether most rows get the same width."""
    width, alike = _usual_width(rows)
    # Decimal commas also give rows the same width, but leave the true delimiter inside a field.
    decimal = width == 2 and rows[-1][-1][0].isdigit() and re.search(r"[;| ]\S+[;| ]-?\d+$", rows[-1][0])
    even = width >= max(2, kind.required) and alike > len(rows) / 2 and not decimal
    return _header_row(rows, kind, named)[1], even


def _reads_as_header(first: tuple[str, ...], rest: Rows) -> bool:
    """Whether the first row names the users' column, or is all words, one of them a known name or above numbers."""
    known = {role: any(key(field) in NAMES[role] for field in first) for role in NAMES}
    if any(is_number(field) or looks_like_time(field) for field in first):
        return known[schema.USER_ID] and len(first) > 5  # a wide table, with a column for each item
    if known[schema.USER_ID] or known[schema.RATING] or known[schema.TIMESTAMP]:
        return True
    if any(re.fullmatch(r"\D+[_ -]id", field, re.IGNORECASE) for field in first):
        return True
    columns = ([row[at] for row in rest if at < len(row)] for at in range(len(first)))
    return any(column and all(is_number(field) or looks_like_time(field) for field in column) for column in columns)


def roles_by_position(layout: Layout, head: Head, kind: Kind, where: str) -> tuple[str, ...]:
    """With no header, assume MovieLens's column order, provided that the values fit it."""
    width, rows = len(layout.names), head.rows
    if width > 1 and kind.others == "attribute":
        named = f", or name its columns with --set {kind.prefix}columns={kind.roles[0]}:NAME" if kind.prefix else ""
        raise InputError(f"{where} has no header with a {kind.roles[0]} column. Add one{named}")
    if width > len(kind.roles) == 1:
        raise InputError(
            f"{where} has no header, and {width} fields on a line. "
            f"Put one ID on each line, or add a header that names the {kind.roles[0]} column"
        )
    if kind is not EVENT_LOG:
        return (*kind.roles[:3], *[SKIP] * width)[:width]
    if number := next((row[0] for row in layout.skipped if not re.search(r"[^\W\d]", "".join(row))), None):
        raise InputError(
            f'{where} has no header, and its line "{number}" is neither a title nor a row. If it is the ID of the item '
            "that the rows below belong to, put that ID in each row; or take it from the file's name, as in "
            "--set \"data.query=SELECT _c0 AS user_id, regexp_extract(input_file_name(), '([0-9]+)[.][a-z]+$') AS "
            'item_id, _c1 AS rating, _c2 AS timestamp FROM raw"'
        )
    times = [sum(len(row) > at and looks_like_time(row[at]) for row in rows) > len(rows) / 2 for at in range(2, width)]
    rest = tuple(schema.TIMESTAMP if is_time else schema.RATING for is_time in times)
    if width < 2 or rest not in ((), (schema.RATING,), (schema.TIMESTAMP,), (schema.RATING, schema.TIMESTAMP)):
        raise InputError(
            f"{where} has no header, and its {width} column(s) cannot be told apart. "
            "Give their roles in order, as in --set data.columns=user_id,item_id,rating,timestamp"
        )
    return schema.USER_ID, schema.ITEM_ID, *rest


def ends_mid_line(file: Location, form: Format, layout: Layout) -> bool:
    """Whether the last line has no line break. If it also lacks fields, the file is refused as cut off."""
    (last,) = deque(lines(file, form), 1)
    if last.endswith(("\n", "\r")) or not last.strip():
        return False
    with suppress(csv.Error):
        ((line, row),) = deque(records(lines(file, form), layout.delimiter), 1)
        empty_last_fields = len(last.rstrip()) - len(last.rstrip().rstrip(layout.delimiter))
        if len(row) + empty_last_fields < len(layout.names):
            raise InputError(
                f"{file.name} is cut off: it ends inside line {line}, after {len(row)} of {len(layout.names)} fields. "
                "If that row is whole, end it with a line break"
            )
    return True


def line_of(file: Location, form: Format, layout: Layout, fields: Sequence[str]) -> int | None:
    """A row's line number. Spark does not count lines, so an error message looks its row up afterwards."""
    wanted = "".join(fields).strip().replace('"', "")[:500]
    try:
        found = records(lines(file, form), layout.delimiter)
        return next((line for line, row in found if "".join(row[: len(fields)]).replace('"', "")[:500] == wanted), None)
    except csv.Error:
        return None
