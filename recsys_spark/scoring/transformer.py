"""The Transformer of `sasrec` in NumPy. A user's vector is its state after their latest event."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from scipy import special

from recsys_spark.core.scale import Scale
from recsys_spark.features.items import unit_rows
from recsys_spark.features.sequences import bias_by_place, latest
from recsys_spark.scoring.scorer import Batch
from recsys_spark.scoring.vectors import Encoded, Vectors

EPSILON = 1e-5


@dataclass(eq=False)
class Transformer(Vectors, kind="transformer"):
    embeddings: np.ndarray  # float32 [items, width]: the inputs
    layers: dict[str, list[np.ndarray]]  # the weights of each of the network's layers
    blocks: int
    bias: np.ndarray  # see `attention_bias`
    scale: Scale
    network: Any = field(default=None, metadata={"stored": False})
    per_item: ClassVar[tuple[str, ...]] = (*Vectors.per_item, "embeddings")

    def _dense(self, x: np.ndarray, name: str) -> np.ndarray:
        """A product for each user, so that no result depends on the batch."""
        return x @ self.layers[name][0] + self.layers[name][1]

    def _normalised(self, x: np.ndarray, name: str) -> np.ndarray:
        centred, (scale, offset) = x - x.mean(axis=2, keepdims=True), self.layers[name]
        return centred / np.sqrt(np.square(centred).mean(axis=2, keepdims=True) + np.float32(EPSILON)) * scale + offset

    def states(self, items: np.ndarray) -> np.ndarray:
        """[users, width], from [users, length] items that end with the latest."""
        (n_users, length), heads, width = items.shape, len(self.bias), self.embeddings.shape[1]
        bias, padding = bias_by_place(self.bias, length), np.float32(-1e4) * (items < 0)[:, None, None, :]

        def by_head(x: np.ndarray, name: str) -> np.ndarray:
            return self._dense(x, name).reshape(n_users, x.shape[1], heads, width // heads).swapaxes(1, 2)

        x = self._normalised(self.embeddings[items], "input")
        for at in range(self.blocks):
            y, wanted = self._normalised(x, f"attention_{at}"), slice(-1 if at == self.blocks - 1 else 0, None)
            logits = by_head(y[:, wanted], f"queries_{at}") @ by_head(y, f"keys_{at}").swapaxes(2, 3)
            shares = special.softmax(logits * np.float32((heads / width) ** 0.5) + bias[:, wanted] + padding, axis=3)
            x = x[:, wanted]
            x = x + self._dense((shares @ by_head(y, f"values_{at}")).swapaxes(1, 2).reshape(x.shape), f"mixed_{at}")
            x = x + self._dense(self._dense(self._normalised(x, f"feed_{at}"), f"wide_{at}").clip(0), f"narrow_{at}")
        return self._normalised(x, "output")[:, 0]

    def encode(self, batch: Batch) -> Encoded:
        history = self._known_events(batch)
        history = history.where(self.scale.rated | (history.values > 0))
        vectors = unit_rows(self.states(latest(history, self.bias.shape[1] - 1)))
        vectors[history.counts == 0] = np.nan
        return Encoded(vectors, np.zeros(len(vectors)))
