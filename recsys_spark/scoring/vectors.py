"""Scorers that are a dot product. They differ only in how a user's vector is computed from their current history."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from recsys_spark.core.interactions import Interactions
from recsys_spark.kernels import least_squares, topn
from recsys_spark.kernels.sparse_products import largest_vector_terms
from recsys_spark.kernels.topn import Ranked
from recsys_spark.scoring.scorer import Batch, Scorer
from recsys_spark.scoring.weighting import Weighting


@dataclass(frozen=True)
class Encoded:
    vectors: np.ndarray  # [users, width]; NaN for a user who cannot be served
    offsets: np.ndarray  # [users], added to every score
    history: Interactions | None = None  # with `shares`: a user's vector is the sum of share * basis[item]
    shares: np.ndarray | None = None


@dataclass(eq=False)
class Vectors(Scorer):
    vectors: np.ndarray  # float32 [items, width]
    known: np.ndarray  # bool [items]: only these are scored
    per_item: ClassVar[tuple[str, ...]] = ("vectors", "known")

    def encode(self, batch: Batch) -> Encoded:
        raise NotImplementedError

    def basis(self) -> np.ndarray:
        return self.vectors

    def similarity_vectors(self) -> np.ndarray:
        """The vectors by which items are compared."""
        return self.vectors

    def _encoded(self, batch: Batch) -> Encoded:
        return batch.once(self, "encoded", lambda: self.encode(batch))

    def _known_events(self, batch: Batch) -> Interactions:
        return batch.users.where(self.known[batch.users.items])

    def _index(self, allowed: np.ndarray, vectors: np.ndarray, limit: int | None = None) -> topn.ByNorm:
        return self.for_mask(allowed, lambda: topn.ByNorm.of(vectors, allowed & self.known, limit))

    def top(self, batch: Batch, n: int) -> Ranked:
        encoded = self._encoded(batch)
        items, scores = topn.of_vectors(batch, encoded.vectors, self._index(batch.allowed, self.vectors), n)
        return items, scores + encoded.offsets.astype(np.float32)[:, None]

    def score(self, batch: Batch, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        encoded = self._encoded(batch)
        dots = topn.pair_dots(encoded.vectors, rows, self.vectors, items) + encoded.offsets.astype(np.float32)[rows]
        return np.where(self.known[items], dots, np.float32(np.nan))

    def because(self, batch: Batch, items: np.ndarray) -> np.ndarray:
        encoded = self._encoded(batch)
        if encoded.history is None or encoded.shares is None:
            return super().because(batch, items)
        if "_basis" not in self.__dict__:
            self.__dict__["_basis"] = np.ascontiguousarray(self.basis(), np.float32)
        history = encoded.history
        return largest_vector_terms(
            history.indptr, history.items, encoded.shares, self.__dict__["_basis"], self.vectors, items
        )


def _nan_unless(vectors: np.ndarray, served: np.ndarray) -> np.ndarray:
    return np.where(served[:, None], vectors, np.nan).astype(np.float32)


@dataclass(eq=False)
class MeanOfItems(Vectors, kind="mean_of_items"):
    """A user is the weighted mean of their items' vectors."""

    weighting: Weighting

    def encode(self, batch: Batch) -> Encoded:
        history = self._known_events(batch)
        weights = self.weighting.of(history)
        totals = history.sums(weights)
        shares = (weights / np.maximum(totals, 1e-30)[history.row_indices()]).astype(np.float32)
        users = history.matrix(shares, len(self.vectors)) @ self.vectors
        return Encoded(_nan_unless(users, totals > 0), np.zeros(len(users)), history, shares)


@dataclass(eq=False)
class ImplicitFactors(Vectors, kind="implicit_factors"):
    """The user step of implicit ALS. The vectors are in their Gram matrix's eigenbasis, where it is `prior`."""

    prior: np.ndarray  # eigenvalues plus regularisation
    spread: np.ndarray
    weighting: Weighting
    confidence: float
    per_row: float = 0.0  # regularisation per event of the user, as in Spark's ALS

    def encode(self, batch: Batch) -> Encoded:
        history = self._known_events(batch)
        strength = self.weighting.of(history)
        w, b = implicit_terms(strength, self.confidence)
        users = np.zeros((len(history), self.vectors.shape[1]), np.float32)
        rows, extra = (history.indptr, history.items), self.per_row * history.sums(strength > 0)
        least_squares.solve(rows, w, b, self.vectors, self.prior, extra, users, least_squares.EXACT_STEPS, self.spread)
        # At the solution, prior * u is the sum of each event's residual times its item's vector.
        shares = b - w * topn.pair_dots(users, history.row_indices(), self.vectors, history.items)
        explained = history if not self.per_row else None
        return Encoded(_nan_unless(users, history.sums(strength > 0) > 0), np.zeros(len(users)), explained, shares)

    def basis(self) -> np.ndarray:
        return self.vectors / self.prior


def implicit_terms(strength: np.ndarray, confidence: float) -> tuple[np.ndarray, np.ndarray]:
    """Hu, Koren and Volinsky's c - 1 and c * p. An event of strength below 1 counts as that fraction of one.

    A negative strength is a dislike: it adds confidence that the preference is 0.
    """
    w = np.float32(confidence) * np.abs(strength)
    return w, (w + np.minimum(strength, np.float32(1))) * (strength > 0)


@dataclass(eq=False)
class RatingVectors(Vectors):
    """rating = mean + deviation * (user bias + item bias + factors . factors). An item's bias is its last column."""

    mean: float
    deviation: float
    predicts_ratings: ClassVar[bool] = True

    def fold_in(self, history: Interactions, targets: np.ndarray) -> np.ndarray:
        """[users, width]: factors and then the bias, from standardised ratings less the items' biases."""
        raise NotImplementedError

    @cached_property
    def _with_ones(self) -> np.ndarray:
        return with_constant(self.vectors)

    def similarity_vectors(self) -> np.ndarray:
        return self.vectors[:, :-1]

    def encode(self, batch: Batch) -> Encoded:
        history = self._known_events(batch)
        targets = ((history.values - self.mean) / self.deviation - self.vectors[history.items, -1]).astype(np.float32)
        users = self.fold_in(history, targets)
        shares = targets - topn.pair_dots(users, history.row_indices(), self._with_ones, history.items)
        vectors = _nan_unless(with_constant(users) * self.deviation, history.counts > 0)
        offsets = self.mean + self.deviation * users[:, -1]
        return Encoded(vectors, offsets, history if isinstance(self, BiasedFactors) else None, shares)

    def basis(self) -> np.ndarray:
        return np.c_[self.vectors[:, :-1], np.zeros(len(self.vectors))]


def with_constant(vectors: np.ndarray, value: float = 1.0) -> np.ndarray:
    """A copy with a constant in the bias column, so that a dot product picks up the other side's bias."""
    out = vectors.copy()
    out[:, -1] = value
    return out


@dataclass(eq=False)
class BiasedFactors(RatingVectors, kind="biased_factors"):
    regularization: float  # times (number of ratings) ** power
    power: float
    spread: np.ndarray
    bias_scale: float  # a bias is penalised less by this factor squared; 0 means no user bias

    @cached_property
    def _regressors(self) -> np.ndarray:
        return with_constant(self.vectors, self.bias_scale)

    def fold_in(self, history: Interactions, targets: np.ndarray) -> np.ndarray:
        x = self._regressors
        start = np.zeros((len(history), x.shape[1]), np.float32)
        rows, steps = (history.indptr, history.items), 2 * least_squares.EXACT_STEPS
        return biased_step(
            rows, targets, x, self.regularization, self.power, self.bias_scale, start, steps, self.spread
        )


def biased_step(
    rows: tuple[np.ndarray, np.ndarray], targets: np.ndarray, x: np.ndarray, regularization: float, power: float,
    bias_scale: float, out: np.ndarray, steps: int, spread: np.ndarray,
) -> np.ndarray:  # fmt: skip
    """One side of biased matrix factorisation, given the other as `x`, whose last column is `bias_scale`."""
    out[:, -1] /= bias_scale or 1
    extra = regularization * np.maximum(np.diff(rows[0]), 1) ** power
    ones = np.ones(len(targets), np.float32)
    least_squares.solve(rows, ones, targets, x, np.zeros(x.shape[1]), extra, out, steps, spread)
    out[:, -1] *= bias_scale
    return out


@dataclass(eq=False)
class PosteriorFactors(RatingVectors, kind="posterior_factors"):
    """A user's posterior mean, under a prior whose mean depends on which items they rated."""

    variances: np.ndarray  # [items, width]: the posterior variance of each item's factors
    implicit: np.ndarray  # [items, width]
    centre: np.ndarray
    prior: np.ndarray
    noise_precision: float
    per_item: ClassVar[tuple[str, ...]] = (*Vectors.per_item, "variances", "implicit")

    def fold_in(self, history: Interactions, targets: np.ndarray) -> np.ndarray:
        x = self._with_ones
        rated = history.matrix(np.ones(len(targets), np.float32), len(x))
        centres = self.centre + rated @ self.implicit / np.sqrt(np.maximum(history.counts, 1))[:, None]
        prior = self.prior + self.noise_precision * (rated @ self.variances)
        rows, no_noise = (history.indptr, history.items), np.zeros(centres.shape)
        return least_squares.draw(rows, targets, x, self.noise_precision, prior, centres * self.prior / prior, no_noise)


@dataclass(eq=False)
class NonNegativeFactors(Vectors, kind="non_negative_factors"):
    """rating = low + span * (factors . factors), with no negative factor."""

    low: float
    span: float
    centre: np.ndarray
    regularization: float
    predicts_ratings: ClassVar[bool] = True

    def encode(self, batch: Batch) -> Encoded:
        history = self._known_events(batch)
        users = np.tile(self.centre, (len(history), 1))
        rows, targets = (history.indptr, history.items), (history.values - self.low) / self.span
        extra = np.full(len(history), self.regularization)
        least_squares.solve_non_negative(rows, targets, self.vectors, self.centre, extra, users, 50)
        return Encoded(_nan_unless(users * self.span, history.counts > 0), np.full(len(users), self.low))
