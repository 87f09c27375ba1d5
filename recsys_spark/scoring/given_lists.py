"""Lists that were made elsewhere, as a scorer, so that they obey the same rules as a model's."""

from dataclasses import dataclass

import numpy as np

from recsys_spark.kernels import topn
from recsys_spark.kernels.topn import Ranked
from recsys_spark.scoring.scorer import Batch, Scorer


@dataclass(eq=False)
class GivenLists(Scorer, kind="given_lists"):
    """The score is 1 / rank."""

    def top(self, batch: Batch, n: int) -> Ranked:
        indptr, items = batch.given or (np.zeros(len(batch) + 1, np.int64), np.empty(0, np.int32))
        ranks = 1 + np.arange(len(items)) - np.repeat(indptr[:-1], np.diff(indptr))
        return topn.of_ragged(batch, indptr, items, (1 / ranks).astype(np.float32), n)
