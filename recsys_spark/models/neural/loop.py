"""The training loop of every Keras model: streamed Parquet input, many steps per `tf.function` call, early stopping."""

from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from recsys_spark.core import terminal
from recsys_spark.core.errors import InputError
from recsys_spark.models.network import Network
from recsys_spark.models.neural import stream
from recsys_spark.models.neural.backend import keras, tf
from recsys_spark.models.training import Training
from recsys_spark.scoring.scorer import Scorer


class Adam:
    """For a network's dense layers. Keras's own optimiser takes several times as long over small steps."""

    def __init__(self, network: keras.Model, learning_rate: float) -> None:
        self.variables, self.learning_rate = [each.value for each in network.trainable_variables], learning_rate
        self.moments = [[tf.Variable(tf.zeros_like(each)) for _ in range(2)] for each in self.variables]
        self.steps = tf.Variable(0.0)

    def step(self, gradients: list) -> None:
        step = self.steps.assign_add(1.0)
        rate = self.learning_rate * tf.sqrt(1 - 0.999**step) / (1 - 0.9**step)
        for variable, (first, second), gradient in zip(self.variables, self.moments, gradients, strict=True):
            tf.raw_ops.ResourceApplyAdam(
                var=variable.handle, m=first.handle, v=second.handle, beta1_power=0.0, beta2_power=0.0, lr=rate,
                beta1=0.9, beta2=0.999, epsilon=1e-7, grad=gradient,
            )  # fmt: skip


def over_batches(step: Any, size: int, signature: list) -> Any:
    """A compiled function that calls `step` on each batch of a chunk's columns, and adds up its three totals."""

    def run(*columns: Any) -> Any:
        def body(at: Any, totals: Any) -> Any:
            return at + size, totals + step(*(column[at : at + size] for column in columns))

        rows = tf.shape(columns[0])[0]
        return tf.while_loop(lambda at, _: at < rows, body, (0, tf.zeros(3)), parallel_iterations=1)[1]

    return tf.function(run, signature, autograph=False)


class Learner:
    """A network in training."""

    head: keras.Model
    tables: tuple[Any, ...] = ()  # Embedding layers
    unit = 1.0  # rating points per unit of output
    averaging = 0.0  # the weights that are judged and kept are a moving average over epochs, with this decay

    def __init__(self, model: Network, data: Training) -> None:
        self.settings: Any = model
        self.data = data
        self.random = data.random()
        self.curve: list[dict[str, float]] = []

    def _chunks(self, slices: tuple[int, ...], epoch: int, learning: bool, advance: Any) -> Iterator[tuple]:
        """An epoch's examples from these slices, as columns. `advance` is told the number of events in each chunk."""
        raise NotImplementedError

    def _compile(self) -> tuple[Any, Any]:
        """Two functions over a chunk: one trains on it, and the other, if there is one, only measures.

        Each returns the sums of the losses, of the absolute errors, and of the examples' weights.
        """
        raise NotImplementedError

    def scorer(self) -> Scorer:
        raise NotImplementedError

    def seed(self) -> int:
        return int(self.random.integers(2**31 - 1))

    def dense(self, width: int, name: str, activation: str | None = None, **options: Any) -> Any:
        options.setdefault("kernel_initializer", keras.initializers.GlorotUniform(self.seed()))
        return keras.layers.Dense(width, activation, name=name, **options)

    def row_groups(self, files: list[Path], epoch: int) -> stream.RowGroups:
        return stream.row_groups(files, self.data.seed * 1000 + epoch)

    def _pass(self, run: Any, slices: tuple[int, ...], epoch: int, learning: bool) -> tuple[float, float]:
        """The mean loss, and the mean absolute error in rating points."""
        totals = np.zeros(3)
        label, n_events = f"{self.settings.name} epoch {epoch}", self.data.n_pairs
        with (
            terminal.bar(label, n_events, "events") if learning else terminal.no_bar() as advance,
            closing(self._chunks(slices, epoch, learning, advance)) as chunks,  # type: ignore[type-var]
        ):
            for chunk in chunks:
                totals += run(*chunk).numpy()
        if not np.isfinite(totals).all():
            raise InputError(f"{self.settings.name} diverged; lower its learning rates")
        return (totals[0] / totals[2], self.unit * totals[1] / totals[2]) if totals[2] else (np.nan, np.nan)

    def train(self, validation: tuple[int, ...], ndcg_of: Callable[[Scorer], float] | None = None) -> int:
        """Train, keep the weights of the best epoch (or the last), and return its number.

        The best has the lowest loss on the `validation` slices or, with `ndcg_of`, the best lists.
        """
        learn, measure = self._compile()
        variables = [*self.head.weights, *(layer.embeddings for layer in self.tables)]

        def assign(values: list[np.ndarray]) -> None:
            for variable, value in zip(variables, values, strict=False):
                variable.assign(value)

        best_epoch, best_loss, best_weights, average = 0, np.inf, list[np.ndarray](), list[np.ndarray]()
        for epoch in range(1, self.settings.epochs + 1):
            found = dict(zip(("loss", "mae"), self._pass(learn, self.data.slices, epoch, True), strict=True))
            latest = [each.numpy() for each in variables] if self.averaging else []
            keep = min(self.averaging, (epoch - 1) / (epoch + 3))
            average = [keep * old + (1 - keep) * new for old, new in zip(average or latest, latest, strict=True)]
            assign(average)
            if ndcg_of:
                found["validation_ndcg"] = ndcg_of(self.scorer())
            elif validation:
                found["validation_loss"], found["validation_mae"] = self._pass(measure, validation, 0, False)
            found = {name: float(value) for name, value in found.items() if not np.isnan(value)}
            self.curve.append(found)
            figures = ", ".join(f"{name.replace('_', ' ')} {value:.4f}" for name, value in found.items())
            terminal.log.info("%s epoch %d: %s", self.settings.name, epoch, figures)
            loss = found.get("validation_loss", -found.get("validation_ndcg", np.nan))
            if np.isnan(loss):
                best_epoch, best_weights = epoch, average
            elif loss < best_loss:
                best_epoch, best_loss = epoch, loss
                best_weights = [each.numpy() for each in variables]
            elif epoch - best_epoch >= self.settings.patience:
                break
            assign(latest)
        assign(best_weights)
        return best_epoch
