"""Which models a run trains."""

from recsys_spark.core.errors import InputError
from recsys_spark.core.settings import Settings
from recsys_spark.core.terminal import log
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.models import registry

DEFAULT_MODELS = (
    *("popularity", "trending", "repeat", "als", "ease", "graph", "sequence", "content"),
    *("svd", "bayesian_mf", "ncf", "ranker"),
)
# While the models are too large to broadcast, these go in this order, unless they were named.
_SPARED = "ncf", "bayesian_mf", "svd", "sequence", "content", "als", "ranker", "graph"
VARIETY_FLOATS = 192  # for each item, with `rules.diversity`
LARGE = 5_000_000  # events
_NEEDS = {
    "ratings": "ratings, and the input has none",
    "timestamps": "timestamps",
    "catalogue": "genres: pass --items",
    "content": "titles, genres or other columns that items share: pass --items",
}


def _suits(name: str, settings: Settings, dataset: Dataset) -> bool:
    model = registry.configured(name, settings)
    return not model.missing_input(dataset) and model.has_items_to_list(dataset, settings.rules)


def named(settings: Settings) -> list[str]:
    return [*settings.models, *filter(None, [settings.champion]), *settings.experiment.models]


def _megabytes(names: set[str], settings: Settings, dataset: Dataset) -> float:
    n_items = dataset.counts["items"]
    floats = sum(registry.configured(name, settings).floats_per_item(n_items) for name in names)
    return 4 * n_items * (floats + VARIETY_FLOATS * bool(settings.rules.diversity)) / 1e6


def _plan(settings: Settings, dataset: Dataset) -> tuple[set[str], list[str]]:
    """The models that are fitted, parts of others included, and those that are left out for their size."""
    asked = named(settings)
    names = {*asked, *(() if settings.models else DEFAULT_MODELS)}
    if dataset.counts["events"] > LARGE and "bayesian_mf" not in asked:
        names.discard("bayesian_mf")  # it would take a fifth of the run, and seldom gives the best lists
    parts = {part for name in names for part in registry.configured(name, settings).dependencies()}
    parts = {part for part in parts if not registry.configured(part, settings).only_if_named}
    names = {name for name in names | parts if _suits(name, settings, dataset)}
    spared = []
    for name in _SPARED:
        if name in names and name not in asked and _megabytes(names, settings, dataset) > settings.train.max_model_mb:
            names.remove(name)
            spared.append(name)
    return names, spared


def supported(name: str, settings: Settings, dataset: Dataset) -> bool:
    """Whether a model may be a default part of another: the data suits it, there is room, and it is not too slow."""
    if registry.configured(name, settings).only_if_named and name not in named(settings):
        return False
    return _suits(name, settings, dataset) and name not in _plan(settings, dataset)[1]


def require(name: str, settings: Settings, dataset: Dataset) -> None:
    if missing := registry.configured(name, settings).missing_input(dataset):
        raise InputError(f"the model {name} needs {_NEEDS[missing]}")


def model_names(settings: Settings, dataset: Dataset) -> list[str]:
    """The models asked for or, by default, those that suit the data. Fails early if one cannot be fitted."""
    fitted, spared = _plan(settings, dataset)
    names = list(
        dict.fromkeys([*(() if settings.models else filter(fitted.__contains__, DEFAULT_MODELS)), *named(settings)])
    )
    for name in names:
        require(name, settings, dataset)
        if not _suits(name, settings, dataset):
            log.warning("%s has nothing to list unless the data has repeats and rules.repeats allows them", name)
    for name in fitted:
        registry.configured(name, settings).check_libraries()
    n_items, megabytes = dataset.counts["items"], _megabytes(fitted, settings, dataset)
    if megabytes > settings.train.max_model_mb:
        raise InputError(
            f"these models would take about {megabytes:,.0f} MB in each worker for {n_items:,} items. "
            "Name fewer with --models, lower their factors, or raise train.max_model_mb"
        )
    if spared:
        log.warning(
            "left out, so that the models of %s items fit train.max_model_mb: %s", f"{n_items:,}", ", ".join(spared)
        )
    return names
