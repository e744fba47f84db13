"""The schema: the named attributes that a dataset has, and that a model tags."""

import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

# The label of a photo whose cell is empty. Models learn it as one more class, so that the photo's other labels still
# count, but it is never given as a tag.
BLANK = "(blank)"
# It stands between the values of a cell that has several.
SEPARATOR = ";"
# Some tools put these there instead. They part values only where the labels show that they do.
OTHER_SEPARATORS = re.compile(r"\||(?<!\d),|,(?!\d)")


def split_values(cell: str) -> list[str]:
    """Return a cell's different values in alphabetical order. A blank cell has none."""
    values = {value.strip() for value in cell.split(SEPARATOR)} - {"", BLANK}
    return sorted(values, key=lambda value: (value.casefold(), value))


def join_values(values: Iterable[str]) -> str:
    """Return the one text that stands for these values in any order, such as "black; white"."""
    return f"{SEPARATOR} ".join(split_values(SEPARATOR.join(values)))


@dataclass(frozen=True)
class Attribute:
    """One thing that is said of a photo, such as its colour, with the labels that it can take.

    With `several`, a photo may have more than one of the labels, and its tag is their joined text. `absent_for` are the
    objects that never have the attribute, and whose tag is therefore `BLANK`.
    """

    name: str
    labels: list[str]
    several: bool = False
    absent_for: list[str] = field(default_factory=list)

    @property
    def real_labels(self) -> list[str]:
        """The labels without `BLANK`."""
        return [label for label in self.labels if label != BLANK]

    def text_of(self, index: int) -> str:
        """Return the label at that index as a user sees it, which for `BLANK` is the empty text."""
        return "" if self.labels[index] == BLANK else self.labels[index]

    def values_in(self, cell: str) -> list[str]:
        """Return the labels that a cell or a tag of this attribute holds: none, one, or with `several` any number."""
        if not self.several:
            return [] if cell in ("", BLANK) else [cell]
        values = split_values(cell)
        parted = [x if x.casefold() in self._folded_labels else OTHER_SEPARATORS.sub(SEPARATOR, x) for x in values]
        return split_values(SEPARATOR.join(parted))

    @cached_property
    def _folded_labels(self) -> set[str]:
        return {label.casefold() for label in self.labels}


@dataclass(frozen=True)
class Schema:
    """The attributes in order: one or more states, and then the object that they describe.

    `image_column` and `group_column` name the columns in which the user's table had the photos and the products.
    """

    attributes: list[Attribute]
    image_column: str = ""
    group_column: str = ""

    @classmethod
    def of_pairs(cls, states: list[str], objects: list[str]) -> "Schema":
        """Return the schema of the papers: one state and one object, under those names."""
        return cls([Attribute("state", states), Attribute("object", objects)])

    @property
    def states(self) -> list[Attribute]:
        return self.attributes[:-1]

    @property
    def object(self) -> Attribute:
        return self.attributes[-1]

    @property
    def names(self) -> list[str]:
        return [attribute.name for attribute in self.attributes]

    @property
    def with_several(self) -> list[int]:
        """The places of the attributes that may have several values. The object is never among them."""
        return [place for place, attribute in enumerate(self.states) if attribute.several]

    def as_plain(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_plain(cls, content: dict[str, Any]) -> "Schema":
        attributes = [Attribute(**attribute) for attribute in content["attributes"]]
        return cls(attributes, content["image_column"], content["group_column"])
