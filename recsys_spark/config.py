"""Reading settings from TOML files and `--set`. They are declared in `core/settings.py` and in each model."""

import difflib
import re
import tomllib
from collections.abc import Container, Iterator, Mapping
from datetime import date
from pathlib import Path
from typing import Any

from recsys_spark.core.errors import InputError
from recsys_spark.core.settings import Settings
from recsys_spark.core.settings_group import as_list, validated
from recsys_spark.models import registry
from recsys_spark.models.registry import ModelTypes

# Lists of `key:value`, which a TOML table also gives.
TABLES = (
    "data.columns",
    "data.item_columns",
    "data.user_columns",
    "events.weights",
    "experiment.arms",
    "experiment.shares",
)
LISTS = "models", "plugins", "rules.allow", "rules.block", "events.weights"  # when given twice, the values are joined


def declared(models: ModelTypes) -> Iterator[tuple[str, Any]]:
    """Every setting's dotted name and its pydantic field."""
    sections: dict[str, Any] = {}
    for name, field in Settings.model_fields.items():
        if field.description:
            yield name, field
        elif name != "given":
            sections[name] = field.annotation
    for prefix, section in (sections | models).items():
        yield from ((f"{prefix}.{name}", field) for name, field in section.model_fields.items() if field.description)


def flatten(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in table.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
    return flat


def assignments(texts: list[str], option: str, lists: Container[str] | None = ()) -> dict[str, str]:
    """Parse `name=value` texts. A repeated name is refused unless it is in `lists`; `lists=None` allows any."""
    found: dict[str, str] = {}
    for text in texts:
        name, equals, value = (part.strip() for part in text.partition("="))
        if not equals:
            raise InputError(f'{option} takes name=value, not "{text}"')
        if found.get(name, value) != value:
            if lists is not None and name not in lists:
                raise InputError(f'{option} gives {name} twice, as "{found[name]}" and "{value}"; keep one')
            value = ",".join(filter(None, (found[name], value)))
        found[name] = value
    return found


def layered(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later layers win, except that `rules.block` and `plugins` are joined. An empty value clears those two."""
    merged: dict[str, Any] = {}
    for key, value in (pair for layer in layers for pair in layer.items()):
        key = "split.kind" if key == "split" else key
        if key in ("rules.block", "plugins") and merged.get(key) and value:
            value = [*_as_list(merged[key]), *_as_list(value)]
        merged[key] = value
    return merged


def _as_list(value: Any) -> list:
    return as_list(value) if isinstance(value, str) else list(value) if isinstance(value, list | tuple) else [value]


def _with_tables(flat: dict[str, Any]) -> dict[str, Any]:
    """Gather `events.weights.view = 1` into `events.weights = ["view:1"]`. Of two entries for a key, the later wins."""
    for table in TABLES:
        if any(key.startswith(f"{table}.") for key in flat):
            entries: dict[str, str] = {}
            for key in [key for key in flat if key == table or key.startswith(f"{table}.")]:
                value, name = flat.pop(key), key[len(table) + 1 :]
                for each in [] if value is None else _as_list(value):
                    entry = f"{name}:{each}" if name else each
                    entries[entry if entry.startswith("_:") else name or re.split("[:=]", entry)[0].strip()] = entry
            flat[table] = list(entries.values())
    return flat


def read_toml(path: str) -> dict[str, Any]:
    try:
        return flatten(tomllib.loads(Path(path).read_text(encoding="utf-8-sig")))
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read the config file {path}: {error}") from None


def load(values: Mapping[str, Any]) -> Settings:
    """Run the plug-in files that the values name, and `build` the settings with their models."""
    plugins = validated(Settings, {"plugins": values.get("plugins", ())}).plugins
    return build(values, registry.with_plugins(plugins))


def build(values: Mapping[str, Any], models: ModelTypes = registry.MODELS) -> Settings:
    """Settings from dotted names or nested tables. A wrong name or value is an `InputError`."""
    flat = _with_tables(layered(flatten(values)))
    known = dict(declared(models))
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        if key not in known:
            close = [name for name in known if name.endswith(f".{key}")] or difflib.get_close_matches(key, known, 1)
            raise InputError(f'unknown setting "{key}"' + (f'; did you mean "{close[0]}"?' if close else ""))
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = value
    given = {
        name: validated(kind, nested.pop(name), name).model_dump(exclude_unset=True)
        for name, kind in models.items()
        if name in nested
    }
    settings: Settings = validated(Settings, nested | {"given": given})
    for name in filter(None, (*settings.models, settings.champion, *settings.experiment.models)):
        registry.find(name, models)
    if settings.champion and settings.models and settings.champion not in settings.models:
        raise InputError(f'the champion "{settings.champion}" is not among the models {",".join(settings.models)}')
    if settings.rules.new_item_slots > settings.top_n:
        raise InputError(f"rules.new_item_slots is {settings.rules.new_item_slots}, more than top_n")
    promotions = settings.rules.promotions
    for day in {each.start or date.min for each in promotions}:
        slots = settings.rules.new_item_slots + sum(each.slots for each in promotions if each.runs_on(day))
        if slots > settings.top_n:
            raise InputError(f"rules.promotions and rules.new_item_slots reserve {slots} slots, more than top_n")
    if settings.rules.diversity_by and not settings.rules.diversity:
        raise InputError("rules.diversity_by needs a rules.diversity above 0")
    if settings.data.scale and settings.data.scale[0] >= settings.data.scale[1]:
        raise InputError("data.scale is the lowest rating and then the highest, such as 1,5")
    return settings
