"""Judging lists on the events that their users have had since: the published lists, or those of `recsys compare`."""

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.core import events, schema
from recsys_spark.core.ids import positions
from recsys_spark.core.interactions import Interactions
from recsys_spark.core.schema import GIVEN, ITEM_ID, MODEL, USER_ID
from recsys_spark.dataset.rule_tables import RuleTables, by_user
from recsys_spark.evaluation import metrics
from recsys_spark.evaluation.metrics import MAIN_CUT, Result
from recsys_spark.storage.output import Folder


class Backtest:
    """A seeded sample of the users in `among` who have an event after `since`, and what they took then."""

    def __init__(self, tables: RuleTables, since: float, among: DataFrame, repeatable: np.ndarray, size: int) -> None:
        self.tables, dataset = tables, tables.dataset
        returned = dataset.frame(tables.spark).where(F.array_max(schema.TIMES) > since)
        sample = returned.join(tables.with_own_ids(among.select(USER_ID)), USER_ID, "semi")
        sample = sample.orderBy(schema.DRAW, USER_ID).limit(size).select(USER_ID, *dataset.columns)
        folder = tables.scratch / "backtest"
        sample.write.parquet(folder.uri)
        self.users = tables.spark.read.schema(sample.schema).parquet(folder.pattern).select(USER_ID)
        table = folder.read_table()
        self.ids, users = table[USER_ID], Interactions.from_arrow(table)
        self.history = events.as_pairs(users.where(users.times <= since), dataset.scale.rated)
        picked = events.targets(users.where(users.times > since), dataset.scale.rated)
        barred = events.barred(self.history, repeatable)
        self.barred, self.picked = (
            Interactions.of(*barred),
            picked.where(dataset.scale.liked(picked.values) & ~events.among(picked, barred)),
        )

    def items_of(self, lists: DataFrame) -> np.ndarray:
        """From `user_id, item_id, rank`, [users, 10] indices: -1 in an empty slot, and -2 for an unknown item."""
        own = self.tables.with_own_ids(lists).join(F.broadcast(self.users), USER_ID, "semi")
        found, items = by_user(own, ITEM_ID, MAIN_CUT).collect(), np.full((len(self.ids), MAIN_CUT), -1)
        if found:
            ids = self.tables.dataset.catalogue[ITEM_ID]
            listed = pa.array([row[GIVEN] for row in found], pa.list_(ids.type))
            row, at = np.nonzero(np.arange(MAIN_CUT) < listed.value_lengths().to_numpy()[:, None])
            users, indices = (
                positions(pa.array([each[USER_ID] for each in found], self.ids.type), self.ids),
                positions(listed.flatten(), ids),
            )
            items[users[row], at] = np.where(indices < 0, -2, indices)
        return items

    def _among(self, pairs: Interactions, items: np.ndarray) -> np.ndarray:
        return pairs.find(np.repeat(np.arange(len(items)), MAIN_CUT), items.ravel()).reshape(items.shape) >= 0

    def result(self, items: np.ndarray) -> Result:
        return Result(metrics.ranking(self._among(self.picked, items), self.picked.counts))

    def barred_share(self, items: np.ndarray) -> float:
        """The share of the listed items that can be no hit, as the user has them and repeats are barred."""
        return self._among(self.barred, items).sum() / max((items != -1).sum(), 1)


def live_metrics(tables: RuleTables, published: Folder | None, repeatable: np.ndarray, max_users: int) -> list[dict]:
    """Rows for the `metrics` table, under the split `live`, of the published champion; none if nobody has come back."""
    since = published and published.manifest["data"]["last_time"]
    if not published or not since or (tables.dataset.manifest["last_time"] or 0) <= since:
        return []
    champion = published.manifest["champion"]
    lists = tables.spark.read.parquet((published.location / "model_recommendations").pattern)
    lists = lists.where(F.col(MODEL) == champion)
    backtest = Backtest(tables, since, lists, repeatable, max_users)
    return backtest.result(backtest.items_of(lists)).rows(champion, "live")
