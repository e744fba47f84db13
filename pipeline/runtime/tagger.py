"""The tagger: a saved model, ready to tag photos."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from pipeline.core.errors import CzslError
from pipeline.core.storage.paths import expanded
from pipeline.data.images.decoding import InMemory
from pipeline.evaluation.scores import finite
from pipeline.evaluation.space import PairSpace
from pipeline.runtime.allowed import allowed_spaces
from pipeline.runtime.extractor import Extractor
from pipeline.runtime.model_files import write_model
from pipeline.runtime.saved_model import SavedModel
from pipeline.runtime.spec import LAST_STAGE
from pipeline.runtime.stream import (
    Images,
    NothingTaggedCheck,
    OnError,
    each_image,
    feature_batches,
    one_image_each,
    refuse,
    warn,
)
from pipeline.runtime.suggestions import suggestions
from pipeline.runtime.sure_tags import SureTags
from pipeline.runtime.tags import Scored, Tag, ranked_tags

log = logging.getLogger(__name__)

# A head's network as a function from features, (images, width), to its outputs.
HeadNetwork = Callable[[np.ndarray], list[np.ndarray]]
SCORES_AT_ONCE = 1 << 22
FROM_NAMES = (
    "These tags come from the labels' names alone, and their scores are not calibrated. That works for everyday words "
    "such as 'striped', and poorly for fine distinctions such as 'overripe'. Check some tags, and train on them."
)


def images_at_once(model: SavedModel) -> int:
    """Return how many images' scores of all pairs may be held at once."""
    return max(1, SCORES_AT_ONCE // sum(space.size for space in model.open_world))


class Tagger:
    """Tags photos with a saved model. `czsl.load`, `czsl.train` and `czsl.from_names` return one.

    `states` and `objects` are its labels, and `state_columns` has those of each state attribute. `metrics` holds its
    open-world S, U, HM and AUC on the photos that were held out, by split. `summary` gives its accuracy in words, if it
    was cross-validated.
    """

    def __init__(self, model: SavedModel, extractor: Extractor, networks: Sequence[HeadNetwork]) -> None:
        self.model, self.extractor, self._networks = model, extractor, networks
        self.metrics, self.summary = model.metrics, model.summary
        self.state_columns = {attribute.name: attribute.real_labels for attribute in model.schema.states}
        self.states, self.objects = model.schema.states[0].real_labels, model.schema.object.real_labels
        if model.is_from_names:
            log.warning(FROM_NAMES)

    def save(self, folder: str | Path) -> None:
        """Write a folder that `czsl.load` and `czsl-stage predict --from` open. It replaces only an earlier model."""
        write_model(self.model, expanded(folder))

    def predict(
        self,
        paths: Images,
        top_k: int = 1,
        *,
        allowed: Iterable[tuple[str, str]] | None = None,
        unseen_share: float | None = None,
        on_error: OnError = warn,
        details: bool = False,
        precision: float | None = None,
    ) -> list[Tag]:
        """Return the best `top_k` tags of each file, PIL image or image file's bytes, and of each image in a folder.

        An image in memory is named `<image N>` in its tags, where N is its place among the arguments, from 0.
        `allowed` holds the (state, object) pairs to choose from. `unseen_share` is the expected share of photos whose
        pair training never showed. With `details`, each tag also has the `probabilities` of all labels. With a
        `precision`, such as 0.95, each attribute is left empty unless it is sure enough to be right that often.

        A file that cannot be read goes to `on_error(path, cause)`, which by default logs a warning, and the rest are
        tagged. If nothing can be tagged, that is an error, unless your own `on_error` has been told why.
        """
        tags = self.stream(
            paths,
            top_k,
            allowed=allowed,
            unseen_share=unseen_share,
            on_error=on_error,
            details=details,
            precision=precision,
        )
        return list(tags)

    def stream(
        self,
        paths: Images,
        top_k: int = 1,
        *,
        allowed: Iterable[tuple[str, str]] | None = None,
        unseen_share: float | None = None,
        on_error: OnError = warn,
        details: bool = False,
        precision: float | None = None,
    ) -> Iterator[Tag]:
        """Yield the tags of `predict` one at a time, in memory that does not grow with the number of photos."""
        spaces, check = allowed_spaces(self.model, allowed), NothingTaggedCheck(on_error)
        sure = None if precision is None else SureTags(self.model, precision, unseen_share, spaces)
        if sure:
            spaces = sure.spaces
        batches = check.counted(self.scored(each_image(check.noted(paths)), spaces, unseen_share, check.on_error))
        by_image = (tags for batch in batches for tags in ranked_tags(batch, self.model.schema, spaces, top_k, details))
        return (sure(tag) if sure else tag for tags in by_image for tag in tags)

    def embed(self, photos: Images) -> np.ndarray:
        """Return the backbone's embeddings, float32 (photos, width), with a row for each photo in the order given.

        `photos` are files, PIL images or image files' bytes, or else one folder, whose photos come in the order of
        `predict`. A photo that cannot be read is an error, because every later row would be out of place.
        """
        batches = [self.model.embeddings(batch).copy() for _, batch in self.features(one_image_each(photos), refuse)]
        return np.concatenate([np.empty((0, *self.model.spec.widths_of([LAST_STAGE]))), *batches], dtype=np.float32)

    def suggest(self, photos: Images, count: int, *, on_error: OnError = warn) -> list[str]:
        """Return the paths of the `count` photos that are most worth labelling next, the most useful first.

        `photos` and `on_error` are as for `predict`. Give only photos that have no label yet.
        """
        check = NothingTaggedCheck(on_error)
        batches = check.counted(self.features(each_image(check.noted(photos)), check.on_error))
        return suggestions(self.model, ((self.score_features(*batch), batch[1]) for batch in batches), count)

    def scored(
        self, images: Iterable[Path | InMemory], spaces: list[PairSpace], unseen_share: float | None, on_error: OnError
    ) -> Iterator[Scored]:
        """Yield the readable images in batches, with their probabilities over the candidates of `spaces`."""
        if unseen_share is not None and not 0 <= unseen_share <= 1:
            raise CzslError(f"The unseen share is {unseen_share}. Give a number from 0 to 1.")
        return (self.score_features(*batch, spaces, unseen_share) for batch in self.features(images, on_error))

    def features(self, images: Iterable[Path | InMemory], on_error: OnError) -> Iterator[tuple[list[Path], np.ndarray]]:
        """Yield the readable images' names in batches, with all that the backbone gives, (images, all arrays)."""
        return feature_batches(self.extractor, images, images_at_once(self.model), on_error)

    def score_features(
        self,
        names: Sequence[Path],
        features: np.ndarray,
        spaces: Sequence[PairSpace] | None = None,
        unseen_share: float | None = None,
    ) -> Scored:
        """Score features that are in hand, (images, all arrays). Give at most `images_at_once` to bound the memory."""
        features = np.ascontiguousarray(features, np.float32)
        outputs = [list(map(finite, network(features))) for network in self._networks]
        spaces = spaces or self.model.default_spaces
        return Scored(names, *self.model.probabilities(features, outputs, spaces, unseen_share))
