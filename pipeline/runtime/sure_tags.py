"""Keep the labels of a tag that are sure enough for a promised precision, and leave the others empty."""

import logging
from collections.abc import Collection, Sequence

import numpy as np

from pipeline.core.errors import CzslError, some_of
from pipeline.core.schema import join_values
from pipeline.evaluation.space import PairSpace
from pipeline.runtime.saved_model import SavedModel
from pipeline.runtime.tags import Tag

log = logging.getLogger(__name__)

NO_THRESHOLDS = (
    "This model cannot promise a precision, since it has no thresholds from held-out photos. "
    "Train one on labelled photos with `czsl-stage fit`, or with `czsl.train(..., refit=True)`."
)


class SureTags:
    """Called with a tag, it returns that tag without its unsure labels. Its scores stay as they are.

    The promise holds for the scores that held-out photos got, so tags must be scored over `spaces`. A list of allowed
    pairs would raise those scores. So `allowed_spaces` only take away the labels that they rule out.
    """

    def __init__(
        self,
        model: SavedModel,
        precision: float,
        unseen_share: float | None = None,
        allowed_spaces: Sequence[PairSpace] | None = None,
    ) -> None:
        if model.thresholds is None:
            raise CzslError(NO_THRESHOLDS)
        self.spaces = model.default_spaces
        self._schema, self._thresholds = model.schema, model.thresholds.at(precision, unseen_share)
        self._places = [{label: x for x, label in enumerate(own.labels)} for own in model.schema.attributes]
        self._allowed = [space.is_candidate.reshape(space.states, -1) for space in allowed_spaces or self.spaces]
        attributes = zip(model.schema.attributes, self._thresholds.min(axis=(0, 1)), strict=True)
        if names := [f"'{own.name}'" for own, lowest in attributes if own.real_labels and lowest == np.inf]:
            message = "A precision of %g cannot be promised for %s, so it stays empty. The model's summary says why."
            log.warning(message, precision, some_of(names))

    def __call__(self, tag: Tag, photos: int = 1, known: Collection[str] = ()) -> Tag:
        """Return the tag with its sure labels alone. A lower rank and an unfamiliar photo have none.

        `photos` is how many the tag is the mean of. `known` names the attributes whose true labels informed its scores,
        and those stay as they are.
        """
        cells, scores = [*tag.states.values(), tag.object], [*tag.state_scores.values(), tag.object_score]
        thresholds = self._thresholds_for(photos, known)
        if tag.unfamiliar or tag.rank > 1:
            thresholds = np.full(len(cells), np.inf)
        sure = []
        for place, attribute in enumerate(self._schema.attributes):
            values = [value for value in attribute.values_in(cells[place]) if value in self._places[place]]
            if attribute.name not in known:
                own = tag.probabilities[attribute.name] if attribute.several else {cells[place]: scores[place]}
                values = [value for value in values if own[value] >= thresholds[place]]
            sure.append(values)
        for place, (attribute, values) in enumerate(zip(self._schema.attributes, self._if_allowed(sure), strict=True)):
            if attribute.name not in known:
                cells[place] = join_values(values) if attribute.several else "".join(values)
        return tag._replace(state=cells[0], object=cells[-1], states=dict(zip(tag.states, cells, strict=False)))

    def _thresholds_for(self, photos: int, known: Collection[str]) -> np.ndarray:
        """Return each attribute's threshold. Where only a part of the others is known, the higher of the two holds."""
        plain, informed = self._thresholds[int(photos > 1)]
        *states_known, object_known = (name in known for name in self._schema.names)
        partly = np.maximum(plain, informed) if any(states_known) else plain
        # The states are independent given the object, so once that is known they tell each other nothing.
        return np.append((informed if object_known else partly)[:-1], (informed if all(states_known) else partly)[-1])

    def _if_allowed(self, labels: list[list[str]]) -> list[list[str]]:
        """Return each attribute's labels, without those that no allowed pair has, or that are not allowed together."""
        *states, objects = labels
        columns = [self._places[-1][label] for label in objects]
        if not all(grid[:, columns].any(axis=0).all() for grid in self._allowed):
            objects, columns = [], []
        kept = []
        for own, places, grid in zip(states, self._places, self._allowed, strict=False):
            possible = [label for label in own if grid[places[label]].any()]
            kept.append([label for label in possible if grid[places[label], columns].all()])
            if kept[-1] != possible:  # either could be the wrong one
                objects = []
        return [*kept, objects]
