"""The options of every built-in model. They lie apart from the models so that checking params never imports torch."""

from typing import Annotated, Literal

from pydantic import Field

from pipeline.core.settings.base import Count, Dropout, NonNegative, Positive, Settings, Whole

Stage = Literal["stem", "stage1", "stage2", "stage3", "features"]
Pooling = Literal["mean", "focus", "spread"]


class NetworkOptions(Settings):
    hidden_width: Whole = 768
    width: Count = 256
    dropout: Dropout = 0.5


class EmbeddingOptions(NetworkOptions):
    scale: Positive = 20.0


class TripletOptions(EmbeddingOptions):
    margin: Positive = 0.2


class AopOptions(TripletOptions):
    width: Count = 64
    auxiliary_weight: NonNegative = 0.1
    inverse_weight: NonNegative = 0.1
    commutativity_weight: NonNegative = 0.1


class TmnOptions(NetworkOptions):
    width: Count = 128
    modules: Count = 16
    module_width: Count = 8
    negatives: Whole = 256
    scale: Positive = 100.0


class SymNetOptions(NetworkOptions):
    width: Count = 128
    length: Positive = 4.0
    scale: Positive = 4.0
    margin: Positive = 0.5
    symmetry_weight: NonNegative = 0.05
    axiom_weight: NonNegative = 0.01
    triplet_weight: NonNegative = 1.0
    state_weight: NonNegative = 0.0


class CompCosOptions(EmbeddingOptions):
    margin: NonNegative = 0.4
    warm_up_epochs: Count = 15


class CgeOptions(NetworkOptions):
    graph_width: Count = 512


class BranchOptions(Settings):
    hidden_width: Count = 768
    width: Count = 1024
    dropout: Dropout = 0.5


class SadSpOptions(BranchOptions):
    attention_width: Count = 256
    generator_width: Count = 256
    adversary_learning_rate: Positive = 2e-4
    adversary_scale: Positive | None = 3.0
    attention_loss: Literal["renormalised", "printed"] = "renormalised"


class MetaCglOptions(Settings):
    width: Count = 128
    hidden_width: Count = 128
    map_width: Count = 32
    label_scale: Positive = 4.0
    pair_length: Positive = 2.0
    mixup_alpha: Positive = 1.0
    graph: bool = True
    correlation_map: bool = True
    bilevel: bool = True
    mixup: bool = True


class ZeroShotOptions(Settings):
    pair_prompts: bool = False


class PromptOptions(Settings):
    pairs_per_step: Annotated[int, Field(ge=2)] = 32
    dropout: Dropout = 0.3


class FeatureOptions(Settings):
    stages: Annotated[list[Stage], Field(min_length=1)] = ["stem", "stage1", "stage2", "stage3", "features"]
    poolings: Annotated[list[Pooling], Field(min_length=1)] = ["mean", "focus", "spread"]
    rank: Count = 384
    text: bool = True


class FacetOptions(FeatureOptions):
    width: Count = 512
    dropout: Dropout = 0.3
    landmarks: Count = 2048
    folds: Whole = 8
    discriminant: bool = True
    own_effects: bool = True
    regression: bool = True
    kernels: bool = False
    networks: bool | None = None  # by default, only for a backbone without a text tower
    habit_removal: bool = True
    feasibility: bool = True


class MetaFacetOptions(FeatureOptions):
    poolings: Annotated[list[Pooling], Field(min_length=1)] = ["mean"]
    whitening: bool = True
    stage_weights: bool = True
    label_prior: bool = True
    seen_penalty: bool = True
