"""The users who were erased. Only salted hashes of their IDs are kept, to drop them from every later input."""

import hashlib
import secrets
from dataclasses import dataclass
from typing import TYPE_CHECKING

from recsys_spark.schema import USER_ID
from recsys_spark.store.output import FORMAT_VERSION, Manifest, Output, read_versioned
from recsys_spark.store.storage import Location

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


@dataclass(frozen=True)
class Erased:
    salt: str
    hashes: list[str]

    def hash_of(self, user: str) -> str:
        return hashlib.sha256((self.salt + user).encode()).hexdigest()

    def holds(self, user: str) -> bool:
        return self.hash_of(user) in self.hashes

    def without(self, table: "DataFrame") -> "DataFrame":
        from pyspark.sql import functions as F

        if not self.hashes:
            return table
        text = F.col(USER_ID).cast("string")
        if dict(table.dtypes)[USER_ID] in ("double", "float"):  # pandas makes 7.0 of the ID 7
            text = F.when(F.col(USER_ID) % 1 == 0, F.col(USER_ID).cast("decimal(38)").cast("string")).otherwise(text)
        hashed = F.sha2(F.concat(F.lit(self.salt), F.coalesce(text, F.lit(""))), 256)
        return table.where(~hashed.isin(self.hashes))


def _file(output: Output) -> Location:
    return output.root / "state" / "erased.json"


def erased(output: Output) -> Erased:
    file = _file(output)
    content: Manifest = read_versioned(file) if file.exists() else {"salt": secrets.token_hex(16), "hashes": []}
    return Erased(content["salt"], content["hashes"])


def record(output: Output, user_ids: list[str]) -> None:
    with output.locked():
        known = erased(output)
        hashes = sorted({*known.hashes, *map(known.hash_of, user_ids)})
        _file(output).write_json({"format_version": FORMAT_VERSION, "salt": known.salt, "hashes": hashes})


def is_clean(output: Output, data: Manifest) -> bool:
    """Whether a dataset, given its manifest, was made without every user erased so far."""
    return data["erased_users"] >= len(erased(output).hashes)


def latest(output: Output) -> float:
    """When a user was last erased; 0 if none was."""
    return _file(output).modified() if _file(output).exists() else 0
