"""The Keras networks, against the way that they are usually written."""

from dataclasses import replace

import numpy as np
from timing import HERE, experiment_of, report, timed

from recsys_spark import config
from recsys_spark.core.threads import thread_map
from recsys_spark.models.registry import MODELS
from recsys_spark.scoring.lists import BATCH_USERS
from recsys_spark.scoring.scorer import Batch


def large_ncf(**changes):
    return config.build(config.read_toml(str(HERE.parent / "conf/large.toml"))).model("ncf").with_params(**changes)


def notebook_ncf(experiment, training):
    """The same network as it is usually written: `model.fit`, dense Adam, an L2 layer penalty and a `Sequence`."""
    from recsys_spark.models.neural.backend import keras

    counts, rows = experiment.loaded.dataset.counts, training.rows
    inputs = [keras.Input((), dtype="int32") for _ in range(2)]
    sides = [
        keras.layers.Embedding(counts[side], 128, embeddings_regularizer=keras.regularizers.L2(1e-6))(each)
        for side, each in zip(("users", "items"), inputs, strict=True)
    ]
    x = keras.layers.Concatenate()(sides)
    for width in large_ncf().layers:
        x = keras.layers.Dense(width, "relu")(x)
    model = keras.Model(inputs, keras.layers.Dense(1, "sigmoid")(x))
    model.compile("adam", "mse")
    users, order = (
        rows.user_idx[rows.row_indices()].astype(np.int32),
        np.random.default_rng(0).permutation(len(rows.items)),
    )

    class Batches(keras.utils.Sequence):
        def __len__(self):
            return len(order) // 4096

        def __getitem__(self, at):
            some = order[at * 4096 : (at + 1) * 4096]
            return (users[some], rows.items[some]), training.scale.to_unit(rows.values[some])

    return model, Batches()


def ncf_error(data):
    context = experiment_of(data).context(experiment_of(data).loaded.dataset.slices[1:])
    (model, batches), truth, errors = notebook_ncf(experiment_of(data), context.data), context.evaluator.truth, []

    def fit():
        for _ in range(10):
            model.fit(batches, verbose=0)
            unit = model.predict([truth.user_idx[truth.row_indices()], truth.items], 65_536, verbose=0)[:, 0]
            errors.append(np.sqrt(np.mean((context.data.scale.from_unit(unit) - truth.values) ** 2)))

    theirs, (tuned, ours) = timed(fit, 1)[1], timed(lambda: large_ncf().tune(context), 1)
    error = context.result(tuned).value("rmse")
    report(
        "`ncf`, up to 10 epochs",
        data,
        "`model.fit`",
        theirs,
        ours,
        f"best validation RMSE {min(errors):.4f}; ours {error:.4f}",
    )


def ncf(data):
    experiment = experiment_of(data)
    training, counts = experiment.loaded.of(experiment.loaded.dataset.slices), experiment.loaded.dataset.counts
    model, batches = notebook_ncf(experiment, training)
    model.fit(batches, steps_per_epoch=3, verbose=0)
    seconds, peak = timed(lambda: model.fit(batches, steps_per_epoch=15, verbose=0))[1]
    assert training.cluster.shuffled_files
    learner = large_ncf(epochs=1).learner(training)
    ours, rates = timed(lambda: learner.train(()), 1)[1], [15 * 4096 / seconds]
    quality = f"{rates[0]:,.0f} rows/s, from 15 steps; ours {counts['rows'] / ours[0]:,.0f}"
    report("`ncf`, one epoch", data, "`model.fit`", (counts["rows"] / rates[0], peak), ours, quality)

    items = np.arange(counts["items"], dtype=np.int32)
    seconds, peak = timed(
        lambda: [model.predict([np.full_like(items, user), items], 8192, verbose=0) for user in range(10)]
    )[1]

    def lists(scorer, users):
        pieces = np.array_split(users, len(users) // BATCH_USERS + 1)
        return np.concatenate(
            thread_map(lambda some: scorer.top(Batch.unseen(training.rows.take(some), len(items)), 10)[0], pieces)
        )

    scorer, sketching = timed(learner.scorer, 1)
    found, ours = timed(lambda: lists(scorer, np.arange(counts["users"])), 1)
    some = np.arange(0, counts["users"], counts["users"] // 100)
    exact = lists(replace(scorer, shortlist=0), some)
    same = np.mean([len(set(a) & set(b)) / 10 for a, b in zip(found[some], exact, strict=True)])
    theirs = seconds / 10 * counts["users"], peak
    report(
        "`ncf` top-10",
        data,
        "`model.predict`",
        theirs,
        (ours[0] + sketching[0], ours[1]),
        f"peer from 10 users; {same:.1%} of the exact top 10",
    )


def shortlist(data):
    """What a shortlist costs a network in NDCG@10."""
    context = experiment_of(data).context(experiment_of(data).loaded.dataset.slices[1:])
    for name in ("ncf", "neural_mf", "ncf_implicit"):
        exact = context.data.fitted(MODELS[name](shortlist=0).tune(context))
        short = exact.with_shortlist(200, exact.user_side.vectors[:: len(exact.user_side.vectors) // 96])
        (full, theirs), (cut, ours) = (
            timed(lambda each=each: context.evaluator.result(each, "ndcg").value("ndcg"), 1) for each in (exact, short)
        )
        report(
            f"`{name}` lists, shortlist of 200",
            data,
            "every item",
            theirs,
            ours,
            f"NDCG@10 {full:.4f}; shortlisted {cut:.4f}",
        )
