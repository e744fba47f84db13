"""Start a session from whatever the user has: photos, names, a sheet, a saved model, or the label file alone."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pipeline.core.errors import CzslError, counted, some_of
from pipeline.core.schema import Attribute, Schema
from pipeline.core.settings.data import Columns, TableOptions
from pipeline.data.images.files import PASSED_OVER, find_images
from pipeline.data.label_entries import attributes_in, label_titles
from pipeline.data.listing import Finding, warn_of
from pipeline.data.reading.cells import TABLE_SUFFIXES, readings
from pipeline.data.reading.columns import column_key
from pipeline.data.reading.corrections import open_corrections
from pipeline.data.reading.header import Table
from pipeline.review.catalogue import Catalogue, Sheet, columns_known_from, read_sheet
from pipeline.review.earlier_tables import changes_from
from pipeline.review.label_file import LabelFile
from pipeline.review.placing import Places, usual_path
from pipeline.review.session import Session

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Start:
    """What the app starts from. `paths` are photos and folders, and `model` is the schema of a saved model.

    Tables of corrections, which the review page of czsl 0.2 saved, may stand among the `paths` or the `sheets`.
    """

    label_file: Path
    cache: Path
    paths: Sequence[Path] = ()
    sheets: Sequence[Path] = ()
    states: Sequence[str] = ()
    objects: Sequence[str] = ()
    model: Schema | None = None
    columns: Columns = field(default_factory=Columns)
    options: TableOptions = field(default_factory=TableOptions)


def open_session(start: Start) -> Session:
    """Read everything, and write the names, any earlier corrections and the photos' new places to the label file."""
    paths, sheets, earlier = _sorted_out(start)
    file = LabelFile(start.label_file, start.options.encoding)
    sheet, photos = _sheet_of(start, paths, sheets, file), _photos_in(paths)
    headers = [header for header in (file.table.header, *(table.header for table in earlier)) if header]
    sources = [sheet.attributes, start.model.names if start.model else [], *map(attributes_in, headers)]
    attributes = _attributes_of([names for names in sources if names])
    if not any([*sources, start.states, start.objects]):
        raise CzslError(
            "There are no labels to start from. Name some with --states and --objects, give a --sheet that has some, "
            "or a model with --from."
        )
    titles = label_titles(file.table.header, attributes, file.path)
    places = Places(file.folder, [*(x for product in sheet.products for x in product.photos), *photos], file.history)
    with file.history.locked():
        file.refresh()
        places.find(file.table.entries())
        if moved := places.moved(file.table.entries()):
            file.follow(moved, titles)
        if changes := changes_from(earlier, attributes, titles, file.table, places):
            file.apply(changes, titles, f"take in {counted(len(earlier), 'earlier table')}")
        places.find(file.table.entries())
    group_of = {places.file_of(entry): entry.group for entry in file.table.entries() if entry.image}
    catalogue = Catalogue.of(sheet, filter(None, [*photos, *group_of]), group_of)
    if not catalogue.products:
        raise CzslError("There are no photos to label. Give a folder that has some, or a --sheet that lists them.")
    _ = catalogue.search_texts  # it is computed here, so that the first search does not wait for it
    places.photos = dict.fromkeys(catalogue.products_of)
    of_model = _attributes_of_model(start.model, attributes)
    session = Session(file, catalogue, places, attributes, [attributes[x] for x in of_model if of_model[x].several])
    names = list(_names_to_keep(start, of_model, session))
    session.edit(lambda editor: editor.add_names(names), can_undo=False)
    if strays := [entry.image for entry in session.labels.strays]:
        warn_of([Finding(f"Decisions in {file.path.name} whose photo is gone or has changed", strays)])
    return session


def _sorted_out(start: Start) -> tuple[list[Path], list[Path], list[Table]]:
    """Return the photos and folders, the user's own tables, and the earlier tables of corrections."""
    for path in (*start.paths, *start.sheets):
        if not path.exists():
            raise CzslError(f"{path} does not exist. Check the path.")
    if start.label_file.exists() and any(map(start.label_file.samefile, start.sheets)):
        raise CzslError(f"{start.label_file} is your own sheet, which is never changed. Give --labels a new name.csv.")
    paths, sheets, earlier = [], [], []
    for path in (*start.paths, *start.sheets):
        is_table = path.is_file() and path.suffix.lower() in TABLE_SUFFIXES
        table = open_corrections(readings(path.absolute(), start.options.encoding)) if is_table else None
        if table:
            earlier.append(table)
        elif path in start.sheets:
            sheets.append(Path(usual_path(path)))
        elif is_table:
            raise CzslError(f"{path} is a table, and not a photo. Give it with --sheet.")
        else:
            paths.append(path)
    return paths, list(dict.fromkeys(sheets)), earlier


def _sheet_of(start: Start, paths: list[Path], sheets: list[Path], file: LabelFile) -> Sheet:
    """Read the user's tables. Their photos are also looked for in the folder of photos, if just one is given."""
    if not sheets:
        return Sheet()
    options = start.options
    if not options.images and len(paths) == 1 and paths[0].is_dir() and sheets[0].is_file():
        options = options.model_copy(update={"images": str(paths[0])})
    of_model = [label for attribute in (start.model.attributes if start.model else ()) for label in attribute.labels]
    in_file = [label for entry in file.table.entries() for label in entry.labels.values()]
    known, columns = start.model, start.columns
    if known is None and file.table.header:
        known = Schema([Attribute(name, []) for name in attributes_in(file.table.header)])
    if known:
        columns = columns_known_from(known, sheets[0], columns, options)
    return read_sheet(sheets, columns, options, start.cache, [*start.states, *start.objects, *of_model, *in_file])


def _photos_in(paths: list[Path]) -> list[str]:
    passed_over: list[Path] = []
    photos = list(map(usual_path, find_images(paths, passed_over.append)))
    if passed_over:
        warn_of([Finding(PASSED_OVER, list(map(str, passed_over)))])
    return photos


def _attributes_of(sources: list[list[str]]) -> list[str]:
    """Return the first source's attributes, with the further states of any other that has several."""
    *states, object_ = sources[0] if sources else ["state", "object"]
    for *others, _ in sources[1:]:
        if len(others) > 1:
            states += [name for name in others if column_key(name) not in map(column_key, states)]
    return [*states, object_]


def _attributes_of_model(model: Schema | None, attributes: list[str]) -> dict[int, Attribute]:
    """Return the model's attributes by their places among the app's. A lone state needs no name."""
    if model is None:
        return {}
    if len(model.attributes) == len(attributes) == 2:
        return dict(enumerate(model.attributes))
    places = {column_key(name): place for place, name in enumerate(attributes[:-1])}
    states = {places[column_key(state.name)]: state for state in model.states if column_key(state.name) in places}
    return states | {len(attributes) - 1: model.object}


def _names_to_keep(start: Start, of_model: dict[int, Attribute], session: Session) -> Iterator[tuple[int, str]]:
    """Yield the flags' and the model's names with their attributes' places, unless the user has replaced them since."""
    columns = session.labels.columns
    given = [(0, start.states), (len(columns) - 1, start.objects)]
    for place, attribute in of_model.items():
        given.append((place, [value for label in attribute.labels for value in columns[place].values_in(label)]))
    for place, names in given:
        labels = set(map(str.casefold, session.labels.counts[place]))
        replaced = [name for name in names if name.casefold() in columns[place].new_names.keys() - labels]
        if replaced:
            log.info("Not added again, since you renamed or removed them in the app: %s.", some_of(replaced))
        yield from ((place, name) for name in names if name not in replaced)
