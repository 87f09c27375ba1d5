"""Items as TF-IDF vectors over everything in the catalogue. A term is a hash, so it means the same in any catalogue.

docs/models.md says which terms each kind of column gives.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from recsys_spark.core import schema
from recsys_spark.core.errors import InputError
from recsys_spark.core.interactions import positions_in
from recsys_spark.core.items import ItemContent
from recsys_spark.core.stored import Stored
from recsys_spark.features.items import unit_rows
from recsys_spark.kernels.sparse_products import pruned_product

MAX_WORDS = 100  # of a text
MAX_TERMS = 500_000
TERMS_PER_ITEM = 40  # its strongest
BLOCK = 20_000  # items whose text is split at a time
EMBEDDING_WIDTH = 64  # a longer embedding is reduced to its principal components
_NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
_NUMBERS = rf"^[\[({{]?\s*({_NUMBER}[\s,;|]+){{7,}}{_NUMBER}\s*[\])}}]?$"

Terms = tuple[np.ndarray, np.ndarray, np.ndarray | float]  # each one's item, hash and weight


def _hashes(values: pa.Array, kind: str) -> np.ndarray:
    distinct = values.dictionary_encode()
    own = pd.util.hash_array(distinct.dictionary.to_numpy(zero_copy_only=False), categorize=False)
    return own[distinct.indices.to_numpy()] ^ pd.util.hash_array(np.array([kind], object))


def _entries(lists: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """The entries that are not blank, and the item of each."""
    items, values = pc.list_parent_indices(lists), pc.utf8_trim_whitespace(lists.flatten().cast(pa.string()))
    filled = pc.not_equal(values, "")
    return items.filter(filled).to_numpy(), values.filter(filled)


def _words(text: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Chinese and Japanese have no spaces, so each of their characters is a word."""
    spaced = pc.replace_substring_regex(pc.utf8_lower(text), r"([\p{Han}\p{Hiragana}\p{Katakana}])", r" \1 ")
    return _entries(pc.list_slice(pc.split_pattern_regex(spaced, r"[^\pL\pM\pN]+"), 0, MAX_WORDS))


def _diluted(items: np.ndarray) -> np.ndarray:
    """So that a long text weighs no more in all than eight terms."""
    return 1 / np.sqrt(np.maximum(np.bincount(items)[items] / 8, 1))


def _of_title(title: pa.Array) -> Iterator[Terms]:
    items, words = _words(pc.replace_substring_regex(title, r"\(\d{4}\)\s*$", ""))
    hashes, weights = _hashes(words, "word"), _diluted(items)
    yield items, hashes, weights
    yield items, _hashes(pc.utf8_slice_codeunits(words, 0, 4), "stem"), 0.5 * weights
    for gap, weight in ((1, 0.8), (2, 0.5)):
        first = np.flatnonzero(items[gap:] == items[:-gap])
        yield items[first], hashes[first] + hashes[first + gap], weight * weights[first]


def _of_column(column: pa.Array, name: str) -> Iterator[Terms]:
    if pa.types.is_list(column.type) and _is_plain(column.type.value_type):
        items, values = _entries(column)
        yield items, _hashes(pc.utf8_lower(values), name), _diluted(items)
    elif _is_plain(column.type):
        text = pc.utf8_trim_whitespace(column.cast(pa.string()))
        numbers = pd.to_numeric(text.to_pandas(), errors="coerce").to_numpy(float)
        items = np.flatnonzero(np.isfinite(numbers))
        scaled = numbers[items] / 8 if name == schema.YEAR else 1.5 * np.arcsinh(10 * numbers[items])
        for kind, values in (("value", numbers[items]), ("range", scaled // 1), ("shifted", (scaled + 0.5) // 1)):
            yield items, _hashes(pa.array(values), f"{name} {kind}"), 0.4 if kind == "value" else 0.7
        text = pc.if_else(pa.array(np.isfinite(numbers)), None, pc.utf8_lower(text))
        short = pc.less(pc.count_substring_regex(text, r"\s+"), 3).fill_null(False)
        values = pc.and_(short, pc.not_equal(text, "")).fill_null(False)
        yield np.flatnonzero(values.to_numpy(zero_copy_only=False)), _hashes(text.filter(values), name), 1.0
        items, words = _words(pc.if_else(short, None, text))
        yield items, _hashes(words, "word"), _diluted(items)


def _embedding(column: pa.ChunkedArray, name: str) -> np.ndarray | None:
    """[items, width] with zeros for an item that has none; None if the column is no embedding."""
    if pa.types.is_string(column.type) and pc.any(pc.match_substring_regex(column.drop_null()[:20], _NUMBERS)).as_py():
        text = pc.utf8_trim(column, "[](){} \n")
        column = pc.split_pattern_regex(pc.if_else(pc.equal(text, ""), None, text), r"[\s,;|]+")
    elif not (pa.types.is_list(column.type) and pa.types.is_floating(column.type.value_type)):
        return None
    lengths, numbers = pc.list_value_length(column).fill_null(0).to_numpy(), np.array([np.nan])
    with suppress(pa.ArrowInvalid):
        numbers = pc.list_flatten(column).cast(pa.float32(), safe=False).to_numpy()
    sound = len(set(lengths[lengths > 0])) == 1 and np.isfinite(numbers).all()
    if lengths.any() and not sound and re.search("emb|vec", name.lower()):
        raise InputError(
            f"the catalogue's embedding {name} must be blank, or hold the same count of finite numbers for every item. "
            f"To leave it out, pass --set data.item_columns=_:{name}"
        )
    if not sound or lengths.max() < 8:
        return None
    out = np.zeros((len(column), lengths.max()), np.float32)
    out[lengths > 0] = numbers.reshape(-1, out.shape[1])
    return unit_rows(out)


def _is_plain(kind: pa.DataType) -> bool:
    return not (pa.types.is_nested(kind) or pa.types.is_binary(kind) or pa.types.is_temporal(kind))


@lru_cache(maxsize=1)
def _raw(content: ItemContent) -> tuple[np.ndarray, sparse.csr_matrix, np.ndarray]:
    """The ascending hashes of all terms, their [items, terms] weights, and the embeddings side by side."""
    n_items, genres = len(content.year), content.genres.tocoo()
    names, embeddings = (
        _hashes(pa.array(content.genre_names, pa.string()), "genre"),
        [np.empty((n_items, 0), np.float32)],
    )
    parts = [(genres.row, names[genres.col], _diluted(genres.row).astype(np.float32))]
    for name in sorted(set(content.columns.column_names) - {schema.GENRES}):
        column = content.columns[name]
        if name != schema.TITLE and (embedding := _embedding(column, name)) is not None:
            embeddings.append(embedding)
            continue
        for start in range(0, n_items, BLOCK):
            block = column[start : start + BLOCK].combine_chunks()
            for items, hashes, weights in _of_title(block) if name == schema.TITLE else _of_column(block, name):
                parts.append(((items + start).astype(np.int32), hashes, np.full(len(items), weights, np.float32)))
    items, hashes, weights = map(np.concatenate, zip(*parts, strict=True))
    del parts
    columns, distinct = pd.factorize(hashes, sort=True)
    found = sparse.csr_matrix((weights, (items, columns)), (n_items, len(distinct)))
    found.data = found.data.clip(max=1.5)
    return distinct, found, np.hstack(embeddings)


@dataclass(frozen=True, eq=False)
class Vocabulary(Stored, kind="vocabulary"):
    """The terms that two or more items share, and how embeddings are reduced."""

    terms: np.ndarray  # ascending hashes
    idf: np.ndarray
    centre: np.ndarray  # of the embeddings
    projection: np.ndarray  # [their width, at most EMBEDDING_WIDTH]

    @classmethod
    def of(cls, content: ItemContent) -> "Vocabulary":
        return _vocabulary(content)

    def __len__(self) -> int:
        return len(self.terms) + self.projection.shape[1]

    def vectors(self, content: ItemContent) -> sparse.csr_matrix:
        """[items, len(self)] with unit rows, or empty ones. Terms and embeddings weigh the same."""
        return _vectors(self, content)


@lru_cache(maxsize=1)
def _vocabulary(content: ItemContent) -> Vocabulary:
    terms, weights, embeddings = _raw(content)
    n_items, counts = weights.shape[0], weights.getnnz(axis=0)
    shared = np.flatnonzero((counts > 1) & (counts < n_items))
    shared = np.sort(shared[np.argsort(-counts[shared], kind="stable")[:MAX_TERMS]])
    sample = embeddings[embeddings.any(axis=1)]
    sample = sample[:: len(sample) // 5000 + 1]
    centre = sample.sum(axis=0) / max(len(sample), 1)
    axes = np.linalg.svd(sample - centre, full_matrices=False)[2][:EMBEDDING_WIDTH].T
    return Vocabulary(terms[shared], (np.log1p(n_items / counts[shared]) ** 0.75).astype(np.float32), centre, axes)


@lru_cache(maxsize=2)
def _vectors(vocabulary: Vocabulary, content: ItemContent) -> sparse.csr_matrix:
    terms, weights, embeddings = _raw(content)
    if embeddings.shape[1] != len(vocabulary.centre) and vocabulary.projection.size:
        raise InputError("the catalogue's embeddings are not those that the models were trained with: train again")
    at = positions_in(vocabulary.terms, terms)
    own = np.flatnonzero(at >= 0)
    idf = sparse.csr_matrix((vocabulary.idf[at[own]], (own, at[own])), (len(terms), len(vocabulary.terms)))
    found = _unit(pruned_product(weights, idf, TERMS_PER_ITEM))
    if vocabulary.projection.size:
        reduced = unit_rows((embeddings - vocabulary.centre) @ vocabulary.projection) * embeddings.any(axis=1)[:, None]
        found = _unit(sparse.hstack([found, sparse.csr_matrix(reduced)], "csr"))
    found.sort_indices()
    return found


def _unit(rows: sparse.csr_matrix) -> sparse.csr_matrix:
    norms = np.sqrt(np.asarray(rows.power(2).sum(axis=1)).ravel())
    return (sparse.diags(1 / np.maximum(norms, 1e-30)) @ rows).astype(np.float32).tocsr()
