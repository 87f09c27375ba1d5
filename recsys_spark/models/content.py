"""Ridge regression from what the catalogue says of an item to who takes it. It can list an item that has no events.

With F the known items' TF-IDF vectors, a history x scores x (F F' + regularization * I)^-1 F f for an item with the
vector f. The solve covers the most rated items; for the others, F'F is taken as diagonal.
"""

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from recsys_spark.core.settings_group import setting
from recsys_spark.features.terms import TERMS_PER_ITEM, Vocabulary
from recsys_spark.kernels.sparse_products import csr, largest_of_rows
from recsys_spark.models.base import Model
from recsys_spark.models.closed_form import cholesky
from recsys_spark.models.training import Training
from recsys_spark.scoring.content import ContentProfile
from recsys_spark.scoring.scorer import Scorer
from recsys_spark.scoring.weighting import Weighting

KEPT = 100  # weights for each item


def _strongest_terms(left: np.ndarray, right: sparse.csr_matrix, items: np.ndarray, n_items: int) -> sparse.csr_matrix:
    """The `KEPT` largest entries in each row of `left @ right`, as the rows of these items."""
    terms = np.unique(right.indices)
    used, kept = right[:, terms].T.tocsr(), min(KEPT, len(terms))
    columns, values = largest_of_rows(lambda rows: (used @ left[rows].T).T, len(items), kept)
    found = sparse.csr_matrix(
        (values.ravel(), (np.repeat(items, kept), terms[columns.ravel()])), (n_items, right.shape[1])
    )
    found.eliminate_zeros()
    return found


class Content(Model):
    name = "content"
    needs = ("content",)
    cost = 30
    space = {"regularization": (0.5, 1.5, 5.0, 15.0), "disliked": (0.0, 0.3, 1.0)}

    regularization: float = setting(1.5, "L2 penalty.", gt=0)
    max_items: int = setting(3000, "The solve covers this many of the most rated items.", ge=1, le=20_000)
    disliked: float = setting(0.1, "Weight of a rating that is not liked, from 0 to 1.", ge=0, le=1)

    def floats_per_item(self, n_items: int) -> int:
        return 4 * TERMS_PER_ITEM

    def fit(self, data: Training) -> Scorer:
        vocabulary = Vocabulary.of(data.items.content)
        vectors, head = vocabulary.vectors(data.items.content), data.items.most_rated(self.max_items)
        own = vectors[head]
        gram = (own @ own.T).toarray()
        inverse = np.tril(lapack.spotri(cholesky(gram, self.regularization))[0].T)
        fitted = _strongest_terms(inverse + np.tril(inverse, -1).T, own, head, data.n_items)
        term_weights = 1 / (self.regularization + np.asarray(own.power(2).sum(axis=0)).ravel())
        weighting = Weighting(data.scale, self.disliked, counts=False)
        return ContentProfile(vocabulary, weighting, term_weights.astype(np.float32), csr(fitted)).for_items(data.items)
