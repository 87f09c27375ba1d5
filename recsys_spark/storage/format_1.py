"""Reading format 1, which release 0.1.0 wrote, as the current format. The files themselves are never changed."""

from typing import Any

Json = dict[str, Any]

_KINDS = {
    "BayesianAverage": "bayesian_average",
    "BiasedFactors": "biased_factors",
    "Blend": "blend",
    "DecayedCount": "decayed_count",
    "Eras": "eras",
    "Features": "tower_features",
    "ImplicitFactors": "implicit_factors",
    "Interleave": "interleave",
    "ItemScores": "item_scores",
    "ItemWeights": "item_weights",
    "LogLinear": "log_linear",
    "MeanOfItems": "mean_of_items",
    "Mlp": "mlp",
    "NonNegativeFactors": "non_negative_factors",
    "PosteriorFactors": "posterior_factors",
    "Reranker": "reranker",
    "Scale": "scale",
    "Towers": "towers",
    "Trees": "trees",
    "UserCount": "user_count",
    "Weighting": "weighting",
}
# A ranker's features were positional: three per retriever, the rank fusion, each feature model's, then these.
_FEATURES = (
    "log popularity, liked share, Bayesian average, year, item age, item idle days, share over 1 day, "
    "share over 7 days, share over 90 days, momentum over 3 days, momentum over 30 days, momentum over 365 days, "
    "momentum of 1 day over 7, user events, user recent liked share, log popularity less user's usual, "
    "log popularity less user's recent, year less user's usual, year less user's recent, user idle days, "
    "user recent span, item age at user's last event, item idle days at user's last event, user recent item age, "
    "item newness against user's recent, genre affinity, recent genre affinity"
).split(", ")


def manifest(kind: str, old: Json) -> Json:
    """The manifest of a folder under `datasets`, `models`, `runs` or `reports`."""
    if kind == "datasets":
        # It stored one event for each pair, and had no guests, returns or kinds of event.
        counts = dict.fromkeys(("catalogue_items", "guest_rows", "returns", "unrated_rows", "unpriced_rows"), 0)
        counts |= {"described_users": 0, "newcomers": 0}
        counts = old["counts"] | counts | {"events": old["counts"]["rows"], "distinct_events": None}
        empty: Json = {name: [] for name in ("columns", "item_columns", "user_columns", "attributes", "kinds", "lists")}
        splitting = {"validation_folds": 1, "later_visits": False, "split_note": None}
        return old | empty | splitting | {"counts": counts, "decimal_ids": {}, "bots": None, "visit": 86_400.0}
    added: Json = {"data": manifest("datasets", old["data"]), "reader": None}
    if kind == "models":  # its metrics are in order, the best on validation first
        lists = (row["model"] for row in old["metrics"] if row["model"] in ("popularity", "trending"))
        added |= {
            "settings_hash": old["recipe"],
            "fallback": next(lists, "popularity"),
            "feature_importance": {},
            "repeats": False,
        }
    return old | added | ({"experiment": None} if kind == "runs" else {})


def scorers(old: Json) -> Json:
    """`scorers.json`, where an object's kind was the name of its class."""
    objects = [each | {"kind": _KINDS.get(each["kind"], each["kind"])} for each in old["objects"]]
    for each in objects:
        if each["kind"] == "reranker":
            each["fields"] = _reranker(each["fields"], objects)
    return old | {"objects": objects}


def _reranker(old: Json, objects: list[Json]) -> Json:
    retrievers = {f"retriever {at}": each for at, each in enumerate(old["sources"]["list"])}
    models = {f"model {at}": each for at, each in enumerate(old["informants"]["list"])}
    names = [f"{name} {what}" for name in retrievers for what in ("score", "score over best", "rank")]
    names.append("reciprocal rank fusion")
    for name, each in models.items():
        predicts_ratings = objects[each["object"]]["kind"] == "biased_factors"
        names += [f"{name} score", f"{name} score less user's mean"][: 1 + predicts_ratings]
    return {name: old[name] for name in ("depth", "scale", "linear", "trees", "trust")} | {
        "retrievers": {"dict": retrievers},
        "feature_models": {"dict": models},
        "feature_names": {"tuple": names + _FEATURES},
    }
