"""The base of everything that is saved with a model."""

from dataclasses import fields
from typing import Any, ClassVar

STORED_KINDS: dict[str, type["Stored"]] = {}


class Stored:
    """A dataclass of arrays and plain values. A field whose metadata has `"stored": False` is not saved.

    It is saved under its `kind`, as in `class Mlp(Scorer, kind="mlp")`, so the class can be renamed. A plug-in's class
    that states none is saved under its name. `stored_as` keeps a field's name on disk when the field is renamed.
    """

    stored_kind: ClassVar[str]
    _stored_as: ClassVar[dict[str, str]] = {}

    def __init_subclass__(cls, kind: str | None = None, stored_as: dict[str, str] | None = None) -> None:
        cls.stored_kind, cls._stored_as = kind or cls.__name__, cls._stored_as | (stored_as or {})
        STORED_KINDS[cls.stored_kind] = cls

    @classmethod
    def stored_fields(cls: Any) -> dict[str, str]:
        """Map each saved field's name on disk to its name in the class."""
        saved = (each.name for each in fields(cls) if each.metadata.get("stored", True))
        return {cls._stored_as.get(name, name): name for name in saved}
