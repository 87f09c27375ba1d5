"""Turning the rules into a mask of items and a table of exclusions."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from recsys_spark.config import Rules
from recsys_spark.data.dataset import Dataset, positions
from recsys_spark.errors import InputError
from recsys_spark.schema import ITEM_ID
from recsys_spark.store.output import Output
from recsys_spark.terminal import log

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from recsys_spark.scoring.rule_tables import RuleTables

ITEM_RULES = "catalogue_only", "allow", "allow_file", "block", "block_file", "where", "exclude_file", "min_item_ratings"


@dataclass(frozen=True)
class Resolved:
    allowed: np.ndarray  # bool [items]
    blocked: list[str]
    exclusions: "DataFrame | None"  # user_id, excluded


def resolve(rules: Rules, dataset: Dataset, tables: "RuleTables | None") -> Resolved:
    """`tables` may be None only if no rule names a file or has SQL."""

    def named(ids: tuple[str, ...], path: str | None, name: str) -> tuple[list[str], np.ndarray]:
        texts = sorted({*ids, *(tables.item_ids(path) if tables and path else [])})
        return texts, _mask(texts, dataset, name)

    blocked, is_blocked = named(rules.block, rules.block_file, "block")
    allowed = (dataset.items().count >= rules.min_item_ratings) & ~is_blocked
    if rules.catalogue_only:
        allowed &= dataset.in_catalogue
    if rules.allow or rules.allow_file:
        allowed &= named(rules.allow, rules.allow_file, "allow")[1]
    if tables and rules.where:
        allowed &= np.isin(np.arange(len(allowed)), tables.meeting(rules.where))
    if not allowed.any():
        raise InputError("the rules leave no item to recommend")
    return Resolved(allowed, blocked, tables.exclusions(rules.exclude_file) if tables and rules.exclude_file else None)


@contextmanager
def resolved(rules: Rules, dataset: Dataset, output: Output, encoding: str | None) -> Iterator[Resolved]:
    """`resolve` outside a run. Spark is started only if a rule needs it."""
    if not (rules.allow_file or rules.block_file or rules.exclude_file or rules.where):
        yield resolve(rules, dataset, None)
        return
    from recsys_spark import session
    from recsys_spark.scoring.rule_tables import RuleTables

    with session.running() as spark, output.scratch() as scratch:
        yield resolve(rules, dataset, RuleTables(spark, dataset, scratch, encoding))


def _mask(ids: list[str], dataset: Dataset, rule: str) -> np.ndarray:
    def find(texts: list[str]) -> np.ndarray:
        return positions(pa.array(texts, pa.string()), dataset.catalogue[ITEM_ID])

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
