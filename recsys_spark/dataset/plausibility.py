"""Refusing input that reads without an error and would still give nonsense."""

import numpy as np

from recsys_spark.core.errors import InputError
from recsys_spark.core.items import HALF_LIVES
from recsys_spark.core.scale import Scale
from recsys_spark.core.schema import ITEM_ID
from recsys_spark.core.settings import Settings
from recsys_spark.dataset.dataset import Dataset

FEW_ITEMS = 10  # a catalogue that lacks fewer rated items is never treated as truncated


def checked(dataset: Dataset, settings: Settings) -> Dataset:
    """Return the dataset, unless its scale is implausible, or the catalogue is empty, mismatched or truncated."""
    items, scale, data = dataset.items(), dataset.scale, settings.data
    if not items.count.any():
        raise InputError("no event is left to learn from: every one is a return, is returned, or is a dislike")
    if scale.rated and data.liked_above is None and data.scale is None:
        _refuse_a_value_apart(scale, *np.array(dataset.manifest["distributions"]["values"]).T)
    if items.liked.sum() < 0.002 * items.count.sum() and data.liked_above is None and scale.rated:
        raise InputError(
            f"the ratings run from {scale.low:g} to {scale.high:g}, yet only {items.liked.sum():.0f} are above "
            f"{scale.liked_above:g}. If {scale.high:g} is a stray value, set data.scale=LOW,HIGH to find it; "
            "if not, set data.liked_above"
        )
    listed, rated, ids = dataset.in_catalogue, items.count > 0, dataset.catalogue[ITEM_ID]
    if not listed.any():
        raise InputError("the catalogue holds no items")
    if not listed[rated].any():
        examples = [ids[int(each.argmax())] for each in (rated, listed)]
        raise InputError('no item of the events is in the catalogue: IDs such as "{}" against "{}"'.format(*examples))
    if settings.rules.catalogue_only and (~listed).sum() >= FEW_ITEMS:
        # Withdrawn items are scattered and stop selling. A file that is cut off lacks current ones, or its last IDs.
        recent, last = items.decayed[:, HALF_LIVES.index(7)], int(np.flatnonzero(listed)[-1])
        if dataset.manifest["catalogue_ends_mid_line"] and rated[last + 1 :].sum() >= FEW_ITEMS:
            raise InputError(
                f"the catalogue looks cut off: its last line has no line break, and {rated[last + 1 :].sum():,} rated "
                f'items come after its last ID, "{ids[last]}". If it is whole, end it with a line break'
            )
        shares = {
            "of recent events are of items that it lacks": recent[~listed].sum() / recent.sum(),
            f'of the rated items come after its last ID, "{ids[last]}"': rated[last + 1 :].sum() / rated.sum(),
        }
        for what, share in shares.items():
            if share > settings.data.max_uncatalogued_share:
                raise InputError(
                    f"the catalogue looks cut off: {share:.0%} {what}. If it is only a partial list of titles, set "
                    "rules.catalogue_only=false; if those items are withdrawn, raise data.max_uncatalogued_share"
                )
    return dataset


def _refuse_a_value_apart(scale: Scale, levels: np.ndarray, counts: np.ndarray) -> None:
    """A mark for "not rated", or a stray value, lies at one end of the scale and does not fit in with the rest."""
    if len(levels) < 3:
        return
    gaps, shares = np.diff(levels), counts / counts.sum()
    rare_step = gaps[-1] > 1.5 * gaps[:-1].max() and shares[-1] < 0.01 and len(levels) <= 21
    high_apart = rare_step or gaps[-1] >= 0.75 * (levels[-2] - levels[0])
    spike = shares[0] > max(0.2, 5 * shares[1]) and levels[0] <= 0 < levels[1]
    low_apart = spike or (
        levels[0] <= 0 and gaps[0] > 1.5 * gaps[1:].max() and (levels[1] > 0 or gaps[0] > gaps[1:].sum())
    )
    if len(levels) == 3:  # any three levels make a scale, unless one is far out
        high_apart, low_apart = gaps[1] > 5 * gaps[0], levels[0] < 0 and gaps[0] > 5 * gaps[1]
    if high_apart or low_apart:
        at, value = (-1, scale.high) if high_apart else (0, scale.low)
        raise InputError(
            f"{counts[at]:,.0f} of the ratings are {value:g}, which stands apart from the others. "
            f'If it means "seen, not rated", pass --set data.unrated={value:g}. If it is a mistake, '
            "data.scale=LOW,HIGH makes such rows bad ones. If it is a true rating, pass "
            f"--set data.scale={scale.low:g},{scale.high:g}"
        )
