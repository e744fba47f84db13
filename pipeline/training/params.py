"""All settings together, as they stand in params.yaml."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, Field, field_validator, model_validator

from pipeline.core.errors import CzslError, suggestion
from pipeline.core.settings.base import Count, Positive, Settings, Share, Whole, known_device, parse
from pipeline.core.settings.data import BENCHMARKS, DownloadSettings, EmbedSettings, ExtractSettings, Source
from pipeline.core.settings.episodic import FIT_KEYS, EpisodeSettings, EpisodicConfig, EpisodicTrainSettings
from pipeline.core.settings.training import AdapterSettings, EndToEndSettings, TrainingConfig, TrainSettings
from pipeline.core.wording import PARAMS_FILE, params_origin
from pipeline.models.registry import ALL, NAME_PATTERN, NAME_RULE, Entry

CACHED, ADAPTERS, END_TO_END = "ff", "adapters", "end-to-end"
BUILT_IN = ("shapes", *BENCHMARKS)
# Values that replace some of a model's params, such as one candidate of its search.
Changes = dict[str, Any]
S = TypeVar("S", bound=Settings)


class GridSettings(Settings):
    """γ2 and γ3 each take the values step, 2·step, … up to `most`."""

    step: Annotated[Positive, Field(ge=0.005)] = 0.05
    most: Share = 0.5

    @model_validator(mode="after")
    def _has_cells(self) -> Self:
        if self.step > min(self.most, 0.5):
            raise ValueError("the grid is empty. Lower `step`.")
        return self

    def cells(self) -> list[tuple[float, float]]:
        values = [round(self.step * count, 6) for count in range(1, int(self.most / self.step + 1e-9) + 1)]
        return [(gamma2, gamma3) for gamma2 in values for gamma3 in values if gamma2 + gamma3 <= 1 + 1e-9]


class DatasetParams(Settings):
    """The params that `overrides.NAME` may set for one dataset."""

    gamma2: Share = 0.25
    gamma3: Share = 0.05
    transductive: bool = False
    download: DownloadSettings = DownloadSettings()
    extract: ExtractSettings = ExtractSettings()
    embed: EmbedSettings = EmbedSettings()
    train: TrainSettings = TrainSettings()
    adapters: AdapterSettings = AdapterSettings()
    end_to_end: EndToEndSettings = EndToEndSettings()
    gamma_grid: GridSettings = GridSettings()
    episodes: EpisodeSettings = EpisodeSettings()
    train_episodic: EpisodicTrainSettings = EpisodicTrainSettings()

    @model_validator(mode="after")
    def _gammas_sum_to_one(self) -> Self:
        if self.gamma2 + self.gamma3 > 1 + 1e-9:
            raise ValueError(
                f"gamma2 + gamma3 is {self.gamma2 + self.gamma3:g}, which makes gamma1 negative. "
                "Lower them until their sum is at most 1."
            )
        return self

    def open_world(self, model: str, entry: Entry, changes: Changes | None = None) -> tuple[TrainingConfig, Settings]:
        """Return an open-world model's training config and its options."""
        return self._for_model(TrainingConfig, "train", model, entry, changes or {})

    def episodic(self, model: str, entry: Entry, changes: Changes | None = None) -> tuple[EpisodicConfig, Settings]:
        """Return a few-shot model's training config and its options."""
        return self._for_model(EpisodicConfig, "train_episodic", model, entry, changes or {})

    def open_world_search(self, entry: Entry) -> list[Changes]:
        return _combinations(self.train.search, TrainingConfig.model_fields, entry)

    def episodic_search(self, entry: Entry, meta_learned: bool) -> list[Changes]:
        """Return the candidates of a variant's search, which tries only the keys that the variant uses."""
        used = EpisodicConfig.model_fields.keys() - FIT_KEYS if meta_learned else FIT_KEYS
        return _combinations(self.train_episodic.search, used, entry)

    def _for_model(self, kind: type[S], key: str, model: str, entry: Entry, changes: Changes) -> tuple[S, Settings]:
        """Sort the model's values in the section `key` into a config of that kind, and the model's options."""
        section, origin = getattr(self, key), params_origin()
        given = entry.defaults | section.models.get(model, {}) | changes
        known = kind.model_fields.keys() | entry.options.model_fields.keys()
        unknown = next((name for name in given if name not in known), None)
        if unknown is not None:
            raise CzslError(f"{origin}: {key}.models.{model}: unknown key '{unknown}'. {suggestion(unknown, known)}")
        config = section.model_dump(exclude={"models", "search"})
        config |= {name: value for name, value in given.items() if name in kind.model_fields}
        options = {name: value for name, value in given.items() if name in entry.options.model_fields}
        place = f"{key}.search" if changes else f"{key}.models.{model}"
        return parse(kind, config, origin, place), parse(entry.options, options, origin, place)


class DistributedSettings(Settings):
    """`torchrun`'s arguments. One process on one machine means no `torchrun`."""

    processes: Count = 1
    machines: Count = 1
    rendezvous: str | None = None

    @property
    def size(self) -> int:
        return self.processes * self.machines

    @model_validator(mode="after")
    def _machines_can_meet(self) -> Self:
        if self.machines > 1 and not self.rendezvous:
            raise ValueError("several machines need a `rendezvous`. Set it to HOST:PORT of this one.")
        return self


class Params(DatasetParams):
    format_version: int = 1
    datasets: Annotated[list[str], Field(min_length=1)] = ["shapes"]
    models: Annotated[list[str], Field(min_length=1)] = ["facet", "sad-sp", "visprod-pp"]
    episodic_models: list[str] = ["meta-facet", "metacgl", "visprod"]
    modes: Annotated[list[Literal["ff", "adapters", "end-to-end"]], Field(min_length=1)] = ["ff"]
    seeds: Annotated[list[Annotated[Whole, Field(lt=2**63)]], Field(min_length=1)] = [0]
    compare_with: str | None = None
    device: Annotated[str, AfterValidator(known_device)] = "auto"
    memory_gb: Positive | None = None
    distributed: DistributedSettings = DistributedSettings()
    plugins: list[str] = []
    sources: dict[str, Source] = {}
    overrides: dict[str, dict[str, Any]] = {}

    @field_validator("datasets", "models", "episodic_models", "modes", "seeds")
    @classmethod
    def _no_repeats(cls, values: list[Any]) -> list[Any]:
        repeated = [value for value, count in Counter(values).items() if count > 1]
        if repeated:
            raise ValueError(f"'{repeated[0]}' is listed twice. Remove one.")
        if ALL in values and len(values) > 1:
            raise ValueError(f"'{ALL}' stands for every model. List it alone.")
        return values

    @model_validator(mode="after")
    def _datasets_are_known(self) -> Self:
        for name in self.sources:
            if not NAME_PATTERN.fullmatch(name):
                raise ValueError(f"sources: '{name}' cannot name a dataset. {NAME_RULE}")
        for key, names in (("datasets", self.datasets), ("overrides", self.overrides)):
            for name in names:
                if problem := self.unknown_dataset(name):
                    raise ValueError(f"{key}: {problem}")
        return self

    def unknown_dataset(self, name: str) -> str | None:
        known = [*BUILT_IN, *self.sources]
        if name in known:
            return None
        return f"there is no dataset '{name}'. {suggestion(name, known)} `czsl-stage add` registers your own."

    def joining(self, name: str) -> list[str]:
        """Return the datasets that hold this dataset's further state columns."""
        return [other for other, source in self.sources.items() if source.joins == name and other != name]

    def for_dataset(self, name: str) -> DatasetParams:
        common = self.model_dump(include=set(DatasetParams.model_fields))
        return parse(DatasetParams, merged(common, self.overrides.get(name, {})), PARAMS_FILE, f"overrides.{name}")


def merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Return `base` with the changes, which are merged into its sections."""
    result = dict(base)
    for key, value in changes.items():
        is_section = isinstance(base.get(key), dict) and isinstance(value, dict | None)
        result[key] = merged(base[key], value or {}) if is_section else value
    return result


def flattened(section: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each value with its dotted key."""
    for key, value in section.items():
        yield from flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else [(f"{prefix}{key}", value)]


def _combinations(search: dict[str, list[Any]], config_keys: Iterable[str], entry: Entry) -> list[Changes]:
    keys = {*config_keys, *entry.options.model_fields} if entry.searched else set()
    grid = {key: values for key, values in search.items() if key in keys}
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())] if grid else []
