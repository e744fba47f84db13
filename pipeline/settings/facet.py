"""The options of Facet and MetaFacet. Each switch is there for an ablation."""

from typing import Annotated, Literal

from pydantic import Field

from pipeline.settings.base import Count, Dropout, Settings

Stage = Literal["stem", "stage1", "stage2", "stage3", "features"]
Pooling = Literal["mean", "focus", "spread"]


class ReadingOptions(Settings):
    stages: Annotated[list[Stage], Field(min_length=1)] = ["stem", "stage1", "stage2", "stage3", "features"]
    poolings: Annotated[list[Pooling], Field(min_length=1)] = ["mean", "focus", "spread"]
    rank: Count = 384


class FacetOptions(ReadingOptions):
    width: Count = 512
    dropout: Dropout = 0.3
    discriminant: bool = True
    networks: bool = True
    habit_removal: bool = True
    feasibility: bool = True


class MetaFacetOptions(ReadingOptions):
    poolings: Annotated[list[Pooling], Field(min_length=1)] = ["mean"]
    whitening: bool = True
    stage_weights: bool = True
    label_prior: bool = True
    seen_penalty: bool = True
