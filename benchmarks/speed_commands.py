"""The seconds of every command and API call, on a generated shop. `predict` is left out, as a shop has no ratings.

python benchmarks/speed_commands.py [SHAPE]
"""

import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from measure import RECSYS, generated

from recsys_spark import api
from recsys_spark.core import session

MODELS = "als", "ease"


@contextmanager
def timed(label):
    started = time.perf_counter()
    yield
    print(f"| `{label}` | {time.perf_counter() - started:.1f} |", flush=True)


def commands(folder, scratch):
    events, out = folder / "events.csv", ["--output", scratch / "out"]
    job = [*out, "--ratings", events, "--items", folder / "products.csv", "--models", ",".join(MODELS)]
    lists = scratch / "lists.csv"
    lists.write_text("user_id,item_id,rank\n" + "".join(f"{user},1,1\n" for user in range(1, 1000)))
    submit = [Path(sys.executable).with_name("spark-submit"), Path(__file__).parents[1] / "jobs/score.py"]
    options = {
        "preprocess": job,
        "train": job,
        "score": job,
        "spark-submit jobs/score.py": job,
        "describe": job[:-2],
        "evaluate": [*job, "--folds=2"],
        "tune": [*job, "--trials=2"],
        "compare": [*job, "--lists", lists, "--as-of=2024-12-01"],
        "audience": [*out, "--item=1,2", "--to", scratch / "audience.parquet"],
        "export": [*out, "--to", scratch / "lists.jsonl"],
        "recommend": [*out, "--user=1"],
        "similar": [*out, "--item=1"],
        "history": [*out, "--user=1"],
        "runs": out,
        "rollback": out,
        "erase": [*job, "--user=1"],
    }
    for name, arguments in options.items():
        with timed(name):
            command = submit if name.startswith("spark-submit") else [*RECSYS, name]
            subprocess.run([*command, *arguments], check=True, stdout=sys.stderr)


def calls(folder):
    spark = session.start()
    events, items = (spark.read.csv(str(folder / f"{name}.csv"), header=True) for name in ("events", "products"))
    with timed("api.fit"):
        fitted = api.fit(events, items, models=MODELS)
    with timed(".with_ratings"):
        fitted = fitted.with_ratings(events, items)
    tables = "recommend", "similar_items", "popular_items", "bought_together", "buy_again", "trending_items", "metrics"
    for name in (*tables, "audience"):
        with timed(f".{name}"):
            table = fitted.audience([1, 2]) if name == "audience" else getattr(fitted, name)()
            table.write.format("noop").mode("overwrite").save()


if __name__ == "__main__":
    (shape,) = sys.argv[1:] or ["small"]
    shop = generated(f"shop-{shape}", "--shop", "--shape", shape)
    with tempfile.TemporaryDirectory() as scratch:
        commands(shop, Path(scratch))
    calls(shop)
