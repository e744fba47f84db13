"""Give an item's blank attributes their values, and check its known ones."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from pipeline.core.schema import Schema
from pipeline.evaluation.space import PairSpace
from pipeline.runtime.filling.informed import informed
from pipeline.runtime.sure_tags import SureTags
from pipeline.runtime.tags import Scored, Tag, ranked_tags

# A known value is strongly doubted if it is at most this probable, while some other has at least `RIVAL_PROBABILITY`.
DOUBTED_PROBABILITY, RIVAL_PROBABILITY = 0.02, 0.5

# The values of some attributes, by their places in the schema.
Known = Mapping[int, Sequence[str]]


class Doubt(NamedTuple):
    """A known value of the attribute at that `place` with its probability, and the value that the model would give."""

    place: int
    value: str
    probability: float
    rival: str


class Answerer:
    """Tags one scored image at a time, in the light of what is known of it. `sure` holds tags to a precision."""

    def __init__(self, schema: Schema, spaces: Sequence[PairSpace], sure: SureTags | None = None) -> None:
        self._schema, self._spaces, self._sure = schema, spaces, sure
        self._indices = [
            {label.casefold(): index for index, label in enumerate(attribute.labels) if attribute.text_of(index)}
            for attribute in schema.attributes
        ]

    def knows(self, place: int, value: str) -> bool:
        return value.casefold() in self._indices[place]

    def evidence(self, known: Known) -> dict[int, list[int]]:
        """Return the indices of the known values. One that the model does not know informs nothing."""
        indices = {
            place: [self._indices[place][value.casefold()] for value in values if self.knows(place, value)]
            for place, values in known.items()
        }
        return {place: own for place, own in indices.items() if own}

    def tag(self, scored: Scored, known: Known, details: bool = False) -> Tag:
        """Return the best tag among those that have the known values."""
        given = informed(scored, self._spaces, self.evidence(known))
        return next(ranked_tags(given, self._schema, self._spaces, 1, details))[0]

    def sure_part(self, tag: Tag, known: Known, photos: int) -> Tag:
        """Return a tag from that many photos without the labels that are too unsure, at the thresholds for `known`."""
        if self._sure is None:
            return tag
        return self._sure(tag, photos, [self._schema.names[place] for place in self.evidence(known)])

    def doubts(self, scored: Scored, known: Known, place: int) -> Iterator[Doubt]:
        """Yield the attribute's known values that the photo and the other known attributes make very unlikely."""
        values = [value for value in known[place] if self.knows(place, value)]
        if not values:
            return
        others = {other: own for other, own in known.items() if other != place}
        attribute = self._schema.attributes[place]
        probabilities = self.tag(scored, others, details=True).probabilities[attribute.name]
        rival = max(probabilities, key=probabilities.__getitem__)
        for value in values:
            probability = probabilities[attribute.labels[self._indices[place][value.casefold()]]]
            if probability <= DOUBTED_PROBABILITY and probabilities[rival] >= RIVAL_PROBABILITY:
                yield Doubt(place, value, probability, rival)
