"""Turning the rules into a mask of items and a table of exclusions."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys_spark.config import Settings
from recsys_spark.data import clean, stage
from recsys_spark.data.dataset import Dataset, positions
from recsys_spark.data.items import Items
from recsys_spark.data.layout import ITEM_LIST, PAIRS, USER_LIST, Kind
from recsys_spark.data.read import Source
from recsys_spark.errors import InputError
from recsys_spark.schema import EXCLUDED, GENRES, ITEM_ID, ITEM_IDX, TITLE, USER_ID
from recsys_spark.store.storage import Location
from recsys_spark.terminal import log


@dataclass(frozen=True)
class Resolved:
    allowed: np.ndarray  # bool [items]
    blocked: list[str]
    exclusions: DataFrame | None  # user_id, excluded
    only_users: DataFrame | None


def resolve(spark: SparkSession, settings: Settings, dataset: Dataset, items: Items, scratch: Location) -> Resolved:
    rules, catalogue = settings.rules, dataset.frame(spark, "items")
    kinds = {ITEM_ID: catalogue.schema[ITEM_ID].dataType, USER_ID: dataset.frame(spark).schema[USER_ID].dataType}

    def table(path: str | None, kind: Kind, name: str) -> DataFrame | None:
        if path is None:
            return None
        found = stage.id_table(spark, Source.of(path, kind, encoding=settings.data.encoding), scratch / name)
        return found.select(*(clean.as_id(role, found, kinds[role]).alias(role) for role in kind.roles))

    def named(ids: tuple[str, ...], path: str | None, name: str) -> tuple[list[str], np.ndarray]:
        listed = table(path, ITEM_LIST, name)
        texts = sorted({*ids, *(as_texts(listed) if listed else [])})
        found = positions(pa.array(texts, pa.string()), dataset.catalogue[ITEM_ID])
        if (found < 0).any():
            log.warning(
                'rules.%s: %d of its items are unknown, such as "%s"', name, (found < 0).sum(), texts[found.argmin()]
            )
        return texts, np.isin(np.arange(len(items)), found)

    blocked, is_blocked = named(rules.block, rules.block_file, "block")
    allowed = (items.count >= rules.min_item_ratings) & ~is_blocked
    if rules.allow or rules.allow_file:
        allowed &= named(rules.allow, rules.allow_file, "allow")[1]
    if rules.where:
        allowed &= np.isin(np.arange(len(items)), _meeting(catalogue, rules.where))
    if not allowed.any():
        raise InputError("the rules leave no item to recommend")
    exclusions = table(rules.exclude_file, PAIRS, "exclude")
    if exclusions:
        indexed = exclusions.join(F.broadcast(catalogue.select(ITEM_ID, ITEM_IDX)), ITEM_ID)
        if indexed.isEmpty() and not exclusions.isEmpty():
            log.warning("rules.exclude_file: none of its items is known; are its IDs written as the ratings' are?")
        exclusions = indexed.groupBy(USER_ID).agg(F.collect_set(ITEM_IDX).alias(EXCLUDED))
    return Resolved(allowed, blocked, exclusions, table(settings.score.users_file, USER_LIST, "users"))


def as_texts(ids: DataFrame) -> list[str]:
    """A column of IDs as `positions` spells them."""
    return pa.array([row[0] for row in ids.dropna().collect()]).cast(pa.string()).to_pylist()


def _meeting(catalogue: DataFrame, condition: str) -> np.ndarray:
    """A text file's columns are all text, so those that hold only numbers are compared as numbers."""
    texts = [name for name, kind in catalogue.dtypes if kind == "string" and name not in (ITEM_ID, TITLE, GENRES)]
    quoted = {name: "`" + name.replace("`", "``") + "`" for name in texts}
    numbers = {name: F.expr(f"try_cast({quoted[name]} as double)") for name in texts}
    numeric = catalogue.select(*(F.count(numbers[name]) == F.count(quoted[name]) for name in texts)).head() or ()
    typed = catalogue.withColumns({name: numbers[name] for name, whole in zip(texts, numeric, strict=True) if whole})
    try:
        return typed.where(condition).select(ITEM_IDX).toPandas()[ITEM_IDX].to_numpy()
    except PySparkException as error:
        raise InputError(f'rules.where = "{condition}": {str(error).strip().splitlines()[0]}') from None
