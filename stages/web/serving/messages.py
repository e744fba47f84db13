"""The options that a request may give, and the JSON that it gets. These models also make the OpenAPI description."""

from pydantic import BaseModel, ConfigDict, Field

MAX_TOP_K = 100


class Options(BaseModel):
    """The query of `POST /predict`. A misspelt option is refused, since ignoring it could publish the wrong tags."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    precision: float | None = Field(
        None, gt=0, lt=1, description="Leave out each tag that is not sure enough to be right this often, such as 0.95."
    )
    top_k: int = Field(1, ge=1, le=MAX_TOP_K, description="Answers for each photo. The lesser ones are `alternatives`.")
    product: bool = Field(False, description="Take the photos to show one product, and give one result for them all.")
    unseen_share: float | None = Field(
        None, ge=0, le=1, description="The share of photos that you expect to show a combination that training did not."
    )
    details: bool = Field(False, description="Add the probability of every label.")


class Answer(BaseModel):
    """A label for every attribute."""

    tags: dict[str, str | list[str] | None] = Field(
        description="Each attribute's label, or null for none or an unsure one. One with several values has a list."
    )
    scores: dict[str, float] = Field(description="The probability of each attribute's best tag, also of an unsure one.")
    score: float = Field(description="The probability that all the best tags are right.")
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
