"""Read the photos of a multipart request into memory. A photo's file name is only ever repeated in the answer."""

from typing import NamedTuple

from fastapi import Request
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser

from pipeline.core.errors import CzslError
from stages.web.serving.limits import Limits

FIELD = "image"
HOW_TO_SEND = f"Send each photo's file in a multipart field named '{FIELD}', as `curl -F {FIELD}=@photo.jpg` does."
# The body as OpenAPI describes it.
_FILES = {"type": "array", "items": {"type": "string", "format": "binary"}, "minItems": 1}
_FORM = {"type": "object", "properties": {FIELD: _FILES}, "required": [FIELD]}
BODY_DESCRIPTION = {"required": True, "content": {"multipart/form-data": {"schema": _FORM}}}


class Upload(NamedTuple):
    name: str
    content: bytes


class _Parser(MultiPartParser):
    """Starlette's parser, which here writes nothing to disk, counts the fields, and notes whether the body is whole."""

    def __init__(self, request: Request, limits: Limits) -> None:
        super().__init__(request.headers, request.stream(), max_files=limits.images)
        self.spool_max_size = self.max_part_size = limits.request_bytes
        self.is_whole = False

    def on_part_begin(self) -> None:
        if len(self.items) >= self.max_files:
            raise HTTPException(413, f"The request has more than {self.max_files} fields. Send fewer photos at once.")
        super().on_part_begin()

    def on_end(self) -> None:
        self.is_whole = True


async def read_uploads(request: Request, limits: Limits) -> list[Upload]:
    """Return the request's photos in order. It must have one at least, and nothing else."""
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise HTTPException(415, f"The request is not multipart/form-data. {HOW_TO_SEND}")
    parser = _Parser(request, limits)
    try:
        form = await parser.parse()
    except MultiPartException as error:
        raise HTTPException(400, f"The body cannot be read: {error.message} {HOW_TO_SEND}") from error
    try:
        if not parser.is_whole:
            raise HTTPException(400, f"The body ends before its last boundary. {HOW_TO_SEND}")
        files = [_photo_file(field, value) for field, value in form.multi_items()]
        if not files:
            raise CzslError(f"The request has no photo. {HOW_TO_SEND}")
        return [Upload(file.filename or f"<image {place}>", await file.read()) for place, file in enumerate(files)]
    finally:
        await form.close()


def _photo_file(field: str, value: UploadFile | str) -> UploadFile:
    if field != FIELD:
        raise CzslError(f"The field '{field}' is unknown. {HOW_TO_SEND} Options go in the address, as in ?top_k=3.")
    if isinstance(value, str):
        raise CzslError(f"The field '{FIELD}' holds text, and the server opens no path or address. {HOW_TO_SEND}")
    return value
