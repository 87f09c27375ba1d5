"""The networks on user and item embeddings, and their translation to NumPy."""

from typing import Any

import numpy as np

from recsys_spark.core.interactions import offsets, positions_in
from recsys_spark.kernels.negatives import unseen
from recsys_spark.models.network import EmbeddingNetwork
from recsys_spark.models.neural.backend import keras, tf
from recsys_spark.models.neural.pairs import Examples, PairLearner
from recsys_spark.models.training import Training
from recsys_spark.scoring.mlp import Mlp, UserSide
from recsys_spark.scoring.scorer import Scorer

EXACT_FLOPS = 2e11  # score every item, with no shortlist, if doing so for all users costs at most this
SHORTLIST = 200
SKETCH_USERS = 96


class _EmbeddingLearner(PairLearner):
    def __init__(self, model: EmbeddingNetwork, data: Training, joined: str, sigmoid: bool, start: float) -> None:
        """`joined` is concatenated, multiplied or both. `start` is the output before any training."""
        super().__init__(model, data)
        self.joined, self.sigmoid = joined, sigmoid
        self.tables = tuple(
            keras.layers.Embedding(
                count, model.factors, keras.initializers.RandomNormal(0, 0.01, self.seed()), name=name
            )
            for name, count in (("users", len(self.trained)), ("items", data.n_items))
        )
        sides = [keras.Input((model.factors,)) for _ in range(2)]
        product = keras.layers.Multiply()(sides)
        x = self.hidden(
            product if joined == "multiplied" else keras.layers.Concatenate()(sides), model.layers, "hidden"
        )
        x = self.dense(1, "output", bias_initializer=keras.initializers.Constant(start))(x)
        if joined == "both":
            x = keras.layers.Add()([x, self.dense(1, "skip", use_bias=False, kernel_initializer="ones")(product)])
        self.head = keras.Model(sides, keras.layers.Activation("sigmoid")(x) if sigmoid else x)
        indices = [keras.Input((), dtype="int32", name=name) for name in ("user", "item")]
        embedded = [table(index) for table, index in zip(self.tables, indices, strict=True)]
        self.network = keras.Model(indices, self.head(embedded), name=model.name)

    def _numpy(self, rated: bool) -> Mlp:
        model, data = self.settings, self.data
        users, items = (table.embeddings.numpy() for table in self.tables)
        names = [*(f"hidden_{at}" for at in range(len(model.layers))), "output"]
        first, bias, *layers = (array for name in names for array in self.head.get_layer(name).get_weights())
        multiplied = self.joined == "multiplied"
        scorer = Mlp(
            vectors=items,
            known=data.known,
            key=model.name,
            from_user=None if multiplied else first[: model.factors].copy(),
            item_term=np.tile(bias, (len(items), 1)) if multiplied else items @ first[model.factors :] + bias,
            from_product=first if multiplied else None,
            skip=self.head.get_layer("skip").get_weights()[0][:, 0].copy() if self.joined == "both" else None,
            layers=layers,
            scale=data.scale if rated else None,
            sigmoid=self.sigmoid,
            user_side=UserSide(self.trained, users),
            network=self.network,
        )
        cheap = scorer.flops() * len(users) * float(data.known.sum()) <= EXACT_FLOPS
        size = model.shortlist if model.shortlist is not None else 0 if cheap else SHORTLIST
        return (
            scorer.with_shortlist(size, users[data.random().permutation(len(users))[:SKETCH_USERS]]) if size else scorer
        )


class RatingLearner(_EmbeddingLearner):
    def __init__(self, model: EmbeddingNetwork, data: Training, joined: str, sigmoid: bool) -> None:
        mean = float(np.clip(data.scale.to_unit(data.items.mean), 0.01, 0.99))
        super().__init__(model, data, joined, sigmoid, np.log(mean / (1 - mean)) if sigmoid else mean)
        self.unit = data.scale.span
        if joined == "multiplied":
            self._start_as_biased_factors(mean)

    def _start_as_biased_factors(self, mean: float) -> None:
        """Initialise as mean + dot product, since with random weights the product's gradient is too weak to learn from.

        Each side has one coordinate near 1, which makes the other side's same coordinate a bias.
        """
        self.centres = np.eye(2, self.settings.factors, dtype=np.float32)
        for table, centre in zip(self.tables, self.centres, strict=True):
            table.embeddings.assign_add(np.broadcast_to(centre, table.embeddings.shape))
        for at, layer in enumerate(layer for layer in self.head.layers if layer.weights):
            kernel, bias = layer.get_weights()
            layer.set_weights([(1 + kernel) / (len(kernel) if at else 1), np.full_like(bias, 0 if at else mean)])

    def examples(self, users: np.ndarray, items: np.ndarray, ratings: np.ndarray, learning: bool) -> Examples:
        return users, items, self.data.scale.to_unit(ratings), np.ones_like(ratings)

    def scorer(self) -> Scorer:
        return self._numpy(rated=True)


class ClickLearner(_EmbeddingLearner):
    unit = np.nan  # an absolute error of logits means nothing

    def __init__(self, model: Any, data: Training) -> None:
        super().__init__(model, data, "both", sigmoid=False, start=-np.log(model.negatives))
        self.examples_per_event = 1 + model.negatives
        self.candidates = np.flatnonzero(data.known).astype(np.int32)
        # A user who is not on the driver may draw an item that they have seen, which is rare in a large catalogue.
        counts = np.append(data.rows.counts, 0)[positions_in(data.rows.user_idx, self.trained)]
        self.seen = offsets(counts), np.searchsorted(self.candidates, data.rows.items)

    def losses(self, targets: Any, outputs: Any) -> Any:
        return tf.nn.sigmoid_cross_entropy_with_logits(targets, outputs)

    def examples(self, users: np.ndarray, items: np.ndarray, ratings: np.ndarray, learning: bool) -> Examples:
        if self.settings.positives == "liked" or not self.data.scale.rated:
            users, items = (side[self.data.scale.liked(ratings)] for side in (users, items))
        random = self.random if learning else np.random.default_rng(len(users))  # validation is the same each epoch
        drawn = unseen(*self.seen, users, len(self.candidates), random.random((len(users), self.settings.negatives)))
        all_items = np.c_[items, self.candidates[drawn]].ravel()
        weights = np.c_[np.ones(len(users)), drawn >= 0].ravel().astype(np.float32)
        targets = (np.arange(len(all_items)) % self.examples_per_event == 0).astype(np.float32)
        return np.repeat(users, self.examples_per_event), all_items, targets, weights

    def scorer(self) -> Scorer:
        return self._numpy(rated=False)
