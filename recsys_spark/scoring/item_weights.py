"""Item-to-item weights: a user's score for an item is the weighted sum over their history."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from recsys_spark.jit import kernel
from recsys_spark.scoring import topn
from recsys_spark.scoring.scorer import Batch, Ranked, Scorer
from recsys_spark.scoring.weighting import Weighting
from recsys_spark.threads import thread_map


def _places_of(head: np.ndarray, n_items: int) -> np.ndarray:
    """For each item, one more than its position in `head`; 0 outside it."""
    place = np.zeros(n_items, np.int32)
    place[head] = np.arange(1, len(head) + 1)
    return place


def _items_at(place: np.ndarray, size: int) -> np.ndarray:
    """The inverse of `_places_of`, with -1 for an item that has since left the catalogue."""
    head = np.full(size, -1, np.int32)
    head[place[place > 0] - 1] = np.flatnonzero(place)
    return head


@dataclass(eq=False)
class ItemWeights(Scorer):
    """Covers the `head` of the catalogue. Each head item keeps its strongest weights, to as many others."""

    place: np.ndarray  # int32 [items]: one more than the item's position in the head; 0 outside it
    targets: np.ndarray  # uint16 [head, kept]: positions in the head, rising
    weights: np.ndarray  # float32 [head, kept]
    weighting: Weighting
    per_item: ClassVar[tuple[str, ...]] = ("place",)

    @classmethod
    def strongest(cls, dense: np.ndarray, head: np.ndarray, n_items: int, kept: int, weighting: Weighting) -> Self:
        """From [head, head] weights, the item of the history by row."""
        kept = min(kept, len(head))
        targets = np.empty((len(head), kept), np.uint16)

        def choose(start: int) -> None:
            _keep_largest(dense[start : start + 256], targets[start : start + 256])

        thread_map(choose, range(0, len(head), 256))
        return cls(
            _places_of(head, n_items), targets, np.take_along_axis(dense, targets, axis=1).astype(np.float32), weighting
        )

    def _history(self, batch: Batch) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        users = batch.users
        return users.indptr, self.place[users.items] - 1, batch.once(self, "weights", lambda: self.weighting.of(users))

    def _sums(self, batch: Batch) -> np.ndarray:
        """[users, head]"""
        return batch.once(self, "sums", lambda: _accumulate(*self._history(batch), self.targets, self.weights))

    def top(self, batch: Batch, n: int) -> Ranked:
        return topn.above_zero(topn.of_scores(batch, _items_at(self.place, len(self.targets)), self._sums(batch), n))

    def score(self, batch: Batch, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        out, inside = np.full(len(rows), np.nan, np.float32), self.place[items] > 0
        out[inside] = self._sums(batch)[rows[inside], self.place[items[inside]] - 1]
        return out

    def because(self, batch: Batch, items: np.ndarray) -> np.ndarray:
        wanted = np.where(items >= 0, self.place[items] - 1, -1)
        rows = _largest_terms(*self._history(batch), self.targets, self.weights, wanted)
        return np.append(batch.users.items, np.int32(-1))[rows]


@kernel()
def _keep_largest(dense: np.ndarray, targets: np.ndarray) -> None:
    """The columns of each row's largest magnitudes. A float's bits sort as it does, so two histograms find the cut."""
    kept = targets.shape[1]
    counts = np.empty(4096, np.int32)
    for row in range(len(dense)):
        bits = np.abs(dense[row]).view(np.uint32)
        cut, room = 0, kept
        for shift in (19, 7):
            counts[:] = 0
            for each in bits:
                if each >> (shift + 12) == cut:
                    counts[(each >> shift) & 4095] += 1
            level = 4095
            while counts[level] < room:
                room -= counts[level]
                level -= 1
            cut = (cut << 12) | level
        filled = 0
        for column in range(len(bits)):
            level = bits[column] >> 7
            if level > cut or (level == cut and room > 0):
                room -= level == cut
                targets[row, filled] = column
                filled += 1


@kernel()
def _accumulate(
    indptr: np.ndarray, sources: np.ndarray, strength: np.ndarray, targets: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    out = np.zeros((len(indptr) - 1, len(targets)), np.float32)
    for user in range(len(out)):
        sums = out[user]
        for at in range(indptr[user], indptr[user + 1]):
            if sources[at] >= 0 and strength[at] > 1e-4:
                to, by, share = targets[sources[at]], weights[sources[at]], strength[at]
                for k in range(len(to)):
                    sums[to[k]] += share * by[k]
    return out


@kernel()
def _largest_terms(
    indptr: np.ndarray, sources: np.ndarray, strength: np.ndarray, targets: np.ndarray, weights: np.ndarray,
    wanted: np.ndarray,
) -> np.ndarray:  # fmt: skip
    out = np.full(wanted.shape, -1, np.int64)
    best, asked = np.zeros(wanted.shape, np.float32), np.full(len(targets), -1, np.int32)
    for user in range(len(wanted)):
        if wanted[user].max() < 0:
            continue
        for place, target in enumerate(wanted[user]):
            if target >= 0:
                asked[target] = place
        for at in range(indptr[user], indptr[user + 1]):
            if sources[at] >= 0 and strength[at] > 1e-4:
                to, by = targets[sources[at]], weights[sources[at]]
                for k in range(len(to)):
                    place = asked[to[k]]
                    if place >= 0 and strength[at] * by[k] > best[user, place]:
                        best[user, place], out[user, place] = strength[at] * by[k], at
        for target in wanted[user]:
            asked[target] = -1
    return out
