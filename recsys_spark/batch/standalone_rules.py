"""Resolving rules outside a run, for look-ups and rollbacks."""

from collections.abc import Iterator
from contextlib import contextmanager

from recsys_spark.core.settings import Rules
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.scoring.rules import Resolved, resolve
from recsys_spark.storage.output import Output


@contextmanager
def resolved_rules(rules: Rules, dataset: Dataset, output: Output, encoding: str | None) -> Iterator[Resolved]:
    """Spark is imported and started only if a rule names a file or has SQL."""
    if not (rules.allow_file or rules.block_file or rules.exclude_file or rules.where):
        yield resolve(rules, dataset, None)
        return
    from recsys_spark.batch.rule_tables import RuleTables
    from recsys_spark.core import session

    with session.running() as spark, output.scratch() as scratch:
        yield resolve(rules, dataset, RuleTables(spark, dataset, scratch, encoding))
