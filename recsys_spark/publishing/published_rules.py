"""Making a job that publishes nothing, such as `audience`, obey the published run's rules."""

from dataclasses import replace

from pyspark.sql import functions as F

from recsys_spark.batch.jobs import with_ids
from recsys_spark.batch.scoring_run import ScoringRun
from recsys_spark.core import schema
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.publishing import stored_rules
from recsys_spark.storage.output import Output


def add_to(scoring: ScoringRun, output: Output) -> None:
    """As the published run resolved them, so that its files need not be at hand."""
    if run := output.current_if_readable():
        earlier, spark = Dataset(output.open("datasets", run.manifest["dataset"])), scoring.spark
        stored = stored_rules.for_dataset(stored_rules.read(run, earlier.counts["items"]), earlier, scoring.dataset)
        scoring.rules = stored_rules.on_top_of(stored, scoring.rules, scoring.settings.rules.model_fields_set)
        if (run.location / "exclusions").exists():
            lists = spark.read.parquet((run.location / "exclusions").pattern)
            pairs = lists.select(schema.USER_ID, F.explode(schema.EXCLUDED).alias(schema.ITEM_IDX))
            pairs = with_ids(pairs, earlier.frame(spark, "items"), schema.ITEM_IDX, schema.ITEM_ID).drop(
                schema.ITEM_IDX
            )
            scoring.rules = replace(scoring.rules, exclusions=scoring.tables.excluding(pairs, scoring.rules.exclusions))
