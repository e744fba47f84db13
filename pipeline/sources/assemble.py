"""From a reader's listing to a checked, split and audited manifest."""

import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from pipeline.datasets.manifest import Manifest, Row
from pipeline.episodes.sampler import NoEpisodesError
from pipeline.errors import CzslError
from pipeline.settings.data import SplitSettings
from pipeline.settings.episodic import EpisodeSettings
from pipeline.sources.audit import Audit, audit_manifest
from pipeline.sources.episodic_splits import draw_episodic_split
from pipeline.sources.inventory import take_inventory
from pipeline.sources.listing import Listing
from pipeline.sources.splits import complete_splits


@dataclass(frozen=True)
class Placement:
    """The manifest lies in `folder`. Images under `movable` get relative paths, so that it can be moved whole."""

    folder: Path
    movable: Path


def check_images(listing: Listing, memo: Path, may_skip: int | None, remedy: str) -> None:
    """Fill in each row's hash. Up to `may_skip` bad images (None: any number) are left out; more are an error."""
    distinct = Counter(listing.rows)
    listing.note(
        "Rows that stand more than once, and are used once", (row.image for row in distinct if distinct[row] > 1)
    )
    inventory = take_inventory((row.image for row in distinct), memo)
    bad = [f"{path}: {problem}".encode(errors="replace").decode() for path, problem in inventory.problems.items()]
    if not inventory.hashes:
        raise CzslError(
            f"{listing.origin}: none of its {len(bad):,} images can be used, starting with {bad[0]}. "
            "Paths in a table are relative to the table: check where it lies."
        )
    if may_skip is not None and len(bad) > may_skip:
        lines = "".join(f"\n  {line}" for line in bad)
        raise CzslError(f"{listing.origin}: {len(bad):,} images cannot be used:{lines}\n{remedy}")
    listing.note("Images left out for being missing or unreadable", bad)
    listing.rows = [
        row._replace(sha256=inventory.hashes[row.image]) for row in distinct if row.image in inventory.hashes
    ]


def assemble(
    listing: Listing, placement: Placement, episodes: EpisodeSettings, splits: SplitSettings | None
) -> tuple[Manifest, Audit]:
    """For a listing whose images are checked. With `splits`, what it lacks is drawn; without, it keeps its own."""
    rows, notes = listing.rows, []
    if splits is not None:
        rows, drawn = complete_splits(rows, splits)
        if drawn:
            notes.append(f"Drawn with seed {splits.seed}: the {' and '.join(drawn)} split{'s' * (len(drawn) > 1)}.")
        if not any(row.episodic_split for row in rows):
            try:
                rows = draw_episodic_split(rows, episodes, splits.seed)
                notes.append(f"Drawn with seed {splits.seed}: the episodic split.")
            except NoEpisodesError as error:
                notes.append(f"The few-shot models are skipped: {error}")
    manifest = Manifest([_placed(row, placement) for row in rows], placement.folder, listing.imageless)
    return manifest, audit_manifest(manifest, episodes, listing.layout, notes, listing.findings)


def _placed(row: Row, placement: Placement) -> Row:
    if row.image.startswith(prefix := f"{placement.folder}{os.sep}"):
        return row._replace(image=row.image.removeprefix(prefix))
    if row.image.startswith(f"{placement.movable}{os.sep}"):
        return row._replace(image=os.path.relpath(row.image, placement.folder))
    return row
