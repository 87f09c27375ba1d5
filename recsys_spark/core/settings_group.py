"""The base of every group of settings, models included."""

import re
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator

from recsys_spark.core.errors import InputError


def setting(default: Any, help: str, **limits: Any) -> Any:
    """Declare a setting once: the command line, TOML files and the reference page all come from this."""
    return Field(default, description=help, **limits)


def as_list(text: str) -> list[str]:
    return [part.strip() for part in text.split(",")] if text else []


def as_table(value: Any, example: str) -> Any:
    """Entries such as `view:1,purchase:10` as a dict. A key may hold a colon only if its value is a number."""
    entries = as_list(value) if isinstance(value, str) else value
    if not isinstance(entries, list | tuple):
        return value
    forms = r"(.+?)\s*[:=]\s*(-?[\d.]+(?:e-?\d+)?)", r"(.+?)\s*[:=]\s*(.+)"
    pairs = [re.fullmatch(forms[0], str(entry)) or re.fullmatch(forms[1], str(entry)) for entry in entries]
    table = {pair[1]: pair[2] for pair in pairs if pair}
    if len(table) < len(pairs):
        raise ValueError(f"it must give each name one value, as in {example}")
    return table or None


class SettingsGroup(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True
    )

    @field_validator("*", mode="before")
    @classmethod
    def _from_text(cls, value: Any, info: ValidationInfo) -> Any:
        """`--set` gives text: commas separate a list, and an empty string unsets an optional value."""
        if not isinstance(value, str):
            return value
        annotation = cls.model_fields[str(info.field_name)].annotation
        kinds = (annotation, *get_args(annotation))
        if value == "" and type(None) in kinds:
            return None
        if any(get_origin(kind) is tuple for kind in kinds):
            return as_list(value)
        return value


def validated(kind: type[SettingsGroup], values: dict[str, Any], *prefix: str) -> Any:
    try:
        return kind(**values)
    except ValidationError as error:
        first = error.errors()[0]
        name = ".".join([*prefix, *(part for part in first["loc"] if isinstance(part, str))])
        value = "" if isinstance(first["input"], dict) else f' = "{first["input"]}"'
        raise InputError(f"setting {name}{value}: {first['msg']}") from None
