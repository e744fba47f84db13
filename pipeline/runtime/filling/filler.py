"""Fill a sheet from its scored photos, and keep account of what was filled, left blank and doubted."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from pipeline.core.errors import counted, some_of
from pipeline.data.reading.grids import Line
from pipeline.runtime.filling.answers import Answerer
from pipeline.runtime.filling.blank_sheet import BlankSheet
from pipeline.runtime.filling.layout import Item, LeftBlankError
from pipeline.runtime.filling.outputs import Filling
from pipeline.runtime.products import photos_that_count
from pipeline.runtime.tags import Scored

FROM_PHOTOS, FROM_ROWS = "from the photos", "from the product's other rows"
NO_PHOTO, NOT_SURE, NO_VALUE = "there is no readable photo", "the model is not sure enough", "no value applies"
SHOWN_LINES = 5


class Filler:
    """Takes each product with its scored photos, and then gives the filled file and the notes on it."""

    def __init__(self, sheet: BlankSheet, answerer: Answerer) -> None:
        self._sheet, self._layout, self._answerer = sheet, sheet.layout, answerer
        self._fillings: list[tuple[Filling, str]] = []  # each with where its values are from
        self._left_blank: dict[int, dict[str, list[Line]]] = defaultdict(lambda: defaultdict(list))
        self._unknown: dict[int, Counter[str]] = defaultdict(Counter)
        self._doubts: list[tuple[float, str]] = []
        self._unfamiliar: list[Line] = []
        self.tagged = 0

    def add(self, items: Sequence[Item], photos: Sequence[Scored]) -> None:
        """Fill and check one product's items. `photos` are those of its photos that could be read."""
        by_path = {photo.images[0]: photo for photo in photos}
        self.tagged += bool(photos)
        for item in items:
            used = photos_that_count([by_path[path] for path in map(Path, item.photos) if path in by_path])
            scored = Scored.mean_of(used) if used else None
            self._fill(item, scored, len(used))
            self._check(item, scored)

    def content(self) -> bytes:
        """Return the filled file. The cells that it cannot take join those that are left blank."""
        obstacles = self._sheet.output.obstacles([filling for filling, _ in self._fillings])
        for (filling, _), reason in zip(self._fillings, obstacles, strict=True):
            if reason:
                self._left_blank[filling.place][reason].append(filling.line)
        self._fillings = [own for own, reason in zip(self._fillings, obstacles, strict=True) if not reason]
        fillings = [filling for filling, _ in self._fillings]
        names = dict.fromkeys([*self._layout.added, *(name for filling in fillings for name in filling.cells)])
        return self._sheet.output.content(fillings, [name for name in names if name not in self._layout.table.header])

    def notes(self) -> Iterator[str]:
        """Yield lines that say what was done in each column, and then the doubts, the strongest first."""
        sources = Counter((filling.place, source) for filling, source in self._fillings)
        for place, name in self._layout.columns.items():
            copied = sources[place, FROM_ROWS]
            of_which = f", {copied:,} of them {FROM_ROWS}" if copied else ""
            yield f"'{name}': {counted(sources[place, FROM_PHOTOS] + copied, 'cell')} filled{of_which}."
            for reason, lines in self._left_blank[place].items():
                yield f"  {len(lines):,} left blank ({_places(lines)}), since {reason}."
            if self._unknown[place]:
                labels = some_of([f"'{label}' ({count:,})" for label, count in self._unknown[place].most_common()])
                yield f"  The model does not know these labels, so they inform nothing: {labels}."
        if self._unfamiliar:
            rows = counted(len(self._unfamiliar), "row")
            yield f"Check {rows} filled from photos unlike the labelled ones: {_places(self._unfamiliar)}."
        if self._doubts:
            yield f"The model strongly doubts {counted(len(self._doubts), 'known cell')}, and has changed none:"
            yield from (f"  {sentence}" for _, sentence in sorted(self._doubts))

    def _fill(self, item: Item, scored: Scored | None, photo_count: int) -> None:
        for place in item.blanks.keys() & item.known.keys():
            self._write(item.blanks[place], place, item.known[place], FROM_ROWS)
        lacking = [place for place in item.blanks if place not in item.known]
        if scored is None or not lacking:
            for place in lacking:
                self._left_blank[place][NO_PHOTO] += item.blanks[place]
            return
        tag = self._answerer.tag(scored, item.known)
        sure = self._answerer.sure_part(tag, item.known, photo_count)
        guesses, texts = ([*own.states.values(), own.object] for own in (tag, sure))
        for place in lacking:
            values = self._layout.schema.attributes[place].values_in(texts[place])
            if values:
                self._write(item.blanks[place], place, values, FROM_PHOTOS)
            else:
                self._left_blank[place][NOT_SURE if guesses[place] else NO_VALUE] += item.blanks[place]
        if tag.unfamiliar and any(texts[place] for place in lacking):
            self._unfamiliar.append(item.blanks[lacking[0]][0])

    def _write(self, lines: Sequence[Line], place: int, values: Sequence[str], source: str) -> None:
        for line in lines:
            try:
                self._fillings.append((Filling(line, place, self._layout.cells(line, place, values)), source))
            except LeftBlankError as error:
                self._left_blank[place][str(error)].append(line)

    def _check(self, item: Item, scored: Scored | None) -> None:
        for place, line in item.given.items():
            self._unknown[place].update(x for x in item.known[place] if not self._answerer.knows(place, x))
            if scored is None:
                continue
            photo = self._sheet.photos.unmatched.get(str(scored.images[0]), [str(scored.images[0])])[0]
            for _, value, probability, rival in self._answerer.doubts(scored, item.known, place):
                chance = f"{probability:.1%}" if probability >= 0.001 else "under 0.1%"
                sentence = (
                    f"{line.place}: '{self._layout.columns[place]}' is '{value}' ({chance} likely), and "
                    f"{os.path.basename(photo)} looks '{rival}'."  # noqa: PTH119 (it may be a web address)
                )
                self._doubts.append((probability, sentence))


def _places(lines: Sequence[Line]) -> str:
    return some_of([line.place for line in sorted(lines, key=lambda line: (line.tab, line.number))], SHOWN_LINES)
