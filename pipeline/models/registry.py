"""Every model by name. An entry names its class as text, so that reading params never imports torch."""

import importlib
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from pipeline.core.errors import CzslError, suggestion
from pipeline.core.settings.base import Settings
from pipeline.core.settings.data import SIGLIP
from pipeline.core.wording import extract_setting
from pipeline.encoders.registry import family_of
from pipeline.encoders.tokens import TOKENS
from pipeline.models import options
from pipeline.runtime.spec import ARRAYS, LAST_STAGE, STAGES, FeatureSpec

NAME_PATTERN = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,63}")
NAME_RULE = "Start with a letter, and use at most 64 letters, digits, hyphens and underscores."
# In `models` or `episodic_models`, this name stands for every model of the task.
ALL = "all"
# Whether a model can do without the backbone's text tower.
OPTIONAL, NEEDED = "optional", "needed"


@dataclass(frozen=True)
class Entry:
    """A model's place in the registry. `constructor` is "file:Class" in this folder, or a class from the file `plugin`.

    `stages` names the cached arrays that the model reads. `defaults` are options and training keys that hold unless
    params.yaml sets them for this model. A model that is not `searched` tunes itself, and `search` leaves it out.
    If `text_tower` is set, the model's label vectors come from the backbone's text tower, where it has one.
    A `traced` model is saved as an ONNX graph, and then tags without torch. With `tokens`, the backbone's last tokens
    follow the arrays of `stages`.
    """

    title: str
    constructor: str | type
    options: type[Settings] = Settings
    stages: tuple[str, ...] = (LAST_STAGE,)
    label_vectors: bool = False
    defaults: dict[str, Any] = field(default_factory=dict)
    searched: bool = True
    plugin: str | None = None
    text_tower: str = field(default="", kw_only=True)
    traced: bool = field(default=False, kw_only=True)
    tokens: bool = field(default=False, kw_only=True)

    def arrays(self, spec: FeatureSpec) -> tuple[str, ...]:
        """Return the names of the arrays to read. Facet and MetaFacet make do with a backbone that gives only means."""
        if self.tokens and TOKENS in spec.arrays:  # a feature cache's spec lacks them, and a checkpoint's has them
            return (*self.stages, TOKENS)
        return STAGES if self.text_tower == OPTIONAL and spec.arrays == STAGES else self.stages

    def reads_text(self, backbone: str) -> bool:
        """Return whether the model reads this backbone's text tower. Raise if it needs one that is not there."""
        if self.text_tower == NEEDED and not family_of(backbone).text:
            raise CzslError(
                f"{self.title} needs a backbone with a text tower, and {backbone} has none. Use "
                f"{extract_setting('backbone', SIGLIP)}, or leave the model out."
            )
        return bool(self.text_tower and family_of(backbone).text)

    @property
    def modules(self) -> list[str]:
        """The module that defines the model or, for a plugin, those of all its classes."""
        if isinstance(self.constructor, str):
            return [f"{__package__}.{self.constructor.split(':')[0]}"]
        return [base.__module__ for base in getattr(self.constructor, "__mro__", [self.constructor])]

    @property
    def plugin_files(self) -> list[Path]:
        """The file that registered the model, and those of its classes that are neither czsl's nor torch's."""
        libraries = {"pipeline", "torch", *sys.stdlib_module_names}
        modules = [sys.modules.get(name) for name in self.modules if name.split(".")[0] not in libraries]
        files = [self.plugin, *(getattr(module, "__file__", None) for module in modules)]
        return [Path(file).absolute() for file in files if file and Path(file).is_file()]

    def load(self) -> Any:
        if isinstance(self.constructor, str):
            return getattr(importlib.import_module(self.modules[0]), self.constructor.split(":")[1])
        return self.constructor


@dataclass(frozen=True)
class EpisodicEntry(Entry):
    """A `baseline` is fine-tuned on each support set and not meta-trained. `maml` adds a variant of it that is."""

    baseline: bool = False
    maml: bool = True


def _baseline(title: str, constructor: str, kind: type[Settings], maml: bool = True, **defaults: Any) -> EpisodicEntry:
    defaults = {"hidden_width": 0, "width": 128} | defaults
    return EpisodicEntry(title, constructor, kind, label_vectors=True, defaults=defaults, baseline=True, maml=maml)


_with_text = partial(Entry, searched=False, text_tower=NEEDED, traced=True)
# Each step of soft prompts runs the text tower, so there are few steps, and large ones.
_FEW_STEPS = {"epochs": 20, "validate_every": 5, "batch_size": 192}
_SOFT_PROMPTS = _FEW_STEPS | {"weight_decay": 0.0, "cosine_decay": True, "learning_rate": 0.05}
_FACET = {"epochs": 10, "learning_rate": 2e-3, "cosine_decay": True}
_META_FACET = {"episodes": 400, "validate_every": 100, "learning_rate": 0.05, "cosine_decay": True}
# A star marks outside knowledge, as in the SAD-SP paper's Table 1.
MODELS: dict[str, Entry] = {
    "le": Entry("LE+", "label_embed:LabelEmbed", options.TripletOptions, label_vectors=True),
    "aop": Entry("AoP", "aop:Aop", options.AopOptions, label_vectors=True),
    "tmn": Entry("TMN", "tmn:Tmn", options.TmnOptions, label_vectors=True),
    "symnet": Entry("SymNet", "symnet:SymNet", options.SymNetOptions, label_vectors=True),
    "compcos-cw": Entry("CompCos-CW*", "compcos:ClosedWorldCompCos", options.EmbeddingOptions, label_vectors=True),
    "compcos": Entry("CompCos*", "compcos:CompCos", options.CompCosOptions, label_vectors=True),
    "cge": Entry("CGE*", "cge:Cge", options.CgeOptions, label_vectors=True),
    "visprod": Entry("VisProd", "visprod:VisProd", defaults={"learning_rate": 1e-3}, traced=True),
    "visprod-pp": Entry("VisProd++", "visprod_pp:VisProdPlusPlus", options.BranchOptions, traced=True),
    "kg-sp": Entry("KG-SP*", "kg_sp:KgSp", options.BranchOptions, label_vectors=True, traced=True),
    "sad-sp": Entry("SAD-SP", "sad_sp:SadSp", options.SadSpOptions, traced=True),
    "zero-shot": _with_text("Zero-shot", "zero_shot:ZeroShot", options.ZeroShotOptions),
    "coop": _with_text("CoOp", "soft_prompts:Coop", options.PromptOptions, defaults=_SOFT_PROMPTS),
    "csp": _with_text("CSP", "soft_prompts:Csp", options.PromptOptions, defaults=_SOFT_PROMPTS),
    "facet": _with_text("Facet", "facet:Facet", options.FacetOptions, ARRAYS, defaults=_FACET, text_tower=OPTIONAL),
}
EPISODIC_MODELS: dict[str, EpisodicEntry] = {
    "visprod": EpisodicEntry("VisProd", "visprod:FewShotVisProd", baseline=True),
    "le": _baseline("LE", "label_embed:FewShotLabelEmbed", options.TripletOptions, scale=10.0),
    "tmn": _baseline("TMN", "tmn:FewShotTmn", options.TmnOptions, maml=False, negatives=0, scale=10.0),
    "symnet": _baseline("SymNet", "symnet:FewShotSymNet", options.SymNetOptions, width=64),
    "compcos": _baseline("CompCos", "compcos:FewShotCompCos", options.EmbeddingOptions, scale=10.0),
    "cge": _baseline("CGE", "cge:FewShotCge", options.CgeOptions, graph_width=128),
    "metacgl": EpisodicEntry("MetaCGL", "metacgl:MetaCgl", options.MetaCglOptions, label_vectors=True),
    "zero-shot": EpisodicEntry("Zero-shot", "zero_shot:FewShotZeroShot", searched=False, text_tower=NEEDED),
    "meta-facet": EpisodicEntry(
        "MetaFacet",
        "meta_facet:MetaFacet",
        options.MetaFacetOptions,
        ARRAYS,
        label_vectors=True,
        defaults=_META_FACET,
        searched=False,
        text_tower=OPTIONAL,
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
    stages: Sequence[str] = (LAST_STAGE,),
    text_tower: bool = False,
    tokens: bool = False,
) -> None:
    """Make an open-world or a few-shot model known as `name`. docs/models.md has an example of each.

    `model(problem, options)` builds it, where `options` is an instance of the given class, filled in from params.yaml.
    With `label_vectors` it is given the labels' embeddings. Its features are the cached arrays that `stages` names,
    side by side, such as `["stem", "focus/stage1", "features"]`. With `text_tower` the embeddings are the
    backbone's own, which it must then have, and their cosine to the array `features` is a zero-shot score. With
    `tokens` an open-world model also gets the patch tokens of a SigLIP or a CLIP: see `Problem.split_tokens`.
    """
    from pipeline.models.few_shot import FewShotModel, FineTuning

    bases = getattr(model, "__mro__", ())
    stages = (stages,) if isinstance(stages, str) else tuple(stages)
    models: dict[str, Any] = EPISODIC_MODELS if FewShotModel in bases else MODELS
    if not NAME_PATTERN.fullmatch(name):
        raise CzslError(f"'{name}' cannot name a model. {NAME_RULE}")
    if name == ALL or (name in models and isinstance(models[name].constructor, str)):
        raise CzslError(f"'{name}' is a built-in model. Register yours under another name.")
    if not stages:
        raise CzslError(f"The model '{name}' reads no stages. Name at least one of: {', '.join(ARRAYS)}.")
    if tokens and models is not MODELS:
        raise CzslError(f"The few-shot model '{name}' cannot read tokens. Register it without `tokens`.")
    callers_file = sys._getframe(1).f_globals.get("__file__")
    tower = NEEDED if text_tower else ""
    entry = Entry(
        title or name, model, options, stages, label_vectors, plugin=callers_file, text_tower=tower, tokens=tokens
    )
    models[name] = entry if models is MODELS else EpisodicEntry(**vars(entry), baseline=FineTuning in bases)
