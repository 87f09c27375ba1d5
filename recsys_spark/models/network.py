"""The settings that the Keras models share, and how their number of epochs is chosen."""

from typing import TYPE_CHECKING, ClassVar, Self

from pydantic import PositiveInt

from recsys_spark.core.settings_group import setting
from recsys_spark.models.base import Model, TuningContext
from recsys_spark.models.training import Training
from recsys_spark.scoring.scorer import Scorer

if TYPE_CHECKING:
    from recsys_spark.models.neural.loop import Learner


class Network(Model):
    in_one_task = False
    stops_by_lists: ClassVar[bool] = False  # by validation NDCG@10, and not by the loss

    dropout: float = setting(0.0, "Share of hidden units dropped in training.", ge=0, lt=1)
    epochs: int | None = setting(None, "Maximum number of epochs. Unset: 30, fewer on large data.", ge=1)
    patience: int = setting(2, "Stop after this many epochs without a gain on validation.", ge=1)
    batch_size: int | None = setting(
        None, "Events per training step. Unset: 256 on small data, up to 4096 on large.", ge=1
    )
    learning_rate: float = setting(0.001, "Adam's learning rate, for the dense layers.", gt=0)

    def learner(self, data: Training) -> "Learner":
        """Build the network. Import TensorFlow inside this method, so that runs without a network never load it."""
        raise NotImplementedError

    def _with_size_defaults(self, data: Training) -> Self:
        n_events = max(data.n_pairs, 1)
        batch = self.batch_size or min(4096, 256 << max(0, (n_events // 100_000).bit_length() - 1))
        return self.with_params(batch_size=batch, epochs=self.epochs or max(2, min(30, 100_000_000 // n_events)))

    def tune(self, context: TuningContext) -> Self:
        """Train until validation stops improving. A refit then runs for the best number of epochs."""
        model = self._with_size_defaults(context.data)
        learner = model.learner(context.data)
        epochs = learner.train(context.validation_slices, context.ndcg if self.stops_by_lists else None)
        model = model.with_params(epochs=epochs)
        context.data.remember(model, learner.scorer())
        context.curves[self.name] = learner.curve
        return model

    def fit(self, data: Training) -> Scorer:
        learner = self._with_size_defaults(data).learner(data)
        learner.train(())
        return learner.scorer()


class EmbeddingNetwork(Network):
    layers: tuple[PositiveInt, ...] = setting((128, 64, 32, 16), "Widths of the hidden layers.", min_length=1)
    factors: int = setting(64, "Length of an embedding.", ge=1, le=1024)
    l2: float = setting(0.0, "L2 penalty on the user and item embeddings of each training example.", ge=0)
    embedding_rate: float = setting(0.05, "Adagrad's learning rate, for the embeddings.", gt=0)
    shortlist: int | None = setting(
        None,
        "Candidates per user that the network reranks; 0 for all items. Unset: all where that is cheap, else 200.",
        ge=0,
    )

    def floats_per_item(self, n_items: int) -> int:
        return self.factors + self.layers[0] + 64
