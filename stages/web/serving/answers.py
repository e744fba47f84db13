"""Turn the features of a request's photos into its answer."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from pipeline.core.errors import CzslError
from pipeline.evaluation.space import PairSpace
from pipeline.runtime.sure_tags import SureTags
from pipeline.runtime.tagger import Tagger
from pipeline.runtime.tags import Scored, Tag, ranked_tags
from stages.web.serving.messages import Answer, Options, Result, Results

# It gives the `SureTags` of a precision and an unseen share.
FindSureTags = Callable[[float, float | None], SureTags]


class Answerer:
    """Answers one request, with the candidates of `spaces`. Bad options are refused here, before any photo is read."""

    def __init__(self, tagger: Tagger, spaces: list[PairSpace], options: Options, find_sure: FindSureTags) -> None:
        if options.precision and options.top_k > 1:
            raise CzslError("A precision is promised for the best tag alone. Leave out top_k or precision.")
        self._tagger, self._schema, self._options = tagger, tagger.model.schema, options
        self._sure = find_sure(options.precision, options.unseen_share) if options.precision else None
        self._spaces = self._sure.spaces if self._sure else spaces

    def results(self, names: Sequence[str], features: Sequence[np.ndarray]) -> Results:
        """Return the answer for the photos of these names. A product's unfamiliar photos count only if all are."""
        photos = zip(names, map(self._scored, features), strict=True)
        if not self._options.product:
            return Results(results=[self._result([name], scored) for name, scored in photos])
        every = list(photos)
        used = [(name, scored) for name, scored in every if not scored.unfamiliar[0]] or every
        return Results(results=[self._result([name for name, _ in used], Scored.mean_of([x for _, x in used]))])

    def _scored(self, features: np.ndarray) -> Scored:
        return self._tagger.score_features([Path()], features[None], self._spaces, self._options.unseen_share)

    def _result(self, names: list[str], scored: Scored) -> Result:
        """Return the result of one photo, or of the mean of several. Only the fields that are set are sent."""
        options = self._options
        best, *others = next(ranked_tags(scored, self._schema, self._spaces, options.top_k, options.details))
        if self._sure:
            best = self._sure(best, photos=len(names))
        result = Result(**dict(self._answer(best)), image=names[0], unfamiliar=best.unfamiliar)
        if options.product:
            result.images = names
        if options.top_k > 1:
            result.alternatives = list(map(self._answer, others))
        if options.details:
            result.probabilities = best.probabilities
        return result

    def _answer(self, tag: Tag) -> Answer:
        object_name, attributes = self._schema.object.name, [x for x in self._schema.attributes if x.real_labels]
        texts, scores = tag.states | {object_name: tag.object}, tag.state_scores | {object_name: tag.object_score}
        tags = {x.name: x.values_in(texts[x.name]) if x.several else texts[x.name] or None for x in attributes}
        return Answer(tags=tags, scores={name: scores[name] for name in tags}, score=tag.score, seen=tag.seen)
