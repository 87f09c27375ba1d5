"""A prepared dataset, opened. Only the methods that take a session need Spark."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark import schema
from recsys_spark.data.histories import COLUMNS, Histories
from recsys_spark.data.items import Content, Items
from recsys_spark.data.scale import Scale
from recsys_spark.store.output import Folder
from recsys_spark.store.storage import Location

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession


class Dataset:
    def __init__(self, folder: Folder) -> None:
        self.id, self.place, self.manifest = folder.id, folder.place, folder.manifest
        self.scale = Scale(**self.manifest["scale"])
        self.counts: dict[str, int] = self.manifest["counts"]
        self.split: str = self.manifest["split"]
        self.validation_folds: int = self.manifest.get("validation_folds", 1)
        self.later_visits: bool = self.manifest.get("later_visits", False)
        self.timed: bool = self.manifest["last_time"] is not None
        self.slices = tuple(range(len(self.manifest["slice_ends"])))

    def frame(self, spark: "SparkSession", table: str = "users") -> "DataFrame":
        return spark.read.parquet((self.place / table).pattern)

    @cached_property
    def catalogue(self) -> pa.Table:
        return items_in_order(self.place, schema.TITLE, schema.GENRES, schema.YEAR)

    @cached_property
    def in_catalogue(self) -> np.ndarray:
        """bool [items]; all true without a catalogue."""
        table = items_in_order(self.place, schema.IN_CATALOGUE)
        if schema.IN_CATALOGUE not in table.column_names:
            return np.ones(len(table), bool)
        return table[schema.IN_CATALOGUE].is_valid().to_numpy()

    @cached_property
    def content(self) -> Content:
        return Content.from_arrow(self.catalogue)

    @cached_property
    def _totals(self) -> pa.Table:
        table = (self.place / "item_totals").read_table()
        return table.sort_by([(schema.ITEM_IDX, "ascending"), (schema.SLICE, "ascending")])

    def items(self, slices: tuple[int, ...] | None = None) -> Items:
        """Statistics from these slices alone; by default from all."""
        if not slices:
            return self._all_items
        return Items.over(self.content, self._totals, slices, self.manifest["slice_ends"])

    @cached_property
    def _all_items(self) -> Items:
        return self.items(self.slices)

    def users(self, condition: pc.Expression | None = None) -> Histories:
        """Bring some users to the driver, in the order of their indices."""
        table = (self.place / "users").read_table(filters=condition).select(COLUMNS).sort_by(schema.USER_IDX)
        users = Histories.from_arrow(table)
        del table
        pa.default_memory_pool().release_unused()
        return users

    def user_ids(self, user_idx: np.ndarray) -> pa.Table:
        """The ID map of some users, in the order of their indices."""
        wanted = pc.field(schema.USER_IDX).isin(user_idx.astype(np.int32))
        return (self.place / "user_ids").read_table(filters=wanted).sort_by(schema.USER_IDX)


def items_in_order(place: Location, *described_by: str) -> pa.Table:
    """Row i is item i of the dataset there."""
    columns = [schema.ITEM_IDX, schema.ITEM_ID, *described_by]
    return (place / "items").read_table(columns=columns).sort_by(schema.ITEM_IDX).combine_chunks()


def positions(ids: pa.ChunkedArray | pa.Array, among: pa.ChunkedArray) -> np.ndarray:
    """Where each ID stands in `among`, or -1. IDs match as text, so a change of file type breaks nothing."""
    return pc.index_in(ids.cast(pa.string()), among.cast(pa.string()).combine_chunks()).fill_null(-1).to_numpy()


def with_id(column: str, text: str) -> pc.Expression:
    return pc.field(column).cast(pa.string()) == text
