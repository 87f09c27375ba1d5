"""The events, the catalogue and the users' attributes that a run reads."""

from collections import Counter
from typing import NamedTuple

from pyspark.sql import DataFrame

from recsys_spark.core.errors import InputError
from recsys_spark.core.schema import EVENT
from recsys_spark.core.settings import Settings
from recsys_spark.ingest import clean, ignored, movielens
from recsys_spark.ingest.columns import CATALOGUE, EVENT_LOG, USERS
from recsys_spark.ingest.event_kinds import refuse_unknown
from recsys_spark.ingest.read import Source
from recsys_spark.storage.location import locate


class Inputs(NamedTuple):
    events: Source
    catalogue: Source | None
    users: Source | None

    @property
    def small(self) -> bool:
        return all(each.files and sum(file.size() for file in each.files.files) < 10 << 20 for each in self if each)


def find_inputs(
    settings: Settings, ratings: DataFrame | None = None, items: DataFrame | None = None, users: DataFrame | None = None
) -> Inputs:
    """A mistake that shows in the files' first rows is refused here, before Spark starts."""
    given, catalogue, data = ratings or settings.ratings, items or settings.items, settings.data
    if given is None:
        raise InputError("no input is named: pass --ratings PATH or --config FILE, or put a recsys.toml here")
    if catalogue is None and isinstance(given, str) and movielens.member(locate(given), CATALOGUE):
        catalogue = given
    if not catalogue and (unused := [name for name in ("columns", "query") if getattr(data, f"item_{name}")]):
        raise InputError(f"data.item_{unused[0]} is set, but there is no catalogue: pass --items")
    attributes = users or settings.users
    needing = {f"data.user_{name}": getattr(data, f"user_{name}") for name in ("columns", "query")}
    needing |= {"rules.unavailable_file": settings.rules.unavailable_file, "score.group_by": settings.score.group_by}
    if not attributes and (unused := [name for name, value in needing.items() if value]):
        raise InputError(f"{unused[0]} is set, but users have no attributes: pass --users")
    events = Source.of(given, EVENT_LOG, data.columns, data.encoding, data.query)
    for reading in events.preview():
        ignored.check_head(reading, data, events.name)
        clean.feedback_of(reading, settings, events.name)
        if EVENT in reading.roles:
            kinds = Counter(each[:100] for each in reading.values(EVENT) if "\ufffd" not in each)
            refuse_unknown(kinds, settings, reading.name(EVENT), " in the first rows")
    listed = (
        Source.of(catalogue, CATALOGUE, data.item_columns, data.item_encoding, data.item_query) if catalogue else None
    )
    described = (
        Source.of(attributes, USERS, data.user_columns, data.user_encoding, data.user_query) if attributes else None
    )
    for source in filter(None, (listed, described)):
        source.preview()
    return Inputs(events, listed, described)
