"""Find the state columns whose cells hold several values, and write each such cell in one way."""

from collections import Counter
from collections.abc import Callable
from functools import cache

from pipeline.core.errors import counted
from pipeline.core.schema import BLANK, OTHER_SEPARATORS, SEPARATOR, join_values, split_values
from pipeline.data.listing import Listing

# A comma or a bar parts a column's values if, in this share of the cells that have one, every part recurs elsewhere.
RECURRING_SHARE = 0.5


def make_lone_tags_a_state(listing: Listing) -> None:
    """Make a source's only label its state if it has cells with several values, which an object cannot have."""
    *states, objects = listing.label_counts()
    is_lone = len(states) == 1 and set(states[0]) == {BLANK}
    if is_lone and (any(len(split_values(cell)) > 1 for cell in objects) or _has_other_separators(objects)):
        listing.photos = [photo._replace(labels=photo.labels[::-1]) for photo in listing.photos]
        listing.attributes = ["state" if listing.attributes[1] == "object" else listing.attributes[1], "object"]
        listing.layout = listing.layout.replace("object from", "state from")
        listing.state_columns, listing.several = listing.attributes[:1], {0}


def part_values(listing: Listing) -> None:
    """Add the state columns with several values to `listing.several`, and rewrite their cells as `join_values` does."""
    parted = []
    for place, counts in enumerate(listing.label_counts()[:-1]):
        by_others = _has_other_separators(counts)
        cells = {cell: OTHER_SEPARATORS.sub(SEPARATOR, cell) if by_others else cell for cell in counts}
        if any(len(split_values(cell)) > 1 for cell in cells.values()):
            listing.several.add(place)
        if place in listing.several:
            _rewrite(listing, place, cache(_in_usual_spelling(cells, counts)))
        if by_others:
            photos = sum(count for cell, count in counts.items() if cells[cell] != cell)
            parted.append(f"{listing.attributes[place]} ({counted(photos, 'photo')})")
    listing.note("Columns in which a comma or a bar is taken to part values, as a semicolon does", parted)


def _has_other_separators(counts: Counter[str]) -> bool:
    """Tell whether commas or bars part a column's values, as in `black, white` beside `black` and `white, red`.

    They do not in `Shirts, Tops & Blouses`, whose parts occur nowhere else, nor in paths of one depth, as `Men|Shoes`.
    """
    if not any(map(OTHER_SEPARATORS.search, counts)):
        return False
    parts = {cell: frozenset(split_values(OTHER_SEPARATORS.sub(SEPARATOR, cell.casefold()))) for cell in counts}
    sets = set(parts.values()) - {frozenset()}
    uses = Counter(part for own in sets for part in own)
    marked = [cell for cell in counts if OTHER_SEPARATORS.search(cell)]
    recurring = [cell for cell in marked if sum(uses[part] > 1 for part in parts[cell]) > len(parts[cell]) / 2]
    return len(set(map(len, sets))) > 1 and len(recurring) > RECURRING_SHARE * len(marked)


def _in_usual_spelling(cells: dict[str, str], counts: Counter[str]) -> Callable[[str], str]:
    """Return a function from a cell to its values' one text, in which each has its commonest letter case."""
    spellings = Counter[str]()
    for cell, count in counts.items():
        spellings.update(dict.fromkeys(split_values(cells[cell]), count))
    usual = {value.casefold(): value for value, _ in reversed(spellings.most_common())}
    return lambda cell: join_values(usual[value.casefold()] for value in split_values(cells[cell])) or BLANK


def _rewrite(listing: Listing, place: int, text_of: Callable[[str], str]) -> None:
    photos, listing.photos = listing.photos, []
    for photo in photos:
        listing.add_labelled(photo, [*photo.labels[:place], text_of(photo.labels[place]), *photo.labels[place + 1 :]])
