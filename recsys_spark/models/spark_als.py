"""Spark MLlib's ALS, as a baseline."""

import numpy as np

from recsys_spark.core.schema import ITEM_IDX, RATING, USER_IDX
from recsys_spark.core.settings_group import setting
from recsys_spark.models.als import eigenbasis
from recsys_spark.models.base import Model
from recsys_spark.models.factors import spread
from recsys_spark.models.training import Training
from recsys_spark.scoring.scorer import Scorer
from recsys_spark.scoring.vectors import BiasedFactors, ImplicitFactors
from recsys_spark.scoring.weighting import Weighting


class SparkAls(Model):
    name = "spark_als"
    cost = 45
    in_one_task = False
    space = {"regularization": (0.01, 0.03, 0.1, 0.3, 1.0), "confidence": (1.0, 5.0, 20.0), "factors": (16, 32, 64)}

    implicit: bool = setting(
        True, "Fit implicit feedback. If false, fit the rating values, where the data has ratings."
    )
    factors: int = setting(32, "Number of latent factors (rank).", ge=1, le=1024)
    sweeps: int = setting(10, "Passes over users and items (maxIter).", ge=1)
    regularization: float = setting(0.15, "L2 penalty, times the user's or item's number of events (regParam).", gt=0)
    confidence: float = setting(5.0, "Extra weight of an observed pair (alpha).", ge=0)

    def fit(self, data: Training) -> Scorer:
        from pyspark.ml.recommendation import ALS
        from pyspark.sql import functions as F

        implicit, context = self.implicit or not data.scale.rated, data.cluster.spark.sparkContext
        mean, deviation = data.moments
        if implicit:
            target = F.lit(1.0) if data.scale.rated else F.signum(RATING) * F.log2(1 + F.abs(RATING))
        else:
            target = (F.col(RATING) - mean) / deviation
        blocks = max(context.defaultParallelism, int(data.items.count.sum()) // 2_000_000)
        als = ALS(
            rank=self.factors, maxIter=self.sweeps, regParam=self.regularization, implicitPrefs=implicit,
            alpha=self.confidence, userCol=USER_IDX, itemCol=ITEM_IDX, ratingCol=RATING, seed=data.seed,
            numUserBlocks=blocks, numItemBlocks=blocks, checkpointInterval=5,
        )  # fmt: skip
        rows = data.cluster.rows(data.slices, data.cap).select(USER_IDX, ITEM_IDX, target.alias(RATING))
        before = context.getCheckpointDir()
        if before is None:  # without checkpoints, many sweeps overflow the JVM's stack
            context.setCheckpointDir((data.cluster.scratch / "checkpoints").uri)
        try:
            factors = als.fit(rows.repartition(blocks, USER_IDX).sortWithinPartitions(USER_IDX, ITEM_IDX))
            table = factors.itemFactors.toPandas()
        finally:
            if before is None:
                context.setCheckpointDir(None)  # type: ignore[arg-type]
        vectors = np.zeros((data.n_items, self.factors + (not implicit)), np.float32)
        vectors[table["id"], : self.factors] = np.stack(table["features"])
        known = np.isin(np.arange(data.n_items), table["id"])
        if not implicit:
            squares = spread(vectors, data.counts)
            return BiasedFactors(vectors, known, mean, deviation, self.regularization, 1.0, squares, 0.0)
        prior, squares = eigenbasis(vectors), spread(vectors, data.counts)
        weighting = Weighting(data.scale)
        return ImplicitFactors(vectors, known, prior, squares, weighting, self.confidence, self.regularization)
