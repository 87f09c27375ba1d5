"""Checking the IDs given to `recsys erase`, so that a mistyped one is not reported as erased."""

from collections.abc import Iterator

from pyspark.sql import DataFrame, SparkSession

from recsys_spark.core.errors import InputError
from recsys_spark.core.ids import as_text_column
from recsys_spark.core.schema import USER_ID
from recsys_spark.core.settings_group import as_list
from recsys_spark.core.terminal import log
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.ingest.inputs import Inputs
from recsys_spark.storage import erased_users
from recsys_spark.storage.output import Output


def users_to_erase(spark: SparkSession, output: Output, inputs: Inputs, given: list[str], force: bool) -> list[str]:
    """Each of `given` is one ID, or several with commas. Each must be stored, in the input, or erased already."""
    erased = erased_users.erased(output)
    unknown = {each for text in given for each in (text, *as_list(text)) if not erased.holds(each)}

    def resolved_ids() -> list[str]:
        return [each for text in given for each in (as_list(text) or [text] if text in unknown else [text])]

    with output.scratch() as scratch:

        def tables() -> Iterator[DataFrame]:
            yield from (Dataset(each).frame(spark, "user_ids") for each in output.finished("datasets"))
            newcomers = (Dataset(each) for each in output.finished("datasets") if each.manifest["counts"]["newcomers"])
            yield from (each.frame(spark, "newcomers") for each in newcomers)
            for run in output.finished("runs"):
                if run.manifest["verdict"] == "partial":
                    yield spark.read.parquet((run.location / "recommendations").pattern)
            yield inputs.events.read(spark, scratch / "events")
            if inputs.users:
                yield inputs.users.read(spark, scratch / "users")

        for table in tables():
            text = as_text_column(table, USER_ID)
            unknown -= {row[0] for row in table.where(text.isin(list(unknown))).select(text).distinct().collect()}
            if not unknown & set(resolved_ids()):
                return resolved_ids()
    message = f'there is no user "{min(unknown & set(resolved_ids()))}" in {output.root} or in the input'
    if not force:
        raise InputError(f"{message}, so nobody was erased. Check the ID, or pass --force to record the erasure anyway")
    log.warning(message)
    return resolved_ids()
