"""The share of photos of unseen pairs that a trained model tags with by default."""

from pipeline.data.manifest import Manifest
from pipeline.evaluation.unseen_share import expected_unseen_share
from pipeline.models.base import StackedModel
from pipeline.training.building import TrainedModel
from pipeline.training.frozen import head_of


def assumed_unseen_share(trained: TrainedModel, manifest: Manifest) -> float | None:
    """Return the share that the train split suggests, or None for a model that takes its bias from validation.

    Stacking leaves seen and unseen pairs weighing alike, so such a model gets its bias by Bayes' rule, as in `fit`. Any
    other takes it from validation, and so does one whose experts an earlier release weighed.
    """
    head = head_of(trained.model)
    if not isinstance(head, StackedModel) or set(trained.metadata.chosen) != set(head.stacked()):
        return None
    return expected_unseen_share(Manifest([row for row in manifest.rows if row.split == "train"], manifest.folder))
