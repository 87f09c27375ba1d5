"""`sasrec` against RecTools' SASRec on Amazon Beauty, one after the other.

python benchmarks/speed_sasrec.py DATA PYTHON [EPOCHS]

PYTHON is that of an environment with `rectools[torch]`, which needs older libraries than ours. The peer has the same
width, depth and dropout, its own full softmax, the attributes as item features, and sequences of 16. It is judged on
the test items after each of EPOCHS epochs, and timed without that. Ours has its defaults, and is timed as a whole
command, which also starts Spark, chooses its epochs on validation, fits again and scores.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd


def peer(folder, epochs):
    import numpy as np
    from pytorch_lightning import Trainer
    from rectools.dataset import Dataset
    from rectools.models import SASRecModel

    events, items, test = (
        pd.read_csv(Path(folder, f"{name}.csv"), dtype={"genres": str}) for name in ("events", "items", "test")
    )
    events = events.assign(datetime=pd.to_datetime(events.pop("timestamp"), unit="s"), weight=1)
    items = items[items["item_id"].isin(events["item_id"])]
    features = pd.DataFrame({"id": items["item_id"], "feature": "genre", "value": items["genres"].str.split("|")})
    dataset = Dataset.construct(events, item_features_df=features.explode("value"), cat_item_features=["genre"])

    def trainer(**_):
        return Trainer(
            accelerator="cpu",
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )

    sizes = {"n_factors": 64, "n_blocks": 1, "n_heads": 2, "session_max_len": 16, "dropout_rate": 0.3}
    model, seconds, found = SASRecModel(**sizes, loss="softmax", lr=0.002, get_trainer_func=trainer), 0.0, []
    for _ in range(int(epochs)):
        started = time.perf_counter()
        model.fit_partial(dataset, 1, 1)
        seconds += time.perf_counter() - started
        hits = model.recommend(test["user_id"], dataset, 10, filter_viewed=True).merge(test)
        found.append((float((1 / np.log2(hits["rank"] + 1)).sum() / len(test)), seconds))
        print(found[-1], file=sys.stderr, flush=True)
    print(json.dumps(found))


def main(data, python, epochs="12"):
    from quality import ndcg, product
    from quality_records import beauty_sasrec

    with tempfile.TemporaryDirectory() as scratch:
        events, relevant, _, options = beauty_sasrec(Path(data), Path(scratch))
        events.to_csv(Path(scratch, "events.csv"), index=False)
        test = pd.DataFrame([(user, *items) for user, items in relevant.items()], columns=["user_id", "item_id"])
        test.to_csv(Path(scratch, "test.csv"), index=False)
        curve = json.loads(subprocess.check_output([python, __file__, "--peer", scratch, epochs]).splitlines()[-1])
        started = time.perf_counter()
        lists, _ = product(events, *options)
        ours, value = time.perf_counter() - started, ndcg(lists, relevant).mean()
    print("RecTools at its best: {:.4f} in {:.0f} s".format(*max(curve)))
    print(f"sasrec: {value:.4f} in {ours:.0f} s")
    if level := next((seconds for reached, seconds in curve if reached >= value), None):
        print(f"RecTools reaches that in {level:.0f} s")


if __name__ == "__main__":
    peer(*sys.argv[2:]) if sys.argv[1] == "--peer" else main(*sys.argv[1:])
