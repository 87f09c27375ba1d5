"""The training loop of every Keras model: streamed Parquet input, many steps per `tf.function` call, early stopping.

Embeddings are updated only in the rows that a batch touches, by Adagrad. Dense layers are updated by Adam.
"""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np

from recsys_spark.core import terminal
from recsys_spark.core.errors import InputError
from recsys_spark.core.interactions import positions_among
from recsys_spark.core.schema import ITEM_IDX, RATING, SLICE, USER_IDX
from recsys_spark.models.network import Network
from recsys_spark.models.neural import stream
from recsys_spark.models.neural.backend import keras, tf
from recsys_spark.models.training import Training
from recsys_spark.scoring.scorer import Scorer

Examples = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]  # user side, item side, target, weight


class Learner:
    """A network in training. `head` maps user and item inputs to an output; with `tables`, they are embedded first."""

    head: keras.Model
    tables: tuple[Any, ...] = ()  # Embedding layers
    centres: Any = (0.0, 0.0)  # for each table, the vector that the L2 penalty pulls its rows towards
    unit = 1.0  # rating points per unit of output
    examples_per_event = 1

    def __init__(self, model: Network, data: Training) -> None:
        self.settings: Any = model
        self.data = data
        self.random = data.random()
        self.curve: list[dict[str, float]] = []
        self.trained = data.rows.counts > 0
        self.position = positions_among(data.rows.user_idx[self.trained], data.rows.user_idx.max(initial=0) + 1)

    def examples(self, users: np.ndarray, items: np.ndarray, ratings: np.ndarray, learning: bool) -> Examples:
        raise NotImplementedError

    def losses(self, targets: Any, outputs: Any) -> Any:
        return tf.square(targets - outputs)

    def scorer(self) -> Scorer:
        raise NotImplementedError

    def seed(self) -> int:
        return int(self.random.integers(2**31 - 1))

    def dense(self, width: int, name: str, activation: str | None = None, **options: Any) -> Any:
        options.setdefault("kernel_initializer", keras.initializers.GlorotUniform(self.seed()))
        return keras.layers.Dense(width, activation, name=name, **options)

    def hidden(self, x: Any, widths: tuple[int, ...], prefix: str) -> Any:
        for at, width in enumerate(widths):
            x = self.dense(width, f"{prefix}_{at}", "relu")(x)
            if self.settings.dropout:
                x = keras.layers.Dropout(self.settings.dropout, seed=self.seed())(x)
        return x

    def _chunks(self, slices: tuple[int, ...], epoch: int, learning: bool, advance: Any) -> Iterator[Examples]:
        """Examples, one Parquet row group at a time. Those that do not fill a batch carry over to the next group."""
        wanted, waiting = np.isin(np.arange(128), slices), None
        bots, capped = self.data.bots[self.trained], self.data.rows.take(np.flatnonzero(self.data.bots & self.trained))
        among_bots = np.cumsum(bots) - 1
        with closing(stream.row_groups(self.data.cluster.shuffled_files, self.data.seed * 1000 + epoch)) as groups:
            for group in groups:
                users = self.position[group[USER_IDX]]
                keep = wanted[group[SLICE]] & (users >= 0) & self.scorable(group[ITEM_IDX])
                if bots.any():  # only the events of a bot's capped row
                    of_bot = np.flatnonzero(keep & bots[users])
                    keep[of_bot] = ~np.isnan(capped.values_of(among_bots[users[of_bot]], group[ITEM_IDX][of_bot]))
                chunk: Any = self.examples(users[keep], group[ITEM_IDX][keep], group[RATING][keep], learning)
                if waiting is not None:
                    chunk = [np.concatenate(pair) for pair in zip(waiting, chunk, strict=True)]
                whole = len(chunk[2]) - len(chunk[2]) % self.batch_size
                waiting = [column[whole:] for column in chunk]
                if whole:
                    yield tuple(column[:whole] for column in chunk)
                advance(int(keep.sum()))
        if waiting is not None and len(waiting[2]):
            yield tuple(waiting)

    def scorable(self, items: np.ndarray) -> np.ndarray:
        return self.data.known[items]

    @property
    def batch_size(self) -> int:
        return self.settings.batch_size * self.examples_per_event

    def _totals(self, targets: Any, outputs: Any, weights: Any) -> Any:
        parts = self.losses(targets, outputs), tf.abs(targets - outputs), 1.0
        return tf.stack([tf.reduce_sum(weights * part) for part in parts])

    def _compile(self) -> tuple[Any, Any]:
        """Two functions over a chunk of examples: one trains on it, and the other only measures the loss."""
        settings = self.settings
        dense = [variable.value for variable in self.head.trainable_variables]
        moments = [[tf.Variable(tf.zeros_like(each)) for _ in range(2)] for each in dense]
        tables = [layer.embeddings.value for layer in self.tables]
        squares = [tf.Variable(tf.fill(table.shape, 0.1)) for table in tables]
        steps = tf.Variable(0.0)

        def learn(left: Any, right: Any, targets: Any, weights: Any) -> Any:
            touched = [tf.unique(side) for side in (left, right)] if tables else []
            sides = [tf.gather(table, side) for table, side in zip(tables, (left, right), strict=False)] or [
                left,
                right,
            ]
            with tf.GradientTape() as tape:
                tape.watch(sides[: len(tables)])
                outputs = self.head(sides, training=True)[:, 0]
                loss = tf.reduce_sum(weights * self.losses(targets, outputs))
            dense_gradients, side_gradients = tape.gradient(loss, [dense, sides[: len(tables)]])
            step = steps.assign_add(1.0)
            rate = settings.learning_rate * tf.sqrt(1 - 0.999**step) / (1 - 0.9**step)
            for variable, (first, second), gradient in zip(dense, moments, dense_gradients, strict=True):
                tf.raw_ops.ResourceApplyAdam(
                    var=variable.handle, m=first.handle, v=second.handle, beta1_power=0.0, beta2_power=0.0, lr=rate,
                    beta1=0.9, beta2=0.999, epsilon=1e-7, grad=gradient,
                )  # fmt: skip
            for table, square, centre, side, gradient, (rows, where) in zip(
                tables, squares, self.centres, sides, side_gradients, touched, strict=False
            ):
                gradient = tf.math.unsorted_segment_sum(gradient + settings.l2 * (side - centre), where, tf.size(rows))
                tf.raw_ops.ResourceSparseApplyAdagrad(
                    var=table.handle, accum=square.handle, lr=settings.embedding_rate, grad=gradient, indices=rows
                )
            return self._totals(targets, outputs, weights)

        def measure(left: Any, right: Any, targets: Any, weights: Any) -> Any:
            sides = [tf.gather(table, side) for table, side in zip(tables, (left, right), strict=False)] or [
                left,
                right,
            ]
            return self._totals(targets, self.head(sides, training=False)[:, 0], weights)

        sides = [tf.TensorSpec([None], tf.int32) if tables else tf.TensorSpec(each.shape) for each in self.head.inputs]

        def over_batches(step: Any, size: int) -> Any:
            def run(*columns: Any) -> Any:
                def body(at: Any, totals: Any) -> Any:
                    return at + size, totals + step(*(column[at : at + size] for column in columns))

                rows = tf.size(columns[2])
                return tf.while_loop(lambda at, _: at < rows, body, (0, tf.zeros(3)), parallel_iterations=1)[1]

            return tf.function(run, [*sides, tf.TensorSpec([None]), tf.TensorSpec([None])], autograph=False)

        return over_batches(learn, self.batch_size), over_batches(measure, 4096)

    def _pass(self, run: Any, slices: tuple[int, ...], epoch: int, learning: bool) -> tuple[float, float]:
        """The mean loss, and the mean absolute error in rating points."""
        totals = np.zeros(3)
        label, n_events = f"{self.settings.name} epoch {epoch}", len(self.data.rows.items)
        with (
            terminal.bar(label, n_events, "events") if learning else terminal.no_bar() as advance,
            closing(self._chunks(slices, epoch, learning, advance)) as chunks,  # type: ignore[type-var]
        ):
            for chunk in chunks:
                totals += run(*chunk).numpy()
        if not np.isfinite(totals).all():
            raise InputError(f"{self.settings.name} diverged; lower its learning_rate or embedding_rate")
        return (totals[0] / totals[2], self.unit * totals[1] / totals[2]) if totals[2] else (np.nan, np.nan)

    def train(self, validation: tuple[int, ...]) -> int:
        """Train, keep the weights of the epoch with the lowest validation loss (or the last), and return its number."""
        learn, measure = self._compile()
        variables = [*self.head.weights, *(layer.embeddings for layer in self.tables)]
        best_epoch, best_loss, best_weights = 0, np.inf, []
        for epoch in range(1, self.settings.epochs + 1):
            found = dict(zip(("loss", "mae"), self._pass(learn, self.data.slices, epoch, True), strict=True))
            if validation:
                found["validation_loss"], found["validation_mae"] = self._pass(measure, validation, 0, False)
            found = {name: float(value) for name, value in found.items() if not np.isnan(value)}
            self.curve.append(found)
            figures = ", ".join(f"{name.replace('_', ' ')} {value:.4f}" for name, value in found.items())
            terminal.log.info("%s epoch %d: %s", self.settings.name, epoch, figures)
            if "validation_loss" not in found:
                best_epoch = epoch
            elif found["validation_loss"] < best_loss:
                best_epoch, best_loss = epoch, found["validation_loss"]
                best_weights = [each.numpy() for each in variables]
            elif epoch - best_epoch >= self.settings.patience:
                break
        for variable, value in zip(variables, best_weights, strict=False):
            variable.assign(value)
        return best_epoch
