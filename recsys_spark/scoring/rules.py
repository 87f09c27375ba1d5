"""Turning the rules into a mask of items and a table of exclusions."""

import re
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from recsys_spark.core.errors import InputError
from recsys_spark.core.ids import positions
from recsys_spark.core.schema import ITEM_ID
from recsys_spark.core.settings import Rules
from recsys_spark.core.terminal import log
from recsys_spark.dataset.dataset import Dataset

ITEM_RULES = "catalogue_only", "allow", "allow_file", "block", "block_file", "where", "exclude_file", "min_item_ratings"


class Tables(Protocol):
    """Reads the rules that name a file or have SQL. `dataset/rule_tables.py` does it with Spark."""

    def item_ids(self, path: str) -> list[str]: ...

    def meeting(self, condition: str, setting: str) -> np.ndarray: ...

    def exclusions(self, path: str) -> Any: ...

    def stock_outs(self, path: str) -> pa.Table: ...


@dataclass(frozen=True)
class Resolved:
    allowed: np.ndarray  # bool [items]
    repeatable: np.ndarray  # bool [items]: those that may be listed for a user who has them already
    blocked: tuple[str, ...] = ()
    exclusions: Any = None  # a Spark DataFrame of `user_id, excluded`
    stock_outs: pa.Table | None = None  # an attribute's column, and `item_idx`
    promoted: tuple[tuple[int, np.ndarray], ...] = ()  # each running promotion's position in the rules, and its items
    old_stock: np.ndarray = field(default_factory=lambda: np.zeros(1, bool))  # see batch/old_stock.py


def needs_spark(rules: Rules) -> bool:
    files = rules.allow_file, rules.block_file, rules.exclude_file, rules.unavailable_file
    return bool(any(files) or rules.where or rules.promotions or isinstance(rules.repeats, str))


def for_items_alone(rules: Rules) -> Rules:
    """Without the rules that say what a user may be shown today, and nothing about the past."""
    return rules.model_copy(update={"exclude_file": None, "unavailable_file": None, "promotions": ()})


def today(as_of: datetime | None) -> date:
    """The UTC day that lists are made for."""
    return (as_of or datetime.now(UTC)).astimezone(UTC).date()


def resolve(rules: Rules, dataset: Dataset, tables: Tables | None, as_of: datetime | None = None) -> Resolved:
    """`tables` may be None only if no rule names a file or has SQL."""

    def meeting(condition: str, name: str) -> np.ndarray:
        assert tables is not None
        return np.isin(np.arange(dataset.counts["items"]), tables.meeting(condition, f"rules.{name}"))

    def named(ids: tuple[str, ...], path: str | None, name: str) -> tuple[list[str], np.ndarray]:
        texts = sorted({*ids, *(tables.item_ids(path) if tables and path else [])})
        return texts, _mask(texts, dataset, name)

    blocked, is_blocked = named(rules.block, rules.block_file, "block")
    allowed = (dataset.items().count >= rules.min_item_ratings) & ~is_blocked
    if rules.catalogue_only:
        allowed &= dataset.in_catalogue
    if rules.allow or rules.allow_file:
        allowed &= named(rules.allow, rules.allow_file, "allow")[1]
    if rules.where:
        allowed &= meeting(rules.where, "where")
    if not allowed.any():
        raise InputError("the rules leave no item to recommend")
    repeats = rules.repeats
    repeatable = meeting(repeats, "repeats") if isinstance(repeats, str) else np.full(len(allowed), repeats)
    exclusions = tables.exclusions(rules.exclude_file) if tables and rules.exclude_file else None
    stock_outs = tables.stock_outs(rules.unavailable_file) if tables and rules.unavailable_file else None
    promoted = []
    for at, promotion in enumerate(rules.promotions):
        items = meeting(promotion.where, "promotions")  # a mistake is told at once, not on the promotion's first day
        if promotion.runs_on(today(as_of)):
            promoted.append((at, items))
            if not (items & allowed).any():
                log.warning('rules.promotions: no item that may be listed meets "%s"', promotion.where)
    return Resolved(allowed, repeatable, tuple(blocked), exclusions, stock_outs, tuple(promoted))


def _mask(ids: list[str], dataset: Dataset, rule: str) -> np.ndarray:
    def find(texts: list[str]) -> np.ndarray:
        return positions(texts, dataset.catalogue[ITEM_ID])

    found = find(ids)
    if unknown := [text for text, at in zip(ids, found, strict=True) if at < 0]:
        parts = [(text, part) for text in unknown for part in re.split(r"[\s,;|]+", text)]
        unmatched = {text for (text, _), at in zip(parts, find([part for _, part in parts]), strict=True) if at < 0}
        if joined := set(unknown) - unmatched:
            raise InputError(
                f'rules.{rule}: "{min(joined)[:100]}" is several item IDs run together. '
                "Separate IDs by commas in a setting, and put one on each line of a file"
            )
        log.warning('rules.%s: %d of its items are unknown, such as "%s"', rule, len(unknown), unknown[0])
    return np.isin(np.arange(len(dataset.catalogue)), found)
