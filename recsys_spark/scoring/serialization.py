"""Scorers on disk: their arrays in `arrays.npz` and their structure in `scorers.json`. No pickle."""

from typing import Any

import numpy as np

from recsys_spark.core.errors import InputError
from recsys_spark.core.stored import STORED_KINDS, Stored

# Importing these registers their kinds.
from recsys_spark.scoring import (  # noqa: F401
    blend,
    by_group,
    eras,
    graph_filter,
    item_weights,
    mlp,
    own_items,
    periods,
    popular,
    reranker,
    sparse_weights,
    towers,
    transformer,
)
from recsys_spark.scoring.scorer import Scorer
from recsys_spark.storage import format_1
from recsys_spark.storage.location import Location
from recsys_spark.storage.output import FORMAT_VERSION


def save(scorers: dict[str, Scorer], folder: Location) -> None:
    """What several scorers share is saved once, and is shared again when loaded."""
    arrays: dict[str, Any] = {}
    objects: list[dict[str, Any]] = []
    seen: dict[int, Any] = {}

    def encode(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return {"tuple" if isinstance(value, tuple) else "list": [encode(each) for each in value]}
        if isinstance(value, dict):
            return {"dict": {key: encode(each) for key, each in value.items()}}
        if id(value) not in seen:
            if isinstance(value, np.ndarray):
                seen[id(value)] = {"array": f"a{len(arrays)}"}
                arrays[f"a{len(arrays)}"] = value
            elif isinstance(value, Stored):
                content = {key: encode(getattr(value, name)) for key, name in value.stored_fields().items()}
                seen[id(value)] = {"object": len(objects)}
                objects.append({"kind": value.stored_kind, "fields": content})
            else:
                return value.item() if isinstance(value, np.generic) else value
        return seen[id(value)]

    named = {name: encode(scorer) for name, scorer in scorers.items()}
    with (folder / "arrays.npz").replacing() as draft:
        np.savez(draft, **arrays)
    (folder / "scorers.json").write_json({"format_version": FORMAT_VERSION, "scorers": named, "objects": objects})


def load(folder: Location) -> dict[str, Scorer]:
    structure = (folder / "scorers.json").read_json()
    if "format_version" not in structure:
        structure = format_1.scorers(structure)
    with (folder / "arrays.npz").fetched() as path, np.load(path, allow_pickle=False) as file:
        tables: dict[str, Any] = {"array": dict(file), "object": []}

    def decode(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        ((tag, content),) = value.items()
        if tag == "dict":
            return {key: decode(each) for key, each in content.items()}
        return tables[tag][content] if tag in tables else {"list": list, "tuple": tuple}[tag](map(decode, content))

    for each in structure["objects"]:  # an object comes after those that it holds
        if each["kind"] not in STORED_KINDS:
            raise InputError(f"{folder} holds a scorer of the kind {each['kind']}: name its file in `plugins`")
        kind = STORED_KINDS[each["kind"]]
        names = kind.stored_fields()
        tables["object"].append(kind(**{names[key]: decode(value) for key, value in each["fields"].items()}))
    return {name: decode(value) for name, value in structure["scorers"].items()}
