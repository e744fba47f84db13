"""Every model by name. Entries name their class in words, so that reading params never imports torch."""

import importlib
import re
from dataclasses import dataclass, field
from typing import Any

from pipeline.errors import CzslError, suggestion
from pipeline.features.recipe import ARRAYS
from pipeline.settings import baselines, episodic, facet, training
from pipeline.settings.base import Settings

NAME_PATTERN = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,63}")
NAME_RULE = "Start with a letter, and use at most 64 letters, digits, hyphens and underscores."


@dataclass(frozen=True)
class Entry:
    """`constructor` is the class, or "module:Class". `stages` are the arrays of the feature cache that it reads.

    `defaults` are options and keys of the schedule that hold unless params.yaml sets them for this model. A model
    that is not `searched` makes its own choices on validation, and `search` passes it by.
    """

    title: str
    constructor: str | type
    options: type[Settings] = Settings
    stages: tuple[str, ...] = ("features",)
    label_vectors: bool = False
    defaults: dict[str, Any] = field(default_factory=dict)
    searched: bool = True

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


def _baseline(title: str, constructor: str, options: type[Settings]) -> Entry:
    return Entry(title, f"pipeline.models.{constructor}", options, label_vectors=True)


def _episodic_baseline(
    title: str, constructor: str, options: type[Settings], maml: bool = True, **defaults: Any
) -> EpisodicEntry:
    defaults = {"hidden_width": 0, "width": 128} | defaults
    return EpisodicEntry(title, f"pipeline.models.{constructor}", options, defaults=defaults, baseline=True, maml=maml)


# In `models` or `episodic_models`, this name stands for every model of the task.
ALL = "all"
# A star marks outside knowledge, as in the SAD-SP paper's Table 1.
MODELS: dict[str, Entry] = {
    "le": _baseline("LE+", "label_embed:LabelEmbed", baselines.TripletOptions),
    "aop": _baseline("AoP", "aop:AttributeOperators", baselines.OperatorOptions),
    "tmn": _baseline("TMN", "tmn:Modular", baselines.ModularOptions),
    "symnet": _baseline("SymNet", "symnet:SymNet", baselines.SymmetryOptions),
    "compcos-cw": _baseline("CompCos-CW*", "compcos:ClosedWorldCompCos", baselines.EmbeddingOptions),
    "compcos": _baseline("CompCos*", "compcos:CompCos", baselines.FeasibilityOptions),
    "cge": _baseline("CGE*", "cge:GraphEmbedding", baselines.GraphOptions),
    "visprod": Entry("VisProd", "pipeline.models.visprod:VisProd", defaults={"learning_rate": 1e-3}),
    "visprod-pp": Entry("VisProd++", "pipeline.models.visprod_pp:VisProdPlusPlus", training.BranchOptions),
    "kg-sp": Entry("KG-SP*", "pipeline.models.kg_sp:KgSp", training.BranchOptions, label_vectors=True),
    "sad-sp": Entry("SAD-SP", "pipeline.models.sad_sp:SadSp", training.SadSpOptions),
    "facet": Entry(
        "Facet",
        "pipeline.models.facet:Facet",
        facet.FacetOptions,
        ARRAYS,
        defaults={"epochs": 10, "learning_rate": 2e-3, "cosine_decay": True},
        searched=False,
    ),
}
EPISODIC_MODELS: dict[str, EpisodicEntry] = {
    "visprod": EpisodicEntry("VisProd", "pipeline.models.visprod:EpisodicVisProd", baseline=True),
    "le": _episodic_baseline("LE", "label_embed:EpisodicLabelEmbed", baselines.TripletOptions, scale=10.0),
    "tmn": _episodic_baseline("TMN", "tmn:EpisodicModular", baselines.ModularOptions, maml=False, negatives=0),
    "symnet": _episodic_baseline("SymNet", "symnet:EpisodicSymNet", baselines.SymmetryOptions, width=64),
    "compcos": _episodic_baseline("CompCos", "compcos:EpisodicCompCos", baselines.EmbeddingOptions, scale=10.0),
    "cge": _episodic_baseline("CGE", "cge:EpisodicGraphEmbedding", baselines.GraphOptions, graph_width=128),
    "metacgl": EpisodicEntry("MetaCGL", "pipeline.models.metacgl:MetaCgl", episodic.MetaCglOptions),
    "meta-facet": EpisodicEntry(
        "MetaFacet",
        "pipeline.models.meta_facet:MetaFacet",
        facet.MetaFacetOptions,
        ARRAYS,
        defaults={"episodes": 400, "validate_every": 100, "learning_rate": 0.05, "cosine_decay": True},
        searched=False,
    ),
}


def model_entry(name: str) -> Entry:
    if name not in MODELS:
        raise CzslError(f"There is no open-world model '{name}'. {suggestion(name, MODELS)}")
    return MODELS[name]


def episodic_entry(name: str) -> EpisodicEntry:
    if name not in EPISODIC_MODELS:
        raise CzslError(f"There is no few-shot model '{name}'. {suggestion(name, EPISODIC_MODELS)}")
    return EPISODIC_MODELS[name]


def register_model(
    name: str,
    model: type,
    *,
    title: str | None = None,
    options: type[Settings] = Settings,
    label_vectors: bool = False,
) -> None:
    """Make an open-world model known as `name`. docs/models.md has an example.

    `model(problem, options)` builds it, where `options` is an instance of the given class, filled in from
    `train.models.NAME` of params.yaml. With `label_vectors`, `problem.labels` holds them.
    """
    if not NAME_PATTERN.fullmatch(name):
        raise CzslError(f"'{name}' cannot name a model. {NAME_RULE}")
    if name == ALL or (name in MODELS and isinstance(MODELS[name].constructor, str)):
        raise CzslError(f"'{name}' is a built-in model. Register yours under another name.")
    MODELS[name] = Entry(title or name, model, options, label_vectors=label_vectors)
