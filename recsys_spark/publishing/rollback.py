"""Publishing an earlier run again, unless it lists what has been barred or erased since."""

from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.batch.standalone_rules import resolved_rules
from recsys_spark.core import schema
from recsys_spark.core.errors import InputError, NotPublished
from recsys_spark.core.ids import converted, is_in, positions
from recsys_spark.core.schema import EXCLUDED, ITEM_ID, ITEM_IDX, USER_ID
from recsys_spark.core.settings import Rules, Settings
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.publishing import pointer, stored_rules
from recsys_spark.storage import erased_users
from recsys_spark.storage.location import Location
from recsys_spark.storage.output import Folder, Output

_OF_USERS = "recommendations", "model_recommendations", "buy_again"


def rollback(output: Output, run_id: str | None, settings: Settings) -> Folder:
    """With a `run_id`, this also repairs a pointer that is damaged or missing."""
    if not output.ours("runs"):
        raise InputError(f"nothing is published in {output.root}")
    with output.locked():
        current = output.current_if_readable() if run_id else output.current()
        run_id = run_id or (current.manifest["previous_run"] if current else None)
        if run_id is None:
            raise InputError("no run was published before this one: there is none to go back to")
        target = output.open("runs", run_id)
        if target.manifest["verdict"] != "passed":
            raise InputError(f"run {run_id} was never published ({target.manifest['verdict']})")
        if not erased_users.is_clean(output, target.manifest["data"]):
            raise NotPublished(f"run {target.id} may hold a user who has since been erased")
        runs = [run for run in output.finished("runs") if run.manifest["verdict"] != "partial"]
        if not settings.force and (barred := _barred_in(target, runs, output, settings)):
            raise NotPublished(
                f"run {target.id} lists {barred}. Score that run's input again instead, with the current rules "
                "and --force; or pass --force here if it is the rules that are wrong"
            )
        in_use = (current or runs[0]).manifest["settings"]["store"]["catalog_schema"]
        pointer.point_at(output, target, settings.store.catalog_schema or in_use)
        for run in runs:
            if run.id > target.id and run.manifest["verdict"] == "passed":
                pointer.withdraw(output, run.id)
                if run.manifest["models"] != target.manifest["models"]:
                    pointer.withdraw(output, run.manifest["models"])
        for name in (target.id, target.manifest["models"]):
            output.mark("withdrawn", name).delete()
    return target


def _barred_in(target: Folder, runs: list[Folder], output: Output, settings: Settings) -> str | None:
    """Describe an item in the target's lists that the rollback's own rules, or the latest runs' rules, now bar."""
    passed = next(run for run in runs if run.manifest["verdict"] == "passed")
    found = _barred_by(target, passed, output, settings)
    return found or (_barred_by(target, runs[0], output, Settings()) if runs[0] is not passed else None)


def _barred_by(target: Folder, latest: Folder, output: Output, settings: Settings) -> str | None:
    dataset = Dataset(output.open("datasets", latest.manifest["dataset"]))
    ids, in_force = dataset.catalogue[ITEM_ID], Rules(**latest.manifest["settings"]["rules"])
    stored = stored_rules.read(latest, len(ids))
    blocked, barred = stored.blocked, np.flatnonzero(~stored.allowed)
    given = settings.rules.model_copy(
        update={"catalogue_only": False, "repeats": False, "promotions": ()}
    )  # the run has applied those
    with resolved_rules(given, dataset, output, settings.data.id_list_encoding) as own:
        allowed = own.allowed.copy()
        exclusions = [pa.Table.from_pandas(own.exclusions.toPandas())] if own.exclusions else []
    if (latest.location / "exclusions").exists():
        exclusions.append((latest.location / "exclusions").read_table())
    trusted = latest.manifest["verdict"] == "passed"  # a refused run's input or catalogue may be truncated
    allowed[barred if trusted else barred[dataset.in_catalogue[barred]]] = False
    # An item that the run's input lacks is barred only by allow-list rules: catalogue_only, allow(_file) and where.
    by_catalogue = in_force.catalogue_only and dataset.counts["catalogue_items"]
    only_known = trusted and (
        by_catalogue or any(each.allow or each.allow_file or each.where for each in (in_force, given))
    )

    def banned(column: str, table: pa.Schema) -> pc.Expression:
        barred = (
            ~is_in(table, column, ids.filter(allowed)) if only_known else is_in(table, column, ids.filter(~allowed))
        )
        return barred | is_in(table, column, [*blocked, *own.blocked])

    tables = pointer.tables_of(target.location)
    for table, column in schema.LISTED.items():
        listed = (target.location / table).distinct(column) if table in tables else None
        if listed and len(found := listed.filter(banned(column, listed.schema))):
            return f'the item "{found[column][0]}", which is now blocked, withdrawn or barred by a rule'
    for lists in (target.location / table for table in _OF_USERS if table in tables):
        excluded = (_excluded_in(lists, each, ids) for each in exclusions if len(each))
        sold_out = (_unavailable_in(lists, each, dataset) for each in (stored.stock_outs, own.stock_outs) if each)
        if pair := next(filter(None, chain(sold_out, excluded)), None):
            return pair
    return None


def _unavailable_in(lists: Location, stock_outs: pa.Table, dataset: Dataset) -> str | None:
    ids, attribute = dataset.catalogue[ITEM_ID], stock_outs.column_names[0]
    listed = lists.rows_with(ITEM_ID, ids.take(pc.unique(stock_outs[ITEM_IDX])), [USER_ID, ITEM_ID])
    for name in ("users", "newcomers"):
        users = (dataset.location / name).rows_with(USER_ID, pc.unique(listed[USER_ID]), [USER_ID, attribute])
        at = positions(listed[USER_ID], users[USER_ID])
        found = listed.append_column(attribute, users[attribute].take(pa.array(at, mask=at < 0)))
        found = found.append_column(ITEM_IDX, pa.array(positions(listed[ITEM_ID], ids)))
        if len(found := found.join(stock_outs, [attribute, ITEM_IDX], join_type="left semi")):
            return f'the item "{found[ITEM_ID][0]}" for the user "{found[USER_ID][0]}", for whom it is now unavailable'
    return None


def _excluded_in(lists: Location, exclusions: pa.Table, ids: pa.ChunkedArray) -> str | None:
    listed = lists.rows_with(USER_ID, exclusions[USER_ID], [USER_ID, ITEM_ID])
    users, excluded = converted(exclusions[USER_ID], listed[USER_ID].type), exclusions[EXCLUDED].combine_chunks()
    pairs = pa.table(
        {USER_ID: users.take(pc.list_parent_indices(excluded)), ITEM_IDX: excluded.flatten().cast("int32")}
    )
    found = pa.table({USER_ID: listed[USER_ID], ITEM_IDX: positions(listed[ITEM_ID], ids)})
    if len(found := found.join(pairs, [USER_ID, ITEM_IDX], join_type="left semi")):
        return f'the item "{ids[found[ITEM_IDX][0].as_py()]}" for the user "{found[USER_ID][0]}", which is now excluded'
    return None
