"""Neural collaborative filtering of ratings (He et al., 2017): concatenated embeddings, a ReLU MLP, a sigmoid, MSE."""

from typing import TYPE_CHECKING

from recsys_spark.core.settings_group import setting
from recsys_spark.models.network import EmbeddingNetwork
from recsys_spark.models.training import Training

if TYPE_CHECKING:
    from recsys_spark.models.neural.loop import Learner


class Ncf(EmbeddingNetwork):
    name = "ncf"
    needs = ("ratings",)
    objective = "rmse"
    cost = 60
    space = {"l2": (0.0, 0.001, 0.003, 0.01, 0.03), "dropout": (0.0, 0.1, 0.3), "factors": (16, 32, 64, 128)}

    l2: float = setting(0.003, "L2 penalty on the user and item embeddings of each training example.", ge=0)

    def learner(self, data: Training) -> "Learner":
        from recsys_spark.models.neural.embeddings import RatingLearner

        return RatingLearner(self, data, joined="concatenated", sigmoid=True)
