"""The users' attributes, from `--users`.

Each becomes a column of numbers beside a user's events, and the `groups` table gives the labels of its common values.
Users with no events are kept in `newcomers`.
"""

from dataclasses import dataclass

from pyspark.sql import DataFrame, Observation, Window
from pyspark.sql import functions as F

from recsys_spark.core.errors import InputError
from recsys_spark.core.ids import converted_column
from recsys_spark.core.schema import ATTRIBUTE, USER_ID
from recsys_spark.ingest import clean, stage
from recsys_spark.ingest.columns import attribute_column
from recsys_spark.ingest.read import Source
from recsys_spark.storage.erased_users import Erased
from recsys_spark.storage.location import Location

MAX_ATTRIBUTES = 50
MAX_GROUPS = 1000  # of one attribute: the largest
SMALLEST_GROUP = 3  # users; a rarer value, such as a name, gets no list and no label


@dataclass(frozen=True)
class Attributes:
    table: DataFrame  # `user_id` and the attributes' columns
    described: list[dict]  # for the manifest; see `Dataset.attributes`
    counts: dict[str, int]


def written(
    source: Source, users: DataFrame, decimal_ids: bool, erased: Erased, location: Location, scratch: Location
) -> Attributes:
    """Write `groups` and `newcomers`. `users` is the ID map of the users with events."""
    raw = erased.without(stage.id_table(users.sparkSession, source, scratch))
    names = {attribute_column(name): name for name, role in source.described() if role == source.kind.others}
    columns = [name for name in raw.columns if name.startswith(ATTRIBUTE)]
    if len(columns) > MAX_ATTRIBUTES:
        raise InputError(
            f"{source.name} has {len(columns)} attributes, and the limit is {MAX_ATTRIBUTES}. Select some with "
            "data.user_query"
        )
    user = converted_column(raw, USER_ID, users.schema[USER_ID].dataType, decimal_ids)
    if raw.schema[USER_ID].dataType != users.schema[USER_ID].dataType and (bad := raw.where(user.isNull()).head()):
        raise InputError(f'the user_id "{bad[USER_ID]}" of {source.name} is not a number, as those of the events are')
    values = {name: clean.attribute_values(raw, name) for name in columns}
    table = _one_row_each(
        raw.select(user.alias(USER_ID), *(values[name][1].alias(name) for name in columns)), source, names
    )

    seen, known = Observation(), users.select(USER_ID, F.lit(True).alias("known"))
    joined = table.join(known, USER_ID, "left")
    joined = joined.observe(seen, F.count("*").alias("all"), F.count("known").alias("known"))
    joined.write.options(**stage.STAGING).parquet((scratch / "joined").uri)
    if not seen.get["known"]:
        examples = [row[USER_ID] for each in (users, raw) for row in each.head(1)]
        why = 'IDs such as "{}" against "{}"'.format(*examples) if seen.get["all"] else "it holds no users"
        raise InputError(f"no user of the events is in {source.name}: {why}")
    joined = users.sparkSession.read.schema(joined.schema).parquet((scratch / "joined").pattern)
    joined.where(F.col("known").isNull()).drop("known").write.parquet((location / "newcomers").uri)

    entries = (
        F.struct(F.lit(name).alias("attribute"), text.alias("label"), value.alias("value"))
        for name, (text, value) in values.items()
    )
    described = _write_groups(raw.select(user.alias(USER_ID), F.inline(F.array(*entries))), location) if columns else {}
    blank = {"numeric": False, "values": 0, "groups": 0, "grouped_share": 0.0}
    return Attributes(
        joined.where(F.col("known")).drop("known"),
        [{"name": names[name], "column": name} | described.get(name, blank) for name in columns],
        {"described_users": seen.get["all"], "newcomers": seen.get["all"] - seen.get["known"]},
    )


def _one_row_each(rows: DataFrame, source: Source, names: dict[str, str]) -> DataFrame:
    """A user may be listed twice, unless the rows disagree."""
    columns = rows.columns[1:]
    differing = F.coalesce(*(F.when(F.min(name) != F.max(name), names[name]) for name in columns), F.lit(None))
    table = rows.groupBy(USER_ID).agg(differing.alias("differing"), *(F.min(name).alias(name) for name in columns))
    if found := table.where(F.col("differing").isNotNull()).head():
        raise InputError(
            f'{source.name} gives the user "{found[USER_ID]}" two values of {found["differing"]}. Keep one row for '
            "each user, with data.user_query if need be"
        )
    return table.drop("differing")


def _write_groups(entries: DataFrame, location: Location) -> dict[str, dict]:
    """From rows of `user_id, attribute, label, value`. Returns each attribute's description."""
    by_value = entries.dropna().groupBy("attribute", "value")
    values = by_value.agg(F.min("label").alias("label"), F.countDistinct(USER_ID).alias("users")).persist()
    try:
        common = values.where(F.col("users") >= SMALLEST_GROUP)
        place = F.row_number().over(Window.partitionBy("attribute").orderBy(F.desc("users"), "value"))
        common.withColumn("place", place).where(F.col("place") <= MAX_GROUPS).drop("place").coalesce(1).write.parquet(
            (location / "groups").uri
        )
        numeric = F.bool_and(F.col("label").rlike(clean.PLAIN_NUMBER))
        totals = values.groupBy("attribute").agg(numeric, F.count("*"), F.sum("users")).collect()
    finally:
        values.unpersist()
    groups = (location / "groups").read_table().to_pandas().groupby("attribute")["users"]
    sizes, members = groups.size(), groups.sum()
    return {
        name: {
            "numeric": is_numeric,
            "values": n_values,
            "groups": int(sizes.get(name, 0)),
            "grouped_share": float(members.get(name, 0) / n_users),
        }
        for name, is_numeric, n_values, n_users in totals
    }
