"""The share of photos of unseen pairs that a trained model tags with by default."""

from pipeline.data.manifest import Manifest
from pipeline.evaluation.unseen_share import expected_unseen_share
from pipeline.models.base import StackedModel
from pipeline.training.building import TrainedModel
from pipeline.training.frozen import head_of


def assumed_unseen_share(trained: TrainedModel, manifest: Manifest) -> float | None:
    """Return the share that the train split suggests, or None for a model that takes its bias from validation.

    A stacked model's logits take seen and unseen pairs to be equally common, so its bias is the log-odds of the share,
    as in `fit`. Other models take their bias from validation, and so does a stacked model from an earlier release.
    """
    head = head_of(trained.model)
    if not isinstance(head, StackedModel) or set(trained.metadata.chosen) != set(head.stacked()):
        return None
    return expected_unseen_share(Manifest([row for row in manifest.rows if row.split == "train"], manifest.folder))
