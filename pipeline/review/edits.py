"""Turn what the user does into changes to the label file's entries."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from pipeline.core.errors import CzslError, counted
from pipeline.core.schema import BLANK, SEPARATOR
from pipeline.data.label_entries import LEFT_OUT, Entry, renamed
from pipeline.data.listing import MAX_LABEL_LENGTH, MAX_PRIMITIVES, check_pairs, tidy
from pipeline.data.reading.values import is_spreadsheet_error
from pipeline.review.catalogue import Catalogue
from pipeline.review.label_table import Change
from pipeline.review.labels import Labels, Status
from pipeline.review.placing import Places


@dataclass(frozen=True)
class Decision:
    """New labels for a product, whose labels the user last saw as `seen`. Both have a cell for each attribute.

    An empty cell leaves a label as it is, and `BLANK` in every cell leaves the product out. With no `labels` at all,
    what the label file says of the product is taken back.
    """

    product: int
    seen: list[str]
    labels: list[str] | None
    random: bool = False
    rechecked: bool = False


class Edit(NamedTuple):
    """One step of the history. Its title completes "Undo: …"."""

    title: str
    changes: list[Change]


@dataclass(frozen=True)
class Editor:
    catalogue: Catalogue
    places: Places
    labels: Labels

    def decide(self, decisions: Sequence[Decision], new_names: Sequence[tuple[int, str]] = ()) -> Edit:
        """Return the edit that records the decisions. They may use the `new_names`, each with its attribute's place."""
        known = [set(map(str.casefold, counts)) for counts in self.labels.counts]
        for attribute, name in new_names:
            checked = self._checked_name(attribute, name)
            known[attribute].add(checked.casefold())
        by_file: dict[str, list[Change]] = {}  # variants of a product may share all their photos
        for decision in decisions:
            self._check(decision, known)
            by_file |= self._changes_of(decision)
        changes = self.add_names(new_names).changes + list(self._keeping_last_labels(decisions))
        return Edit(self._title(decisions), changes + [change for own in by_file.values() for change in own])

    def add_names(self, names: Iterable[tuple[int, str]]) -> Edit:
        """Return the edit that keeps these names as labels, each with its attribute's place."""
        changes, added = [], []
        kept = [set(map(str.casefold, column.names)) for column in self.labels.columns]
        for attribute, typed in names:
            name = self._checked_name(attribute, typed)
            if name.casefold() not in kept[attribute]:
                kept[attribute].add(name.casefold())
                changes.append(Change(None, Entry({self.labels.columns[attribute].key: name})))
                added.append(name)
        sizes = [len(own.union(map(str.casefold, used))) for own, used in zip(kept, self.labels.counts, strict=True)]
        if added and max(sizes) > MAX_PRIMITIVES:
            raise CzslError(f"An attribute may have {MAX_PRIMITIVES:,} labels. Merge or remove some first.")
        if added:
            check_pairs("With the new labels", sum(sizes[:-1]), sizes[-1])
        return Edit(f"add “{added[0]}”" if len(added) == 1 else f"add {counted(len(added), 'label')}", changes)

    def rename(self, attribute: int, old: str, typed: str, entries: Iterable[Entry]) -> Edit:
        """Return the edit that renames a label in all the `entries`. A name that is taken merges the two labels."""
        self._require_label(attribute, old)
        others = {label.casefold(): label for label in self.labels.counts[attribute] if label != old}
        name = self._checked_name(attribute, typed)
        new = others.get(name.casefold(), name)
        title = f"merge “{old}” into “{new}”" if name.casefold() in others else f"rename “{old}” to “{new}”"
        return Edit(title, list(self._replacing(attribute, old, new, entries)) if new != old else [])

    def remove(self, attribute: int, label: str) -> Edit:
        self._require_label(attribute, label)
        if count := self.labels.counts[attribute][label]:
            raise CzslError(f"'{label}' is on {counted(count, 'card')}. Relabel those, or merge it into another label.")
        return Edit(f"remove “{label}”", list(self._replacing(attribute, label, BLANK, self.labels.name_entries)))

    def _keeping_last_labels(self, decisions: Sequence[Decision]) -> Iterator[Change]:
        """Yield a name for each label of the sheet's that these decisions would take off its last products."""
        for place, (column, counts) in enumerate(zip(self.labels.columns, self.labels.counts, strict=True)):
            taken_off: Counter[str] = Counter()
            for decision in decisions:
                taken_off.update(column.values_in(decision.seen[place]))
                if decision.labels:
                    taken_off.subtract(column.values_in(decision.labels[place] or decision.seen[place]))
            for label in counts.keys() - column.names:
                if taken_off[label] >= counts[label]:
                    yield Change(None, Entry({column.key: label}))

    def _replacing(self, attribute: int, old: str, new: str, entries: Iterable[Entry]) -> Iterator[Change]:
        """Yield the changes that replace a label, and a record of that for the sheet's, the model's and the flags'."""
        column, names = self.labels.columns[attribute], {old.casefold(): new}
        keys = {entry.key for entry in self.labels.name_entries}
        for entry in entries:
            cell = entry.labels.get(column.key, "")
            if old.casefold() in map(str.casefold, column.values_in(cell)):
                after = entry._replace(labels={**entry.labels, column.key: renamed(cell, names)})
                is_needless = not entry.image and (after.key in keys or entry.formerly == new)
                is_removed = not entry.formerly and after.labels == {column.key: BLANK}
                yield Change(entry, None if is_needless or is_removed else after)
        if old.casefold() not in column.new_names:
            yield Change(None, Entry({column.key: new}, formerly=old))

    def _check(self, decision: Decision, known: list[set[str]]) -> None:
        cells = decision.seen if decision.labels is None else decision.labels
        if not 0 <= decision.product < len(self.catalogue.products) or len(cells) != len(known):
            raise CzslError("That card is not one of this app's. Reload the page.")
        if decision.seen != self.labels.cells(decision.product):
            name = self.catalogue.products[decision.product].name
            raise CzslError(f"{name} was changed elsewhere a moment ago, so nothing was saved. Look at it again.")
        for column, cell, own in zip(self.labels.columns, decision.labels or (), known, strict=False):
            for label in column.values_in(tidy(cell)):
                if label.casefold() not in own:
                    raise CzslError(f"'{label}' is no longer a label of {column.name}. Choose another.")

    def _changes_of(self, decision: Decision) -> dict[str, list[Change]]:
        """Return the changes for each of a product's photos."""
        files, product = self.catalogue.own_photos(decision.product), self.catalogue.products[decision.product]
        if decision.labels is None:
            return {file: [Change(entry, None) for entry in self.labels.entries_at(file)] for file in files}
        was_left_out = self.labels.statuses[decision.product] == Status.LEFT_OUT
        labels = {} if was_left_out else self.labels.decided(decision.product)
        for column, cell in zip(self.labels.columns, map(tidy, decision.labels), strict=True):
            if cell:
                labels[column.key] = column.cell_of(column.values_in(cell))
        if not labels:
            raise CzslError(f"{product.name} has no tags yet. Choose its labels.")
        entry = Entry(
            labels,
            group=product.group,
            rechecked=decision.rechecked,
            random=decision.random or decision.product in self.labels.random,
            decided=datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        )
        changes = {}
        for file in filter(self.places.content_at, files):
            earlier = self.labels.entries_at(file)
            replacement = Change(earlier.pop() if earlier else None, self.places.entry_at(entry, file))
            changes[file] = [*(Change(other, None) for other in earlier), replacement]
        if not changes:
            raise CzslError(f"{files[0]} cannot be read. If you have moved it, start the app again on its new folder.")
        return changes

    def _title(self, decisions: Sequence[Decision]) -> str:
        first = decisions[0]
        cards = self.catalogue.products[first.product].name if len(decisions) == 1 else f"{len(decisions):,} cards"
        if first.labels is None:
            return f"clear {cards}"
        if set(first.labels) == {BLANK}:
            return f"leave out {cards}"
        if any(decision.labels != first.labels for decision in decisions):
            return f"accept {cards}"
        return f"label {cards} as “{' · '.join(filter(None, first.labels))}”"

    def _checked_name(self, attribute: int, typed: str) -> str:
        self._require_attribute(attribute)
        name = tidy(typed)
        if not 0 < len(name) <= MAX_LABEL_LENGTH or re.search(r"[\x00-\x1f\ud800-\udfff]", name):
            raise CzslError(f"A label has from 1 to {MAX_LABEL_LENGTH} characters that can be printed. Type another.")
        if name.casefold() in (BLANK, LEFT_OUT) or is_spreadsheet_error(name):
            raise CzslError(f"'{name}' cannot be a label, since a table means something else by it. Type another.")
        if SEPARATOR in name and self.labels.columns[attribute].is_state:
            raise CzslError(f"'{name}' cannot be a label, since '{SEPARATOR}' parts several values. Type another.")
        return name

    def _require_attribute(self, attribute: int) -> None:
        if not 0 <= attribute < len(self.labels.columns):
            raise CzslError("That attribute is not one of this app's. Reload the page.")

    def _require_label(self, attribute: int, label: str) -> None:
        self._require_attribute(attribute)
        if label not in self.labels.counts[attribute]:
            raise CzslError(f"'{label}' is no longer a label.")
