"""Open images as cameras and shops save them, and give them to the backbone as RGB."""

import contextlib
import io
import math
import os
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from pipeline.errors import CzslError, first_line

MAX_PIXELS = 250_000_000
MAX_FILE_BYTES = 1 << 30
# Naming the formats keeps Pillow from handing a file to an outside program, as it does with PostScript.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF")
# The last three are not readable. They are found all the same, so that they are reported and not passed over.
SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".heic", ".heif", ".avif"}
)
# JPEGs are decoded at half size or less only while this many pixels remain on each side.
AMPLE_SIDE = 2048

if Image.MAX_IMAGE_PIXELS is not None:  # Pillow's own limit would warn of a 100-megapixel phone photo
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


class BadImageError(CzslError):
    """One image that cannot be used. The message is the cause alone: callers list many with their paths."""


class InMemory(NamedTuple):
    """An image that is no file. `name` stands for it in tags and messages."""

    name: Path
    content: bytes | Image.Image


def read_bytes(path: Path) -> bytes:
    try:
        if not path.is_file():
            raise BadImageError("not a file" if path.exists() else "missing")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise BadImageError(f"larger than the limit of {MAX_FILE_BYTES >> 20:,} MB")
        return path.read_bytes()
    except OSError as error:
        raise BadImageError(f"unreadable ({error.strerror})") from error


def decode(content: bytes | Image.Image, least_side: int = AMPLE_SIDE) -> Image.Image:
    """The upright RGB picture. A JPEG may come reduced, but never to fewer than `least_side` pixels a side."""
    if not content:
        raise BadImageError("an empty file")
    too_large = f"more than the limit of {MAX_PIXELS // 10**6} megapixels"
    try:
        image = Image.open(io.BytesIO(content), formats=FORMATS) if isinstance(content, bytes) else content.copy()
        if image.width * image.height > MAX_PIXELS:
            raise BadImageError(too_large)
        if not (image.width and image.height):
            raise BadImageError("a picture without pixels")
        image.draft(None, (least_side, least_side))
        image.load()
        return _as_rgb(_upright(image))
    except UnidentifiedImageError as error:
        raise BadImageError(f"not a readable {', '.join(FORMATS[:-1])} or {FORMATS[-1]} image") from error
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise BadImageError(too_large) from error
    except (OSError, ValueError, SyntaxError, EOFError, struct.error) as error:
        raise BadImageError(f"cut or damaged ({first_line(error)})") from error


def centre_crop(image: Image.Image, resize: int, crop: int, interpolation: str = "bilinear") -> np.ndarray:
    """torchvision's Resize(resize) then CenterCrop(crop), computing the kept pixels only. uint8 (crop, crop, 3).

    A bicubic crop is CLIP's, so it rounds an odd margin down, as transformers does.
    """
    short, rounded = min(image.size), math.floor if interpolation == "bicubic" else round
    corners = []
    for side in image.size:
        resized = int(resize * side / short)
        start = rounded((resized - crop) / 2)
        corners.append((start * side / resized, min((start + crop) * side / resized, side)))
    (left, right), (top, bottom) = corners
    box = (left, top, right, bottom)
    return np.asarray(image.resize((crop, crop), Image.Resampling[interpolation.upper()], box=box))


def framed(image: Image.Image, resize: int, crop: int, framing: str, interpolation: str = "bilinear") -> np.ndarray:
    """The square that a backbone reads, uint8 (crop, crop, 3). Padding has the median colour of the picture's edge."""
    if framing == "crop":
        return centre_crop(image, resize, crop, interpolation)
    width, height = (crop if framing == "squash" else max(1, round(crop * x / max(image.size))) for x in image.size)
    pixels = np.asarray(image.resize((width, height), Image.Resampling[interpolation.upper()]))
    if width == height:
        return pixels
    edge = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    square = np.full((crop, crop, 3), np.median(edge, axis=0), np.uint8)
    top, left = (crop - height) // 2, (crop - width) // 2
    square[top : top + height, left : left + width] = pixels
    return square


def is_litter(name: str) -> bool:
    """Whether an operating system left this file or folder."""
    return name.startswith(".") or name.lower() in {"thumbs.db", "desktop.ini", "__macosx", "@eadir"}


def find_images(paths: Iterable[Path]) -> Iterator[Path]:
    """Each file as it is, and the images under each folder in sorted order."""
    for path in paths:
        if path.is_dir():
            yield from _walk(path, frozenset())
        elif not (path.name.startswith("._") or path.name.lower() in {".ds_store", "thumbs.db"}):
            yield path


def _walk(folder: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
    if (real := folder.resolve()) in ancestors:  # a link back to a folder above
        return
    with os.scandir(folder) as listing:
        entries = sorted((entry.name, entry.is_dir()) for entry in listing if not is_litter(entry.name))
    for name, is_folder in entries:
        if is_folder:
            yield from _walk(folder / name, ancestors | {real})
        elif Path(name).suffix.lower() in SUFFIXES:
            yield folder / name


def _upright(image: Image.Image) -> Image.Image:
    # Cameras write odd EXIF blocks; the pixels are good all the same.
    with contextlib.suppress(ValueError, TypeError, SyntaxError, struct.error):
        ImageOps.exif_transpose(image, in_place=True)
    return image


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow's own conversion clips to white
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        paper = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(paper, image.convert("RGBA")).convert("RGB")
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        try:
            source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
            return ImageCms.profileToProfile(image, source, ImageCms.createProfile("sRGB"), outputMode="RGB") or image
        except (OSError, ImageCms.PyCMSError):
            pass  # an unusable profile: the plain conversion is what viewers show too
    return image if image.mode == "RGB" else image.convert("RGB")
