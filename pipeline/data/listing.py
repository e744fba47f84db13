"""The listing that every reader returns: labelled photos, and what the reader noticed on the way."""

import logging
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pipeline.core.errors import CzslError, counted, some_of
from pipeline.core.schema import BLANK, Attribute, Schema, join_values, split_values
from pipeline.core.wording import option
from pipeline.data.absences import objects_without
from pipeline.data.manifest import ListedPair
from pipeline.data.photo_table import Photo, PhotoTable

log = logging.getLogger(__name__)

MAX_ROWS = 2_000_000
MAX_PRIMITIVES = 5_000
MAX_PAIRS = 1_000_000
MAX_LABEL_LENGTH = 200
SHOWN_LABELS = 20
# This file lies in a folder whose pictures czsl wrote, and holds the digest of what they were made from.
WRITTEN_MARK = ".czsl-stamp"
SPLIT_NAMES = {
    "train": ("train", "training", "trn", "tr"),
    "val": ("val", "valid", "validation", "validate", "dev"),
    "test": ("test", "testing", "tst", "eval", "evaluation"),
    "": ("", "na", "n/a", "none", "null", "nan", "-", "unused"),
}


class Finding(NamedTuple):
    """Something that the dataset's owner should know, with every case of it."""

    title: str
    items: list[str]


class AsRead(Finding):
    """A finding that names the encoding which was taken for a table, and shows its labels as they then read."""


def warn_of(findings: Iterable[Finding]) -> None:
    for finding in findings:
        shown = some_of(finding.items, SHOWN_LABELS if isinstance(finding, AsRead) else 3)
        log.warning("%s (%s): %s", finding.title, f"{len(finding.items):,}", shown)


@dataclass
class Listing:
    """The photos that a reader found. Each one's `image` is an absolute path, or a web address until it is fetched."""

    origin: Path
    layout: str
    photos: list[Photo] = field(default_factory=list)
    imageless: list[ListedPair] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    attributes: list[str] = field(default_factory=lambda: ["state", "object"])  # the object comes last
    several: set[int] = field(default_factory=set)  # the places of the state attributes with several values a cell
    names: dict[int, list[str]] = field(default_factory=dict)  # by an attribute's place, labels that need no photo
    image_column: str = ""
    group_column: str = ""
    checked: set[str] = field(default_factory=set)  # the images whose doubtful labels have had a second look
    listed: set[str] = field(default_factory=set)  # all the images that the source names, with or without labels
    unmatched: dict[str, tuple[str, str]] = field(default_factory=dict)  # by image, its entry and why it has no file
    joined_labels: dict[str, list[str]] = field(default_factory=dict)  # the items of each label that was a list
    ids: dict[str, list[tuple[str, str]]] = field(default_factory=dict)  # by a column such as `sku`, (cell, image)
    has_lone_label: bool = False  # the source has just one label column, though the user did not say so
    holds_classes: bool = False  # that column came from a tool's class names
    # For the summary of what was read.
    tabs: list[str] = field(default_factory=list)
    state_columns: list[str] = field(default_factory=list)  # the names by which flags would choose the present states
    unused_columns: list[str] = field(default_factory=list)
    unused_labels: dict[str, list[str]] = field(default_factory=dict)  # the values of those that could be labels
    changes: list[str] = field(default_factory=list)  # what each later table did, in words
    # Filled in when the images are checked.
    off_centre: list[str] = field(default_factory=list)  # the images whose subject a centre crop would miss
    copies: list[tuple[str, str]] = field(default_factory=list)  # the hashes of each two near copies
    signatures: dict[str, bytes] = field(default_factory=dict)  # each hash's foreground colour and perceptual hash

    @property
    def folder(self) -> Path:
        """The folder that was read, or that holds the table."""
        return self.origin if self.origin.is_dir() else self.origin.parent

    def note(self, title: str, items: Iterable[str]) -> None:
        """Add a finding, unless it has no items."""
        if cases := list(items):
            self.findings.append(Finding(title, cases))

    def add(self, photo: Photo) -> None:
        if len(self.photos) >= MAX_ROWS:
            raise CzslError(f"{self.origin} lists more than the limit of {MAX_ROWS:,} images. Use a part of it.")
        self.photos.append(photo)

    def add_labelled(self, photo: Photo, labels: Sequence[str]) -> bool:
        """Add the photo with these labels, one for each attribute, and return True, unless all of them are blank."""
        if all(label == BLANK for label in labels):
            return False
        self.add(photo._replace(labels=tuple(labels)))
        return True

    def join_labels(self, choices: Iterable[str]) -> str:
        """Return a list of choices as one label, whatever their order, and remember its items."""
        items = sorted(set(map(tidy, choices)) - {""})
        if len(items) < 2:
            return "".join(items)
        self.joined_labels[join_values(items)] = items
        return join_values(items)

    def take_notes_of(self, other: "Listing") -> None:
        """Take over what was noticed about another listing, whose photos this one gains."""
        self.findings += other.findings
        self.listed |= other.listed
        self.unmatched |= other.unmatched
        self.joined_labels |= other.joined_labels
        for column, cells in other.ids.items():
            self.ids[column] = self.ids.get(column, []) + cells

    def label_counts(self) -> list[Counter[str]]:
        """Return, for each attribute, the number of photos that have each label, `BLANK` included."""
        return [Counter(photo.labels[attribute] for photo in self.photos) for attribute in range(len(self.attributes))]

    def value_counts(self) -> list[Counter[str]]:
        """Return `label_counts`, in which a cell with several values counts for each of them."""
        by_attribute = self.label_counts()
        for place in self.several:
            cells, by_attribute[place] = by_attribute[place], Counter()
            for cell, count in cells.items():
                by_attribute[place].update(dict.fromkeys(split_values(cell) or [BLANK], count))
        return by_attribute

    def real_labels(self) -> list[set[str]]:
        """Return each attribute's labels, without `BLANK`."""
        return [set(counts) - {BLANK} for counts in self.value_counts()]

    def table(self, folder: Path, as_sets: bool = True) -> PhotoTable:
        """Return the photos with their schema, which also has the labels that are listed without a photo.

        Without `as_sets`, each set of values is a label of its own, as models other than cross-validated Facet need.
        """
        labels = [set(counts) for counts in (self.value_counts() if as_sets else self.label_counts())]
        labels[0] |= {pair.state for pair in self.imageless}
        labels[-1] |= {pair.object for pair in self.imageless}
        attributes, imageless = [], list(self.imageless)
        for place, (name, own) in enumerate(zip(self.attributes, labels, strict=True)):
            known = set(map(str.casefold, own))
            new = {label for label in map(tidy, self.names.get(place, [])) if label and label.casefold() not in known}
            if place == len(labels) - 1:
                imageless += [ListedPair(min(labels[0]), label, "") for label in sorted(new)]
                attributes.append(Attribute(name, sorted(own | new)))
            else:
                several = as_sets and place in self.several
                attributes.append(Attribute(name, sorted(own | new), several, objects_without(self.photos, place)))
        return PhotoTable(Schema(attributes, self.image_column, self.group_column), self.photos, folder, imageless)


def tidy(text: str) -> str:
    """Return a text without invisible differences: in one Unicode form, with single spaces, and none at its ends."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\ufeff", "").replace("\u200b", "").split())


def shown_from(folder: Path | str, path: Path | str) -> str:
    """Return a path for a message: from the folder on, if it lies there."""
    return str(path).removeprefix(f"{folder}{os.sep}")


def split_named(text: str) -> str | None:
    """Return the split that a word means: `train`, `val`, `test`, empty for no split, or None for any other word."""
    word = tidy(text).casefold()
    return next((split for split, names in SPLIT_NAMES.items() if word in names), None)


def unify_spellings(listing: Listing) -> None:
    """Merge the labels that differ in letter case alone into their commonest spelling."""
    spellings, merged = [], []
    for counts in listing.label_counts():
        commonest: dict[str, str] = {}
        spellings.append({label: commonest.setdefault(label.casefold(), label) for label, _ in counts.most_common()})
        merged += [f"{label} → {spelling}" for label, spelling in spellings[-1].items() if label != spelling]
    if merged:
        photos, listing.photos = listing.photos, []
        for photo in photos:
            listing.add_labelled(photo, [usual[label] for usual, label in zip(spellings, photo.labels, strict=True)])
    listing.note("Labels merged with one that differs in letter case alone", merged)


def note_odd_labels(listing: Listing) -> None:
    """Note blank cells, and cells that list several labels, as `red/white` does if `red` and `white` are labels too."""
    blank, several = [], []
    for name, counts in zip(listing.attributes, listing.value_counts(), strict=True):
        known = set(map(str.casefold, counts))
        if BLANK in counts and len(counts) > 1:
            blank.append(f"{name} ({counted(counts[BLANK], 'photo')})")
        for label in sorted(counts):
            parts = [part.strip() for part in re.split(r"[,;/|&+]| and ", label.casefold()) if part.strip()]
            if len(split_values(label)) > 1 or (len(parts) > 1 and known.issuperset(parts)):
                several.append(f"{name} '{label}' ({counted(counts[label], 'photo')})")
    listing.note("Columns with blank cells, whose photos are used for their other labels", blank)
    listing.note("Cells learnt as one new label, since only a semicolon in a state column parts several", several)


def check_pairs(origin: object, states: int, objects: int) -> None:
    """Raise if there are too many pairs. `states` counts the labels of all state attributes together."""
    if states * objects > MAX_PAIRS:
        raise CzslError(
            f"{origin}: {states:,} states × {objects:,} objects make {states * objects:,} pairs, and the limit is "
            f"{MAX_PAIRS:,}. Check that both are labels, not ids or descriptions. If they are, merge the rarest, or "
            "make a model for each part of the objects."
        )


def check_limits(listing: Listing, as_sets: bool = True) -> None:
    """Raise if the listing is empty, or has too many labels or pairs, or a label that is too long."""
    if not listing.photos:
        skipped = "".join(f" {finding.title}: {len(finding.items):,}." for finding in listing.findings)
        raise CzslError(f"{listing.origin} holds no labelled image.{skipped} docs/sheets.md shows the layouts.")
    *states, objects = listing.real_labels() if as_sets else (set(own) - {BLANK} for own in listing.label_counts())
    for kind, labels in [*(("state", labels) for labels in states), ("object", objects)]:
        remedy = f"Check that the {kind}s are labels, not ids or descriptions; {option(f'{kind}-column')} names them."
        if len(labels) > MAX_PRIMITIVES:
            raise CzslError(
                f"{listing.origin} has {len(labels):,} {kind}s, and the limit is {MAX_PRIMITIVES:,}. {remedy}"
            )
        longest = max(labels, key=len, default="")
        if len(longest) > MAX_LABEL_LENGTH:
            raise CzslError(
                f"{listing.origin}: the {kind} '{longest[:40]}…' is longer than the limit of "
                f"{MAX_LABEL_LENGTH} characters. {remedy}"
            )
    check_pairs(listing.origin, sum(map(len, states)), len(objects))


def note_sets_as_labels(listing: Listing) -> None:
    """Say that each set of values will be learnt as one label, and raise if that makes too many."""
    if listing.several:
        check_limits(listing, as_sets=False)
        title = (
            "Columns with several values, whose sets are each learnt as one label. `czsl-stage fit` learns the values"
        )
        if not any(finding.title == title for finding in listing.findings):
            listing.note(title, (listing.attributes[place] for place in sorted(listing.several)))
