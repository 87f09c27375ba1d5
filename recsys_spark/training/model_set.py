"""Which models a run trains."""

from recsys_spark.core.errors import InputError
from recsys_spark.core.settings import Settings
from recsys_spark.core.terminal import log
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.models import registry

DEFAULT_MODELS = "popularity", "trending", "repeat", "als", "ease", "sequence", "svd", "bayesian_mf", "ncf", "ranker"
_NEEDS = {"ratings": "ratings, and the input has none", "timestamps": "timestamps", "catalogue": "genres: pass --items"}


def supported(name: str, settings: Settings, dataset: Dataset) -> bool:
    """Whether the data has what a model needs, and gives it something to list."""
    model = registry.configured(name, settings)
    return not model.missing_input(dataset) and model.has_items_to_list(dataset, settings.rules)


def require(name: str, settings: Settings, dataset: Dataset) -> None:
    if missing := registry.configured(name, settings).missing_input(dataset):
        raise InputError(f"the model {name} needs {_NEEDS[missing]}")


def model_names(settings: Settings, dataset: Dataset) -> list[str]:
    """The models asked for or, by default, those that the data supports. Fails early if one cannot be fitted."""
    names = list(settings.models) or [name for name in DEFAULT_MODELS if supported(name, settings, dataset)]
    if not settings.models and dataset.counts["events"] > 5_000_000 and "bayesian_mf" in names:
        names.remove("bayesian_mf")  # it would take a fifth of the run, and seldom gives the best lists
    names = list(dict.fromkeys([*names, *filter(None, [settings.champion]), *settings.experiment.models]))
    for name in names:
        require(name, settings, dataset)
        if not supported(name, settings, dataset):
            log.warning("%s has nothing to list unless the data has repeats and rules.repeats allows them", name)
    parts = {part for name in names for part in registry.configured(name, settings).dependencies()}
    models = [registry.configured(name, settings) for name in {*names, *parts} if supported(name, settings, dataset)]
    for model in models:
        model.check_libraries()
    megabytes = 4 * dataset.counts["items"] * sum(model.floats_per_item() for model in models) / 1e6
    if megabytes > settings.train.max_model_mb:
        raise InputError(
            f"these models would broadcast about {megabytes:,.0f} MB for {dataset.counts['items']:,} items. "
            "Name fewer with --models, lower their factors, or raise train.max_model_mb"
        )
    return names
