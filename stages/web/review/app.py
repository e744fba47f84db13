"""The labelling app's addresses. All of them start with its token, and none takes a file's path."""

import json
import secrets
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, Literal

from fastapi import APIRouter, Body, FastAPI, HTTPException, Request, Response
from fastapi.responses import RedirectResponse

from pipeline.data.images.decoding import BadImageError
from pipeline.review.edits import Decision, Edit, Editor
from pipeline.review.finished import finished_table
from stages.web.review.pictures import original, thumbnail
from stages.web.review.views import PageRequest, Plain, Views
from stages.web.server import error_response, make_app

MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
STATIC = {path.name: path for path in Path(__file__).with_name("static").iterdir() if path.suffix in MEDIA_TYPES}
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
Text = Annotated[str, Body()]
Number = Annotated[int, Body()]
# Labels to add, each with its attribute's place.
Names = Annotated[list[tuple[int, str]], Body(embed=True)]


def review_app(views: Views, token: str) -> FastAPI:
    app = make_app("czsl review", openapi_url=None)

    @app.middleware("http")
    async def guard(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        given, slash, _ = request.scope["path"][1:].partition("/")
        if not secrets.compare_digest(given.encode(errors="replace"), token.encode()):
            return error_response(
                403, "This is not the app's present link. Open the one that `czsl-stage review` printed."
            )
        response = await answer(request) if slash else RedirectResponse(f"/{token}/")
        response.headers.update(HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    for routes in (_reading_routes(views), _editing_routes(views), _file_routes(views)):
        app.include_router(routes, prefix=f"/{token}")
    return app


def _answer(views: Views, content: Callable[[], Plain] = dict) -> Response:
    """Return the content together with the app's state. It is ASCII, so that any file's name can be sent."""
    with views.session.lock:
        return Response(json.dumps(content() | {"state": views.state()}), media_type="application/json")


def _reading_routes(views: Views) -> APIRouter:
    routes = APIRouter(prefix="/api")

    @routes.get("/state")
    def state() -> Response:
        views.session.refresh()
        return _answer(views)

    @routes.post("/cards")
    def cards(request: PageRequest) -> Response:
        views.session.refresh()
        return _answer(views, lambda: views.page(request))

    @routes.get("/confusions")
    def confusions() -> Response:
        return _answer(views, lambda: {"confusions": views.confusions()})

    return routes


def _editing_routes(views: Views) -> APIRouter:
    routes, session = APIRouter(prefix="/api"), views.session

    def edit(make: Callable[[Editor], Edit], products: list[int]) -> Response:
        title = session.edit(make)
        return _answer(views, lambda: {"title": title, "cards": views.cards(products)})

    @routes.post("/decide")
    def decide(decisions: Annotated[list[Decision], Body(min_length=1)], names: Names) -> Response:
        return edit(lambda editor: editor.decide(decisions, names), [decision.product for decision in decisions])

    @routes.post("/labels/add")
    def add(names: Names) -> Response:
        return edit(lambda editor: editor.add_names(names), [])

    @routes.post("/labels/rename")
    def rename(attribute: Number, label: Text, name: Text) -> Response:
        return edit(lambda editor: editor.rename(attribute, label, name, session.file.table.entries()), [])

    @routes.post("/labels/remove")
    def remove(attribute: Number, label: Text) -> Response:
        return edit(lambda editor: editor.remove(attribute, label), [])

    @routes.post("/history/{way}")
    def turn(way: Literal["undo", "redo"]) -> Response:
        title, products, passed_over = session.turn_step(redo=way == "redo")
        return _answer(views, lambda: {"title": title, "products": products, "passedOver": passed_over})

    @routes.post("/losses/{remedy}")
    def losses(remedy: Literal["restore", "accept"]) -> Response:
        (session.restore if remedy == "restore" else session.accept_losses)()
        return _answer(views)

    @routes.post("/model")
    def save_model() -> Response:
        session.refresh()
        views.model.save(views.model_folder)
        return _answer(views)

    return routes


def _file_routes(views: Views) -> APIRouter:
    routes, session = APIRouter(), views.session

    @routes.get("/finished.csv")
    def finished() -> Response:
        session.refresh()
        tagging = views.model.caught_up().tagging
        with session.lock:
            text = finished_table(session.catalogue, session.labels, tagging)
        return Response(text.encode("utf-8-sig", errors="replace"), media_type="text/csv")

    @routes.get("/photo/{product}/{place}/{size}")
    def photo(product: int, place: int, size: Literal["small", "original"]) -> Response:
        products = session.catalogue.products
        if not (0 <= product < len(products) and 0 <= place < len(products[product].photos)):
            raise HTTPException(404, "There is no such photo.")
        try:
            content, media_type = (thumbnail if size == "small" else original)(Path(products[product].photos[place]))
        except BadImageError as error:
            raise HTTPException(404, f"The photo is {error}.") from error
        return Response(content, media_type=media_type, headers={"Cache-Control": "private, max-age=3600"})

    @routes.get("/")
    @routes.get("/{name}")
    def static(name: str = "index.html") -> Response:
        if name not in STATIC:
            raise HTTPException(404, "There is no such page.")
        return Response(STATIC[name].read_bytes(), media_type=MEDIA_TYPES[STATIC[name].suffix])

    return routes
