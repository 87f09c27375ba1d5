"""The table of all items: those with events, and those in the catalogue."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.core.errors import InputError
from recsys_spark.core.ids import converted_column
from recsys_spark.core.schema import COUNT, GENRES, IN_CATALOGUE, ITEM_ID, ITEM_IDX, TITLE, YEAR
from recsys_spark.ingest import clean
from recsys_spark.ingest.tables import column

_DESCRIBED = TITLE, GENRES


def all_items(of_events: DataFrame, catalogue: DataFrame | None, decimal_ids: bool) -> DataFrame:
    """Every item once, with `title`, `genres`, `year` and the catalogue's own columns.

    The catalogue's title and genres come first, and then those that the item's events most often give.
    """
    items, in_events = of_events.select(ITEM_ID).distinct(), [name for name in _DESCRIBED if name in of_events.columns]
    if catalogue is None:
        blanks = {TITLE: "string", GENRES: "string", YEAR: "int"}
        items = items.withColumns({name: F.lit(None).cast(kind) for name, kind in blanks.items()})
    else:
        items = items.join(_listed(clean.with_separate_genres(catalogue), of_events, decimal_ids), ITEM_ID, "full")
    for name in in_events:
        texts = of_events.select(ITEM_ID, name, COUNT).dropna()
        counted = (clean.with_separate_genres(texts) if name == GENRES else texts).groupBy(ITEM_ID, name).sum(COUNT)
        usual = counted.groupBy(ITEM_ID).agg(F.max_by(name, F.struct(f"sum({COUNT})", name)).alias("_usual"))
        items = items.join(usual, ITEM_ID, "left").withColumn(name, F.coalesce(name, "_usual")).drop("_usual")
    in_title = F.nullif(F.regexp_extract(TITLE, r"\((\d{4})\)\s*$", 1), F.lit("")).cast("int")
    return items.withColumn(YEAR, F.coalesce(YEAR, in_title))


def _listed(catalogue: DataFrame, of_events: DataFrame, decimal_ids: bool) -> DataFrame:
    """The catalogue with its IDs written as the events' are. Of an item listed twice, the fuller row counts."""
    known = *_DESCRIBED, YEAR
    others = [*known, *(name for name in catalogue.columns if name not in (ITEM_ID, ITEM_IDX, IN_CATALOGUE, *known))]
    fields = [column(catalogue, name) for name in others]
    fullness = sum((field.isNotNull().cast("int") for field in fields), F.lit(0))
    order = F.struct(fullness, *(field.cast("string") for field in fields))
    kind = of_events.schema[ITEM_ID].dataType
    item = converted_column(catalogue, ITEM_ID, kind, decimal_ids)
    if catalogue.schema[ITEM_ID].dataType != kind and (unusable := catalogue.where(item.isNull()).head()):
        raise InputError(f'the catalogue\'s item_id "{unusable[ITEM_ID]}" is not a number, as those of the events are')
    once = catalogue.groupBy(item.alias(ITEM_ID)).agg(F.max_by(F.struct(*fields), order).alias("row"))
    return once.select(ITEM_ID, "row.*", F.lit(True).alias(IN_CATALOGUE))
