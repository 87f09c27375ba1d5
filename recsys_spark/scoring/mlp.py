"""A trained network in NumPy. It scores every item where that is cheap, and a shortlist where it is not."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import linalg

from recsys_spark.core.scale import Scale
from recsys_spark.core.threads import thread_map
from recsys_spark.kernels import topn
from recsys_spark.kernels.dense import bias_relu, first_layer, matmul
from recsys_spark.kernels.topn import Ranked
from recsys_spark.scoring.scorer import Batch, Scorer, pairs_of, spread
from recsys_spark.scoring.vectors import Vectors

BLOCK = 384  # pairs per matrix product
SPARE = 3  # extra items beyond n that the BLAS pass keeps for exact rescoring
ANCHORS = 32
SKETCH_ITEMS = 100_000  # a shortlist is drawn from the allowed items that can score highest: a sketch prunes badly


@dataclass(frozen=True)
class UserSide:
    """What a fit learned of each user. It is saved as a table, and joined to the user's row for scoring."""

    user_idx: np.ndarray  # rising
    vectors: np.ndarray

    def of(self, user_idx: np.ndarray) -> np.ndarray:
        out = np.full((len(user_idx), self.vectors.shape[1]), np.nan, np.float32)
        trained = np.isin(user_idx, self.user_idx)
        out[trained] = self.vectors[np.searchsorted(self.user_idx, user_idx[trained])]
        return out


@dataclass(eq=False)
class Mlp(Vectors, kind="mlp", stored_as={"sigmoid": "squashed"}):
    """With embeddings u and v, the first layer is u @ from_user + v @ from_item + (u * v) @ from_product.

    The output also has (u * v) @ skip. `vectors` are the items' embeddings.
    """

    key: str  # names this network's user vectors in `Batch.learned`
    from_user: np.ndarray | None
    item_term: np.ndarray  # [items, first layer]: v @ from_item + bias
    from_product: np.ndarray | None
    skip: np.ndarray | None
    layers: list[np.ndarray]  # weights and biases in turn, after the first layer
    scale: Scale | None  # with a scale the output is a rating; without, a logit
    sigmoid: bool  # whether a rating's output passes through a sigmoid
    shortlist: int = 0  # 0: every item is scored
    anchors: list[np.ndarray] | None = None  # their embeddings and terms, then a layer from their scores to `sketch`
    sketch: np.ndarray | None = None
    user_side: UserSide | None = field(default=None, metadata={"stored": False})
    network: Any = field(default=None, metadata={"stored": False})  # the Keras model, on the driver only

    @property
    def per_item(self) -> tuple[str, ...]:  # type: ignore[override]
        return "vectors", "known", "item_term", *(["sketch"] if self.shortlist else [])

    @property
    def predicts_ratings(self) -> bool:  # type: ignore[override]
        return self.scale is not None

    def flops(self) -> int:
        """Floating-point operations to score one pair."""
        return 2 * sum(each.size for each in [*self.layers, self.from_product, self.item_term[0]] if each is not None)

    def _users(self, batch: Batch) -> np.ndarray:
        if self.user_side is None:
            return batch.learned[self.key]
        return batch.once(self, "users", lambda: self.user_side and self.user_side.of(batch.users.user_idx))

    def raw(
        self,
        users: np.ndarray,
        rows: np.ndarray,
        items: np.ndarray,
        side: list[np.ndarray] | None = None,
        blas: bool = False,
    ) -> np.ndarray:
        """The output before any sigmoid, for pairs. `side` stands in for the items' embeddings and terms.

        BLAS is faster, but its last bits depend on a pair's position in the block, so it only filters candidates.
        """
        times: Any = np.matmul if blas else matmul
        vectors, item_term = side or (self.vectors, self.item_term)
        user_term = np.zeros((len(users), item_term.shape[1]), np.float32)
        if self.from_user is not None:
            matmul(users, self.from_user, user_term)
        out = np.empty(len(rows), np.float32)
        hidden = [np.zeros((BLOCK, len(weights)), np.float32) for weights in self.layers[::2]]
        product = np.zeros((BLOCK, users.shape[1]), np.float32)
        for start in range(0, len(rows), BLOCK):
            row, item = rows[start : start + BLOCK], items[start : start + BLOCK]
            if self.from_product is not None or self.skip is not None:
                np.multiply(users[row], vectors[item], out=product[: len(row)])
            if self.from_product is not None:
                times(product, self.from_product, hidden[0])
            first_layer(user_term, row, item_term, item, self.from_product is not None, hidden[0])
            for at in range(1, len(hidden)):
                times(hidden[at - 1], self.layers[2 * at - 2], hidden[at])
                bias_relu(hidden[at], self.layers[2 * at - 1])
            last = np.einsum("ij,j->i", hidden[-1], self.layers[-2][:, 0]) + self.layers[-1][0]
            out[start : start + BLOCK] = (
                last if self.skip is None else last + np.einsum("ij,j->i", product, self.skip)
            )[: len(row)]
        return out

    def _finish(self, raw: np.ndarray) -> np.ndarray:
        if self.scale is None:
            return raw
        unit = 0.5 + 0.5 * np.tanh(0.5 * raw) if self.sigmoid else raw
        return np.where(np.isneginf(raw), raw, self.scale.from_unit(unit)).astype(np.float32)

    def score(self, batch: Batch, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        return self._finish(self._raw_where_known(self._users(batch), rows, items))

    def _raw_where_known(
        self, users: np.ndarray, rows: np.ndarray, items: np.ndarray, blas: bool = False
    ) -> np.ndarray:
        out, known = np.full(len(rows), np.nan, np.float32), self.known[items] & ~np.isnan(users[rows, 0])
        out[known] = self.raw(users, rows[known], items[known], None, blas)
        return out

    def _grid(
        self, users: np.ndarray, items: np.ndarray, side: list[np.ndarray] | None = None, blas: bool = False
    ) -> np.ndarray:
        """[users, items], NaN for users who were not trained on."""
        out = np.full((len(users), len(items)), np.nan, np.float32)
        trained, step = np.flatnonzero(~np.isnan(users[:, 0])), 2**18 // max(len(items), 1) + 1

        def fill(start: int) -> None:
            some = trained[start : start + step]
            rows = np.repeat(np.arange(len(some)), len(items))
            out[some] = self.raw(users[some], rows, np.tile(items, len(some)), side, blas).reshape(len(some), -1)

        thread_map(fill, range(0, len(trained) if len(items) else 0, step))
        return out

    def top(self, batch: Batch, n: int) -> Ranked:
        users = self._users(batch)
        if self.shortlist:
            assert self.anchors is not None and self.sketch is not None
            on_anchors = self._grid(users, np.arange(len(self.anchors[0]), dtype=np.int32), self.anchors[:2])
            index = self._index(batch.allowed, self.sketch, SKETCH_ITEMS)
            candidates = topn.of_vectors(
                batch, dense_layers(on_anchors, self.anchors[2:]), index, max(self.shortlist, 2 * n)
            )[0]
            raw = spread(candidates, self._raw_where_known(users, *pairs_of(candidates), blas=True))
        else:
            candidates = np.flatnonzero(self.known & batch.allowed).astype(np.int32)
            raw = self._grid(users, candidates, blas=True)
        few = topn.of_scores(batch, candidates, raw, n + SPARE)[0]
        items, best = topn.of_scores(batch, few, spread(few, self._raw_where_known(users, *pairs_of(few))), n)
        return items, self._finish(best)

    def because(self, batch: Batch, items: np.ndarray) -> np.ndarray:
        return Scorer.because(self, batch, items)

    def with_shortlist(self, size: int, sample: np.ndarray) -> "Mlp":
        """Approximate the network by a dot product, to shortlist with (a CUR decomposition).

        Some sample users are scored on every item. A few anchor items are chosen whose scores explain the rest, and
        each item is regressed on them. Any user's scores on the anchors then give an estimate of all of their scores.
        """
        items = np.flatnonzero(self.known).astype(np.int32)
        grid = self._grid(sample, items, blas=True)
        leaders = np.unique(np.argsort(-grid, axis=1)[:, :100])  # it is the top of a list that must be right
        pivots = linalg.qr(grid[:, leaders], mode="r", pivoting=True)[1]
        chosen = leaders[pivots[:ANCHORS]]
        means = grid.mean(axis=0, dtype=np.float64)
        left, sizes, right = np.linalg.svd(grid[:, chosen] - means[chosen], full_matrices=False)
        kept = sizes > 1e-4 * sizes[0]
        factors = (grid - means).T @ left[:, kept]  # a user's own factors are (scores - means) @ right.T / sizes
        # Any scaling of a column gives the same estimate. This one makes an item's norm grow with its mean score,
        # so that the top-N kernel meets good items first and stops early.
        balance = np.sqrt(factors.std(axis=0) * np.sqrt(len(sample)) + 1e-12)
        lifted, constant = means - means.min(), np.sqrt(np.ptp(means) + 1e-12)
        sketch = np.zeros((len(self.vectors), kept.sum() + 1), np.float32)
        sketch[items] = np.c_[factors / balance, lifted / constant]
        weights = np.c_[right[kept].T / sizes[kept] * balance, np.zeros(len(chosen))]
        bias = np.append(-means[chosen] @ weights[:, :-1], constant)
        anchors = [
            self.vectors[items[chosen]],
            self.item_term[items[chosen]],
            weights.astype(np.float32),
            bias.astype(np.float32),
        ]
        return replace(self, shortlist=size, anchors=anchors, sketch=sketch)


def dense_layers(x: np.ndarray, layers: list[np.ndarray]) -> np.ndarray:
    """ReLU between the layers, and none after the last."""
    for at in range(0, len(layers), 2):
        out = np.empty((len(x), len(layers[at + 1])), np.float32)
        matmul(np.maximum(x, 0) if at else x, layers[at], out)
        x = out + layers[at + 1]
    return x
