"""Refusing input that reads without an error and would still give nonsense."""

import numpy as np

from recsys_spark.core.errors import InputError
from recsys_spark.core.items import HALF_LIVES
from recsys_spark.core.schema import ITEM_ID
from recsys_spark.core.settings import Settings
from recsys_spark.dataset.dataset import Dataset

FEW_ITEMS = 10  # a catalogue that lacks fewer rated items is never treated as truncated


def checked(dataset: Dataset, settings: Settings) -> Dataset:
    """Return the dataset, unless almost nothing is liked or the catalogue is empty, mismatched or truncated."""
    items, scale = dataset.items(), dataset.scale
    if items.liked.sum() < 0.002 * items.count.sum() and settings.data.liked_above is None and scale.rated:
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
        raise InputError('no rated item is in the catalogue: IDs such as "{}" against "{}"'.format(*examples))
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
