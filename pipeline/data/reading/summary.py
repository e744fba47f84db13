"""Say what was read, so that a misread file shows before any slow work."""

from collections import Counter

from pipeline.core.errors import counted, some_of
from pipeline.core.schema import BLANK
from pipeline.data.listing import SHOWN_LABELS, Listing
from pipeline.data.manifest import SPLITS
from pipeline.data.reading.classes import share_of_states
from pipeline.data.reading.columns import flag_for
from pipeline.data.reading.header import UNREAD_TABS

SHOWN_COLUMNS = 12
SHOWN_HINTS = 3


def what_was_read(listing: Listing) -> str:
    """Return a few lines: the layout, the tabs and columns, what later tables did, and the labels with their counts."""
    lines = [f"Tabs read: {some_of(listing.tabs)}."] if listing.tabs else []
    lines += [f"{title}: {some_of(items)}." for title, items in listing.findings if title == UNREAD_TABS]
    if listing.unused_columns:
        labels_first = sorted(listing.unused_columns, key=lambda name: name not in listing.unused_labels)
        lines.append(f"Columns not used: {some_of(labels_first, SHOWN_COLUMNS)}.")
    likeliest_states = sorted(listing.unused_labels.items(), key=lambda column: -share_of_states(column[1]))
    for name, labels in likeliest_states[:SHOWN_HINTS]:
        flags = flag_for("state", *listing.state_columns, name)
        lines.append(f"'{name}' ({some_of(labels, 3)}) is not learnt. To learn it too, give {flags}.")
    lines += [*listing.changes, _photo_counts(listing)]
    for place, (name, counts) in enumerate(zip(listing.attributes, listing.value_counts(), strict=True)):
        if set(counts) != {BLANK}:
            labels = [f"{label} {count:,}" for label, count in counts.most_common()]
            kind = ", with several values" if place in listing.several else ""
            lines.append(f"{name}{kind}: {some_of(labels, SHOWN_LABELS)}")
    layout = listing.layout.partition("; ")[0] if listing.changes else listing.layout
    return "\n  ".join([f"Read {listing.origin.name} as {layout}.", *lines])


def _photo_counts(listing: Listing) -> str:
    splits = Counter(photo.split for photo in listing.photos)
    text = counted(len(listing.photos), "labelled photo")
    if any(splits[split] for split in SPLITS):
        text += f" ({', '.join(f'{split} {splits[split]:,}' for split in SPLITS if splits[split])})"
    left_out = len(listing.listed - {photo.image for photo in listing.photos})
    return f"{text}, and {left_out:,} left out." if left_out else f"{text}."
