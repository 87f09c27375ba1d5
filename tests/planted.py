"""Ratings with a known answer, and small readers of what a run publishes."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd

GENRES = ["Action", "Comedy", "Drama", "Horror"]
RATED_ITEMS, NEW_ITEMS = 120, 8
START, DAY = 1_600_000_000, 86_400


def planted(users=240, seed=0):
    """User u mostly picks, and loves, the items i with i % 4 == u % 4, in rising order from a random start."""
    random, rows = np.random.default_rng(seed), []
    for user in range(users):
        own = (4 * (random.integers(30) + np.arange(16)) + user % 4) % RATED_ITEMS
        others = random.choice([item for item in range(RATED_ITEMS) if item % 4 != user % 4], 8, replace=False)
        start = START + random.integers(10**7)
        rows += [(user, item, random.choice([4, 5]), start + 1000 * at) for at, item in enumerate(own)]
        rows += [(user, item, random.choice([1, 2]), start + random.integers(15_000)) for item in others]
    ratings = pd.DataFrame(rows, columns=["userId", "movieId", "rating", "timestamp"])
    items = np.arange(RATED_ITEMS + NEW_ITEMS)
    movies = pd.DataFrame(
        {
            "movieId": items,
            "title": [f"<b>Film</b> [red]{item}, the ({1990 + item % 7})" for item in items],
            "genres": [GENRES[item % 4] for item in items],
            "price": items / 2,
        }
    )
    return ratings, movies


def returning(users=240, seed=0):
    """The planted ratings with a user's events a day apart, so that most users return on later days."""
    ratings, movies = planted(users, seed)
    start = ratings.groupby("userId")["timestamp"].transform("min")
    ratings["timestamp"] = start + ratings.groupby("userId")["timestamp"].rank(method="first").astype(int) * DAY
    return ratings, movies


def write(folder, ratings, movies=None):
    folder.mkdir(exist_ok=True)
    ratings.to_csv(folder / "ratings.csv", index=False)
    if movies is None:
        return folder / "ratings.csv"
    movies.to_csv(folder / "movies.csv", index=False)
    return folder


def with_repeats_for(scorer, batch):
    """The batch, with nothing barred if the scorer lists only a user's own items."""
    nothing = np.zeros(len(batch) + 1, np.int64), np.empty(0, np.int32)
    return replace(batch, barred=nothing) if scorer.stored_kind == "repeats" else batch


def current(output):
    return json.loads((output / "current.json").read_text())


def manifest(output):
    return json.loads((output / "runs" / current(output)["run_id"] / "manifest.json").read_text())


def table(output, name="recommendations"):
    return pd.read_parquet(output / current(output)["tables"][name])


def lists(frame):
    return frame.sort_values("rank").groupby("user_id")["item_id"].agg(list).to_dict()
