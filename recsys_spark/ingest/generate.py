"""Synthetic ratings from a seeded latent-factor model, and a catalogue to go with them.

Items lie in clusters of similar factors. A user moves among the clusters that suit their taste, staying a while in
each, and there picks items by popularity, favouring newer ones. A rating is biases plus factors plus noise.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from pyspark.sql import SparkSession

from recsys_spark.core.errors import InputError
from recsys_spark.core.interactions import offsets
from recsys_spark.core.jit import kernel
from recsys_spark.storage.location import Location

SHAPES = {  # users, items, ratings
    "small": (200, 50, 1500),
    "1m": (10_000, 8_000, 1_000_000),
    "5m": (50_000, 25_000, 5_000_000),
    "10m": (100_000, 40_000, 10_000_000),
    "33m": (331_000, 83_000, 33_000_000),
}
GENRES = (
    "Action Adventure Animation Comedy Crime Documentary Drama Fantasy Horror Mystery Romance Sci-Fi Thriller Western"
)
_FIRST = "Silent Crimson Last Hidden Distant Broken Golden Midnight Wild Frozen Hollow Electric"
_SECOND = "Harbour Empire Garden Signal Voyage Witness Summer Machine River Kingdom Promise Frontier"
START, YEAR, YEARS = 1_262_304_000, 31_557_600, 15  # from 2010
BLOCK = 2000  # users who share a random stream, so that partitioning changes nothing


@dataclass(frozen=True)
class World:
    files: ClassVar[tuple[str, ...]] = "ratings", "movies"
    columns: ClassVar[str] = "userId long, movieId long, rating int, timestamp long"

    seed: int
    counts: np.ndarray  # by user
    centres: np.ndarray  # [clusters, factors]
    factors: np.ndarray  # [items, factors]
    quality: np.ndarray
    released: np.ndarray  # years after START; negative for the back catalogue
    members: np.ndarray  # items, cluster by cluster
    edges: np.ndarray  # of each cluster in `members`
    cumulative: np.ndarray  # popularity along `members`

    @classmethod
    def create(cls, users: int, items: int, ratings: int, factors: int, seed: int) -> Self:
        if not 0 < users <= ratings <= 0.8 * users * items or factors < 1:
            raise InputError("generate needs at least one rating per user, one factor, and a density of at most 0.8")
        random = np.random.default_rng(seed)
        clusters = max(1, round(items**0.5 / 2))
        cluster, centres = random.permutation(items) % clusters, random.normal(size=(clusters, factors))
        popularity = (
            (random.permutation(items) + 1.0 + items / 400) ** -1.5 if items > 500 else random.lognormal(0, 0.7, items)
        )
        standing = (np.log(popularity) - np.log(popularity).mean()) / (np.log(popularity).std() + 1e-9)
        members = np.argsort(cluster, kind="stable")
        return cls(
            seed,
            _long_tailed(random, users, ratings, most=max(min(items, ratings // users + 1), int(0.8 * items))),
            centres,
            0.8 * centres[cluster] + 0.6 * random.normal(size=(items, factors)),
            0.1 * standing + random.normal(0, 0.35, items),
            random.uniform(-YEARS, YEARS, items),
            members,
            offsets(np.bincount(cluster, minlength=clusters)),
            np.append(0, np.cumsum(popularity[members])),
        )

    def events(self, block: int) -> pa.RecordBatch:
        random = np.random.default_rng([self.seed, block])
        counts = self.counts[block * BLOCK : (block + 1) * BLOCK]
        tastes, users = (
            random.normal(size=(len(counts), self.centres.shape[1])),
            np.repeat(np.arange(len(counts)), counts),
        )
        root = np.sqrt(tastes.shape[1])
        appeal = np.exp(1.5 * tastes @ self.centres.T / root) * np.diff(self.cumulative[self.edges])
        items, years = _picks(
            random, counts, np.cumsum(appeal, axis=1), self.members, self.edges, self.cumulative, self.released
        )
        liking = 0.5 * np.einsum("ij,ij->i", tastes[users], self.factors[items]) / root
        stars = (
            3.0
            + random.normal(0, 0.4, len(counts))[users]
            + self.quality[items]
            + liking
            + random.normal(0, 0.6, len(users))
        )
        columns = (
            users + block * BLOCK + 1,
            items + 1,
            np.clip(np.rint(stars), 1, 5).astype(np.int32),
            (START + years * YEAR).astype(np.int64),
        )
        return pa.record_batch(list(columns), [column.split()[0] for column in World.columns.split(", ")])

    def side_tables(self) -> list[pa.Table]:
        """The `files` after the first."""
        return [self.catalogue()]

    def catalogue(self) -> pa.Table:
        random = np.random.default_rng([self.seed, 0, 1])
        genres, first, second = GENRES.split(), _FIRST.split(), _SECOND.split()
        leaning = np.argsort(-self.factors @ random.normal(size=(self.factors.shape[1], len(genres))), axis=1)
        years, pairs = np.floor(2010 + self.released).astype(int), len(first) * len(second)
        titles = [
            f"The {first[at % len(first)]} {second[(at + at // len(first)) % len(second)]}"
            + (f" {at // pairs + 1}" if at >= pairs else "")
            + f" ({year})"
            for at, year in enumerate(years)
        ]
        named = [
            "|".join(sorted(genres[g] for g in row[:n]))
            for row, n in zip(leaning, random.integers(1, 4, len(years)), strict=True)
        ]
        return pa.table({"movieId": np.arange(1, len(years) + 1), "title": titles, "genres": named, "year": years})


def _long_tailed(random: np.random.Generator, users: int, total: int, most: int) -> np.ndarray:
    """Ratings per user: between 1 and `most` each, adding up to `total`."""
    counts, weights = np.ones(users, np.int64), random.lognormal(0, 1.3 if most > 400 else 0.6, users)
    while counts.sum() < total:
        room = weights * (counts < most)
        counts = np.minimum(counts + random.multinomial(total - counts.sum(), room / room.sum()), most)
    return counts


@kernel()
def _picks(
    random: np.random.Generator, counts: np.ndarray, appeal: np.ndarray, members: np.ndarray, edges: np.ndarray,
    cumulative: np.ndarray, released: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    items, years = np.empty(counts.sum(), np.int64), np.empty(counts.sum())
    taken_by, at = np.full(len(members), -1), 0
    for user, count in enumerate(counts):
        joined = random.random() * YEARS
        stay, cluster = min(random.exponential(3.0), YEARS - joined), -1
        for step in range(count):
            year = joined + stay * (step + random.random()) / count
            for attempt in range(1 << 30):
                if cluster < 0 or random.random() < (0.3 if attempt % 4 == 0 else 0.0):
                    cluster = np.searchsorted(appeal[user], random.random() * appeal[user, -1])
                low, high = cumulative[edges[cluster]], cumulative[edges[cluster + 1]]
                item = members[
                    min(np.searchsorted(cumulative, low + random.random() * (high - low), "right"), len(members)) - 1
                ]
                age = year - released[item]
                if attempt > 60:  # a heavy user has run out of likely items
                    item, age = random.integers(0, len(members)), 0.0
                if taken_by[item] != user and age >= 0 and random.random() < 0.3 + 0.7 * np.exp(-age):
                    break
            taken_by[item], items[at], years[at] = user, item, year
            at += 1
    return items, years


def write(spark: SparkSession, world: World, folder: Location, parquet: bool) -> list[Location]:
    """The world's files, as CSV or as Parquet. Existing ones are never overwritten."""
    ratings, *others = files = [folder / f"{name}.{'parquet' if parquet else 'csv'}" for name in world.files]
    if existing := [file.name for file in files if file.exists()]:
        raise InputError(f"{folder} holds {existing[0]} already; name another folder")
    shared, blocks = spark.sparkContext.broadcast(world), -(-len(world.counts) // BLOCK)

    def task(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return (shared.value.events(block) for batch in batches for block in batch["id"].to_pylist())

    tasks = min(blocks, max(spark.sparkContext.defaultParallelism, int(world.counts.sum()) // 2_000_000))
    table = spark.range(blocks, numPartitions=tasks).mapInArrow(task, world.columns)  # type: ignore[arg-type]
    if parquet:
        table.write.parquet(ratings.uri)
    else:
        parts = folder / "_parts"
        table.write.csv(parts.uri, mode="overwrite")
        ratings.write_joined(parts.files(), ",".join(table.columns).encode() + b"\n")
        parts.delete()
    for target, side in zip(others, world.side_tables(), strict=True):
        with target.replacing() as draft:
            (pq.write_table if parquet else pyarrow.csv.write_csv)(side, draft)
    return files
