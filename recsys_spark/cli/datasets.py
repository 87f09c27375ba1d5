"""The commands that provide example data: `generate` and `download`."""

import shlex
from argparse import Namespace
from pathlib import Path
from typing import Any

from recsys_spark.ingest import download as grouplens


def generate(args: Namespace, values: dict[str, Any]) -> None:
    from recsys_spark import config
    from recsys_spark.core import session
    from recsys_spark.ingest.generate import SHAPES, World, write
    from recsys_spark.storage.location import locate

    users, movies, ratings = SHAPES[args.shape]
    density = ratings / (users * movies) if args.density is None else args.density
    users, movies = (
        default if given is None else given for given, default in ((args.users, users), (args.movies, movies))
    )
    world = World.create(users, movies, round(density * users * movies), args.factors, config.load(values).seed)
    with session.running() as spark:
        files = write(spark, world, locate(args.output or f"data/generated-{args.shape}"), args.format == "parquet")
    print(f"{world.counts.sum():,} ratings by {users:,} users of {movies:,} movies")
    print("Next: recsys run --ratings {} --items {}".format(*(shlex.quote(str(file)) for file in files)))


def download(args: Namespace, values: dict[str, Any]) -> None:
    folder = grouplens.download(args.release, Path(args.output or "data"), args.mirror or grouplens.BASE_URL)
    print(f"Fetched {folder}; its README gives GroupLens's terms of use.")
    print(f"Next: recsys run --ratings {shlex.quote(str(folder))}")
