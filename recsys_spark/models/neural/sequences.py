"""The Transformer of `sasrec`, and its translation to NumPy.

Windows of different users are laid end to end in rows of one length, with attention masked between them, so that no
work is spent on padding.
"""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np
from scipy import sparse

from recsys_spark.features.items import unit_rows
from recsys_spark.features.sequences import attention_bias, bias_by_place
from recsys_spark.features.terms import Vocabulary
from recsys_spark.kernels.sparse_products import pruned_product
from recsys_spark.models.neural.backend import keras, tf
from recsys_spark.models.neural.loop import Adam, Learner, over_batches
from recsys_spark.models.spark_events import WINDOW
from recsys_spark.models.training import Training
from recsys_spark.scoring.scorer import Scorer
from recsys_spark.scoring.transformer import EPSILON, Transformer

TERMS = 8  # of each item: its strongest


class SequenceLearner(Learner):
    unit = np.nan
    averaging = 0.7

    def __init__(self, model: Any, data: Training) -> None:
        super().__init__(model, data)
        self.width, self.bias = 2 * model.length, attention_bias(model.length, model.heads)
        self.rows_per_step = max(model.batch_size // self.width, 1)
        vectors = Vocabulary.of(data.items.content).vectors(data.items.content)
        self.terms = (
            pruned_product(sparse.identity(data.n_items), vectors, TERMS)
            if vectors.nnz
            else sparse.csr_matrix((data.n_items, 1))
        )
        self.tables = tuple(
            keras.layers.Embedding(count, model.factors, keras.initializers.RandomNormal(0, 0.05, self.seed()))
            for count in self.terms.shape
        )
        for table in self.tables:
            table.build()
        self.head = self._network()

    def _network(self) -> keras.Model:
        """From [rows, positions, factors] embeddings and an attention bias, to a state at each position."""
        model, ops = self.settings, keras.ops
        inputs = keras.Input((None, model.factors)), keras.Input((model.heads, None, None))

        def normalised(x: Any, name: str) -> Any:
            return keras.layers.LayerNormalization(epsilon=EPSILON, name=name)(x)

        def dropped(x: Any) -> Any:
            return keras.layers.Dropout(model.dropout, seed=self.seed())(x)

        def by_head(x: Any, name: str) -> Any:
            size = model.factors // model.heads
            return ops.transpose(
                keras.layers.Reshape((-1, model.heads, size))(self.dense(model.factors, name)(x)), (0, 2, 1, 3)
            )

        x = dropped(normalised(inputs[0], "input"))
        for at in range(model.blocks):
            y = normalised(x, f"attention_{at}")
            queries, keys, values = (by_head(y, f"{name}_{at}") for name in ("queries", "keys", "values"))
            logits = ops.matmul(queries, ops.swapaxes(keys, 2, 3)) * (model.heads / model.factors) ** 0.5 + inputs[1]
            y = keras.layers.Reshape((-1, model.factors))(
                ops.transpose(ops.matmul(ops.softmax(logits), values), (0, 2, 1, 3))
            )
            x = x + dropped(self.dense(model.factors, f"mixed_{at}")(y))
            y = self.dense(2 * model.factors, f"wide_{at}", "relu")(normalised(x, f"feed_{at}"))
            x = x + dropped(self.dense(model.factors, f"narrow_{at}")(y))
        return keras.Model(inputs, normalised(x, "output"), name=model.name)

    def _chunks(self, slices: tuple[int, ...], epoch: int, learning: bool, advance: Any) -> Iterator[tuple]:
        """[rows, width] inputs, targets (-1 for none) and window numbers; and a random draw of items for each row."""
        data, known = self.data, np.flatnonzero(self.data.known).astype(np.int32)
        files = data.cluster.sequence_files(slices, data.cap, self.settings.length)
        if not files:
            return
        with closing(self.row_groups(files, epoch)) as groups:
            for group in groups:
                marked = np.frombuffer(b"".join(group[WINDOW]), np.int32)
                items = np.maximum(marked, -1 - marked)
                window = np.repeat(np.arange(len(group[WINDOW])), [len(each) // 4 for each in group[WINDOW]])
                inner = np.flatnonzero((window[1:] == window[:-1]) & data.known[items[:-1]])
                targets = np.where(data.known[items], marked.clip(-1), -1)[inner + 1]
                columns = [
                    np.pad(each, (0, -len(inner) % self.width), constant_values=blank)
                    .reshape(-1, self.width)
                    .astype(np.int32)
                    for each, blank in ((items[inner], known[0]), (targets, -1), (window[inner], -1))
                ]
                yield (
                    *columns,
                    self.random.choice(known, (len(columns[0]), -(-self.settings.negatives // self.rows_per_step))),
                )
                advance(len(inner))

    def _compile(self) -> tuple[Any, Any]:
        settings, adam = self.settings, Adam(self.head, self.settings.learning_rate)
        tables = [layer.embeddings.value for layer in self.tables]
        squares = [tf.Variable(tf.fill(table.shape, 0.01)) for table in tables]
        terms, strengths = (
            np.zeros((self.data.n_items, TERMS), np.int32),
            np.zeros((self.data.n_items, TERMS), np.float32),
        )
        filled = np.arange(TERMS) < np.diff(self.terms.indptr)[:, None]
        terms[filled], strengths[filled] = self.terms.indices, self.terms.data
        counts = self.data.counts
        terms, strengths, shares = map(tf.constant, (terms, strengths, (counts / counts.sum()).astype(np.float32)))
        bias = tf.constant(bias_by_place(self.bias, self.width))

        def step(inputs: Any, targets: Any, window: Any, drawn: Any) -> Any:
            size, counted = tf.size(inputs), tf.cast(tf.reshape(targets, [-1]) >= 0, tf.float32)
            asked = [tf.reshape(each, [-1]) for each in (inputs, tf.where(targets >= 0, targets, inputs), drawn)]
            items, where = tf.unique(tf.concat(asked, 0))
            own_terms, term_at = tf.unique(tf.reshape(tf.gather(terms, items), [-1]))
            # The chance that an item is among this step's candidates, which the logQ correction takes out.
            expected = tf.cast(size, tf.float32) * tf.gather(shares, items) + tf.cast(
                tf.size(drawn), tf.float32
            ) / float(self.data.known.sum())
            apart = -1e4 * tf.cast(window[:, None, :, None] != window[:, None, None, :], tf.float32)
            rows = [tf.gather(tables[0], items), tf.gather(tables[1], own_terms)]
            with tf.GradientTape() as tape:
                tape.watch(rows)
                parts = tf.gather(rows[1], tf.reshape(term_at, [-1, TERMS])) * tf.gather(strengths, items)[:, :, None]
                embedded = rows[0] + tf.reduce_sum(parts, 1)
                states = self.head(
                    [tf.gather(embedded, tf.reshape(where[:size], [-1, self.width])), bias + apart], training=True
                )
                states = tf.math.l2_normalize(tf.reshape(states, [-1, settings.factors]), 1) / settings.temperature
                # One more column carries the correction through the product, which saves a pass over the logits.
                left = tf.pad(states, [[0, 0], [0, 1]], constant_values=1.0)
                right = tf.concat(
                    [tf.math.l2_normalize(embedded, 1), -tf.math.log(-tf.math.expm1(-expected))[:, None]], 1
                )
                logits = tf.matmul(left, right, transpose_b=True)
                loss = tf.reduce_sum(
                    counted * tf.nn.sparse_softmax_cross_entropy_with_logits(where[size : 2 * size], logits)
                )
            dense_gradients, row_gradients = tape.gradient(loss, [adam.variables, rows])
            adam.step(dense_gradients)
            for table, square, gradient, touched in zip(
                tables, squares, row_gradients, (items, own_terms), strict=True
            ):
                tf.raw_ops.ResourceSparseApplyAdagrad(
                    var=table.handle, accum=square.handle, lr=settings.embedding_rate,
                    grad=tf.convert_to_tensor(gradient), indices=touched,
                )  # fmt: skip
            return tf.stack([loss, 0.0, tf.reduce_sum(counted)])

        columns = [*[tf.TensorSpec([None, self.width], tf.int32)] * 3, tf.TensorSpec([None, None], tf.int32)]
        return over_batches(step, self.rows_per_step, columns), None

    def scorer(self) -> Scorer:
        own, of_terms = (table.embeddings.numpy() for table in self.tables)
        embeddings, model = (own + self.terms @ of_terms).astype(np.float32), self.settings
        layers = {layer.name: layer.get_weights() for layer in self.head.layers if layer.weights}
        vectors = unit_rows(embeddings) / np.float32(model.temperature)
        return Transformer(
            vectors, self.data.known, embeddings, layers, model.blocks, self.bias, self.data.scale, self.head
        )
