"""A user's items in order of time, for training a Transformer and for scoring with it."""

import numpy as np

from recsys_spark.core.interactions import Interactions


def in_order(pairs: Interactions) -> np.ndarray:
    """The positions of each user's entries, the earliest first. Equal times go by item."""
    return np.lexsort((pairs.times, pairs.row_indices()))


def latest(pairs: Interactions, length: int) -> np.ndarray:
    """[users, length] items that end with the latest, after any -1s."""
    rows, out = pairs.row_indices(), np.full((len(pairs), length), -1, np.int32)
    columns = length - (pairs.indptr[rows + 1] - np.arange(len(rows)))
    out[rows[columns >= 0], columns[columns >= 0]] = pairs.items[in_order(pairs)][columns >= 0]
    return out


def windows(items: np.ndarray, length: int) -> list[np.ndarray]:
    """Runs of up to `length` inputs and one more item, in which each item but the first is predicted once."""
    return [items[max(end - length - 1, 0) : end] for end in range(len(items), 1, -length)]


def bias_by_place(bias: np.ndarray, width: int) -> np.ndarray:
    """`attention_bias` as [heads, width, width], for each place of a row and each that it looks at."""
    back, length = np.arange(width)[:, None] - np.arange(width), bias.shape[1] - 1
    return bias[:, np.where(back < 0, length, back.clip(max=length))]


def attention_bias(length: int, heads: int) -> np.ndarray:
    """[heads, length + 1], by how many places back an event is. Each head reaches further than the one before."""
    slopes = 2.0 ** -np.arange(heads)[:, None]
    return np.where(np.arange(length + 1) < length, -slopes * np.log1p(np.arange(length + 1)), -1e4).astype(np.float32)
