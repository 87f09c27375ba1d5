"""The MovieLens releases, whose layouts are known rather than guessed."""

from typing import TYPE_CHECKING

from recsys_spark.core import schema
from recsys_spark.ingest.layout import CATALOGUE, RATINGS, Kind, Layout
from recsys_spark.storage.location import Location

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_MEMBERS = {"ratings.csv": "movies.csv", "ratings.dat": "movies.dat", "u.data": "u.item"}
_GENRES_100K = (
    "unknown Action Adventure Animation Children's Comedy Crime Documentary Drama Fantasy Film-Noir Horror Musical "
    "Mystery Romance Sci-Fi Thriller War Western"
).split()


def member(folder: Location, kind: Kind) -> Location | None:
    """The ratings or the catalogue of a MovieLens folder; None for any other folder."""
    if kind in (RATINGS, CATALOGUE) and folder.is_folder():
        for ratings, catalogue in _MEMBERS.items():
            if (folder / ratings).exists() and (folder / catalogue).exists():
                return folder / (ratings if kind is RATINGS else catalogue)
    return None


def layout_of(file: Location, encoding: str | None) -> Layout | None:
    """The two catalogues that are Latin-1: 100k's, with a flag for each genre, and 1M's."""
    if file.name == "u.item":
        names = schema.ITEM_ID, schema.TITLE, "released", "_", "_", *(f"is {genre}" for genre in _GENRES_100K)
        return Layout(encoding or "latin-1", "|", names, (), False)
    if file.name == "movies.dat" and (file.parent / "users.dat").exists():
        with (file.parent / "users.dat").open() as users:
            if users.readline(200).count(b"::") == 4:  # MovieTweetings has these names too, in UTF-8, with two fields
                return Layout(encoding or "latin-1", "::", CATALOGUE.roles[:3], (), False)
    return None


def with_genres(table: "DataFrame") -> "DataFrame":
    """Turn 100k's genre flags into the `genres` column of the other releases."""
    from pyspark.sql import functions as F

    flags = {f"is {genre}": genre for genre in _GENRES_100K[1:]}
    if not set(flags) <= set(table.columns):
        return table
    return table.withColumn(schema.GENRES, F.concat_ws("|", *(F.when(table[c] == "1", g) for c, g in flags.items())))
