"""Matrix factorisation in Keras: the embeddings' element-wise product, Dense with ReLU, Dropout, Dense."""

from typing import TYPE_CHECKING

from pydantic import PositiveInt

from recsys_spark.core.settings_group import setting
from recsys_spark.models.network import EmbeddingNetwork
from recsys_spark.models.training import Training

if TYPE_CHECKING:
    from recsys_spark.models.neural.loop import Learner


class NeuralMf(EmbeddingNetwork):
    name = "neural_mf"
    needs = ("ratings",)
    objective = "rmse"
    cost = 62
    space = {"l2": (0.003, 0.01, 0.02, 0.05), "dropout": (0.0, 0.1, 0.3), "factors": (16, 32, 64, 128)}

    factors: int = setting(32, "Length of an embedding.", ge=1, le=1024)
    layers: tuple[PositiveInt, ...] = setting((64,), "Widths of the hidden layers.", min_length=1)
    dropout: float = setting(0.1, "Share of hidden units dropped in training.", ge=0, lt=1)
    learning_rate: float = setting(0.0003, "Adam's learning rate, for the dense layers.", gt=0)
    l2: float = setting(0.02, "L2 penalty on the user and item embeddings of each training example.", ge=0)

    def learner(self, data: Training) -> "Learner":
        from recsys_spark.models.neural.embeddings import RatingLearner

        return RatingLearner(self, data, joined="multiplied", sigmoid=False)
