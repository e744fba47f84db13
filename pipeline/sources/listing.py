"""What every reader returns: labelled image paths, and what it noticed on the way."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pipeline.datasets.manifest import ListedPair, Row
from pipeline.errors import CzslError

MAX_ROWS = 2_000_000
MAX_PRIMITIVES = 5_000
MAX_LABEL_LENGTH = 200
# Lies in a folder whose pictures czsl wrote, and holds the digest of what they were made from.
WRITTEN_MARK = ".czsl-stamp"
SPLIT_NAMES = {
    "train": ("train", "training", "trn", "tr"),
    "val": ("val", "valid", "validation", "validate", "dev"),
    "test": ("test", "testing", "tst"),
    "": ("", "na", "n/a", "none", "null", "nan", "-", "unused"),
}


class Finding(NamedTuple):
    """Something that the dataset's owner should know, with every case of it."""

    title: str
    items: list[str]


@dataclass
class Listing:
    """Each row's `image` is an absolute path, and its hash is not yet known."""

    origin: Path
    layout: str
    rows: list[Row] = field(default_factory=list)
    imageless: list[ListedPair] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    def note(self, title: str, items: Iterable[str]) -> None:
        if listed := list(items):
            self.findings.append(Finding(title, listed))

    def add(self, row: Row) -> None:
        if len(self.rows) >= MAX_ROWS:
            raise CzslError(f"{self.origin} lists more than the limit of {MAX_ROWS:,} images. Use a part of it.")
        self.rows.append(row)


def tidy(text: str) -> str:
    """Without invisible differences: one Unicode form, single spaces, and none at the ends."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\ufeff", "").replace("\u200b", "").split())


def split_named(text: str) -> str | None:
    """`train`, `val`, `test`, empty for no split, or None for a word that is none of these."""
    word = tidy(text).casefold()
    return next((split for split, names in SPLIT_NAMES.items() if word in names), None)


def unify_spellings(listing: Listing) -> None:
    """Labels that differ in letter case alone become one, spelt as it most often is."""
    merged: list[str] = []
    for primitive in ("state", "object"):
        groups: dict[str, list[str]] = defaultdict(list)
        counts = Counter(getattr(row, primitive) for row in listing.rows)
        for label in sorted(counts, key=lambda label: -counts[label]):
            groups[label.casefold()].append(label)
        usual = {label: labels[0] for labels in groups.values() for label in labels[1:]}
        if usual:
            merged += [f"{label} → {spelling}" for label, spelling in usual.items()]
            listing.rows = [
                row._replace(**{primitive: usual.get(label := getattr(row, primitive), label)}) for row in listing.rows
            ]
    listing.note("Labels merged with one that differs in letter case alone", merged)


def check_limits(listing: Listing) -> None:
    if not listing.rows:
        skipped = "".join(f" {finding.title}: {len(finding.items):,}." for finding in listing.findings)
        raise CzslError(f"{listing.origin} holds no labelled image.{skipped} docs/your-photos.md shows the layouts.")
    for primitive in ("state", "object"):
        labels = {getattr(row, primitive) for row in listing.rows}
        remedy = f"Check that the {primitive}s are labels, not ids or descriptions; --{primitive}-column names them."
        if len(labels) > MAX_PRIMITIVES:
            raise CzslError(
                f"{listing.origin} has {len(labels):,} {primitive}s, and the limit is {MAX_PRIMITIVES:,}. {remedy}"
            )
        if len(longest := max(labels, key=len)) > MAX_LABEL_LENGTH:
            raise CzslError(
                f"{listing.origin}: the {primitive} '{longest[:40]}…' is longer than the limit of "
                f"{MAX_LABEL_LENGTH} characters. {remedy}"
            )
