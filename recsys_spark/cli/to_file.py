"""The commands that answer a question with one Parquet file: `predict` and `audience`."""

import shutil
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from typing import Any

import pyarrow.parquet as pq
from pyspark.sql import DataFrame

from recsys_spark import config
from recsys_spark.batch.audience import audience as likeliest_users
from recsys_spark.batch.scoring_run import ScoringRun
from recsys_spark.core import schema, session
from recsys_spark.core.settings import Experiment, Settings
from recsys_spark.core.settings_group import as_list
from recsys_spark.dataset import prepare
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.ingest import stage
from recsys_spark.ingest.columns import PAIRS
from recsys_spark.ingest.inputs import find_inputs
from recsys_spark.ingest.read import Source
from recsys_spark.publishing import published_rules
from recsys_spark.storage import erased_users, results
from recsys_spark.storage.location import locate
from recsys_spark.storage.output import Output
from recsys_spark.training import saved


def _write(
    settings: Settings, to: str, command: str, table_of: Callable[[ScoringRun], DataFrame], source: Source | None = None
) -> None:
    """Without an input, the users' histories are those of the published run, or else of the models' training."""
    output, target, mark = Output(settings.output), locate(to), results.mark_of(command)
    models, inputs = saved.required(output, settings.as_of), find_inputs(settings) if settings.ratings else None
    read = [each.path for each in (source, *(inputs or ())) if each]
    results.require_writable(target, partial(results.holds_table, mark), output.root, read)
    with session.running() as spark, output.scratch() as scratch:
        output.require_reachable(spark)
        published = None if settings.as_of else output.current_if_readable()
        if inputs:
            dataset = prepare.prepare(spark, settings, output, inputs, split_it=False)
        else:
            latest = max(each.manifest["dataset"] for each in (published, models) if each)
            dataset = Dataset(output.open("datasets", latest))
        settings = settings.model_copy(update={"experiment": Experiment()})
        table = table_of(ScoringRun(spark, settings, dataset, models, scratch, erased_users.erased(output)))
        table.withMetadata(table.columns[-1], {"comment": mark}).write.parquet((scratch / "done").uri)
        with (scratch / "done").files()[0].open() as part, target.replacing() as draft:
            with open(draft, "wb") as file:
                shutil.copyfileobj(part, file)
            count = pq.read_metadata(draft).num_rows
    print(f"{count:,} {'predictions' if command == 'predict' else 'rows'} in {target}")


def predict(args: Namespace, values: dict[str, Any]) -> None:
    settings = config.load(values)

    def table_of(scoring: ScoringRun) -> DataFrame:
        table = scoring.predictions(stage.id_table(scoring.spark, pairs, scoring.scratch / "pairs"), args.model)
        return (
            table.repartition(1).sortWithinPartitions("row").select(schema.USER_ID, schema.ITEM_ID, schema.PREDICTION)
        )

    with session.if_submitted():
        pairs = Source.of(args.pairs, PAIRS, None, settings.data.id_list_encoding)
        _write(settings, args.to or "predictions.parquet", "predict", table_of, pairs)


def audience(args: Namespace, values: dict[str, Any]) -> None:
    settings = config.load(values)

    def table_of(scoring: ScoringRun) -> DataFrame:
        published_rules.add_to(scoring, Output(settings.output))
        table = likeliest_users(scoring, as_list(args.item), args.size)
        return table.repartition(1).sortWithinPartitions(schema.ITEM_ID, schema.RANK)

    with session.if_submitted():
        _write(settings, args.to or "audience.parquet", "audience", table_of)
