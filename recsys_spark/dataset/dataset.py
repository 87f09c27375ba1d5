"""A prepared dataset, opened. Only the methods that take a session need Spark."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.core import schema
from recsys_spark.core.errors import InputError
from recsys_spark.core.events import GOAL
from recsys_spark.core.ids import DECIMAL
from recsys_spark.core.interactions import COLUMNS, Interactions
from recsys_spark.core.items import ItemContent, ItemStats
from recsys_spark.core.scale import Scale
from recsys_spark.dataset.item_content import content_of
from recsys_spark.storage.location import Location
from recsys_spark.storage.output import Folder

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession


class Dataset:
    def __init__(self, folder: Folder) -> None:
        self.id, self.location, self.manifest = folder.id, folder.location, folder.manifest
        self.scale = Scale(**self.manifest["scale"])
        self.counts: dict[str, int] = self.manifest["counts"]
        self.split: str = self.manifest["split"]
        self.validation_folds: int = self.manifest["validation_folds"]
        self.later_visits: bool = self.manifest["later_visits"]
        self.timed: bool = self.manifest["last_time"] is not None
        self.has_order: bool = self.manifest["first_time"] != self.manifest["last_time"]  # its timestamps differ
        self.slices = tuple(range(len(self.manifest["slice_ends"])))
        self.visit: float = self.manifest["visit"]  # seconds; events of a pair in different such periods are repeats
        # Of users: each one's name, column, number of values and of groups, and whether it is numeric.
        self.attributes: list[dict] = self.manifest["attributes"]
        self.columns = [*COLUMNS, *[schema.KINDS] * (schema.KINDS in self.manifest["lists"])]  # of `Interactions`
        self.columns += [each["column"] for each in self.attributes]
        self._schemas: dict[str, Any] = {}
        self.has_other_kinds = any((kind["code"] or GOAL) > GOAL for kind in self.manifest["kinds"])

    @cached_property
    def repeat_share(self) -> float:
        """The share of users' goal events that are of an item which they had on an earlier visit."""
        buyers, _, rebuys = self.items().repeats.sum(axis=0, dtype=np.float64)
        return float(rebuys / max(buyers + rebuys, 1))

    def frame(self, spark: "SparkSession", table: str = "users") -> "DataFrame":
        """Spark runs a job to find a table's schema, so that is done once."""
        reader = spark.read.schema(self._schemas[table]) if table in self._schemas else spark.read
        found = reader.parquet((self.location / table).pattern)
        self._schemas[table] = found.schema
        return found

    def everyone(self, spark: "SparkSession") -> "DataFrame":
        """`user_id` and `columns` of the users with events, and of those whom only `--users` names."""
        users = self.frame(spark).select(schema.USER_ID, *self.columns)
        return users.unionByName(self.frame(spark, "newcomers"), True) if self.counts["newcomers"] else users

    def attribute(self, column: str, named_by: str) -> dict:
        found = next((each for each in self.attributes if each["column"] == column), None)
        if found is None:
            names = ", ".join(each["name"] for each in self.attributes) or "none: pass --users"
            raise InputError(f"{named_by} names no attribute of the users. They have {names}")
        return found

    def groups(self, column: str) -> pa.Table:
        """The `value` and `label` of an attribute's groups, by ascending value."""
        return (self.location / "groups").read_table(filters=pc.field("attribute") == column).sort_by("value")

    @cached_property
    def catalogue(self) -> pa.Table:
        return items_in_order(self.location, schema.TITLE, schema.GENRES, schema.YEAR)

    @cached_property
    def in_catalogue(self) -> np.ndarray:
        """bool [items]; all true without a catalogue."""
        table = items_in_order(self.location, schema.IN_CATALOGUE)
        if schema.IN_CATALOGUE not in table.column_names:
            return np.ones(len(table), bool)
        return table[schema.IN_CATALOGUE].is_valid().to_numpy()

    @cached_property
    def content(self) -> ItemContent:
        return content_of(items_in_order(self.location, every_column=True), self.manifest)

    @cached_property
    def _totals(self) -> pa.Table:
        table = (self.location / "item_totals").read_table()
        return table.sort_by([(schema.ITEM_IDX, "ascending"), (schema.SLICE, "ascending")])

    def items(self, slices: tuple[int, ...] | None = None) -> ItemStats:
        """Statistics from these slices alone; by default from all."""
        if not slices:
            return self._all_items
        return ItemStats.over(self.content, self._totals, slices, self.manifest["slice_ends"])

    @cached_property
    def _all_items(self) -> ItemStats:
        return self.items(self.slices)

    def users(self, user_idx: np.ndarray) -> Interactions:
        """The events of a few users, in the order of their indices."""
        table = (self.location / "users").rows_with(schema.USER_IDX, pa.array(user_idx), self.columns)
        return Interactions.from_arrow(table.sort_by(schema.USER_IDX))

    def has_decimal_ids(self, role: str) -> bool:
        """Whether the users' or the items' IDs are text that writes a whole number as 7.0."""
        if role in self.manifest["decimal_ids"]:
            return self.manifest["decimal_ids"][role]
        ids = (self.user_ids(np.arange(100)) if role == schema.USER_ID else self.catalogue)[role]  # format 1
        return ids.type == pa.string() and pc.any(pc.match_substring_regex(ids, DECIMAL)).as_py()

    def user_ids(self, user_idx: np.ndarray) -> pa.Table:
        """The ID map of some users, in the order of their indices."""
        return (self.location / "user_ids").rows_with(schema.USER_IDX, pa.array(user_idx)).sort_by(schema.USER_IDX)


def items_in_order(folder: Location, *described_by: str, every_column: bool = False) -> pa.Table:
    """The items of the dataset in `folder`, sorted so that row i is item i."""
    columns = None if every_column else [schema.ITEM_IDX, schema.ITEM_ID, *described_by]
    return (folder / "items").read_table(columns=columns).sort_by(schema.ITEM_IDX).combine_chunks()
