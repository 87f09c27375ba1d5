"""Resolving rules outside a run, for look-ups and rollbacks."""

from collections.abc import Iterator
from contextlib import contextmanager

from recsys_spark.core.settings import Rules
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.scoring.rules import Resolved, needs_spark, resolve
from recsys_spark.storage.output import Output


@contextmanager
def resolved_rules(rules: Rules, dataset: Dataset, output: Output, encoding: str | None) -> Iterator[Resolved]:
    """Spark is imported and started only if a rule names a file or has SQL."""
    if not needs_spark(rules):
        yield resolve(rules, dataset, None)
        return
    from recsys_spark.core import session
    from recsys_spark.dataset.rule_tables import RuleTables

    with session.running() as spark, output.scratch() as scratch:
        yield resolve(rules, dataset, RuleTables(spark, dataset, scratch, encoding))
