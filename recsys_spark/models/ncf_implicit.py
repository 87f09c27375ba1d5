"""NCF on clicks (NeuMF in He et al., 2017): an MLP on the concatenated embeddings, beside their weighted product.

The loss is cross-entropy against negatives drawn anew each epoch from the items that the user has not seen.
"""

from typing import TYPE_CHECKING, Literal

from pydantic import PositiveInt

from recsys_spark.core.settings_group import setting
from recsys_spark.models.network import EmbeddingNetwork
from recsys_spark.models.training import Training

if TYPE_CHECKING:
    from recsys_spark.models.neural.loop import Learner


class NcfImplicit(EmbeddingNetwork):
    name = "ncf_implicit"
    cost = 64
    space = {"l2": (0.0, 0.001, 0.003, 0.01), "negatives": (2, 4, 8), "positives": ("any", "liked")}

    factors: int = setting(32, "Length of an embedding.", ge=1, le=1024)
    layers: tuple[PositiveInt, ...] = setting((64, 32, 16), "Widths of the hidden layers.", min_length=1)
    l2: float = setting(0.001, "L2 penalty on the user and item embeddings of each training example.", ge=0)
    embedding_rate: float = setting(0.1, "Adagrad's learning rate, for the embeddings.", gt=0)
    negatives: int = setting(4, "Unseen items drawn for each positive.", ge=1, le=100)
    positives: Literal["any", "liked"] = setting("any", "Which ratings are positives.")

    def learner(self, data: Training) -> "Learner":
        from recsys_spark.models.neural.embeddings import ClickLearner

        return ClickLearner(self, data)
