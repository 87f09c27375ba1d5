"""New products, and a catalogue that is too large for every default model."""

import numpy as np
import pandas as pd
from planted import DAY, START, manifest, table, write

from recsys_spark import config
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.storage.output import Output
from recsys_spark.training import model_set

KINDS = "tea", "soap", "lamp", "seed"


def launches(folder):
    """Eight products come out every ten days, and sell for twenty; the last are unsold. Customer c buys kind c % 4."""
    random, ids = np.random.default_rng(0), np.arange(168)
    events = [
        (
            customer,
            8 * max(day // 10 - random.integers(2), 0) + 4 * random.integers(2) + customer % 4,
            START + day * DAY,
        )
        for customer in range(240)
        for day in random.choice(200, 20, replace=False)
    ]
    added = pd.to_datetime(START + np.where(ids < 164, ids // 8 * 10, -500) * DAY, unit="s")
    products = pd.DataFrame(
        {"item_id": ids, "title": [f"{KINDS[each % 4]} no{each:03x}" for each in ids], "added": added}
    )
    return write(folder, pd.DataFrame(events, columns=["user_id", "item_id", "timestamp"]), products)


def test_a_new_product_earns_its_place_with_no_slot_and_old_stock_does_not(recsys, tmp_path):
    job = "--ratings", launches(tmp_path / "in"), "--output", tmp_path / "out", "--set=train.trials=1"
    recsys("run", *job, "--models=ranker,als,content", "--set=ranker.retrievers=als,trending,content", "-n", 4)
    found = table(tmp_path / "out").astype({"user_id": int, "item_id": int})
    assert (found["item_id"] == 160 + found["user_id"] % 4).sum() > 0.8 * 240
    assert (found["item_id"] >= 164).sum() < 0.1 * 240
    among_new = table(tmp_path / "out", "metrics").query("split == 'test' and metric == 'ndcg_among_new_items'")
    values = among_new.set_index("model")["value"]
    assert values["content"] > 1.3 * values["als"]


def test_the_default_models_that_do_not_fit_are_left_out_and_named(published, monkeypatch):
    dataset = Dataset(Output(str(published)).open("datasets", manifest(published)["dataset"]))
    dataset.counts["items"], warnings = 1_000_000, []
    monkeypatch.setattr(model_set.log, "warning", lambda text, *args: warnings.append(text % args))
    names = model_set.model_names(config.build({}), dataset)
    assert {"graph", "als", "ranker"} <= set(names) and "ncf" not in names and "ncf" in warnings[0]
    assert not model_set.supported("svd", config.build({"models": "ranker"}), dataset)
    assert "ncf" in model_set.model_names(config.build({"champion": "ncf"}), dataset)
