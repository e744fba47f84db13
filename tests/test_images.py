import hashlib
import os

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torchvision.transforms import CenterCrop, Resize
from toys import encoded

from pipeline.datasets import images
from pipeline.datasets.images import BadImageError, centre_crop, decode
from pipeline.sources.inventory import THREADED_BYTES, take_inventory

ORANGE, WHITE = (230, 120, 20), (255, 255, 255)
PLAIN = Image.new("RGB", (40, 24), ORANGE)
CLEAR = Image.new("RGBA", (40, 24), (0, 0, 0, 0))
NOISE = Image.fromarray(np.random.default_rng(0).integers(256, size=(200, 200, 3), dtype=np.uint8))
FORMS = {
    "JPEG": (encoded(PLAIN, "JPEG"), ORANGE),
    "progressive JPEG": (encoded(PLAIN, "JPEG", progressive=True), ORANGE),
    "PNG": (encoded(PLAIN), ORANGE),
    "WebP": (encoded(PLAIN, "WEBP"), ORANGE),
    "greyscale": (encoded(Image.new("L", (40, 24), 90), "JPEG"), (90, 90, 90)),
    "CMYK": (encoded(PLAIN.convert("CMYK"), "JPEG"), ORANGE),
    "CMYK with a broken profile": (encoded(PLAIN.convert("CMYK"), "JPEG", icc_profile=b"junk"), ORANGE),
    "palette": (encoded(PLAIN.quantize()), ORANGE),
    "clear palette": (encoded(PLAIN.quantize(), transparency=0), WHITE),
    "alpha": (encoded(CLEAR), WHITE),
    "half alpha": (encoded(Image.new("LA", (40, 24), (0, 128))), (127, 127, 127)),
    "WebP with alpha": (encoded(CLEAR, "WEBP"), WHITE),
    "16-bit": (encoded(Image.fromarray(np.full((24, 40), 100 * 257, np.uint16))), (100, 100, 100)),
    "1-bit": (encoded(Image.new("1", (40, 24), 1)), WHITE),
    "one pixel": (encoded(PLAIN.resize((1, 1))), ORANGE),
    "a thin strip": (encoded(PLAIN.resize((30000, 1))), ORANGE),
    "24 megapixels": (encoded(PLAIN.resize((5000, 4800), 0), "JPEG"), ORANGE),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_image_gives_its_colour(form):
    content, colour = FORMS[form]
    pixels = centre_crop(decode(content), 32, 28)
    assert pixels.shape == (28, 28, 3)
    assert np.abs(pixels.astype(int) - colour).max() <= 4


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_exif_rotation_is_undone(kind):
    upright = PLAIN.copy()
    upright.paste((0, 0, 200), (0, 0, 16, 24))
    exif = Image.Exif()
    exif[0x0112] = 6
    found = decode(encoded(upright.transpose(Image.Transpose.ROTATE_90), kind, exif=exif))
    assert found.size == upright.size
    assert np.abs(np.asarray(found, int) - np.asarray(upright)).mean() < 8


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("kept", [0, 0.001, 0.5, 0.95])
@pytest.mark.parametrize("least_side", [1, 2048])
def test_a_cut_image_is_refused(kind, kept, least_side):
    content = encoded(NOISE, kind)
    with pytest.raises(BadImageError):
        decode(content[: int(kept * len(content))], least_side)


def test_postscript_is_not_opened():
    with pytest.raises(BadImageError, match="not a readable"):
        decode(encoded(PLAIN, "EPS"))


def test_too_many_pixels_are_refused_before_decoding(monkeypatch):
    monkeypatch.setattr(images, "MAX_PIXELS", 100)
    with pytest.raises(BadImageError, match="limit"):
        decode(encoded(NOISE)[:200])


@settings(max_examples=40)
@given(st.integers(5, 200), st.integers(5, 200))
def test_the_crop_is_torchvisions(width, height):
    image = NOISE.crop((0, 0, width, height))
    expected = np.asarray(CenterCrop(56)(Resize(64)(image)), int)
    assert np.abs(centre_crop(image, 64, 56) - expected).max() <= 2


def test_the_inventory_covers_small_and_large_files_and_lists_problems_in_the_order_given(tmp_path):
    contents = {"cut large": encoded(NOISE)[:-9000], "small": encoded(PLAIN), "empty": b"", "large": encoded(NOISE)}
    assert len(contents["small"]) < THREADED_BYTES < len(contents["cut large"])
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    found = take_inventory([str(tmp_path / name) for name in (*contents, "missing")], tmp_path / "memo.json")
    assert found.hashes == {str(tmp_path / x): hashlib.sha256(contents[x]).hexdigest() for x in ("small", "large")}
    assert list(found.problems) == [str(tmp_path / name) for name in ("cut large", "empty", "missing")]


def test_the_inventory_names_what_is_no_file_and_does_not_wait_for_it(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "folder").mkdir()
    (tmp_path / "loop").symlink_to("loop")
    found = take_inventory([str(tmp_path / name) for name in ("pipe", "folder", "loop", "nul\0")], tmp_path / "memo")
    assert list(found.problems.values()) == ["not a file", "not a file", "missing", "missing"]
