"""The settings of an export."""

import re
from typing import Self

from pydantic import model_validator

from recsys_spark.core.schema import TABLES
from recsys_spark.core.settings_group import SettingsGroup, setting

_SECRET_IN_URL = r"(password|pwd|secret|token|(access|api|private)_?key)\s*=(?!\$\{)|://[^/@;]*:[^/@;]*@|^jdbc:oracle:\w+:[^@]*/[^@]+@"
PLAIN_FORMATS = "parquet", "orc", "avro", "csv", "json", "jsonl"  # files, with no log that commits them


class Export(SettingsGroup):
    to: str | None = setting(
        None,
        "Export after each publish, rollback and erasure: to a `jdbc:` URL, `table:SCHEMA`, a folder, or a `.jsonl` "
        "file.",
    )
    format: str | None = setting(
        None,
        "For a folder or `table:SCHEMA`: a format of Spark's, such as `delta`, or `jsonl` for one row a user. Unset: "
        "`parquet`.",
    )
    tables: tuple[str, ...] = setting((), "The tables to export. Unset: all.")
    prefix: str = setting(
        "", "Put before each table's name in a database, such as `recs_`, or `recs.` for a schema.",
        pattern=r"^(\w+\.)*\w*$",
    )  # fmt: skip
    jars: tuple[str, ...] = setting((), "The JDBC driver's files, if Spark does not have them.")

    @property
    def to_database(self) -> bool:
        return (self.to or "").startswith("jdbc:")

    @property
    def by_user(self) -> bool:
        return self.format == "jsonl" or self.to_one_file

    @property
    def to_one_file(self) -> bool:
        return (self.to or "").endswith((".jsonl", ".ndjson"))

    @model_validator(mode="after")
    def _is_sound(self) -> Self:
        to = self.to or ""
        if re.search(_SECRET_IN_URL, to, re.IGNORECASE):
            raise ValueError(
                "export.to holds a secret. Put a password in RECSYS_EXPORT_PASSWORD, and write any other as ${NAME}, "
                "which is read from the environment"
            )
        if re.match(r"(postgres(ql)?|mysql|mariadb|sqlserver|redshift|snowflake)://", to):
            raise ValueError("a database is named by its JDBC URL, such as jdbc:postgresql://host:5432/name")
        if to.startswith("table:") and not re.fullmatch(r"table:\w+(\.\w+)?", to):
            raise ValueError("after table: comes a schema of Spark's catalog, as in table:recs")
        if to.startswith("table:") and (self.format or "parquet") in PLAIN_FORMATS:
            raise ValueError(
                "table:SCHEMA needs an export.format that replaces a table in one step, such as delta or iceberg. "
                "For Parquet tables in the catalog, set store.catalog_schema"
            )
        if unknown := [name for name in self.tables if name not in TABLES]:
            raise ValueError(f'export.tables: there is no table "{unknown[0]}"; there are {", ".join(TABLES)}')
        unused = {
            "format": self.to_database or (self.to_one_file and self.format != "jsonl"),
            "tables": self.by_user,
            "prefix": not self.to_database,
            "jars": not self.to_database,
        }
        if to and (names := [name for name in unused if unused[name] and getattr(self, name)]):
            raise ValueError(f"export.{names[0]} does not apply to this kind of export")
        return self
