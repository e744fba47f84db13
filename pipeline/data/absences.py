"""Tell an attribute that an object never has from one that merely has not been filled in."""

from collections import Counter
from collections.abc import Sequence

from pipeline.core.schema import BLANK
from pipeline.data.photo_table import Photo

LEAST_PRODUCTS = 5
# The chance that any object of a sheet with random gaps is taken to lack the attribute.
FALSE_ALARMS = 0.01


def objects_without(photos: Sequence[Photo], place: int) -> list[str]:
    """Return the objects whose cells in that state column are all blank, and too many for that to be chance.

    Chance is judged by how often the column is blank for the objects that do have it.
    """
    products = {(photo.group or photo.sha256 or photo.image, photo.object, photo.labels[place]) for photo in photos}
    counts = Counter(name for _, name, _ in products if name != BLANK)
    filled = Counter(name for _, name, cell in products if name != BLANK and cell != BLANK)
    if not filled:
        return []
    blank_share = 1 - (filled.total() + 1) / (sum(counts[name] for name in filled) + 2)
    all_blank = (name for name, count in counts.items() if name not in filled and count >= LEAST_PRODUCTS)
    return sorted(name for name in all_blank if len(counts) * blank_share ** counts[name] < FALSE_ALARMS)
