"""What czsl's web servers share: an app whose errors are JSON, a socket to listen on, and uvicorn to run them."""

import contextlib
import errno
import ipaddress
import logging
import socket
from collections.abc import Collection, Mapping
from typing import Any
from urllib.parse import urlsplit

import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from pipeline import __version__
from pipeline.core.errors import CzslError

LOOPBACK = "127.0.0.1"
# After Ctrl+C or SIGTERM, the requests under way have this long to finish.
SECONDS_TO_FINISH = 8


def error_response(status: int, cause: str, headers: Mapping[str, str] | None = None) -> JSONResponse:
    """Return the one form that every error takes: `{"error": cause}`."""
    return JSONResponse({"error": cause.encode(errors="replace").decode()}, status, headers)


def make_app(title: str, **options: Any) -> FastAPI:
    """Return a FastAPI app that answers every failure with `error_response`. `options` go to FastAPI.

    A `CzslError` or an invalid parameter is a 422, and an `HTTPException` keeps its status. FastAPI's own pages of docs
    are left out, because they load scripts from other sites.
    """
    app = FastAPI(title=title, version=__version__, docs_url=None, redoc_url=None, **options)

    @app.exception_handler(CzslError)
    async def bad_input(request: Request, error: CzslError) -> JSONResponse:
        return error_response(422, str(error))

    @app.exception_handler(RequestValidationError)
    async def bad_parameters(request: Request, error: RequestValidationError) -> JSONResponse:
        causes = (f"{'.'.join(map(str, x['loc'][1:] or x['loc']))}: {x['msg']}." for x in error.errors())
        return error_response(422, " ".join(causes))

    @app.exception_handler(HTTPException)
    async def refusal(request: Request, error: HTTPException) -> JSONResponse:
        return error_response(error.status_code, error.detail, error.headers)

    @app.exception_handler(Exception)
    async def our_fault(request: Request, error: Exception) -> JSONResponse:
        return error_response(500, "czsl failed. The server's standard error has the cause.")

    return app


def listen(host: str = LOOPBACK, port: int = 0) -> socket.socket:
    """Return a socket that listens at the address. With port 0, the system chooses a free one."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:  # a name that cannot be encoded is a TypeError
        number = getattr(error, "errno", None)
        if number == errno.EADDRINUSE:
            cause = f"Port {port} is in use. Stop the program that has it, or give another --port"
        elif number == errno.EACCES:
            cause = f"You may not listen on port {port}. Give a --port above 1023"
        else:
            cause = f"'{host}' is not an address of this machine. Give one that is, such as {LOOPBACK}"
        raise CzslError(f"{cause}.") from error
    # Connections inherit this. Without it, each answer's body waits 40 ms for the receipt of its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address_of(listener: socket.socket) -> str:
    """Return the socket's address for a browser, such as `http://127.0.0.1:8000`."""
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def is_loopback(host: str) -> bool:
    """Return whether a name or an address means this machine alone. No name is looked up."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def make_server(app: ASGIApp, listener: socket.socket, other_hosts: Collection[str] = ()) -> uvicorn.Server:
    """Return a server that logs only failures. `server.run([listener])` runs it until its `should_exit` is set.

    On a loopback address it answers only to this machine's own names and to `other_hosts`.
    """
    if is_loopback(listener.getsockname()[0]):
        app = LocalRequestsOnly(app, other_hosts)
    config = uvicorn.Config(
        app,
        log_config=None,
        log_level=logging.ERROR,
        access_log=False,
        server_header=False,
        ws="none",
        timeout_graceful_shutdown=SECONDS_TO_FINISH,
    )
    return uvicorn.Server(config)


def run(app: ASGIApp, listener: socket.socket, other_hosts: Collection[str] = ()) -> None:
    """Serve the app until Ctrl+C, and then return. SIGTERM ends the process, after the app's shutdown."""
    with listener, contextlib.suppress(KeyboardInterrupt):
        make_server(app, listener, other_hosts).run([listener])


class LocalRequestsOnly:
    """Refuses the requests that another site's page can make a browser send to this machine.

    Such a page either has its own name resolve to the loopback address (DNS rebinding), which shows in the Host header,
    or it sends a form or a script's request, which shows in the Origin header.
    """

    def __init__(self, app: ASGIApp, other_hosts: Collection[str]) -> None:
        self._app, self._other_hosts = app, {host.lower() for host in other_hosts}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        cause = self._cause_to_refuse(Headers(scope=scope)) if scope["type"] == "http" else None
        answer = error_response(403, cause) if cause else self._app
        await answer(scope, receive, send)

    def _cause_to_refuse(self, headers: Headers) -> str | None:
        host, origin = headers.get("host", "localhost"), headers.get("origin")
        name = _host_name(f"//{host}")
        if not is_loopback(name) and name not in self._other_hosts:
            return f"This server does not answer to the name '{host}'. Use localhost or {LOOPBACK}."
        if origin not in (None, f"http://{host}") and _host_name(origin) not in self._other_hosts:
            return f"This server does not answer pages of another site, and this request came from {origin}."
        return None


def _host_name(address: str | None) -> str:
    """Return an address's host in lower case, or an empty string if it has none."""
    try:
        return urlsplit(address or "").hostname or ""
    except ValueError:
        return ""
