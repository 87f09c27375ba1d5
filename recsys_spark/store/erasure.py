"""The users who were erased. Only salted hashes of their IDs are kept, to drop them from every later input."""

import hashlib
import secrets
from dataclasses import dataclass
from typing import TYPE_CHECKING

from recsys_spark.schema import USER_ID
from recsys_spark.store.output import FORMAT_VERSION, Output, read_versioned

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


@dataclass(frozen=True)
class Erased:
    salt: str
    hashes: list[str]

    def without(self, table: "DataFrame") -> "DataFrame":
        from pyspark.sql import functions as F

        if not self.hashes:
            return table
        hashed = F.sha2(F.concat(F.lit(self.salt), F.coalesce(F.col(USER_ID).cast("string"), F.lit(""))), 256)
        return table.where(~hashed.isin(self.hashes))


def erased(output: Output) -> Erased:
    file = output.root / "state" / "erased.json"
    content = read_versioned(file) if file.exists() else {"salt": secrets.token_hex(16), "hashes": []}
    return Erased(content["salt"], content["hashes"])


def record(output: Output, user_ids: list[str]) -> None:
    with output.locked():
        known = erased(output)
        added = {hashlib.sha256((known.salt + user).encode()).hexdigest() for user in user_ids}
        content = {"format_version": FORMAT_VERSION, "salt": known.salt, "hashes": sorted({*known.hashes, *added})}
        (output.root / "state" / "erased.json").write_json(content)
