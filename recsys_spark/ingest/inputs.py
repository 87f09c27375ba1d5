"""The events and the catalogue that a run reads."""

from pyspark.sql import DataFrame

from recsys_spark.core.errors import InputError
from recsys_spark.core.settings import Settings
from recsys_spark.ingest import movielens
from recsys_spark.ingest.layout import CATALOGUE, RATINGS
from recsys_spark.ingest.read import Source
from recsys_spark.storage.location import locate

Inputs = tuple[Source, Source | None]  # the ratings and the catalogue


def find_inputs(settings: Settings, ratings: DataFrame | None = None, items: DataFrame | None = None) -> Inputs:
    given, catalogue, data = ratings or settings.ratings, items or settings.items, settings.data
    if given is None:
        raise InputError("no input is named: pass --ratings PATH or --config FILE, or put a recsys.toml here")
    if catalogue is None and isinstance(given, str) and movielens.member(locate(given), CATALOGUE):
        catalogue = given
    return (
        Source.of(given, RATINGS, data.columns, data.encoding),
        Source.of(catalogue, CATALOGUE, data.item_columns, data.encoding) if catalogue else None,
    )
