"""The routes of `czsl-stage serve`."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Sequence
from typing import Annotated, Any

import numpy as np
from fastapi import FastAPI, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse, RedirectResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from pipeline import __version__
from pipeline.data.images.decoding import BadImageError
from pipeline.evaluation.space import PairSpace
from pipeline.runtime.sure_tags import SureTags
from pipeline.runtime.tagger import Tagger
from stages.web.server import error_response, make_app
from stages.web.serving.answers import Answerer
from stages.web.serving.docs_page import docs_page
from stages.web.serving.feature_queue import FeatureQueue, TooManyPixelsError
from stages.web.serving.limits import Admission, Limits
from stages.web.serving.messages import Error, Health, Options, Results
from stages.web.serving.uploads import BODY_DESCRIPTION, Upload, read_uploads


def tagging_app(tagger: Tagger, spaces: list[PairSpace], limits: Limits, on_cpu: bool = True) -> FastAPI:
    """Return the app that tags uploads with the candidates of `spaces`."""
    queue = FeatureQueue(tagger, on_cpu, limits.megapixels)
    attributes = {x.name: x.real_labels for x in tagger.model.schema.attributes if x.real_labels}
    # Making one may log a warning, which should not come again with every request.
    find_sure = functools.lru_cache(16)(functools.partial(SureTags, tagger.model, allowed_spaces=spaces))

    @contextlib.asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        queue.start()
        yield
        queue.stop()

    app = make_app("czsl", description="Tags photos with a saved model.", lifespan=lifespan)
    app.add_middleware(Admission, limits=limits)

    @app.post(
        "/predict",
        operation_id="predict",
        response_model_exclude_unset=True,
        responses=_refusals(limits),
        openapi_extra={"requestBody": BODY_DESCRIPTION},
    )
    async def predict(request: Request, options: Annotated[Options, Query()]) -> Results:
        """Tag the photos, each of which is a file in a multipart field named `image`."""
        answerer = Answerer(tagger, spaces, options, find_sure)
        uploads = await read_uploads(request, limits)
        features = await _features(uploads, queue, request)
        return await run_in_threadpool(answerer.results, [upload.name for upload in uploads], features)

    @app.get("/health", operation_id="health")
    async def health() -> Health:
        """Say that the server is up, and what its model tags. It answers however busy the model is."""
        return Health(status="ok", version=__version__, attributes=attributes)

    @app.get("/docs", include_in_schema=False)
    async def docs() -> Response:
        return HTMLResponse(docs_page(app.openapi()))

    @app.get("/", include_in_schema=False)
    async def home() -> Response:
        return RedirectResponse("docs")

    @app.exception_handler(ClientDisconnect)
    async def client_left(request: Request, error: ClientDisconnect) -> Response:
        return error_response(400, "The connection closed before the answer.")  # nobody reads it, and nothing is logged

    return app


async def _features(uploads: Sequence[Upload], queue: FeatureQueue, request: Request) -> list[np.ndarray]:
    """Return each photo's features, or raise with every bad one's cause. If the client leaves, the work is dropped."""
    futures = [asyncio.wrap_future(queue.submit(upload.content)) for upload in uploads]
    finished = asyncio.gather(*futures, return_exceptions=True)
    client_left = asyncio.ensure_future(request.receive())  # after the body, nothing else can come
    try:
        either: list[asyncio.Future] = [finished, client_left]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not finished.done():
            raise ClientDisconnect
    finally:
        client_left.cancel()
        for future in futures:
            future.cancel()
    bad = [(x.name, y) for x, y in zip(uploads, finished.result(), strict=True) if isinstance(y, BadImageError)]
    if bad:
        status = 413 if all(isinstance(error, TooManyPixelsError) for _, error in bad) else 422
        causes = " ".join(f"{name}: {error}." for name, error in bad)
        raise HTTPException(status, f"{causes} Nothing was tagged. Mend or leave out the photos named.")
    return [future.result() for future in futures]


def _refusals(limits: Limits) -> dict[int | str, dict[str, Any]]:
    """Describe the statuses of a failed `POST /predict` for OpenAPI."""
    causes = {
        400: "The multipart body is damaged.",
        408: "The upload stalled, or was too slow.",
        413: f"The request is over {limits.megabytes} MB or {limits.images} photos, or a photo is over "
        f"{limits.megapixels} megapixels.",
        415: "The request is not multipart/form-data.",
        422: "A photo cannot be read, or a field or an option is wrong.",
        503: "The server is busy. Send the request again after the seconds in Retry-After.",
    }
    return {status: {"model": Error, "description": cause} for status, cause in causes.items()}
