"""Networks that learn from (user, item) pairs. Embeddings are updated by Adagrad, in the rows that a batch touches."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np

from recsys_spark.core.interactions import positions_among, positions_in
from recsys_spark.core.schema import ITEM_IDX, RATING, SLICE, USER_IDX
from recsys_spark.models.network import Network
from recsys_spark.models.neural.backend import keras, tf
from recsys_spark.models.neural.loop import Adam, Learner, over_batches
from recsys_spark.models.training import Training

Examples = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]  # user side, item side, target, weight


class PairLearner(Learner):
    """`head` maps user and item inputs to an output; with `tables`, they are embedded first."""

    centres: Any = (0.0, 0.0)  # for each table, the vector that the L2 penalty pulls its rows towards
    examples_per_event = 1

    def __init__(self, model: Network, data: Training) -> None:
        super().__init__(model, data)
        self.trained = np.sort(np.concatenate(data.matrix.each(lambda rows: rows.user_idx[rows.counts > 0])))
        self.position = positions_among(self.trained, data.n_users)

    def examples(self, users: np.ndarray, items: np.ndarray, ratings: np.ndarray, learning: bool) -> Examples:
        raise NotImplementedError

    def losses(self, targets: Any, outputs: Any) -> Any:
        return tf.square(targets - outputs)

    def hidden(self, x: Any, widths: tuple[int, ...], prefix: str) -> Any:
        for at, width in enumerate(widths):
            x = self.dense(width, f"{prefix}_{at}", "relu")(x)
            if self.settings.dropout:
                x = keras.layers.Dropout(self.settings.dropout, seed=self.seed())(x)
        return x

    def _chunks(self, slices: tuple[int, ...], epoch: int, learning: bool, advance: Any) -> Iterator[Examples]:
        """Examples, one Parquet row group at a time. Those that do not fill a batch carry over to the next group."""
        wanted, waiting = np.isin(np.arange(128), slices), None
        bots = self.data.bots
        with closing(self.row_groups(self.data.cluster.shuffled_files, epoch)) as groups:
            for group in groups:
                users = self.position[group[USER_IDX]]
                keep = wanted[group[SLICE]] & (users >= 0) & self.scorable(group[ITEM_IDX])
                if len(bots):  # only the events of a bot's capped row
                    bot = positions_in(bots.user_idx, group[USER_IDX])
                    keep[bot >= 0] &= bots.find(bot[bot >= 0], group[ITEM_IDX][bot >= 0]) >= 0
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
        settings, adam = self.settings, Adam(self.head, self.settings.learning_rate)
        tables = [layer.embeddings.value for layer in self.tables]
        squares = [tf.Variable(tf.fill(table.shape, 0.1)) for table in tables]

        def embedded(*sides: Any) -> list:
            return [tf.gather(table, side) for table, side in zip(tables, sides, strict=False)] or list(sides)

        def learn(left: Any, right: Any, targets: Any, weights: Any) -> Any:
            touched, sides = [tf.unique(side) for side in (left, right)] if tables else [], embedded(left, right)
            with tf.GradientTape() as tape:
                tape.watch(sides[: len(tables)])
                outputs = self.head(sides, training=True)[:, 0]
                loss = tf.reduce_sum(weights * self.losses(targets, outputs))
            dense_gradients, side_gradients = tape.gradient(loss, [adam.variables, sides[: len(tables)]])
            adam.step(dense_gradients)
            for table, square, centre, side, gradient, (rows, where) in zip(
                tables, squares, self.centres, sides, side_gradients, touched, strict=False
            ):
                gradient = tf.math.unsorted_segment_sum(gradient + settings.l2 * (side - centre), where, tf.size(rows))
                tf.raw_ops.ResourceSparseApplyAdagrad(
                    var=table.handle, accum=square.handle, lr=settings.embedding_rate, grad=gradient, indices=rows
                )
            return self._totals(targets, outputs, weights)

        def measure(left: Any, right: Any, targets: Any, weights: Any) -> Any:
            return self._totals(targets, self.head(embedded(left, right), training=False)[:, 0], weights)

        sides = [tf.TensorSpec([None], tf.int32) if tables else tf.TensorSpec(each.shape) for each in self.head.inputs]
        columns = [*sides, tf.TensorSpec([None]), tf.TensorSpec([None])]
        return over_batches(learn, self.batch_size, columns), over_batches(measure, 4096, columns)
