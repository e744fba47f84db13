"""Take the tables that the review page of czsl 0.2 downloaded into the label file."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from pipeline.data.label_entries import Entry, entries_in, label_titles
from pipeline.data.reading.columns import column_key
from pipeline.data.reading.corrections import files_at_paths
from pipeline.data.reading.header import Table
from pipeline.data.reading.locator import Locator
from pipeline.review.label_table import Change, LabelTable
from pipeline.review.placing import Places, usual_path


def changes_from(
    tables: Sequence[Table], attributes: list[str], titles: list[str], present: LabelTable, places: Places
) -> list[Change]:
    """Return the changes that add the last decision on each photo, unless the `present` table has its own."""
    latest: dict[str, list[Entry]] = {}
    for table in tables:
        by_photo = defaultdict(list)
        for entry in _entries_of(table, attributes, titles, places):
            by_photo[entry.content or entry.key].append(entry)
        latest |= by_photo
    for entry in present.entries():
        latest.pop(entry.content or entry.key, None)
    return [Change(None, entry) for entries in latest.values() for entry in entries]


def _entries_of(table: Table, attributes: list[str], titles: list[str], places: Places) -> Iterator[Entry]:
    """Yield the table's entries under the label file's titles, with whole paths, and with contents if they can have."""
    own_titles, folder = label_titles(table.header, attributes, table.path), table.path.parent
    new_keys = dict(zip(map(column_key, own_titles), map(column_key, titles), strict=True))
    entries = list(entries_in(table))
    by_path = [entry.image for entry in entries if entry.image and not entry.content]
    found = dict(zip(by_path, files_at_paths(by_path, Locator(folder, None, [places.folder]), folder), strict=True))
    for entry in entries:
        entry = entry._replace(labels={new_keys[key]: cell for key, cell in entry.labels.items() if key in new_keys})
        file = "" if entry.content else found.get(entry.image, [""])[0]
        if file:
            entry = places.entry_at(entry, usual_path(file))
        elif entry.image:
            entry = entry._replace(image=entry.path_from(folder))
        if entry.labels:
            yield entry
