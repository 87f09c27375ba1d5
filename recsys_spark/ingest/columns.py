"""Which column plays which role: as the settings say, or else by its name."""

import difflib
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from recsys_spark.core.errors import InputError
from recsys_spark.core.schema import (
    ATTRIBUTE,
    COUNT,
    EVENT,
    GENRES,
    ITEM_ID,
    ORDER_ID,
    PRICE,
    RANK,
    RATING,
    TIMESTAMP,
    TITLE,
    USER_ID,
    YEAR,
)
from recsys_spark.ingest.times import looks_like_time

SKIP = "_"

_USERS = "user customer visitor member account client person reviewer profile household shopper"
_ITEMS = "item movie product book article track song artist video film content game anime business"


def _id_names(nouns: str) -> list[str]:
    return [noun + ending for ending in ("id", "") for noun in nouns.split()]


# The names by which a header may call each role, the most reliable first.
NAMES = {
    USER_ID: [*_id_names(_USERS), "uid", "username"],
    ITEM_ID: [*_id_names(_ITEMS), "iid", "isbn", "sku", "asin", "stockcode"],
    RATING: "rating ratings rate bookrating userrating stars score overall".split(),
    COUNT: "count counts plays playcount listens listencount clicks views purchases quantity qty weight".split(),
    TIMESTAMP: (
        "timestamp timestampms unixtime unixreviewtime time ts datetime date eventtime eventtimestamp eventdate "
        "ratedat ratingdate reviewdate createdat orderdate invoicedate purchasedate transactiontimestamp "
        "transactiondate viewedat"
    ).split(),
    EVENT: "eventtype eventname event action behaviortype interactiontype".split(),
    ORDER_ID: "orderid invoiceno invoiceid invoice basketid transactionid".split(),
    PRICE: "unitprice price itemprice".split(),
    TITLE: "title movietitle booktitle name productname itemname prodname".split(),
    GENRES: "genres genre categories category".split(),
    YEAR: "year releaseyear yearofpublication".split(),
    RANK: "rank position pos slot rn rownumber".split(),
}


@dataclass(frozen=True)
class Kind:
    """A kind of table. `roles` is also the column order of a file with no header."""

    name: str
    roles: tuple[str, ...]
    required: int  # how many of the first roles must be present
    prefix: str | None = None  # of its settings: `columns`, `query` and `encoding`
    others: str | None = None  # what its columns with no role are kept as, if they are kept

    @property
    def encoding_setting(self) -> str:
        return f"{self.prefix or 'data.list_'}encoding"


EVENT_LOG = Kind(
    "events", (USER_ID, ITEM_ID, RATING, TIMESTAMP, COUNT, EVENT, ORDER_ID, PRICE, TITLE, GENRES), 2, "data."
)
CATALOGUE = Kind("catalogue", (ITEM_ID, TITLE, GENRES, YEAR), 1, "data.item_", "content")
USERS = Kind("users", (USER_ID,), 1, "data.user_", "attribute")
STOCK_OUTS = Kind("stock-outs", (ITEM_ID,), 1, None, "attribute")
LISTS = Kind("lists", (USER_ID, ITEM_ID, RANK), 3)
IMPRESSIONS = Kind("impressions", (USER_ID, ITEM_ID, TIMESTAMP), 2)
PAIRS = Kind("pairs", (USER_ID, ITEM_ID), 2)
USER_LIST = Kind("user list", (USER_ID,), 1)
ITEM_LIST = Kind("item list", (ITEM_ID,), 1)


@dataclass(frozen=True)
class Head:
    """A table's column names, and its first rows as text."""

    names: tuple[str, ...]
    rows: Sequence[Sequence[str]] = ()

    def values(self, at: int) -> list[str]:
        """A column's values that are not blank."""
        return [row[at] for row in self.rows if at < len(row) and row[at]]


@dataclass(frozen=True)
class Reading:
    """How a table's columns are read. Each number is a column's position."""

    head: Head
    roles: dict[str, int]
    skipped: frozenset[int] = frozenset()  # the settings say to ignore these
    named: frozenset[str] = frozenset()  # the roles that the settings gave

    @property
    def others(self) -> list[int]:
        """The columns with no role that the settings do not mention."""
        return [at for at in range(len(self.head.names)) if at not in self.skipped and at not in self.roles.values()]

    def name(self, role: str) -> str:
        return self.head.names[self.roles[role]]

    def values(self, role: str) -> list[str]:
        return self.head.values(self.roles[role]) if role in self.roles else []


def key(name: str) -> str:
    """A name without case, spaces, punctuation, or a type such as RecBole's `:token`."""
    return re.sub(r":(token|float)(_seq)?$|[\W_]", "", name.lower())


def attribute_column(name: str) -> str:
    """The dataset's column for an attribute of users. It is ASCII, so that it needs no quoting."""
    return ATTRIBUTE + re.sub("[^a-z0-9]", lambda letter: f"_{ord(letter[0]):x}", key(name))


def by_name(given: Sequence[str] | None) -> list[tuple[str, str]]:
    """A `columns` setting as (role, column name); empty if it gives the columns in order."""
    entries = [entry.partition(":") for entry in given or ()]
    return [(role.strip(), name.strip()) for role, _, name in entries] if all(each[1] for each in entries) else []


def candidates(names: Sequence[str], kind: Kind) -> dict[str, list[list[int]]]:
    """For each role, the columns that have one of its names, grouped by name, the most reliable first."""
    keys, found = [key(name) for name in names], {}
    for role in kind.roles:
        known = NAMES[role] + (["id"] if kind.required == 1 and role == kind.roles[0] else [])
        if role == TITLE and kind is EVENT_LOG:  # a `name` may be the user's, and a `title` a review's
            known = [each for each in known if each != "name" and (each != "title" or "text" not in keys)]
        if groups := [[at for at, each in enumerate(keys) if each == name] for name in known if name in keys]:
            found[role] = groups
    return found


def assign(head: Head, kind: Kind, given: Sequence[str] | None, where: str) -> Reading:
    roles, skipped = _as_given(head, kind, given, where)
    named = frozenset(roles)
    if given and kind.others and not by_name(given):
        head = Head(tuple(given), head.rows)
    for role, groups in candidates(head.names, kind).items():
        free = [columns for group in groups if (columns := sorted(set(group) - skipped - set(roles.values())))]
        if (
            role in roles
            or not free
            or (role == EVENT and RATING in roles)
            or (role == RATING and named & {EVENT, COUNT})
        ):
            continue
        if role == TIMESTAMP:  # of `date` and `time`, one may be a duration or a time of day
            free.sort(key=lambda group: not any(map(looks_like_time, head.values(group[0]))))
        if len(free[0]) > 1:
            raise InputError(f"{where} has {len(free[0])} columns that could be {role}{advice(kind, role)}")
        roles[role] = free[0][0]
    for role in kind.roles[: kind.required]:
        if role not in roles:
            query = f". To reach a nested field or reshape the table, use {kind.prefix}query" if kind.prefix else ""
            listed = ", ".join(head.names)[:300]
            raise InputError(f"{where} has no {role} column among: {listed}{advice(kind, role)}{query}")
    return Reading(head, roles, frozenset(skipped), named)


def with_entry(given: Sequence[str] | None, role: str, name: str) -> str:
    """The option that gives one more column a role, beside those that `data.columns` names already."""
    entries = [
        f"{each}:{column}" for each, column in by_name(given) if column != name and (each != role or role == SKIP)
    ]
    return "--set " + shlex.quote("data.columns=" + ",".join([*entries, f"{role}:{name}"]))


def advice(kind: Kind, role: str) -> str:
    return f". Name it with --set {kind.prefix}columns={role}:NAME" if kind.prefix else ""


def _as_given(head: Head, kind: Kind, given: Sequence[str] | None, where: str) -> tuple[dict[str, int], set[int]]:
    """The roles that the setting gives, and the columns that it skips."""
    setting, names = f"{kind.prefix}columns", head.names
    if entries := by_name(given):
        placed = [(role, _position(name, names, setting, where)) for role, name in entries]
    elif given and any(":" in entry for entry in given):
        raise InputError(f"{setting} mixes two forms: give every entry as role:NAME, or every column's role in order")
    elif given and len(given) != len(names):
        raise InputError(f"{where} has {len(names)} columns, but {setting} names {len(given)}")
    else:
        placed = [(role, at) for at, role in enumerate(given or ()) if kind is EVENT_LOG or role in (*kind.roles, SKIP)]
    roles: dict[str, int] = {}
    for role, at in placed:
        if role not in (*kind.roles, SKIP):
            raise InputError(f'{setting}: "{role}" is not one of {", ".join(kind.roles)} or {SKIP}')
        if role != SKIP and roles.setdefault(role, at) != at:
            raise InputError(f"{setting} gives {role} twice")
    return roles, {at for role, at in placed if role == SKIP}


def _position(name: str, names: Sequence[str], setting: str, where: str) -> int:
    found = [at for at, each in enumerate(names) if each == name] or [
        at for at, each in enumerate(names) if key(each) == key(name)
    ]
    if len(found) == 1:
        return found[0]
    if found:
        raise InputError(f'{where} has {len(found)} columns called "{name}". Give {setting} every role in order')
    close = difflib.get_close_matches(name, names, 1)
    hint = f'did you mean "{close[0]}"?' if close else f"its columns are {', '.join(names)[:300]}"
    raise InputError(f'{setting}: {where} has no column "{name}"; {hint}')
