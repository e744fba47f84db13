"""From a reader's listing to a checked, split and audited manifest."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

from pipeline.core.errors import CzslError, some_of
from pipeline.core.settings.data import SplitSettings
from pipeline.core.settings.episodic import EpisodeSettings
from pipeline.core.wording import extract_setting, option
from pipeline.data.audit import Audit, audit_manifest
from pipeline.data.episodes import NoEpisodesError
from pipeline.data.inventory import take_inventory
from pipeline.data.listing import AsRead, Listing, note_sets_as_labels
from pipeline.data.manifest import Manifest, Pair, Row, has_both_labels
from pipeline.data.splits.copies import duplicates_cover_whole_pairs, group_names
from pipeline.data.splits.episodic import draw_episodic_split, forms_episodes
from pipeline.data.splits.kept import KeptSplits, with_old_episodic_splits, with_old_splits
from pipeline.data.splits.open_world import complete_splits, lacking_splits

# A picture that products with this many different labels share is a size chart or a placeholder.
STOCK_LABELS = 4


@dataclass(frozen=True)
class Placement:
    """The manifest lies in `folder`. Images under `movable` get relative paths, so that it can be moved whole."""

    folder: Path
    movable: Path


def check_images(listing: Listing, memo: Path, may_skip: int | None, remedy: str, find_copies: bool = False) -> None:
    """Fill in each photo's hash. Up to `may_skip` bad images (None: any number) are left out; more are an error."""
    counts = Counter(listing.photos)
    repeated = (photo.image for photo, count in counts.items() if count > 1)
    listing.note("Rows that stand more than once, and are used once", repeated)
    inventory = take_inventory((photo.image for photo in counts), memo, find_copies)
    problems = (listing.unmatched.get(path, (path, cause)) for path, cause in inventory.problems.items())
    bad = [f"{name}: {cause}".encode(errors="replace").decode() for name, cause in problems]
    # A table that was read in the wrong encoding may be why its photos are not found.
    guesses = (finding for finding in listing.findings if isinstance(finding, AsRead))
    caution = "".join(f" {guess.title}: {some_of(guess.items)}." for guess in guesses)
    if not inventory.hashes:
        message = f"{listing.origin}: none of its {len(bad):,} images can be used, starting with {bad[0]}."
        if bad[0].endswith("missing"):
            message += " Photos are looked for beside the table: check where it lies, "
            message += f"or name their folder with {option('images')}."
        raise CzslError(message + caution)
    if may_skip is not None and len(bad) > may_skip:
        lines = "".join(f"\n  {line}" for line in bad)
        raise CzslError(f"{listing.origin}: {len(bad):,} images cannot be used:{lines}\n{remedy}{caution}")
    listing.note("Images left out for being missing or unreadable", bad)
    listing.note("Images that lack their last bytes, and are used without them", inventory.cut)
    hashes = inventory.hashes
    listing.photos = [photo._replace(sha256=hashes[photo.image]) for photo in counts if photo.image in hashes]
    listing.off_centre, listing.copies = inventory.off_centre, inventory.copies
    listing.signatures = inventory.signatures
    _leave_out_stock_pictures(listing)


def note_framing(listing: Listing, framing: Callable[[], str]) -> None:
    """Note the checked photos that a crop would spoil. `framing` may need the network, so it is asked last."""
    if listing.off_centre and framing() == "crop":
        remedy = f"unless you set {extract_setting('framing')} to pad or squash"
        listing.note(f"Long pictures whose subject the centre crop mostly cuts off, {remedy}", listing.off_centre)


def _leave_out_stock_pictures(listing: Listing) -> None:
    """Drop the pictures that many products share. They teach nothing, and would tie those products into one split."""
    pairs_of: dict[str, set[Pair]] = defaultdict(set)
    for photo in listing.photos:
        if photo.group:
            pairs_of[photo.sha256].add((photo.state, photo.object))
    hashes = {picture for picture, pairs in pairs_of.items() if len(pairs) >= STOCK_LABELS}
    stock = {photo.sha256: photo.image for photo in listing.photos if photo.sha256 in hashes}
    rest = [photo for photo in listing.photos if photo.sha256 not in stock]
    if rest:
        title = "Pictures left out for standing under many different products, as a size chart does"
        listing.note(title, stock.values())
        listing.photos = rest


def assemble(
    listing: Listing,
    placement: Placement,
    episodes: EpisodeSettings | None,
    splits: SplitSettings | None,
    kept: KeptSplits | None = None,
    attribute: int = 0,
) -> tuple[Manifest, Audit]:
    """Return the manifest that pairs one state attribute with the object, and its audit. The images must be checked.

    With `splits`, the splits that the listing lacks are drawn. Photos that `kept` knows keep the splits that they were
    given before, and the others are added to it.
    """
    note_sets_as_labels(listing)
    view = listing.table(placement.folder, as_sets=False).views[attribute]
    rows, notes = list(view.rows), list[str]()
    if splits is not None:
        kept = kept or KeptSplits()
        rows, notes = _with_splits(rows, listing, splits, kept)
        if episodes and not any(row.episodic_split for row in rows):
            try:
                rows = _with_episodic_splits(rows, episodes, splits.seed, kept)
                notes.append(drawn_note(splits.seed, ["episodic"]))
            except NoEpisodesError as error:
                notes.append(f"The few-shot models are skipped: {error}")
    manifest = Manifest([_placed(row, placement) for row in rows], placement.folder, view.imageless)
    audit = audit_manifest(manifest, episodes, listing.layout, notes, listing.findings, listing.copies)
    checked = sorted({row.sha256 for row in rows if row.image in listing.checked})
    return manifest, replace(audit, columns=listing.attributes, checked=checked)


def drawn_note(seed: int, splits: Sequence[str]) -> str:
    """Return the audit's note on drawn splits. Old workspaces are recognised by these very words."""
    return f"Drawn with seed {seed}: the {' and '.join(splits)} {'splits' if len(splits) > 1 else 'split'}."


def draw_name(settings: SplitSettings, drawn: Sequence[str], by_product: bool) -> str:
    """Return the name under which `KeptSplits` stores a draw with these settings."""
    values = ", ".join(f"{key} {value}" for key, value in settings.model_dump().items())
    return f"{' and '.join(drawn)}{' by product' if by_product else ''}: {values}"


def episodic_draw_name(episodes: EpisodeSettings, seed: int) -> str:
    return f"episodic: seed {seed}, ways {episodes.ways}, images {episodes.images_needed}"


def _with_splits(
    given: list[Row], listing: Listing, settings: SplitSettings, kept: KeptSplits
) -> tuple[list[Row], list[str]]:
    """Return the rows with the splits that they lacked, and notes on what was drawn."""
    links = [] if listing.copies and duplicates_cover_whole_pairs(given, listing.copies) else listing.copies
    groups = group_names(given, links)
    rows = complete_splits(given, settings, groups)
    drawn, pool = lacking_splits(given)
    if not drawn:
        return rows, []
    notes = [drawn_note(settings.seed, drawn)]
    if links:
        notes.append(f"Near copies, which are drawn into their originals' splits: {len(links):,}.")
    name = draw_name(settings, drawn, bool(listing.group_column))
    in_pool = [row.split == pool for row in given]
    pooled = list(compress(rows, in_pool))
    old = kept.recall(name, pooled)
    if set(old).issuperset(drawn):  # or else no model was ever measured on the old splits
        pooled = with_old_splits(pooled, old, list(compress(groups, in_pool)), settings)
    kept.record(name, pooled, [row.split for row in pooled])
    return _replaced(rows, in_pool, pooled), notes


def _with_episodic_splits(rows: list[Row], episodes: EpisodeSettings, seed: int, kept: KeptSplits) -> list[Row]:
    """Return the rows with their episodic splits. The slow search runs only if the kept ones form no episodes."""
    name = episodic_draw_name(episodes, seed)
    is_labelled = has_both_labels(rows)
    labelled = list(compress(rows, is_labelled))
    drawn = with_old_episodic_splits(labelled, kept.recall(name, labelled)) if name in kept.draws else []
    if not forms_episodes(drawn, episodes):
        drawn = draw_episodic_split(labelled, episodes, seed)
    kept.record(name, drawn, [row.episodic_split for row in drawn])
    return _replaced(rows, is_labelled, drawn)


def _replaced(rows: list[Row], is_replaced: list[bool], new: list[Row]) -> list[Row]:
    replacements = iter(new)
    return [next(replacements) if chosen else row for row, chosen in zip(rows, is_replaced, strict=True)]


def _placed(row: Row, placement: Placement) -> Row:
    """Return the row with a relative path where it can have one. That has forward slashes on every system."""
    prefix = f"{placement.folder}{os.sep}"
    if row.image.startswith(prefix):
        return row._replace(image=row.image.removeprefix(prefix).replace(os.sep, "/"))
    if row.image.startswith(f"{placement.movable}{os.sep}"):
        return row._replace(image=os.path.relpath(row.image, placement.folder).replace(os.sep, "/"))
    return row
