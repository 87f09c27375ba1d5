"""Item vectors from genres and year, for items that nobody has rated."""

import numpy as np

from recsys_spark.core.items import ItemContent
from recsys_spark.core.scale import Scale
from recsys_spark.features.items import unit_rows
from recsys_spark.scoring.vectors import MeanOfItems
from recsys_spark.scoring.weighting import Weighting


def by_content(content: ItemContent, scale: Scale) -> MeanOfItems:
    flags = content.genre_flags()
    genres = unit_rows(flags * np.log1p(len(flags) / np.maximum(flags.sum(axis=0), 1)))  # rare genres weigh more
    angle = content.year * (np.pi / 120)  # years 60 apart are orthogonal
    vectors = unit_rows(np.c_[genres, 0.5 * np.nan_to_num(np.c_[np.cos(angle), np.sin(angle)])])
    return MeanOfItems(vectors, vectors.any(axis=1), Weighting(scale, disliked=0.1))
