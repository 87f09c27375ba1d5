"""Turning the rules into a mask of items and a table of exclusions."""

import re
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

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


@dataclass(frozen=True)
class Resolved:
    allowed: np.ndarray  # bool [items]
    blocked: list[str]
    exclusions: Any  # a Spark DataFrame of `user_id, excluded`, or None
    repeatable: np.ndarray  # bool [items]: those that may be listed for a user who has them already


def needs_spark(rules: Rules) -> bool:
    return bool(
        rules.allow_file or rules.block_file or rules.exclude_file or rules.where or isinstance(rules.repeats, str)
    )


def resolve(rules: Rules, dataset: Dataset, tables: Tables | None) -> Resolved:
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
    return Resolved(allowed, blocked, exclusions, repeatable)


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
