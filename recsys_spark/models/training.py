"""What a fit is given: some slices of a dataset. No row outside them can be reached from here."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from recsys_spark.data.dataset import Dataset
from recsys_spark.data.histories import Histories
from recsys_spark.data.holdout import hold_out
from recsys_spark.data.items import Items
from recsys_spark.scoring.scorer import Scorer

if TYPE_CHECKING:
    from recsys_spark.models.base import Model
    from recsys_spark.models.cluster import Cluster


@dataclass(eq=False)
class Corpus:
    """The users who are trained on, with all of their rows, and the fits made so far."""

    dataset: Dataset
    users: Histories
    seed: int
    min_ratings: int = 1
    cluster: "Cluster | None" = None
    fits: dict[Hashable, Any] = field(default_factory=dict)
    _recent: tuple[tuple[int, ...], dict[Hashable, Any]] = ((), {})

    def of(self, slices: tuple[int, ...]) -> "Training":
        return Training(self, slices)

    def held_for(self, slices: tuple[int, ...]) -> dict[Hashable, Any]:
        """Large intermediate results. Only those of one set of slices are held at a time."""
        if self._recent[0] != slices:
            self._recent = slices, {}
        return self._recent[1]


class Training:
    def __init__(self, corpus: Corpus, slices: tuple[int, ...]) -> None:
        self._corpus, self.slices = corpus, slices
        self.scale, self.split, self.seed = corpus.dataset.scale, corpus.dataset.split, corpus.seed
        self.n_items = corpus.dataset.counts["items"]

    @cached_property
    def items(self) -> Items:
        return self._corpus.dataset.items(self.slices)

    @property
    def rows(self) -> Histories:
        """The training matrix. A user with too few rows in these slices has none here."""

        def active() -> Histories:
            rows = self._corpus.users.in_slices(self.slices)
            enough = rows.counts >= self._corpus.min_ratings
            return rows.where(np.repeat(enough, rows.counts)) if enough.any() else rows

        return self.shared("rows", active)

    @property
    def known(self) -> np.ndarray:
        """bool [items]: has a row in the training matrix."""
        return self.shared("known", lambda: np.bincount(self.rows.items, minlength=self.n_items) > 0)

    @property
    def cluster(self) -> "Cluster":
        assert self._corpus.cluster is not None
        return self._corpus.cluster

    def random(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    def shared(self, key: Hashable, compute: Callable[[], Any]) -> Any:
        """A result that the next fits on the same slices may want too."""
        held = self._corpus.held_for(self.slices)
        if key not in held:
            held[key] = compute()
        return held[key]

    def scratch(self, key: Hashable, compute: Callable[[], Any]) -> Any:
        """The same, for a result so large that only the latest is held."""
        held = self._corpus.held_for(self.slices)
        if held.get("scratch", (None,))[0] != key:
            held.pop("scratch", None)
            held["scratch"] = key, compute()
        return held["scratch"][1]

    def peel(self) -> tuple["Training", Histories, Histories]:
        """The same data without its newest slice; and users' histories and target events, as validation has them."""
        earlier, later_visits = self.slices[1:], self._corpus.dataset.later_visits
        return Training(self._corpus, earlier), *hold_out(self._corpus.users, earlier, self.slices[:1], later_visits)

    def kept(self, key: Hashable, compute: Callable[[], Any]) -> Any:
        """A small result, held for the whole run."""
        if (key, self.slices) not in self._corpus.fits:
            self._corpus.fits[key, self.slices] = compute()
        return self._corpus.fits[key, self.slices]

    def fitted(self, model: "Model") -> Scorer:
        """`model.fit`, done once however many models ask for it."""
        return self.kept(repr(model), lambda: model.fit(self))

    def remember(self, model: "Model", scorer: Scorer) -> None:
        self.kept(repr(model), lambda: scorer)

    def forget(self, *models: "Model") -> None:
        for model in models:
            self._corpus.fits.pop((repr(model), self.slices), None)

    def standardised(self) -> tuple[np.ndarray, float, float]:
        """The ratings with mean 0 and deviation 1, so that a penalty means the same on any scale; and both."""
        values = self.rows.values
        mean, deviation = float(values.mean(dtype=np.float64)), float(values.std(dtype=np.float64)) or 1.0
        return ((values - mean) / deviation).astype(np.float32), mean, deviation
