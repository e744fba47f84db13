"""Writes the pictures beside it. It needs pillow-heif, whose encoder czsl does not install."""

import sys
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import Image

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parents[1]))
from profiles import light_in, pq, profile, values_in  # noqa: E402

RED, SIZE, EXACT = (200, 30, 30), (64, 40), {"quality": -1, "chroma": 444, "matrix_coefficients": 0}

pillow_heif.register_heif_opener()
upright, exif = Image.new("RGB", SIZE, RED), Image.Exif()
upright.paste((0, 0, 200), (0, 0, 24, 40))
exif[0x0112] = 6
upright.transpose(Image.Transpose.ROTATE_90).save(HERE / "turned.heic", exif=exif.tobytes(), quality=90)
wide = Image.new("RGB", SIZE, values_in("Display P3", RED))
wide.save(HERE / "p3-profile.heic", icc_profile=profile("Display P3"), **EXACT)
wide.save(HERE / "p3-codes.heif", color_primaries=12, transfer_characteristics=13, **EXACT)
Image.new("RGBA", SIZE, (0, 0, 0, 0)).save(HERE / "clear.heic")
deep = np.full((*SIZE[::-1], 3), 65535 * pq(light_in("BT.2020", RED))).astype(np.uint16)
pillow_heif.from_bytes("RGB;16", SIZE, deep.tobytes()).save(
    HERE / "pq-10-bit.hif", color_primaries=9, transfer_characteristics=16, **EXACT
)
