"""The MovieLens releases, whose layouts are known rather than guessed."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.core import schema
from recsys_spark.core.errors import InputError
from recsys_spark.ingest.columns import CATALOGUE, EVENT_LOG, Kind
from recsys_spark.ingest.layout import Layout
from recsys_spark.storage.location import Location

_MEMBERS = {"ratings.csv": "movies.csv", "ratings.dat": "movies.dat", "u.data": "u.item"}
_GENRES_100K = (
    "unknown Action Adventure Animation Children's Comedy Crime Documentary Drama Fantasy Film-Noir Horror Musical "
    "Mystery Romance Sci-Fi Thriller War Western"
).split()


def member(folder: Location, kind: Kind) -> Location | None:
    """The ratings or the catalogue of a MovieLens folder; None for any other folder."""
    if kind in (EVENT_LOG, CATALOGUE) and folder.is_folder():
        for ratings, catalogue in _MEMBERS.items():
            if (folder / ratings).exists() and (folder / catalogue).exists():
                return _alone(folder / ratings, folder / catalogue) if kind is EVENT_LOG else folder / catalogue
    return None


def _alone(ratings: Location, catalogue: Location) -> Location:
    """Another file of ratings in the folder may be more data or a copy, and only the user knows which."""

    def first_line(file: Location) -> bytes:
        with file.open() as stream:
            return stream.readline(1000).strip()

    header = first_line(ratings)
    for file in ratings.parent.children():
        other = file.name != ratings.name and not file.name.startswith((".", "_")) and not file.is_folder()
        has_header = any(map(str.isalpha, header.decode("latin-1")))
        if other and (file.name.startswith("ratings") or (has_header and first_line(file) == header)):
            raise InputError(
                f"{ratings.parent} holds {file.name} beside {ratings.name}. Name the files to read, as in "
                f"--ratings '{ratings.parent / 'ratings*'}' or --ratings {ratings}, with --items {catalogue}"
            )
    return ratings


def layout_of(file: Location) -> Layout | None:
    """The two catalogues that are Latin-1: 100k's, with a flag for each genre, and 1M's."""
    if file.name == "u.item":
        names = schema.ITEM_ID, schema.TITLE, "released", "", "", *(f"is {genre}" for genre in _GENRES_100K)
        return Layout("|", names, (), False)
    if file.name == "movies.dat" and (file.parent / "users.dat").exists():
        with (file.parent / "users.dat").open() as users:
            if users.readline(200).count(b"::") == 4:  # MovieTweetings has these names too, in UTF-8, with two fields
                return Layout("::", CATALOGUE.roles[:3], (), False)
    return None


def with_genres(table: DataFrame) -> DataFrame:
    """Turn 100k's genre flags into the `genres` column of the other releases."""
    flags = {f"is {genre}": genre for genre in _GENRES_100K[1:]}
    if not set(flags) <= set(table.columns):
        return table
    return table.withColumn(schema.GENRES, F.concat_ws("|", *(F.when(table[c] == "1", g) for c, g in flags.items())))
