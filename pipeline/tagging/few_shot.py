"""Tag photos with new labels, learnt from a few labelled ones."""

from collections.abc import Iterator
from pathlib import Path

import torch

from pipeline.evaluation.space import PairSpace
from pipeline.features.extractor import FeatureExtractor
from pipeline.models.few_shot import Labelled
from pipeline.models.registry import episodic_entry
from pipeline.tagging.stream import each_image, feature_batches, refuse
from pipeline.tagging.tags import Images, OnError, Tag, logit_probabilities, ranked_tags
from pipeline.training.building import TrainedModel
from pipeline.training.dataset import Dataset
from pipeline.training.inference import finite_array


class FewShotTagger:
    """The manifest of `support` is the support set, and its states × objects are the candidates."""

    def __init__(self, trained: TrainedModel, support: Dataset) -> None:
        spec, entry, manifest = trained.metadata.recipe, episodic_entry(trained.metadata.model), support.manifest
        model, labels, fine_tuned = trained.model, support.labels(entry, spec), trained.metadata.end_to_end is not None
        encoder, model = (model.backbone.network, model.head) if fine_tuned else (support.encoder(spec), model)
        self._extractor = FeatureExtractor(encoder, spec, support.device, support.graph(spec))
        self._columns = spec.columns(entry.arrays(spec))
        self._names = (manifest.states, manifest.objects)
        self._space = PairSpace.of_all(manifest)
        features = torch.cat([x for _, x in self._features(map(manifest.path_of, manifest.rows), refuse)])
        with torch.no_grad():
            self._classify = model.adapt(Labelled.balanced(features, torch.from_numpy(manifest.pairs)), labels)

    def stream(self, images: Images, top_k: int, on_error: OnError) -> Iterator[Tag]:
        for names, features in self._features(images, on_error):
            with torch.no_grad():
                probabilities = logit_probabilities(finite_array(self._classify(features)), self._space, 0.0)
            yield from ranked_tags(names, probabilities, self._space, self._names, top_k)

    def _features(self, images: Images, on_error: OnError) -> Iterator[tuple[list[Path], torch.Tensor]]:
        batches = feature_batches(self._extractor, each_image(images), self._space.size * len(self._columns), on_error)
        return ((names, torch.from_numpy(features[:, self._columns])) for names, features in batches)
