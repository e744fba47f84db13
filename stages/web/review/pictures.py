"""A photo as a browser can show it: small for a card, or whole for zooming."""

import io
import re
from pathlib import Path

from pipeline.data.images.decoding import decode, read_bytes

SIDE = 480
# How the files start that every browser shows as they are.
WEB_FORMATS = {"image/jpeg": rb"\xff\xd8\xff", "image/png": rb"\x89PNG", "image/webp": rb"RIFF....WEBP"}
LARGEST_JPEG_SIDE = 65_500


def thumbnail(photo: Path) -> tuple[bytes, str]:
    """Return a small picture, and its media type."""
    return _as_jpeg(read_bytes(photo), SIDE, quality=82)


def original(photo: Path) -> tuple[bytes, str]:
    """Return the picture at its full size, and its media type. A file that is no picture raises."""
    content = read_bytes(photo)
    for media_type, start in WEB_FORMATS.items():
        if re.match(start, content, re.DOTALL):
            return content, media_type
    return _as_jpeg(content, LARGEST_JPEG_SIDE, quality=95)


def _as_jpeg(content: bytes, side: int, quality: int) -> tuple[bytes, str]:
    image = decode(content, side)
    image.thumbnail((side, side))
    image.info.clear()
    written = io.BytesIO()
    image.save(written, "JPEG", quality=quality)
    return written.getvalue(), "image/jpeg"
