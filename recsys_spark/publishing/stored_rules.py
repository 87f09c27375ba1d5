"""The rules as a run resolved them. With these, look-ups and rollbacks need no Spark to resolve them again."""

from collections.abc import Container
from dataclasses import replace

import numpy as np
import pyarrow as pa

from recsys_spark.core.ids import positions
from recsys_spark.core.schema import EXCLUDED, GIVEN, ITEM_ID, ITEM_IDX, TIRED
from recsys_spark.core.settings import Rules
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.scoring.rules import Resolved
from recsys_spark.scoring.scorer import renumbered
from recsys_spark.storage.location import Location
from recsys_spark.storage.output import Folder

OF_USERS = {"exclusions": EXCLUDED, "tired": TIRED, "given": GIVEN}  # tables of `user_id` and this list of items


def write(folder: Location, rules: Rules, resolved: Resolved) -> None:
    """All but the tables `OF_USERS`, which Spark writes."""
    masks = {"barred_items": ~resolved.allowed} | {f"promoted_items/{at}": items for at, items in resolved.promoted}
    if resolved.old_stock.any():
        masks["old_stock"] = resolved.old_stock
    if isinstance(rules.repeats, str):
        masks["repeatable_items"] = resolved.repeatable
    for name, mask in masks.items():
        (folder / name).write_table(pa.table({ITEM_IDX: np.flatnonzero(mask)}))
    (folder / "blocked_items").write_table(pa.table({ITEM_ID: pa.array(resolved.blocked, pa.string())}))
    if resolved.stock_outs:
        (folder / "unavailable_items").write_table(resolved.stock_outs)


def on_top_of(stored: Resolved, given: Resolved, named: Container[str]) -> Resolved:
    """Rules that bar items add up. Each of the others is the stored one, unless it is among those `named`."""
    return replace(
        given,
        allowed=given.allowed & stored.allowed,
        repeatable=(given if "repeats" in named else stored).repeatable,
        stock_outs=(given if "unavailable_file" in named else stored).stock_outs,
        promoted=(given if "promotions" in named else stored).promoted,
    )


def for_dataset(stored: Resolved, earlier: Dataset, dataset: Dataset) -> Resolved:
    """The rules on items, by the indices of a later dataset. An item that is new since is barred only by its ID."""
    ids = dataset.catalogue[ITEM_ID]
    was, stock_outs = positions(ids, earlier.catalogue[ITEM_ID]), stored.stock_outs
    allowed = (stored.allowed[was] | (was < 0)) & ~np.isin(np.arange(len(ids)), positions(list(stored.blocked), ids))
    if stock_outs:
        items = renumbered(stock_outs[ITEM_IDX].to_numpy(), was)
        stock_outs = stock_outs.set_column(1, ITEM_IDX, pa.array(items)).filter(items >= 0)
    return Resolved(allowed, stored.repeatable[was] & (was >= 0), stored.blocked, None, stock_outs)


def read(run: Folder, n_items: int) -> Resolved:
    """Its item indices are those of the run's own dataset."""
    folder, repeats = run.location, Rules(**run.manifest["settings"]["rules"]).repeats

    def mask(table: Location) -> np.ndarray:
        return np.isin(np.arange(n_items), table.read_table()[ITEM_IDX].to_numpy())

    return Resolved(
        ~mask(folder / "barred_items"),
        mask(folder / "repeatable_items") if isinstance(repeats, str) else np.full(n_items, repeats),
        tuple((folder / "blocked_items").read_table()[ITEM_ID].to_pylist()),
        None,
        (folder / "unavailable_items").read_table() if (folder / "unavailable_items").exists() else None,
        tuple(sorted((int(each.name), mask(each)) for each in (folder / "promoted_items").children())),
        mask(folder / "old_stock") if (folder / "old_stock").exists() else np.zeros(n_items, bool),
    )
