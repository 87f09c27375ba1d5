"""Saved models, and which of them are accepted."""

from datetime import datetime
from functools import cached_property

import numpy as np
import pyarrow as pa

from recsys_spark.core.errors import InputError
from recsys_spark.core.ids import positions
from recsys_spark.core.interactions import as_lists
from recsys_spark.core.items import ItemStats
from recsys_spark.core.scale import Scale
from recsys_spark.core.schema import ITEM_ID, USER_ID, USER_IDX
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.scoring import serialization
from recsys_spark.scoring.by_group import GroupPopularity
from recsys_spark.scoring.mlp import Mlp
from recsys_spark.scoring.scorer import Refresh, Scorer
from recsys_spark.storage import erased_users
from recsys_spark.storage.output import Folder, Manifest, Output


class SavedModels:
    """The models saved by one training run."""

    def __init__(self, folder: Folder) -> None:
        self.id, self.location, self.manifest = folder.id, folder.location, folder.manifest
        self.champion: str = self.manifest["champion"]
        self.names: list[str] = self.manifest["models"]  # those that are scored by default; `scorers` may hold more
        self.learned: list[str] = self.manifest["learned"]  # the networks with a table of user vectors
        self.fallback: str = self.manifest["fallback"]  # the non-personal list that did best on validation

    @cached_property
    def scorers(self) -> dict[str, Scorer]:
        """The scorers by model name, the best on validation first."""
        return serialization.load(self.location)

    def for_dataset(self, dataset: Dataset, items: ItemStats) -> dict[str, Scorer]:
        trained, scale = self.manifest["data"]["scale"], dataset.scale
        overhang = max(scale.high - trained["high"], trained["low"] - scale.low) / (
            trained["high"] - trained["low"] or np.inf
        )
        if scale.feedback != trained["feedback"] or (scale.rated and overhang > 0.5):
            raise InputError(f"the models were trained on {Scale(**trained)}, and the input has {scale}: train again")
        if self.manifest["data"]["last_time"] is not None and not dataset.timed:
            raise InputError(
                "the models were trained with timestamps, and the input has none: add them, or train again"
            )
        by_content = [name for name, each in self.scorers.items() if any(part.uses_catalogue for part in each.family())]
        if by_content and len(dataset.manifest["inputs"]) < len(self.manifest["data"]["inputs"]):
            raise InputError(f"{min(by_content)} was trained with a catalogue: pass it with --items, or train again")
        members = (member for scorer in self.scorers.values() for member in scorer.family())
        for column in {each.groups.attribute for each in members if isinstance(each, GroupPopularity)}:
            if column not in dataset.columns:
                name = next(each["name"] for each in self.manifest["data"]["attributes"] if each["column"] == column)
                raise InputError(f'the models were trained with the attribute "{name}": pass --users, or train again')
        trained_idx = positions(dataset.catalogue[ITEM_ID], (self.location / "items").read_table()[ITEM_ID])
        if (trained_idx < 0).all():
            raise InputError(
                "the models know none of the input's items: train again, or check the order of the columns"
            )
        refresh = Refresh(items, trained_idx)
        return {name: refresh(scorer) for name, scorer in self.scorers.items()}

    def has(self, name: str) -> bool:
        return name in self.names or name in self.scorers

    def require(self, name: str) -> str:
        if not self.has(name):
            raise InputError(f'the model "{name}" was not trained; there are {", ".join(self.scorers)}')
        return name


def save(output: Output, dataset: Dataset, scorers: dict[str, Scorer], manifest: Manifest) -> SavedModels:
    folder = output.begin("models")
    serialization.save(scorers, folder)
    (folder / "items").write_table(dataset.catalogue.select([ITEM_ID]))
    members = {member for scorer in scorers.values() for member in scorer.family()}
    learned = {each.key: each.user_side for each in members if isinstance(each, Mlp) and each.user_side}
    for key, side in learned.items():
        users = dataset.user_ids(side.user_idx)
        vectors = as_lists(np.arange(len(side.vectors) + 1) * side.vectors.shape[1], side.vectors.ravel())[0]
        # `user_idx` is replaced by the row's number, which is also the user's input to the .keras file.
        table = pa.table({USER_ID: users[USER_ID], USER_IDX: np.arange(len(users)), "vector": vectors})
        (folder / "users" / key).write_table(table)
    for network in filter(None, (getattr(member, "network", None) for member in members)):
        with (folder / f"{network.name}.keras").replacing() as draft:
            network.save(draft)
    return SavedModels(Folder.finish(folder, manifest | {"learned": sorted(learned), "dataset": dataset.id}))


def newest_accepted(output: Output, as_of: datetime | None = None) -> SavedModels | None:
    """The newest models that are not withdrawn, and were trained on no erased user and no event from `as_of` on."""
    with output.locked():
        for folder in output.finished("models"):
            data = folder.manifest["data"]
            too_late = as_of is not None and (data["last_time"] or 0) >= as_of.timestamp()
            if erased_users.is_clean(output, data) and not (too_late or output.mark("withdrawn", folder.id).exists()):
                output.use(folder.location)
                return SavedModels(folder)
    return None


def required(output: Output, as_of: datetime | None = None) -> SavedModels:
    models = newest_accepted(output, as_of) if output.root.exists() else None
    if models is None:
        raise InputError(
            f"{output.root} has no accepted models{' from before that date' if as_of else ''}: run `recsys train`"
        )
    return models
