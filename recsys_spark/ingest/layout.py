"""How a text file is laid out, and which column is which. Only the head of a file is read here."""

import csv
import gzip
import io
import re
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import islice

from recsys_spark.core import schema
from recsys_spark.core.errors import InputError
from recsys_spark.storage.location import Location

MAX_FIELD = 100_000  # characters
SAMPLE_ROWS = 200
DELIMITERS = ("::", "\t", ",", ";", "|", " ")

_USERS = "user customer visitor member account client person reviewer profile"
_ITEMS = "item movie product book article track song artist video film content game anime business"


def _id_names(nouns: str) -> list[str]:
    return [noun + ending for ending in ("id", "") for noun in nouns.split()]


# The names by which a header may call each column, the most reliable first.
NAMES = {
    schema.USER_ID: [*_id_names(_USERS), "uid", "username"],
    schema.ITEM_ID: [*_id_names(_ITEMS), "iid", "isbn", "sku", "asin"],
    schema.RATING: "rating ratings rate bookrating userrating stars score overall".split(),
    schema.COUNT: "count counts plays playcount listens listencount clicks views purchases quantity weight".split(),
    schema.TIMESTAMP: (
        "timestamp timestampms unixtime unixreviewtime time ts datetime date eventtime eventtimestamp eventdate "
        "ratedat ratingdate reviewdate createdat"
    ).split(),
    schema.TITLE: "title movietitle booktitle name productname itemname".split(),
    schema.GENRES: "genres genre categories category".split(),
    schema.YEAR: "year releaseyear yearofpublication".split(),
}


@dataclass(frozen=True)
class Kind:
    """A kind of table. `roles` is also the column order of a file with no header."""

    name: str
    roles: tuple[str, ...]
    required: int  # how many of the first roles must be present
    setting: str | None = None  # the setting that names its columns


RATINGS = Kind(
    "ratings", (schema.USER_ID, schema.ITEM_ID, schema.RATING, schema.TIMESTAMP, schema.COUNT), 2, "data.columns"
)
CATALOGUE = Kind("catalogue", (schema.ITEM_ID, schema.TITLE, schema.GENRES, schema.YEAR), 1, "data.item_columns")
PAIRS = Kind("pairs", (schema.USER_ID, schema.ITEM_ID), 2)
USER_LIST = Kind("user list", (schema.USER_ID,), 1)
ITEM_LIST = Kind("item list", (schema.ITEM_ID,), 1)


@dataclass(frozen=True)
class Layout:
    encoding: str
    delimiter: str
    names: tuple[str, ...]  # roles, and the header's own words for other columns
    skipped: tuple[tuple[str, ...], ...]  # the header and the rows above it
    quoted: bool  # a field may hold a line break
    line_end: str = "\n"  # a carriage return before it is trimmed with the field


def _key(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())


def is_number(text: str) -> bool:
    return re.fullmatch(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?", text) is not None


def looks_like_time(text: str) -> bool:
    return float(text.replace(",", ".")) >= 1e7 if is_number(text) else bool(re.match(r"\d+[-/.]\w+[-/.]\d+", text))


def _columns_by_role(header: Sequence[str], kind: Kind) -> dict[str, list[int]]:
    """For each role, the columns that have the most reliable of its names found in the header."""
    keys = [_key(name) for name in header]
    found = {}
    for role in kind.roles:
        names = NAMES[role] + (["id"] if kind.required == 1 and role == kind.roles[0] else [])
        if best := next((name for name in names if name in keys), None):
            found[role] = [at for at, key in enumerate(keys) if key == best]
    return found


def name_columns(header: Sequence[str], kind: Kind, given: Sequence[str] | None, where: str) -> tuple[str, ...]:
    """The header with each known column renamed to its role."""
    if given is not None:
        if len(given) != len(header):
            raise InputError(f"{where} has {len(header)} columns, but {kind.setting} names {len(given)}")
        unknown = set(given) - {*kind.roles, "_"}
        if unknown and kind is RATINGS:
            raise InputError(f'{kind.setting}: "{min(unknown)}" is not one of {", ".join(kind.roles)} or _')
        header = given
    names = list(header)
    for role, columns in _columns_by_role(header, kind).items():
        if len(columns) > 1:
            raise InputError(f"{where} has {len(columns)} columns that could be {role}{_advice(kind)}")
        names[columns[0]] = role
    for role in kind.roles[: kind.required]:
        if role not in names:
            raise InputError(f"{where} has no {role} column among: {', '.join(header)[:200]}{_advice(kind)}")
    return tuple(names)


def _advice(kind: Kind) -> str:
    example = ",".join(kind.roles[:4])
    return f". Name its columns in order, as in --set {kind.setting}={example}" if kind.setting else ""


def lines(file: Location, encoding: str) -> Iterator[str]:
    with file.open() as raw:
        stream = gzip.open(raw) if file.name.endswith(".gz") else raw  # noqa: SIM115 - closed with `raw`
        try:
            text = io.TextIOWrapper(stream, encoding, newline="")  # type: ignore[arg-type]
            for line in iter(lambda: text.readline(10 * MAX_FIELD), ""):
                yield line.removeprefix("\ufeff")
        except (UnicodeError, LookupError) as error:
            raise InputError(
                f"{file.name} is not {encoding} text ({error}). Name its encoding, as in --set data.encoding=cp1252"
            ) from None
        except (OSError, EOFError) as error:
            raise InputError(f"{file.name} is damaged or cut off: {error}") from None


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


def sniff(file: Location, kind: Kind, given: Sequence[str] | None, encoding: str) -> Layout | None:
    """Detect a text file's layout from its first lines. None for an empty file."""
    with closing(lines(file, encoding)) as text:  # type: ignore[type-var]
        head = list(islice((line for line in text if line.strip()), SAMPLE_ROWS))
    if any("\0" in line for line in head):
        raise InputError(f"{file.name} is not {encoding} text. If it is UTF-16, pass --set data.encoding=utf-16")
    try:
        tables = {delimiter: [row for _, row in records(head, delimiter)] for delimiter in DELIMITERS}
    except csv.Error:
        raise InputError(f"{file.name} has a field of over {MAX_FIELD:,} characters, or a quote left open") from None
    if not all(tables.values()):
        return None
    choices = DELIMITERS if kind.required > 1 else DELIMITERS[:-1]  # titles and lone IDs may hold spaces
    delimiter = max(choices, key=lambda each: _plausibility(tables[each], kind))
    rows = tables[delimiter]
    width, at = _usual_width(rows)[0], _header_row(rows, kind)
    header: tuple[str, ...] = ()
    if at is None:
        at = next(at for at, row in enumerate(rows) if len(row) >= min(width, 2) or is_number(row[0]))  # past titles
        if not _reads_as_header(rows[at], rows[at + 1 :]):
            given = given or _by_position(rows[at:], max(map(len, rows)) if kind is CATALOGUE else width, kind, file)
            at, header = at - 1, ("",) * (len(given) if kind is CATALOGUE else width)
    names = name_columns(header or rows[at], kind, given, file.name)
    quoted, line_end = any('"' in line for line in head), "\r" if head[0].endswith("\r") else "\n"
    return Layout(encoding, delimiter, names, tuple(rows[: at + 1]), quoted, line_end)


def _header_row(rows: list[tuple[str, ...]], kind: Kind) -> int | None:
    """Of the first rows that hold the required names and no number, the one that names the most columns."""
    needed = set(kind.roles[: kind.required])
    found = {at: _columns_by_role(row, kind) for at, row in enumerate(rows[:20]) if not any(map(is_number, row))}
    fitting = [at for at, roles in found.items() if needed <= set(roles) and len(rows[at]) >= _usual_width(rows)[0] - 1]
    return max(fitting, key=lambda at: len(found[at]), default=None)


def _usual_width(rows: list[tuple[str, ...]]) -> tuple[int, int]:
    return max(Counter(map(len, rows)).items(), key=lambda pair: pair[::-1])


def _plausibility(rows: list[tuple[str, ...]], kind: Kind) -> tuple[int, bool]:
    """Rank a delimiter: by the header names that it reveals, then by whether most rows get the same width."""
    at = _header_row(rows, kind)
    width, alike = _usual_width(rows)
    # Decimal commas also give rows the same width, but leave the true delimiter inside a field.
    decimal = width == 2 and rows[-1][-1][0].isdigit() and re.search(r"[;| ]\S+[;| ]-?\d+$", rows[-1][0])
    even = width >= max(2, kind.required) and alike > len(rows) / 2 and not decimal
    return 0 if at is None else len(_columns_by_role(rows[at], kind)), even


def _reads_as_header(first: tuple[str, ...], rest: list[tuple[str, ...]]) -> bool:
    """Whether the first row is all words, one of which is a known column name or stands above numbers."""
    if any(is_number(field) or looks_like_time(field) for field in first):
        return False
    if any(_key(field) in NAMES[role] for field in first for role in (schema.USER_ID, schema.RATING, schema.TIMESTAMP)):
        return True
    if any(re.fullmatch(r"\D+[_ -]id", field, re.IGNORECASE) for field in first):
        return True
    columns = ([row[at] for row in rest if at < len(row)] for at in range(len(first)))
    return any(column and all(is_number(field) or looks_like_time(field) for field in column) for column in columns)


def _by_position(rows: list[tuple[str, ...]], width: int, kind: Kind, file: Location) -> tuple[str, ...]:
    """With no header, assume MovieLens's column order, provided that the values fit it."""
    if width > len(kind.roles) == 1:
        raise InputError(
            f"{file.name} has no header, and {width} fields on a line. "
            f"Put one ID on each line, or add a header that names the {kind.roles[0]} column"
        )
    if kind is not RATINGS:
        return (*kind.roles[:3], *["_"] * width)[:width]
    times = [sum(len(row) > at and looks_like_time(row[at]) for row in rows) > len(rows) / 2 for at in range(2, width)]
    rest = tuple(schema.TIMESTAMP if is_time else schema.RATING for is_time in times)
    if width < 2 or rest not in ((), (schema.RATING,), (schema.TIMESTAMP,), (schema.RATING, schema.TIMESTAMP)):
        raise InputError(f"{file.name} has no header, and its {width} column(s) cannot be told apart{_advice(kind)}")
    return schema.USER_ID, schema.ITEM_ID, *rest


def ends_mid_line(file: Location, layout: Layout) -> bool:
    """Whether the last line has no line break. If it also lacks fields, the file is refused as cut off."""
    (last,) = deque(lines(file, layout.encoding), 1)
    if last.endswith(("\n", "\r")) or not last.strip():
        return False
    with suppress(csv.Error):
        ((line, row),) = deque(records(lines(file, layout.encoding), layout.delimiter), 1)
        empty_last_fields = len(last.rstrip()) - len(last.rstrip().rstrip(layout.delimiter))
        if len(row) + empty_last_fields < len(layout.names):
            raise InputError(
                f"{file.name} is cut off: it ends inside line {line}, after {len(row)} of {len(layout.names)} fields. "
                "If that row is whole, end it with a line break"
            )
    return True


def line_of(file: Location, layout: Layout, fields: Sequence[str]) -> int | None:
    """A row's line number. Spark does not count lines, so an error message looks its row up afterwards."""
    wanted = "".join(fields).strip().replace('"', "")[:500]
    try:
        found = records(lines(file, layout.encoding), layout.delimiter)
        return next((line for line, row in found if "".join(row[: len(fields)]).replace('"', "")[:500] == wanted), None)
    except csv.Error:
        return None
