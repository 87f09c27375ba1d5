"""Telling new items from old stock that never sold, by when each first appeared in a published run's catalogue."""

from datetime import datetime
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from recsys_spark.core.ids import positions
from recsys_spark.core.items import DAY, NEW_DAYS
from recsys_spark.core.schema import ITEM_ID
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.storage.output import Folder

FIRST_SEEN = "first_seen"  # a run's table


class Stock(NamedTuple):
    first_seen: pa.Table  # `item_id, since, arrived` of every item; not `arrived` if it was there at the first run
    old: np.ndarray  # bool [items]


def stock_of(dataset: Dataset, published: Folder | None) -> Stock:
    """An unsold item of unknown age counts as new for `NEW_DAYS`, or until one arrives that is known to be new."""
    items, ids = dataset.items(), dataset.catalogue[ITEM_ID]
    now = dataset.manifest["last_time"] or datetime.fromisoformat(dataset.manifest["finished_at"]).timestamp()
    since, arrived = np.full(len(ids), float(now)), np.zeros(len(ids), bool)
    if published and (published.location / FIRST_SEEN).exists():
        before = (published.location / FIRST_SEEN).read_table()
        at = positions(ids, before[ITEM_ID])
        since = np.where(at < 0, now, before["since"].to_numpy()[at])
        arrived = (at < 0) | before["arrived"].to_numpy()[at]
    undated = items.new & (np.isnan(items.content.added) if items.content.added is not None else False)
    fresh = undated & (now - since <= NEW_DAYS * DAY)
    fresh &= arrived | ~arrived.any()
    return Stock(pa.table({ITEM_ID: ids, "since": since, "arrived": arrived}), undated & ~fresh)
