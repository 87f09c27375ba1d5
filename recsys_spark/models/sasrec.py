"""SASRec (Kang and McAuley, 2018): a causal Transformer over a user's events predicts each next item.

The loss is a softmax over cosines. On a large catalogue it runs over the items of the batch and a random sample, with
the logQ correction (Yi et al., 2019). An item's embedding is its own vector plus those of its terms in the catalogue.
Attention leans to nearer events by a fixed bias, in place of position embeddings.
"""

from typing import TYPE_CHECKING, Self

from pydantic import model_validator

from recsys_spark.core.settings_group import setting
from recsys_spark.models.network import Network
from recsys_spark.models.training import Training

if TYPE_CHECKING:
    from recsys_spark.models.neural.loop import Learner


class Sasrec(Network):
    name = "sasrec"
    needs = ("timestamps",)
    cost = 70
    only_if_named = True
    stops_by_lists = True  # its loss turns up long before its lists stop improving
    space = {
        "dropout": (0.1, 0.3, 0.5),
        "blocks": (1, 2),
        "temperature": (0.05, 0.07, 0.1, 0.15),
        "factors": (32, 64, 128),
    }

    factors: int = setting(64, "Length of an embedding.", ge=2, le=1024)
    blocks: int = setting(1, "Number of Transformer blocks.", ge=1, le=8)
    heads: int = setting(2, "Number of attention heads.", ge=1, le=16)
    length: int = setting(32, "How many of a user's latest events are read.", ge=2, le=512)
    temperature: float = setting(0.07, "The softmax is over cosines divided by this.", gt=0)
    negatives: int = setting(256, "Items drawn at random for each step's softmax, beside those of the batch.", ge=1)
    dropout: float = setting(0.3, "Share of hidden units dropped in training.", ge=0, lt=1)
    learning_rate: float = setting(0.002, "Adam's learning rate, for the dense layers.", gt=0)
    embedding_rate: float = setting(0.05, "Adagrad's learning rate, for the embeddings.", gt=0)
    patience: int = setting(3, "Stop after this many epochs without a gain on validation.", ge=1)
    batch_size: int | None = setting(None, "Events per training step. Unset: 1024, fewer on small data.", ge=1)

    @model_validator(mode="after")
    def _heads_divide_factors(self) -> Self:
        if self.factors % self.heads:
            raise ValueError("sasrec.factors must be a multiple of sasrec.heads")
        return self

    def _with_size_defaults(self, data: Training) -> Self:
        batch = self.batch_size or max(128, min(1024, data.n_pairs // 40))
        return super()._with_size_defaults(data).with_params(batch_size=batch)

    def learner(self, data: Training) -> "Learner":
        from recsys_spark.models.neural.sequences import SequenceLearner

        return SequenceLearner(self, data)
