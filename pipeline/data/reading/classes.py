"""Tell states from objects where a layout only gives each photo some class names, such as `black` and `dress`."""

import contextlib
import functools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pipeline.core.errors import CzslError, some_of
from pipeline.core.schema import BLANK
from pipeline.data.listing import Listing, tidy
from pipeline.data.reading.columns import ABSENT, Wanted, column_key, flag_for, is_identifier
from pipeline.data.reading.header import Table
from pipeline.data.reading.values import as_text

# A flag names an attribute by any one of its classes, as in `--object-column class:dress`.
CLASS_PREFIX = "class:"
MAX_ATTRIBUTES = 6
# The classes are parted into attributes if this share of the photos has several. Fewer are taken for slips.
SHARE_WITH_SEVERAL = 0.2
TICKS = {"true": True, "yes": True, "x": True, "false": False, "no": False, "": False}
# What tools call the class, or the folder, of the photos that have no label.
NO_LABEL = re.compile(r"(no|without)labels?|(un|not)(label+ed|annotated|sorted)(images|photos|data|set)?")
STATE_WORDS = re.compile(
    r"\b(black|white|gr[ae]y|red|blue|green|yellow|orange|purple|pink|brown|beige|navy|teal|gold|silver|khaki|maroon"
    r"|violet|turquoise|burgundy|dark|light|solid|plain|stripes?|dots?|check|plaid|floral|melange|leather|suede|cotton"
    r"|wool|denim|silk|lace|canvas|rubber|wood|wooden|metal|plastic|steel|fresh|rotten|(un|over)?ripe|raw|old|new|dry"
    r"|wet|clean|dirty|broken|good|bad|healthy|rusty|small|large|open|empty|full|whole|\w{3,}[^\We]ed)\b"
)


def is_no_label(name: str) -> bool:
    return bool(NO_LABEL.fullmatch(column_key(name)))


def share_of_states(names: Collection[str]) -> float:
    """Return the share of these names that hold an English word for a colour, pattern, material or condition."""
    return sum(bool(STATE_WORDS.search(name.casefold().replace("_", " "))) for name in names) / max(1, len(names))


def cut_in_two(names: Collection[str]) -> dict[str, list[str]]:
    """Cut each name at an underscore or a space that it holds just once. A name without one is left out."""
    # The underscore is tried first, unless only the space cuts every name.
    separators = sorted("_ ", key=lambda mark: any(tidy(name).count(mark) != 1 for name in names))
    cuts = {}
    for name in names:
        separator = next((mark for mark in separators if tidy(name).count(mark) == 1), "_")
        cuts[name] = list(map(tidy, tidy(name).split(separator)))
    return {name: parts for name, parts in cuts.items() if len(parts) == 2 and all(parts)}


def with_class_column(table: Table, wanted: Wanted) -> Table:
    """Turn a column of 0 and 1 for each class, as Roboflow writes them, into one column that lists the classes.

    Any other table is returned as it is.
    """
    found = table.candidates(wanted)
    label_roles = [role for role in wanted if role.startswith(("state", "object"))]
    if any(wanted[role] not in (None, ABSENT) for role in label_roles) or (found["state"] and found["object"]):
        return table
    others = table.spare_columns({role: found[role] for role in found if role not in label_roles})
    ticks, words = [], []
    for column in others:
        cells = [] if is_identifier(table.header[column]) else list(filter(None, table.values(column)))
        if sum(_is_ticked(cell) is not None for cell in cells) > len(cells) / 2:
            ticks.append(column)
        elif cells:
            words.append(column)
    if len(ticks) < max(2, 3 * len(words)) or set(words) & {*found["state"], *found["object"]}:
        return table
    kept = [column for column in range(len(table.header)) if column not in ticks]
    lines, flaw = [], table.flaw
    for line in table.lines:
        classes = []
        for column in ticks:
            name, cell = table.header[column], line.cells[column].strip()
            if _is_ticked(cell):
                classes.append(name)
            elif _is_ticked(cell) is None and not flaw:
                flaw = f"{table.path}, {line.place}: the class '{name}' has '{cell[:40]}'. Write 0 or 1 there."
        lines.append(line._replace(cells=[*(line.cells[column] for column in kept), as_text(classes)]))
    source = replace(table.source, layout="a table with a column for each class", holds_classes=True)
    header = [*(table.header[column] for column in kept), "class"]
    return replace(table, source=source, header=header, lines=lines, flaw=flaw)


@functools.lru_cache
def _is_ticked(cell: str) -> bool | None:
    """Return whether a cell says that a photo has the class, or None if it says neither."""
    with contextlib.suppress(ValueError):
        return {0.0: False, 1.0: True}.get(float(cell))
    return TICKS.get(cell.casefold())


def part_classes(
    listing: Listing, states: Sequence[str], object_flag: str | None, earlier: Listing | None, may_be_tags: bool
) -> bool:
    """Turn a listing's one column of classes into states and an object, and return whether it had any to part.

    `states` and `object_flag` are the flags that name attributes by a class. The classes of an `earlier` listing stay
    with its attributes. With `may_be_tags`, classes that look like free tags are left as they are.
    """
    if earlier and earlier.has_lone_label and earlier.several:
        return False
    labels = [photo.state if photo.object == BLANK else photo.object for photo in listing.photos]
    if sum(label in listing.joined_labels for label in labels) < SHARE_WITH_SEVERAL * len(labels):
        return listing.holds_classes and _cut_class_names(listing, labels)
    combinations = [listing.joined_labels.get(label, [label]) for label, _ in Counter(labels).most_common()]
    if earlier and len(earlier.attributes) == 2 and not earlier.has_lone_label:
        known = {label: place for place, counts in enumerate(earlier.label_counts()) for label in counts}
        if attributes := _grown(combinations, known, 2):
            _relabel(listing, labels, attributes)
            return True
    attributes = _attributes(combinations)
    if may_be_tags and not (states or object_flag) and _are_free_tags(combinations, attributes):
        return False
    if not attributes:
        examples = some_of([" + ".join(names) for names in combinations], 8)
        raise CzslError(
            f"{listing.origin}: its classes could be parted into states and objects in more than one way, or in none. "
            f"Its photos have {examples}. Give a table with a column for each attribute, or "
            f"`{flag_for('state', ABSENT)}` to learn each combination as one label."
        )
    chosen = _chosen(listing.origin, attributes, states, object_flag)
    _relabel(listing, labels, chosen)
    if len(states) > 1:
        listing.attributes = [*states, "object"]
    listing.unused_labels |= {CLASS_PREFIX + min(names): sorted(names) for names in attributes if names not in chosen}
    listing.state_columns = list(states) or [CLASS_PREFIX + min(chosen[0])]
    return True


def _are_free_tags(combinations: list[list[str]], attributes: list[set[str]] | None) -> bool:
    """Tell whether photos have varying numbers of classes, which form no attributes or several of one class each."""
    has_no_attributes = attributes is None or sum(len(names) == 1 for names in attributes) > 1
    return has_no_attributes and len(set(map(len, combinations))) > 1


def _cut_class_names(listing: Listing, labels: list[str]) -> bool:
    """Read classes such as `black_dress` as folders' names are read, if their states and their objects both recur."""
    pairs = cut_in_two(set(labels))
    states, objects = {state for state, _ in pairs.values()}, {name for _, name in pairs.values()}
    if len(pairs) < len(set(labels)) or len(pairs) in (len(states), len(objects)):
        return False
    listing.attributes = ["state", "object"]
    labelled = zip(listing.photos, labels, strict=True)
    listing.photos = [photo._replace(labels=tuple(pairs[label])) for photo, label in labelled]
    return True


def _attributes(combinations: list[list[str]]) -> list[set[str]] | None:
    """Part the classes into attributes, so that no photo has two classes of one. The commonest combination is first."""
    for count in range(min(MAX_ATTRIBUTES, max(map(len, combinations))), 1, -1):
        seed = next((names for names in combinations if len(names) == count), [])
        if attributes := _grown(combinations, {name: place for place, name in enumerate(seed)}, count):
            return attributes
    return None


def _grown(combinations: list[list[str]], seed: Mapping[str, int], count: int) -> list[set[str]] | None:
    """Return `count` attributes grown from the `seed` classes, or None unless that leaves each class just one place.

    A class cannot belong to an attribute with which it shares a photo. Photos with more classes than there are
    attributes, such as a dress of two colours, have no say.
    """
    partners: dict[str, set[str]] = defaultdict(set)
    for names in combinations:
        for name in names:
            partners[name].update(set(names) - {name} if len(names) <= count else ())
    places = {name: place for name, place in seed.items() if name in partners}
    open_places = {name: {places[name]} if name in places else set(range(count)) for name in partners}
    settled = list(places)
    for name in settled:
        for partner in partners[name]:
            open_places[partner].discard(places[name])
            if not open_places[partner]:
                return None
            if len(open_places[partner]) == 1 and partner not in places:
                places[partner] = min(open_places[partner])
                settled.append(partner)
    if len(places) < len(partners):
        return None
    return [{name for name in places if places[name] == place} for place in range(count)]


def _chosen(origin: Path, attributes: list[set[str]], states: Sequence[str], object_flag: str | None) -> list[set[str]]:
    """Return the attributes to learn, with the object last. Flags decide, and otherwise the classes' words do."""
    by_flag = {(CLASS_PREFIX + name).casefold(): names for names in attributes for name in names}
    flags = [*states, object_flag] if object_flag else states
    for flag in flags:
        if flag.casefold() not in by_flag:
            raise CzslError(f"{origin} has no '{flag}'. Choose from: {some_of(sorted(by_flag))}.")
    named = [by_flag[flag.casefold()] for flag in flags]
    rest = [names for names in attributes if names not in named]
    rest.sort(key=lambda names: (share_of_states(names), min(names)))  # the likeliest object comes first
    if len(rest) + len(named) > len(attributes) or (not rest and not (states and object_flag)):
        raise CzslError(f"{origin}: {' and '.join(flags)} must name different attributes, and leave an object.")
    if object_flag is None:
        if len(rest) > 1 and not share_of_states(rest[0]) < 0.5 <= share_of_states(rest[1]):
            choices = " or ".join(f"({some_of(sorted(names), 4)})" for names in rest)
            example = flag_for("object", CLASS_PREFIX + min(rest[0]))
            raise CzslError(f"{origin}: the objects could be {choices}. Name any one of them, as in {example}.")
        named.append(rest.pop(0))
    return named if states else [rest[-1], *named]


def _relabel(listing: Listing, labels: list[str], attributes: list[set[str]]) -> None:
    """Give each photo its classes of each attribute, in place of its one label."""
    photos, listing.photos = listing.photos, []
    classes_in, listing.joined_labels = listing.joined_labels, {}
    listing.attributes = ["state", "object"]
    for photo, label in zip(photos, labels, strict=True):
        classes = set(classes_in.get(label, [label]))
        listing.add_labelled(photo, [listing.join_labels(classes & names) or BLANK for names in attributes])
