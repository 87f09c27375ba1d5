"""Kinds of event: their weights, and which one is the goal."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass

from recsys_spark.core.errors import InputError
from recsys_spark.core.events import GOAL, RETURN
from recsys_spark.core.settings import Events, Settings
from recsys_spark.ingest.columns import with_entry

_BY_WEIGHT = {
    0.0: "impression view_item_list view_cart",
    1.0: "view viewed view_item product_view page_view pv click clicked select_item detail play watch listen read open",
    3.0: "cart add_to_cart added_to_cart add_to_basket wishlist add_to_wishlist fav favorite favourite bookmark share",
    5.0: "like liked thumbs_up checkout begin_checkout",
    10.0: "purchase purchased buy bought order ordered transaction sale",
    -1.0: "remove_from_cart skip",
    -5.0: "dislike disliked thumbs_down hide not_interested",
}
DEFAULT_WEIGHTS = {name: weight for weight, names in _BY_WEIGHT.items() for name in names.split()}
RETURNS = "return", "returned", "refund", "refunded", "cancel", "cancelled", "canceled", "cancellation"


BETWEEN_WORDS = r"(?<=\w)[ _.-]+(?=\w)"


def key(name: str) -> str:
    """A kind's name without case, or separators between its words."""
    return re.sub(BETWEEN_WORDS, "", name.lower())


def weights_of(settings: Events) -> dict[str, float | None]:
    """The weight of every known kind, by its `key`. A kind that cancels a purchase has None."""
    weights: dict[str, float | None] = {**DEFAULT_WEIGHTS, **dict.fromkeys(RETURNS), **(settings.weights or {})}
    return {key(name): weight for name, weight in weights.items()}


@dataclass(frozen=True)
class Kinds:
    """The kinds that an input holds, by `key`."""

    weights: dict[str, float]
    codes: dict[str, int]  # as the dataset stores them

    @classmethod
    def of(cls, found: Mapping[str, int], settings: Events, column: str) -> "Kinds":
        """From the number of events of each kind, as the input spells it."""
        known = weights_of(settings)
        weights = {kind: weight for kind in sorted(map(key, found)) if (weight := known[kind])}
        highest = [kind for kind, weight in weights.items() if weight == max(weights.values())]
        goals = [key(settings.goal)] if settings.goal else highest  # `buy` and `purchase` may both occur
        if not goals or weights.get(goals[0], 0) <= 0:
            wanted = f'events.goal is "{settings.goal}", which is not a' if settings.goal else "there is no"
            raise InputError(f'{wanted} kind with a weight above 0 in "{column}": it holds {", ".join(found)[:200]}')
        if len(weights) == len(goals):  # with nothing to weigh it against, an event counts as one
            weights = dict.fromkeys(goals, 1.0)
        returns = [kind for kind in map(key, found) if known[kind] is None]
        codes = {kind: code for code, kind in enumerate((each for each in weights if each not in goals), 1)}
        codes |= dict.fromkeys(goals, GOAL) | dict.fromkeys(returns, RETURN)
        return cls(weights | dict.fromkeys(returns, weights[goals[0]]), codes)


def refuse_unknown(found: Mapping[str, int], settings: Settings, column: str, among: str = "") -> None:
    """`among` says which rows were counted, if not all."""
    known = weights_of(settings.events)
    if unknown := sorted((name for name in found if key(name) not in known), key=lambda name: -found[name])[:50]:
        given = [f"{_quoted(name)} = {weight:g}" for name, weight in (settings.events.weights or {}).items()]
        table = [f"{_quoted(name)} = 1  # {found[name]:,} events{among}" for name in unknown]
        raise InputError(
            f'"{column}" holds kinds of event that have no weight. Paste this into the config file and set each weight '
            "(a view has 1, a purchase 10, a dislike -5, and 0 leaves a kind out). Or pass "
            "--set events.weights=KIND:WEIGHT,... or, to ignore the column, "
            f"{with_entry(settings.data.columns, '_', column)}\n" + "\n".join(["", "[events.weights]", *given, *table])
        )


def _quoted(name: str) -> str:
    return json.dumps(name, ensure_ascii=False)
