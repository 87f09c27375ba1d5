"""Which models a run trains."""

from recsys_spark.core.errors import InputError
from recsys_spark.core.settings import Settings
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.models import registry

DEFAULT_MODELS = "popularity", "trending", "als", "ease", "sequence", "svd", "bayesian_mf", "ncf", "ranker"
_NEEDS = {"ratings": "ratings, not clicks or counts", "timestamps": "timestamps", "catalogue": "genres: pass --items"}


def supported(name: str, settings: Settings, dataset: Dataset) -> bool:
    return not registry.configured(name, settings).missing_input(dataset)


def require(name: str, settings: Settings, dataset: Dataset) -> None:
    if missing := registry.configured(name, settings).missing_input(dataset):
        raise InputError(f"the model {name} needs {_NEEDS[missing]}")


def model_names(settings: Settings, dataset: Dataset) -> list[str]:
    """The models asked for or, by default, those that the data supports. Fails early if one cannot be fitted."""
    names = list(settings.models) or [name for name in DEFAULT_MODELS if supported(name, settings, dataset)]
    if not settings.models and dataset.counts["rows"] > 5_000_000 and "bayesian_mf" in names:
        names.remove("bayesian_mf")  # it would take a fifth of the run, and seldom gives the best lists
    names = list(dict.fromkeys([*names, *filter(None, [settings.champion])]))
    for name in names:
        require(name, settings, dataset)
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
