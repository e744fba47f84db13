"""What the server accepts, and the middleware that keeps requests within those bounds."""

import asyncio
import contextlib
import time
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stages.web.server import error_response

MEGA = 10**6
# All the requests under way may together hold as many bytes as this many of the largest.
LARGEST_REQUESTS_AT_ONCE = 4
# After an early answer, the rest of the body is dropped for this long, so that the client gets to read that answer.
LINGER_SECONDS = 2
RETRY_SECONDS = 1


@dataclass(frozen=True)
class Limits:
    """`images` and `megabytes` hold for one request, `megapixels` for one photo, and `requests` for those under way.

    A body may pause for `patience` seconds. Beyond those, it must arrive at `least_bytes_a_second` on average.
    """

    images: int = 32
    megabytes: int = 50
    megapixels: int = 64
    requests: int = 32
    patience: float = 10
    least_bytes_a_second: int = 50_000

    @property
    def request_bytes(self) -> int:
        return self.megabytes * MEGA


class Admission:
    """Lets in only as many uploads, and as many bytes, as the limits allow. Other requests always pass.

    It runs on the event loop alone, so its list needs no lock.
    """

    def __init__(self, app: ASGIApp, limits: Limits) -> None:
        self._app, self._limits = app, limits
        self._under_way: set[_Upload] = set()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] != "POST":
            await self._app(scope, receive, send)
            return
        upload = _Upload(receive, send, self._limits, self._under_way)
        try:
            upload.reserve(int(Headers(scope=scope).get("content-length", 0)))
        except HTTPException as refusal:
            await error_response(refusal.status_code, refusal.detail, refusal.headers)(scope, receive, upload.send)
            return
        try:
            await self._app(scope, upload.receive, upload.send)
        finally:
            self._under_way.discard(upload)


class _Upload:
    """One request's body. It has a place in `under_way` from `reserve` until its answer starts."""

    def __init__(self, receive: Receive, send: Send, limits: Limits, under_way: set["_Upload"]) -> None:
        self._receive, self._send, self._limits, self._under_way = receive, send, limits, under_way
        self._started, self._received_bytes, self._is_complete = time.monotonic(), 0, False
        self.reserved_bytes = 0

    def reserve(self, size: int) -> None:
        """Take room for a body of this many bytes, or raise a 413 or a 503."""
        limits, others = self._limits, self._under_way - {self}
        if size > limits.request_bytes:
            raise HTTPException(413, f"The request is over {limits.megabytes} MB. Send fewer or smaller photos.")
        free_bytes = LARGEST_REQUESTS_AT_ONCE * limits.request_bytes - sum(other.reserved_bytes for other in others)
        if len(others) >= limits.requests or size > free_bytes or free_bytes == 0:
            raise HTTPException(503, "The server is busy. Send the request again.", {"Retry-After": str(RETRY_SECONDS)})
        self.reserved_bytes = size
        self._under_way.add(self)

    async def receive(self) -> Message:
        """Return the body's next part. A chunked body states no length, so it reserves its room as it arrives."""
        if self._is_complete:
            return await self._receive()
        try:
            async with asyncio.timeout(self._seconds_to_wait()):
                message = await self._next_part()
        except TimeoutError:
            cause = "The upload stalled or was too slow. Send it again, or send smaller photos."
            raise HTTPException(408, cause, {"Connection": "close"}) from None
        self._received_bytes += len(message.get("body", b""))
        if self._received_bytes > self.reserved_bytes:
            self.reserve(self._received_bytes)
        return message

    async def send(self, message: Message) -> None:
        """Send a part of the answer. Closing a connection with bytes unread would reset it, and lose the answer."""
        self._under_way.discard(self)
        is_last = message["type"] == "http.response.body" and not message.get("more_body")
        if self._is_complete or not is_last:
            await self._send(message)
            return
        await self._send({**message, "more_body": True})
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(LINGER_SECONDS):
                while not self._is_complete:
                    await self._next_part()
        await self._send({"type": "http.response.body"})

    async def _next_part(self) -> Message:
        message = await self._receive()
        self._is_complete = not message.get("more_body")
        return message

    def _seconds_to_wait(self) -> float:
        seconds_ahead = self._received_bytes / self._limits.least_bytes_a_second - (time.monotonic() - self._started)
        return self._limits.patience + min(0, seconds_ahead)
