"""Scorers on disk: their arrays in `arrays.npz` and their structure in `scorers.json`. No pickle."""

from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from recsys_spark.data.scale import Scale
from recsys_spark.errors import InputError
from recsys_spark.scoring import blend, eras, item_weights, mlp, periods, popular, reranker, towers  # noqa: F401 - they fill KINDS
from recsys_spark.scoring.scorer import KINDS, Scorer
from recsys_spark.store.storage import Location


def save(scorers: dict[str, Scorer], place: Location) -> None:
    """What several scorers share is saved once, and is shared again when loaded."""
    arrays: dict[str, Any] = {}
    objects: list[dict[str, Any]] = []
    seen: dict[int, Any] = {}

    def encode(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return {"tuple" if isinstance(value, tuple) else "list": [encode(each) for each in value]}
        if id(value) not in seen:
            if isinstance(value, np.ndarray):
                seen[id(value)] = {"array": f"a{len(arrays)}"}
                arrays[f"a{len(arrays)}"] = value
            elif is_dataclass(value):
                stored = [each.name for each in fields(value) if each.metadata.get("stored", True)]
                content = {name: encode(getattr(value, name)) for name in stored}
                seen[id(value)] = {"object": len(objects)}
                objects.append({"kind": type(value).__name__, "fields": content})
            else:
                return value.item() if isinstance(value, np.generic) else value
        return seen[id(value)]

    named = {name: encode(scorer) for name, scorer in scorers.items()}
    with (place / "arrays.npz").replacing() as draft:
        np.savez(draft, **arrays)
    (place / "scorers.json").write_json({"scorers": named, "objects": objects})


def load(place: Location) -> dict[str, Scorer]:
    structure, kinds = (place / "scorers.json").read_json(), KINDS | {"Scale": Scale}
    with (place / "arrays.npz").fetched() as path, np.load(path, allow_pickle=False) as file:
        tables: dict[str, Any] = {"array": dict(file), "object": []}

    def decode(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        ((tag, content),) = value.items()
        return tables[tag][content] if tag in tables else {"list": list, "tuple": tuple}[tag](map(decode, content))

    for each in structure["objects"]:  # an object comes after those that it holds
        if each["kind"] not in kinds:
            raise InputError(f"{place} holds a scorer of the kind {each['kind']}: name its file in `plugins`")
        tables["object"].append(kinds[each["kind"]](**{name: decode(value) for name, value in each["fields"].items()}))
    return {name: decode(value) for name, value in structure["scorers"].items()}
