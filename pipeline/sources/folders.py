"""Photos in folders named `<state>_<object>`, `<state> <object>` or `<state>/<object>`, perhaps under split folders."""

import itertools
from collections.abc import Collection
from pathlib import Path

from pipeline.datasets.files import PASSED_OVER, find_images
from pipeline.datasets.manifest import BLANK, Row
from pipeline.errors import CzslError, some_of
from pipeline.sources.listing import MAX_ROWS, Listing, split_named, tidy


def read_folders(root: Path, absent: str | None = None, one_label: bool = False) -> Listing:
    """If "state" or "object" is `absent`, a folder's name is the other. With `one_label`, single words are objects."""
    images = list(itertools.islice(find_images([root], (others := list[Path]()).append), MAX_ROWS + 1))
    folders = [image.relative_to(root).parts[:-1] for image in images]
    tops = {names[0] for names in folders if names}
    splits = [""] * len(images)
    if tops and all(map(split_named, tops)):
        splits = [split_named(names[0]) or "" if names else "" for names in folders]
        folders = [names[1:] for names in folders]
    elif tops == {"images"}:
        folders = [names[1:] for names in folders]
    nested = sum(len(names) > 1 for names in folders) > sum(len(names) == 1 for names in folders)
    tops = {names[0] for names in folders if names}
    if absent or (one_label and not nested and len(tops) > 1 and not set("_ ") & set("".join(map(tidy, tops)))):
        nested, layout = False, "folders named by one label"
        pairs = {name: [name, BLANK] if absent == "object" else [BLANK, name] for name in tops}
    else:
        layout = "folders named <state>/<object>" if nested else "folders named by state and object"
        pairs = {} if nested else _read_names(root, tops)
    listing = Listing(root, layout)
    unlabelled = []
    for image, names, split in zip(images, folders, splits, strict=True):
        labels = [tidy(label) for label in (names[:2] if nested or not names else pairs[names[0]])]
        if len(labels) == 2 and all(labels):
            listing.add(Row(str(image), labels[0], labels[1], split))
        else:
            unlabelled.append(str(image.relative_to(root)))
    listing.note("Images left out for lying in no labelled folder", unlabelled)
    listing.note(PASSED_OVER, (str(path.relative_to(root)) for path in others))
    return listing


def _read_names(root: Path, names: Collection[str]) -> dict[str, list[str]]:
    """Cut each name at a separator that it holds just once, preferring one that serves every name."""
    separators = sorted("_ ", key=lambda mark: not all(tidy(name).count(mark) == 1 for name in names))
    pairs = {
        name: next((parts for mark in separators if len(parts := tidy(name).split(mark)) == 2), []) for name in names
    }
    if unclear := sorted(f"'{name}'" for name, parts in pairs.items() if not parts or not all(parts)):
        raise CzslError(
            f"{root}: these folder names do not say where the state ends and the object begins: {some_of(unclear)}. "
            "Put one underscore between the two, as in 'navy blue_casual shoes', or nest them as <state>/<object>."
        )
    return pairs
