"""What the catalogue says about each item, from the dataset's `items` table."""

import time

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.core import schema
from recsys_spark.core.items import ItemContent
from recsys_spark.storage.output import Manifest

# Names of a column that says when an item was added, in lower case and without separators.
ADDED = (
    "added addedat addedon dateadded addeddate created createdat createddate datecreated launched launchedat "
    "launchdate listedat availablefrom availablesince firstavailable publishedat releasedate releasedat"
).split()


def content_of(items: pa.Table, manifest: Manifest) -> ItemContent:
    """`items` is the whole table, in order."""
    known = {schema.TITLE, schema.GENRES, schema.YEAR}
    # The roles' columns under their own names, and those that are only for rules.
    copies = {name for name, role in manifest["item_columns"] if role != "content"} - known
    table = items.drop(
        [name for name in items.column_names if name in (schema.ITEM_IDX, schema.ITEM_ID, schema.IN_CATALOGUE, *copies)]
    )
    if len(manifest["inputs"]) < 2:  # with no catalogue, an item is known only through its events
        return ItemContent.from_arrow(table)
    added = np.full(len(items), np.nan)
    if name := next((name for name in table.column_names if "".join(filter(str.isalpha, name.lower())) in ADDED), None):
        added, table = _seconds(table[name]), table.drop([name])
        added = np.where(added > (manifest["as_of"] or time.time()), -np.inf, added)  # it has not been launched yet
    if schema.IN_CATALOGUE in items.column_names:
        added = np.where(items[schema.IN_CATALOGUE].is_valid().to_numpy(), added, -np.inf)
    return ItemContent.from_arrow(table, added)


def _seconds(column: pa.ChunkedArray) -> np.ndarray:
    """ISO dates, or Unix times in seconds or milliseconds; NaN for anything else."""
    if pa.types.is_nested(column.type):
        return np.full(len(column), np.nan)
    text = column.cast(pa.string())
    days = pc.strptime(pc.utf8_slice_codeunits(text, 0, 10), "%Y-%m-%d", "s", error_is_null=True).cast(pa.int64())
    numbers = pd.to_numeric(text.to_pandas(), errors="coerce").to_numpy(float)
    unix = np.where(numbers > 1e11, numbers / 1000, np.where(numbers > 1e8, numbers, np.nan))
    return np.where(days.is_valid().to_numpy(), days.fill_null(0).to_numpy(), unix)
