"""The table of the copies and repeated shots that training found."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pipeline.core.schema import BLANK
from pipeline.core.text import csv_text
from pipeline.data.photo_table import PhotoTable
from pipeline.data.splits.copies import Link, group_names
from pipeline.data.splits.lookalikes import Lookalikes

FIRST, SAME, COPY, SHOT = "first", "exact copy", "near copy", "repeated shot"


class LookalikeSet(NamedTuple):
    """The places of photos that look alike, how each is like an earlier one, and the attributes that they differ in."""

    places: list[int]
    kinds: list[str]
    disputed: list[str]


def lookalike_sets(table: PhotoTable, found: Lookalikes) -> list[LookalikeSet]:
    """Return each set of two photos or more. Those whose labels disagree come first."""

    def groups_by(links: Sequence[Link]) -> list[str]:
        return group_names([row._replace(group="") for row in found.rows], links)

    groups_of_kind = {
        SAME: groups_by([]),
        COPY: groups_by(found.copies),
        SHOT: groups_by([*found.copies, *found.shots]),
    }
    members = defaultdict(list)
    for place, group in enumerate(groups_of_kind[SHOT]):
        members[group].append(place)
    sets = [
        LookalikeSet(places, list(_kinds(places, groups_of_kind)), _disputed(table, places))
        for places in members.values()
        if len(places) > 1
    ]
    return sorted(sets, key=lambda own: not own.disputed)


def lookalike_table(table: PhotoTable, sets: Sequence[LookalikeSet]) -> str:
    """Return CSV with a row for each photo of each set."""
    learnt = [place for place, attribute in enumerate(table.schema.attributes) if attribute.real_labels]
    lines: list[list[object]] = [["lookalike_set", "kind", "image", "group"]]
    lines[0] += [*(table.schema.names[place] for place in learnt), "labels_disagree"]
    for number, (places, kinds, disputed) in enumerate(sets, 1):
        for photo, kind in zip((table.photos[place] for place in places), kinds, strict=True):
            labels = ["" if photo.labels[place] == BLANK else photo.labels[place] for place in learnt]
            lines.append([number, kind, str(table.path_of(photo)), photo.group, *labels, "; ".join(disputed)])
    return csv_text(lines)


def _kinds(places: Sequence[int], groups_of_kind: dict[str, list[str]]) -> Iterator[str]:
    """Yield the closest way in which each photo is like one before it."""
    met: set[tuple[str, str]] = set()
    for place in places:
        own = [(kind, groups[place]) for kind, groups in groups_of_kind.items()]
        yield next((kind for kind, group in own if (kind, group) in met), FIRST)
        met.update(own)


def _disputed(table: PhotoTable, places: Sequence[int]) -> list[str]:
    """Return the names of the attributes in which the photos have different labels. A blank disagrees with none."""
    labels = zip(*(table.photos[place].labels for place in places), strict=True)
    return [name for name, own in zip(table.schema.names, labels, strict=True) if len(set(own) - {BLANK}) > 1]
