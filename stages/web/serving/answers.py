"""The options that a request may give, and the JSON that it gets. These models also make the OpenAPI description."""

from collections.abc import Sequence

from pydantic import BaseModel, ConfigDict, Field

from pipeline.core.schema import Schema
from pipeline.evaluation.space import PairSpace
from pipeline.runtime.tags import Scored, Tag, ranked_tags

MAX_TOP_K = 100


class Options(BaseModel):
    """The query of `POST /predict`. A misspelt option is refused, since ignoring it could publish the wrong tags."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    top_k: int = Field(1, ge=1, le=MAX_TOP_K, description="Answers for each photo. The lesser ones are `alternatives`.")
    product: bool = Field(False, description="Take the photos to show one product, and give one result for them all.")
    details: bool = Field(False, description="Add the probability of every label.")


class Answer(BaseModel):
    """A label for every attribute."""

    tags: dict[str, str | list[str] | None] = Field(
        description="Each attribute's label, or null for none. An attribute with several values has a list."
    )
    scores: dict[str, float] = Field(description="The probability that each attribute's tag is right.")
    score: float = Field(description="The probability that all the tags are right.")
    seen: bool = Field(description="Whether training showed these labels together.")


class Result(Answer):
    """The best answer for a photo or a product."""

    image: str = Field(description="The photo's file name, as it was sent. For a product, the first that counted.")
    unfamiliar: bool = Field(description="Whether the photo is unlike those that the model was trained on.")
    images: list[str] = Field([], description="With `product`: the photos that counted.")
    alternatives: list[Answer] = Field([], description="With `top_k`: the next best answers.")
    probabilities: dict[str, dict[str, float]] = Field({}, description="With `details`: those of all labels.")


class Results(BaseModel):
    """The answer of `POST /predict`."""

    results: list[Result] = Field(description="One result for each photo, in the order sent, or one for the product.")


class Health(BaseModel):
    """The answer of `GET /health`."""

    status: str = Field(description='Always "ok".')
    version: str = Field(description="The version of czsl.")
    attributes: dict[str, list[str]] = Field(description="The labels of each attribute that the model tags.")


class Error(BaseModel):
    """The answer to every request that fails."""

    error: str = Field(description="The cause, and the remedy.")


def results_of(
    names: Sequence[str], photos: Sequence[Scored], schema: Schema, spaces: Sequence[PairSpace], options: Options
) -> Results:
    """Return the answer for photos of which each is a `Scored` of one."""

    def result(name: str, scored: Scored) -> Result:
        best, *others = next(ranked_tags(scored, schema, spaces, options.top_k, options.details))
        made = Result(**dict(_answer(best, schema)), image=name, unfamiliar=best.unfamiliar)
        if options.top_k > 1:
            made.alternatives = [_answer(tag, schema) for tag in others]
        if options.details:
            made.probabilities = best.probabilities
        return made

    if not options.product:
        return Results(results=list(map(result, names, photos)))
    places = range(len(photos))
    used = [place for place in places if not photos[place].unfamiliar[0]] or places
    product = result(names[used[0]], Scored.mean_of([photos[place] for place in used]))
    product.images = [names[place] for place in used]
    return Results(results=[product])


def _answer(tag: Tag, schema: Schema) -> Answer:
    texts = tag.states | {schema.object.name: tag.object}
    tags = {x.name: x.values_in(texts[x.name]) if x.several else texts[x.name] or None for x in schema.attributes}
    scores = tag.state_scores | {schema.object.name: tag.object_score}
    return Answer(tags=tags, scores=scores, score=tag.score, seen=tag.seen)
