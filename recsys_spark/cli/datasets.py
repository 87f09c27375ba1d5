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
    from recsys_spark.ingest.generate_shop import EVENTS_PER_VIEW, Shop
    from recsys_spark.storage.location import locate

    users, movies, ratings = SHAPES[args.shape]
    density = ratings / (users * movies) if args.density is None else args.density
    users, movies = (
        default if given is None else given for given, default in ((args.n_users, users), (args.movies, movies))
    )
    pairs = round(density * users * movies)
    if args.shop and args.density is None and args.shape != "small":
        pairs = max(users, round(pairs / EVENTS_PER_VIEW))
    world = (Shop if args.shop else World).create(users, movies, pairs, args.factors, config.load(values).seed)
    folder = locate(args.output or f"data/generated-{'shop-' * args.shop}{args.shape}")
    with session.running() as spark:
        files = write(spark, world, folder, args.format == "parquet")
    if args.shop:
        print(f"{pairs:,} views by {users:,} customers of {movies:,} products, and the carts and orders that follow")
    else:
        print(f"{pairs:,} ratings by {users:,} users of {movies:,} movies")
    options = zip(("--ratings", "--items", "--users"), files, strict=False)
    print("Next: recsys run", *(f"{option} {shlex.quote(str(file))}" for option, file in options))


def download(args: Namespace, values: dict[str, Any]) -> None:
    folder = grouplens.download(args.release, Path(args.output or "data"), args.mirror or grouplens.BASE_URL)
    print(f"Fetched {folder}; its README gives GroupLens's terms of use.")
    print(f"Next: recsys run --ratings {shlex.quote(str(folder))}")
