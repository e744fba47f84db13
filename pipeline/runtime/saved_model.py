"""A finished model: everything that tagging needs, with nothing left to fit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from pipeline.core.array_maths import Array, as_float64, library_of
from pipeline.core.schema import Schema
from pipeline.core.storage.arrays import Arrays
from pipeline.evaluation.protocol import Metrics
from pipeline.evaluation.space import PairSpace
from pipeline.runtime.absence import with_absences
from pipeline.runtime.familiarity import Familiarity
from pipeline.runtime.graph import Graph
from pipeline.runtime.head import Head
from pipeline.runtime.spec import LAST_STAGE, FeatureSpec
from pipeline.runtime.thresholds import Thresholds
from pipeline.runtime.value_sets import ValueEvidence, ValueScorer


@dataclass(frozen=True)
class SavedModel:
    """One backbone, and a head for each state attribute of the schema.

    The backbone is its `graph` or, if it can have none, its `backbone_weights`. The graph of a model that was read from
    a folder goes on from the features to the tags. A new model has `trace_answer` instead, which returns that second
    part, and is called only when the model is written. `metrics` are by split, and `summary` is the accuracy in words.
    `value_scorers` are by the place of each state attribute that may have several values.
    """

    schema: Schema
    spec: FeatureSpec
    heads: list[Head]
    graph: Graph | None = None
    backbone_weights: Arrays = field(default_factory=dict)
    familiarity: Familiarity | None = None
    metrics: dict[str, Metrics] = field(default_factory=dict)
    summary: str = ""
    trace_answer: Callable[["SavedModel"], bytes] | None = None
    thresholds: Thresholds | None = None
    value_scorers: dict[int, ValueScorer] = field(default_factory=dict)

    @property
    def is_fine_tuned(self) -> bool:
        return self.heads[0].card["end_to_end"] is not None

    @property
    def is_from_names(self) -> bool:
        return not len(self.heads[0].seen_pairs)

    @cached_property
    def open_world(self) -> list[PairSpace]:
        """All the pairs of each head."""
        heads = zip(self.schema.states, self.heads, strict=True)
        spaces = [PairSpace.named(state.labels, self.schema.object.labels, head.seen_pairs) for state, head in heads]
        return with_absences(spaces, self.schema)

    @cached_property
    def default_spaces(self) -> list[PairSpace]:
        """The pairs that each head tags with unless it is given a list: those that it does not rule out."""
        heads = zip(self.open_world, self.heads, strict=True)
        return [space if head.feasible is None else space.within(head.feasible) for space, head in heads]

    def probabilities(
        self,
        features: Array,
        outputs: Sequence[Sequence[Array]],
        spaces: Sequence[PairSpace],
        unseen_share: float | None = None,
    ) -> tuple[list[Array], Array, dict[int, ValueEvidence]]:
        """Return each head's calibrated probabilities, which images are unfamiliar, and the evidence on sets of values.

        They are the fields of `Scored`. `outputs` are those of each head's network on the `features`. The less familiar
        a photo is, the nearer its probabilities are to chance.
        """
        excess, values = library_of(features).zeros_like(features[:, 0]), {}
        if self.familiarity:
            excess = self.familiarity.excess(self.embeddings(features))
        beyond = as_float64(excess).clip(min=0.0)[:, None]
        lead_kept = 1 / (1 + beyond * beyond)
        for place, scorer in self.value_scorers.items():
            values[place] = scorer.evidence(self.embeddings(features))
        heads = zip(self.heads, outputs, spaces, strict=True)
        probabilities = [head.probabilities(own, space, unseen_share, lead_kept) for head, own, space in heads]
        return probabilities, excess > 0, values

    def embeddings(self, features: Array) -> Array:
        """Return the backbone's embeddings, (images, width), out of all its arrays."""
        columns = self.spec.columns([LAST_STAGE])
        return features[:, int(columns[0]) : int(columns[-1]) + 1]
