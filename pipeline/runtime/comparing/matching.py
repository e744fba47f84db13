"""Compare labels with tags, and find the column that each of a model's attributes is scored against."""

from pipeline.core.schema import Attribute, Schema, split_values
from pipeline.data.listing import Listing, tidy


def label_set(cell: str) -> frozenset[str]:
    """Return a cell's values in the form in which labels and tags are compared."""
    return frozenset(tidy(value).casefold() for value in split_values(cell))


def known_labels(attribute: Attribute) -> frozenset[str]:
    return frozenset().union(*map(label_set, attribute.real_labels))


def matched_columns(schema: Schema, listing: Listing) -> dict[int, int]:
    """Return, by the listing's column, the place of the attribute that it labels.

    An attribute takes the column of its own name, or else the free one that has most of its labels. A column without
    any of its labels is never its own, whatever the name: in folders, for example, a lone label is always `object`.
    """
    cells = listing.real_labels()

    def shared_with(attribute: Attribute, column: int) -> int:
        values = (label_set(value) for cell in cells[column] for value in attribute.values_in(cell))
        return len(known_labels(attribute) & frozenset().union(*values))

    fits = [
        (name.casefold() == attribute.name.casefold(), shared_with(attribute, column), column, place)
        for column, name in enumerate(listing.attributes)
        for place, attribute in enumerate(schema.attributes)
    ]
    matches: dict[int, int] = {}
    for _, shared_labels, column, place in sorted(fits, reverse=True):
        if shared_labels and column not in matches and place not in matches.values():
            matches[column] = place
    return dict(sorted(matches.items()))
