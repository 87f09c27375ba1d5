"""The users who were erased. Only salted hashes of their IDs are kept, to drop them from every later input.

Each hash is an empty file of its own, `state/erased/<salt>-<hash>`, so erasures at the same moment cannot overwrite
each other, even on a store with no lock.
"""

import hashlib
import re
import secrets
from dataclasses import dataclass
from typing import TYPE_CHECKING

from recsys_spark.core.ids import DECIMAL, as_text_column, respelled
from recsys_spark.core.schema import USER_ID
from recsys_spark.storage.location import Location
from recsys_spark.storage.output import Manifest, Output, read_versioned

if TYPE_CHECKING:
    from pyspark.sql import Column, DataFrame


def _hash(salt: str, user: str) -> str:
    return hashlib.sha256((salt + user).encode()).hexdigest()


def _plain(user: str) -> str:
    return re.sub(DECIMAL, r"\1", user)


@dataclass(frozen=True)
class Erased:
    hashes: dict[str, list[str]]  # by salt; there are several only if the first erasures raced

    def __len__(self) -> int:
        return sum(map(len, self.hashes.values()))

    def holds(self, user: str) -> bool:
        return any(_hash(salt, each) in hashes for each in (user, _plain(user)) for salt, hashes in self.hashes.items())

    def among(self, table: "DataFrame") -> "Column":
        """Whether each row belongs to an erased user."""
        from pyspark.sql import functions as F

        found, text = F.lit(False), F.coalesce(as_text_column(table, USER_ID), F.lit(""))
        for salt, hashes in self.hashes.items():
            as_written, plain = (
                F.sha2(F.concat(F.lit(salt), each), 256).isin(hashes) for each in (text, respelled(text))
            )
            found |= as_written | (text.endswith(".0") & plain)
        return found

    def without(self, table: "DataFrame") -> "DataFrame":
        return table.where(~self.among(table)) if self.hashes else table


def _records(output: Output) -> list[Location]:
    one_file = output.root / "state" / "erased.json"  # as format 1 kept them
    files = [file for file in (output.root / "state" / "erased").children() if not file.name.startswith(".")]
    return [one_file, *files] if one_file.exists() else files


def erased(output: Output) -> Erased:
    hashes: dict[str, list[str]] = {}
    for file in _records(output):
        if file.name.endswith(".json"):
            content = read_versioned(file)
            hashes[content["salt"]] = content["hashes"]
        else:
            salt, _, digest = file.name.partition("-")
            hashes.setdefault(salt, []).append(digest)
    return Erased(hashes)


def record(output: Output, user_ids: list[str]) -> None:
    with output.locked():
        known = erased(output)
        salt = min(known.hashes, default=secrets.token_hex(16))
        for user in user_ids:
            if not known.holds(user):
                output.mark("erased", f"{salt}-{_hash(salt, _plain(user))}").write_text("")


def is_clean(output: Output, data: Manifest) -> bool:
    """Whether a dataset, given its manifest, was made without every user erased so far."""
    return data["erased_users"] >= len(erased(output))


def latest(output: Output) -> float:
    """When a user was last erased; 0 if none was."""
    return max((file.modified() for file in _records(output)), default=0)
