"""An experiment's arms: who is in each, what they are served, and what they have done since."""

from collections.abc import Iterator
from functools import partial, reduce
from itertools import accumulate

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from recsys_spark.core import events as event_math
from recsys_spark.core.errors import InputError
from recsys_spark.core.ids import as_text_column, respelled
from recsys_spark.core.interactions import Interactions, ragged
from recsys_spark.core.scale import Scale
from recsys_spark.core.schema import ARM, ENROLLED_AT, GIVEN, ITEM_IDX, PRICES, SERVED_BY, USER_ID
from recsys_spark.core.settings import MAX_TOP_N, Experiment
from recsys_spark.core.tasks import mapped
from recsys_spark.dataset.rule_tables import RuleTables, by_user
from recsys_spark.evaluation.ab_test import Totals
from recsys_spark.ingest.columns import LISTS
from recsys_spark.storage.erased_users import Erased
from recsys_spark.storage.output import Folder


def arm_of(users: DataFrame, experiment: Experiment) -> Column:
    """The first 52 bits of SHA-256("name:user"), as a fraction, fall in one arm's share. Arms go in order of name."""
    digest = F.sha2(F.concat(F.lit(f"{experiment.name}:"), respelled(as_text_column(users, USER_ID))), 256)
    draw = F.conv(F.substring(digest, 1, 13), 16, 10).cast("long") / 2.0**52
    arms, shares = zip(*sorted(experiment.fractions.items()), strict=True)
    return F.coalesce(
        *(F.when(draw < end, arm) for arm, end in zip(arms, accumulate(shares), strict=True)), F.lit(arms[-1])
    )


class Arms:
    def __init__(self, tables: RuleTables, experiment: Experiment, published: Folder | None, erased: Erased) -> None:
        self.tables, self.experiment, self.dataset, self.erased = tables, experiment, tables.dataset, erased
        if not self.dataset.timed:
            raise InputError("an experiment needs timestamps, to tell what users did after they joined an arm")
        earlier = published.manifest["experiment"] if published else None
        self.earlier = published if earlier and earlier["name"] == experiment.name else None
        if earlier and self.earlier and not _same(earlier["shares"], experiment.fractions):
            raise InputError(
                f'the experiment "{experiment.name}" is running with other arms or shares, and changing them would '
                "move users between arms. Restore them, or start again under a new experiment.name"
            )
        self.started: float = earlier["started"] if earlier and self.earlier else self.dataset.manifest["last_time"]

    def serving(self, users: DataFrame, champion: str) -> DataFrame:
        """Add `arm`, `served_by` and, if some arm has a file, `given`."""
        files, served = self.experiment.files, self.experiment.served_by(champion)
        users = users.withColumn(ARM, arm_of(users, self.experiment))
        model = F.coalesce(*(F.when(F.col(ARM) == arm, F.lit(name).cast("string")) for arm, name in served.items()))
        users, given = users.withColumn(SERVED_BY, model), []
        for arm, path in files.items():
            lists = by_user(self.tables.indexed(self.tables.read(path, LISTS)), ITEM_IDX, MAX_TOP_N)
            if lists.join(self.dataset.everyone(self.tables.spark), USER_ID, "semi").isEmpty():
                raise InputError(
                    f"the lists of the arm {arm} hold no known user and item; are its IDs as the events' are?"
                )
            given.append(lists.select(USER_ID, F.lit(arm).alias(ARM), GIVEN))
        return users.join(reduce(DataFrame.union, given), [USER_ID, ARM], "left") if given else users

    def _enrolled(self) -> DataFrame | None:
        """The `arms` table of the published run, if that was in this experiment."""
        if not self.earlier:
            return None
        table = self.tables.spark.read.parquet((self.earlier.location / "arms").pattern)
        return self.tables.with_own_ids(self.erased.without(table)).select(USER_ID, ARM, ENROLLED_AT).dropna()

    def table(self, users: DataFrame) -> DataFrame:
        """`user_id, arm, enrolled_at`: the last event's time in the run that first served the user."""
        now = F.timestamp_micros(F.lit(int(np.ceil(self.dataset.manifest["last_time"] * 1e6))))
        joining, earlier = users.select(USER_ID, ARM, now.alias(ENROLLED_AT)), self._enrolled()
        return earlier.unionByName(joining.join(earlier, USER_ID, "anti")) if earlier else joining

    def totals(self) -> dict[str, dict[str, Totals]]:
        """By metric and arm. Every enrolled user counts, whether or not they came back."""
        enrolled, dataset = self._enrolled(), self.dataset
        if not enrolled or dataset.manifest["last_time"] <= self.started:
            return {}
        priced = PRICES in dataset.manifest["lists"]
        users = dataset.frame(self.tables.spark).select(USER_ID, *dataset.columns, *[PRICES] * priced)
        rows = enrolled.withColumn(ENROLLED_AT, F.unix_micros(ENROLLED_AT) / 1e6).join(users, USER_ID, "left")
        weight = next((kind["weight"] for kind in dataset.manifest["kinds"] if kind["code"] == event_math.GOAL), 1.0)
        outcomes = mapped(
            rows.drop(USER_ID),
            None,
            partial(_outcomes, dataset.scale, weight),
            f"{ARM} string, conversion double, revenue double",
        )
        names = ["conversion", *["revenue"] * priced]
        sums = (F.struct(F.count("*"), F.sum(name), F.sum(F.col(name) ** 2)).alias(name) for name in names)
        found = outcomes.groupBy(ARM).agg(*sums).collect()
        return {name: {row[ARM]: Totals(*row[name]) for row in found} for name in names}


def _same(shares: dict[str, float], others: dict[str, float]) -> bool:
    return shares.keys() == others.keys() and all(abs(shares[arm] - others[arm]) < 1e-9 for arm in shares)


def _outcomes(scale: Scale, goal_weight: float, _: None, rows: pa.RecordBatch) -> Iterator[dict]:
    """Of the goal's events after enrolment, less returns."""
    events = Interactions.from_arrow(rows)
    net, later = (
        event_math.running(events, scale.rated).net,
        events.times > np.repeat(rows[ENROLLED_AT].to_numpy(), events.counts),
    )
    taken = later & (event_math.kinds_of(events) == event_math.GOAL) & scale.liked(net)
    prices = np.nan_to_num(ragged(rows[PRICES], np.float64)[1]) if PRICES in rows.schema.names else 0.0
    spent = np.where(taken, (1.0 if scale.rated else net / goal_weight) * prices, 0.0)
    yield {ARM: rows[ARM], "conversion": (events.sums(taken) > 0).astype(float), "revenue": events.sums(spent)}
