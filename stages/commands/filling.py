"""`predict --sheet TABLE --fill`: write the user's own sheet with its blank cells filled."""

import logging
import sys
from pathlib import Path

from pipeline.core.errors import counted
from pipeline.core.progress import progress_bar
from pipeline.core.settings.data import Columns, TableOptions
from pipeline.core.storage.atomic import atomic_file
from pipeline.data.listing import warn_of
from pipeline.runtime.filling.answers import Answerer
from pipeline.runtime.filling.blank_sheet import BlankSheet, require_target
from pipeline.runtime.filling.filler import Filler
from pipeline.runtime.products import photos_by_product
from pipeline.runtime.sheet import described
from stages.commands.tag_job import TagJob

log = logging.getLogger(__name__)


def fill_sheet(job: TagJob, path: Path, target: Path | None, columns: Columns, tables: TableOptions) -> None:
    """Write the filled sheet to the target, or else to the standard output, and say what was done."""
    if target:
        require_target(path, target)
    schema = job.tagger.model.schema
    sheet = BlankSheet(path, target, columns, tables, schema)
    layout = sheet.layout
    roles = [
        f"{schema.names[x]} in {'the new ' if name in layout.added else ''}'{name}'"
        for x, name in layout.columns.items()
    ]
    log.info(
        "%s: %s, with %s.", path, counted(len(sheet.products), "product"), ", ".join([described(layout.view), *roles])
    )
    warn_of(sheet.photos.findings)

    filler = Filler(sheet, Answerer(schema, job.spaces, job.sure))
    photos = [list(dict.fromkeys(photo for item in items for photo in item.photos)) for items in sheet.products]
    paths = (Path(photo) for own in photos for photo in own)
    batches = job.tagger.scored(paths, job.spaces, job.unseen_share, job.failures.under_entries(sheet.photos.unmatched))
    pending = dict(enumerate(sheet.products))
    with progress_bar("tag", sum(map(bool, photos)), "product") as bar:
        for place, scored in photos_by_product(batches, photos):
            filler.add(pending.pop(place), scored)
            bar.update()
    for items in pending.values():  # they have no readable photo
        filler.add(items, [])
    job.tagged = filler.tagged

    content = filler.content()
    if target:
        with atomic_file(target.resolve()) as partial:
            partial.write_bytes(content)
    else:
        sys.stdout.buffer.write(content)
        sys.stdout.buffer.flush()
    for note in filler.notes():
        log.info("%s", note)
