"""The rating predictors, against Surprise and myFM."""

import numpy as np
import pandas as pd
from scipy import sparse
from timing import REAL, experiment_of, fewest_sweeps, report, timed

from recsys_spark.models.registry import MODELS


def held_out(data):
    """Training rows, a judge on a random fifth, and both as frames."""
    experiment = experiment_of(data)
    slices = experiment.loaded.dataset.slices
    training, evaluator = experiment.loaded.of(slices[2:]), experiment.evaluator(slices[2:], slices[:2])
    frames = (
        pd.DataFrame({"u": r.user_idx[r.row_indices()], "i": r.items, "r": r.values})
        for r in (training.rows, evaluator.truth)
    )
    return training, evaluator, *frames


def rating_fit(name, data, peer, theirs, predictions, tried):
    training, evaluator, _, test = held_out(data)
    target = np.sqrt(np.mean((np.clip(predictions, training.scale.low, training.scale.high) - test["r"]) ** 2))
    model = MODELS[name]().tune(experiment_of(data).context(training.slices))  # on a part of the training rows
    sweeps, error = fewest_sweeps(
        lambda n: evaluator.result(model.with_params(sweeps=n).fit(training), "rmse").value("rmse"), target, tried
    )
    default = evaluator.result(model.fit(training), "rmse").value("rmse")
    quality = f"RMSE {target:.4f}; ours {error:.4f} after {sweeps} sweeps, {default:.4f} by default"
    report(
        f"`{name}` fit", data, peer, theirs, timed(lambda: model.with_params(sweeps=sweeps).fit(training))[1], quality
    )


def surprise_fit(name, data, peer, make):
    import surprise

    training, _, train, test = held_out(data)
    reader = surprise.Reader(rating_scale=(training.scale.low, training.scale.high))
    rows = surprise.Dataset.load_from_df(train, reader).build_full_trainset()
    model, theirs = timed(lambda: make(surprise).fit(rows), None if data in REAL else 1)
    predictions = [model.predict(u, i).est for u, i in zip(test["u"], test["i"], strict=True)]
    rating_fit(name, data, peer, theirs, predictions, (2, 3, 5, 7, 10))


def svd(data):
    surprise_fit("svd", data, "Surprise", lambda surprise: surprise.SVD(random_state=0))
    tuned = (
        {"n_epochs": 60, "lr_all": 0.01, "reg_all": 0.1}
        if data != "1m"
        else {"n_factors": 30, "n_epochs": 40, "lr_all": 0.01, "reg_all": 0.05}
    )
    if data == REAL[1]:
        tuned = {"n_factors": 20, "n_epochs": 30, "reg_all": 0.1}
    surprise_fit("svd", data, "Surprise, tuned", lambda surprise: surprise.SVD(random_state=0, **tuned))


def nmf(data):
    surprise_fit("nmf", data, "Surprise", lambda surprise: surprise.NMF(random_state=0))


def bayesian_mf(data):
    import myfm

    _, _, train, test = held_out(data)
    n_users, n_items = (max(train[c].max(), test[c].max()) + 1 for c in "ui")

    def one_hot(rows):
        columns = np.c_[rows["u"], n_users + rows["i"]].ravel()
        return sparse.csr_matrix(
            (np.ones(len(columns)), columns, np.arange(0, len(columns) + 1, 2)), (len(rows), n_users + n_items)
        )

    def fit():
        model = myfm.MyFMRegressor(rank=16, random_seed=0)
        model.fit(one_hot(train), train["r"], n_iter=200, n_kept_samples=190, group_shapes=[n_users, n_items])
        return model

    model, theirs = timed(fit, 1)
    rating_fit("bayesian_mf", data, "myFM", theirs, model.predict(one_hot(test)), (5, 10, 20, 40, 80))
