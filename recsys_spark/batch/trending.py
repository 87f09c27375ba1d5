"""The `trending_items` table. A score is the item's share of what its group has taken lately."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from scipy import sparse

from recsys_spark.batch.jobs import local_frame, with_ids
from recsys_spark.core.errors import InputError
from recsys_spark.core.events import as_pairs
from recsys_spark.core.interactions import Interactions
from recsys_spark.core.schema import GROUP, GROUP_BY, ITEM_ID, ITEM_IDX, RANK, SCORE, TITLE
from recsys_spark.core.tasks import mapped
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.features.groups import Groups
from recsys_spark.ingest.columns import attribute_column
from recsys_spark.kernels import topn
from recsys_spark.scoring.by_group import GroupPopularity
from recsys_spark.scoring.engine import ScoringEngine
from recsys_spark.scoring.popular import DecayedCount
from recsys_spark.scoring.scorer import Scorer

HALF_LIFE = 30.0  # days; the overall list takes the `trending` model's where that is shorter
COUNTED_ITEMS = 20_000  # the most popular; a group's counts of the others are not collected
MOST_NUMBERS = 30  # an attribute with more numeric values is a quantity, such as an age, and not a label


class Trending:
    def __init__(self, spark: SparkSession, dataset: Dataset, model: Scorer | None, group_by: str | None) -> None:
        self.spark, self.dataset = spark, dataset
        days = min(model.half_life_days, HALF_LIFE) if isinstance(model, DecayedCount) else HALF_LIFE
        self.counts = np.nan_to_num(DecayedCount(np.empty(0), days).from_counts(dataset.items()))
        self.named = dataset.attribute(attribute_column(group_by), f"score.group_by={group_by}") if group_by else None
        if self.named and not self.named["groups"]:
            raise InputError(f"score.group_by={group_by}: no three users share a value of it")
        self.attributes = [each for each in dataset.attributes if each is self.named or _is_a_label(each)]

    @cached_property
    def by_attribute(self) -> list[GroupPopularity]:
        """One for each of `attributes`."""
        if not self.attributes:
            return []
        dataset, n_items = self.dataset, len(self.counts)
        groups = [
            Groups(each["column"], dataset.groups(each["column"])["value"].to_numpy()) for each in self.attributes
        ]
        counted = np.isin(np.arange(n_items), np.argsort(-self.counts, kind="stable")[:COUNTED_ITEMS])
        scale, now = dataset.scale, dataset.items().now

        def work(counted: np.ndarray, rows: pa.RecordBatch) -> Iterator[dict]:
            pairs = as_pairs(Interactions.from_arrow(rows), scale.rated)
            pairs = pairs.where(counted[pairs.items])
            for at, each in enumerate(groups):
                found = each.counts(pairs, scale, now, HALF_LIFE, n_items).tocoo()
                columns = (
                    np.full(found.nnz, at, np.int32),
                    found.row,
                    found.col,
                    found.data.real.copy(),
                    found.data.imag.copy(),
                )
                yield dict(zip("abcde", columns, strict=True))

        users = dataset.frame(self.spark).select(dataset.columns)
        parts = mapped(users, counted, work, "at int, member int, item int, users double, recent double", 1 << 16)
        sums = parts.groupBy("at", "member", "item").agg(F.sum("users"), F.sum("recent").cast("float")).toPandas()
        at, member, item, everyone, recent = (sums[name].to_numpy() for name in sums.columns)
        counts = (
            sparse.csr_matrix(
                ((everyone + 1j * recent)[at == k], (member[at == k].astype(int), item[at == k].astype(int))),
                (len(each), n_items),
                complex,
            )
            for k, each in enumerate(groups)
        )
        return [GroupPopularity.of(*each, self.counts) for each in zip(groups, counts, strict=True)]

    def for_newcomers(self) -> GroupPopularity | None:
        """By `score.group_by`, or else by the attribute that says most about what users take."""
        if self.named:
            return self.by_attribute[self.attributes.index(self.named)]
        return max(self.by_attribute, key=lambda each: each.gain, default=None)

    def table(self, catalogue: DataFrame, engine: ScoringEngine, n: int) -> DataFrame:
        """`group_by, group, rank, item_id, score, title`"""

        def nobody(count: int) -> Interactions:
            return Interactions.of(np.zeros(count + 1, np.int64), np.empty(0))

        def best(members: sparse.csr_matrix) -> topn.Ranked:
            counts = members.multiply(self.counts).tocsr()
            shares = counts.data / np.repeat(np.asarray(counts.sum(axis=1)).ravel() + 1e-30, np.diff(counts.indptr))
            batch = engine.cold_users(nobody(counts.shape[0]))
            return topn.above_zero(topn.of_ragged(batch, counts.indptr, counts.indices, shares.astype(np.float32), n))

        content = self.dataset.content
        lists = [("overall", ["all"], best(sparse.csr_matrix(np.ones((1, len(self.counts))))))]
        if content.genre_names:
            lists.append(("genre", list(content.genre_names), best(content.genres.T.tocsr())))
        for attribute, scorer in zip(self.attributes, self.by_attribute, strict=True):
            members = replace(nobody(len(scorer.groups)), attributes={attribute["column"]: scorer.groups.values})
            labels = self.dataset.groups(attribute["column"])["label"].to_pylist()
            taken = attribute["name"] in ("overall", "genre")
            lists.append(("user " * taken + attribute["name"], labels, scorer.top(engine.cold_users(members), n)))
        rows = [
            (name, labels[row], int(at) + 1, int(items[row, at]), float(scores[row, at]))
            for name, labels, (items, scores) in lists
            for row, at in zip(*np.nonzero(items >= 0), strict=True)
        ]
        found = local_frame(
            self.spark, rows, f"{GROUP_BY} string, `{GROUP}` string, {RANK} int, {ITEM_IDX} int, {SCORE} double"
        )
        return with_ids(found, catalogue, ITEM_IDX, ITEM_ID, TITLE).select(GROUP_BY, GROUP, RANK, ITEM_ID, SCORE, TITLE)


def _is_a_label(attribute: dict) -> bool:
    """Whether most users are in one of its groups, as with a country and unlike a surname."""
    return attribute["grouped_share"] >= 0.5 and not (attribute["numeric"] and attribute["values"] > MOST_NUMBERS)
