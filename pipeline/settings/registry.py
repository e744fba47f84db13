"""Every model by name. Entries name their class in words, so that reading params never imports torch."""

import importlib
import re
from dataclasses import dataclass
from typing import Any

from pipeline.errors import CzslError, suggestion
from pipeline.settings import episodic, training
from pipeline.settings.base import Settings

NAME_PATTERN = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,63}")
NAME_RULE = "Start with a letter, and use at most 64 letters, digits, hyphens and underscores."


@dataclass(frozen=True)
class Entry:
    """`constructor` is the class, or "module:Class". `stages` are the arrays of the feature cache that it reads."""

    title: str
    constructor: str | type
    options: type[Settings] = Settings
    stages: tuple[str, ...] = ("features",)

    def load(self) -> Any:
        if not isinstance(self.constructor, str):
            return self.constructor
        module, name = self.constructor.split(":")
        return getattr(importlib.import_module(module), name)


@dataclass(frozen=True)
class EpisodicEntry(Entry):
    """A baseline is fitted on each support set. `maml` adds the variant whose starting point is meta-learned."""

    baseline: bool = False
    maml: bool = True


MODELS: dict[str, Entry] = {
    "sad-sp": Entry("SAD-SP", "pipeline.models.sad_sp:SadSp", training.SadSpOptions),
    "visprod-pp": Entry("VisProd++", "pipeline.models.visprod_pp:VisProdPlusPlus", training.BranchOptions),
}
EPISODIC_MODELS: dict[str, EpisodicEntry] = {
    "metacgl": EpisodicEntry("MetaCGL", "pipeline.models.metacgl:MetaCgl", episodic.MetaCglOptions),
    "visprod": EpisodicEntry("VisProd", "pipeline.models.visprod:EpisodicVisProd", baseline=True),
}


def model_entry(name: str) -> Entry:
    if name not in MODELS:
        raise CzslError(f"There is no open-world model '{name}'. {suggestion(name, MODELS)}")
    return MODELS[name]


def episodic_entry(name: str) -> EpisodicEntry:
    if name not in EPISODIC_MODELS:
        raise CzslError(f"There is no few-shot model '{name}'. {suggestion(name, EPISODIC_MODELS)}")
    return EPISODIC_MODELS[name]


def register_model(name: str, model: type, *, title: str | None = None, options: type[Settings] = Settings) -> None:
    """Make an open-world model known as `name`. docs/models.md has an example.

    `model(problem, options)` builds it, where `options` is an instance of the given class, filled in from
    `train.models.NAME` of params.yaml.
    """
    if not NAME_PATTERN.fullmatch(name):
        raise CzslError(f"'{name}' cannot name a model. {NAME_RULE}")
    if name in MODELS and isinstance(MODELS[name].constructor, str):
        raise CzslError(f"'{name}' is a built-in model. Register yours under another name.")
    MODELS[name] = Entry(title or name, model, options)
