"""Put new cells into the XML of a workbook's tab, and leave every other character as it is.

A library that loads and saves a workbook drops the results of its formulas, which an import reads, and whatever else it
does not know, such as shapes and some charts.
"""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple
from xml.sax.saxutils import escape

from openpyxl.utils import get_column_letter
from openpyxl.utils.cell import coordinate_to_tuple
from openpyxl.worksheet.cell_range import CellRange

# A number that is shown just as it is written here.
PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,8})(\.\d{0,5}[1-9])?")


class Element(NamedTuple):
    """An element's place in the text, its namespace's prefix with the colon, its raw attributes, and its body."""

    start: int
    end: int
    prefix: str
    attributes: str
    body: str

    def get(self, name: str) -> str:
        match = re.search(rf"""\s{name}\s*=\s*["']([^"']*)""", self.attributes)
        return match[1] if match else ""


def elements(xml: str, name: str) -> Iterator[Element]:
    """Yield the elements of that name, of which none may lie within another."""
    for match in re.finditer(rf"<((?:\w+:)?){name}(\s[^>]*?)?(?:/>|>(.*?)</\1{name}>)", xml, re.DOTALL):
        yield Element(*match.span(), match[1], match[2] or "", match[3] or "")


class Tab:
    """A tab's XML. Rows and columns are counted from one. `merged` are its areas of merged cells."""

    def __init__(self, xml: str) -> None:
        self._xml, self._rows, number = xml, {}, 0
        self._arrays: list[CellRange] = []
        self._formula_cells, self._numeric_columns = set[tuple[int, int]](), set[int]()
        for row in elements(xml, "row"):
            number = int(float(row.get("r") or number + 1))
            self._rows[number] = row
            for column, cell in _cells(row).items():
                self._note(number, column, cell)
        self.merged = [CellRange(element.get("ref")) for element in elements(xml, "mergeCell")]
        self._column_styles = [(int(x.get("min")), int(x.get("max")), x.get("style")) for x in elements(xml, "col")]

    def is_formula(self, row: int, column: int) -> bool:
        return (row, column) in self._formula_cells or any(_covers(area, row, column) for area in self._arrays)

    def with_texts(self, texts: Mapping[int, Mapping[int, str]], header_row: int) -> str:
        """Return the XML with these texts, by row and column. New headings look like the last one that is there."""
        pieces, done = [], 0
        for number in sorted(texts):
            row = self._rows[number]
            pieces += [self._xml[done : row.start], self._row(number, texts[number], number == header_row)]
            done = row.end
        xml = "".join([*pieces, self._xml[done:]])
        dimension = next(elements(xml, "dimension"), None)
        if dimension is None or not texts:
            return xml
        area = CellRange(dimension.get("ref"))
        area.max_col = max(area.max_col, *(column for own in texts.values() for column in own))
        return f'{xml[: dimension.start]}<{dimension.prefix}dimension ref="{area.coord}"/>{xml[dimension.end :]}'

    def _note(self, row: int, column: int, cell: Element) -> None:
        formula = next(elements(cell.body, "f"), None) if "f" in cell.body else None
        if formula:
            self._formula_cells.add((row, column))
            if formula.get("t") == "array":  # its results also fill cells that have no formula of their own
                self._arrays.append(CellRange(formula.get("ref")))
        elif column not in self._numeric_columns and cell.get("t") in ("", "n") and re.search(r">[-\d]", cell.body):
            self._numeric_columns.add(column)

    def _row(self, number: int, texts: Mapping[int, str], is_header: bool) -> str:
        row = self._rows[number]
        cells = _cells(row)
        written = {column: row.body[cell.start : cell.end] for column, cell in cells.items()}
        for column, text in texts.items():
            like = cells.get(column) or (cells[max(cells)] if is_header else None)
            style = like.get("s") if like else self._style_of_absent_cell(row, column)
            written[column] = self._cell(row.prefix, number, column, style, text)
        rest = row.body[max((cell.end for cell in cells.values()), default=0) :]
        attributes = re.sub(r"""\sspans\s*=\s*["'][^"']*["']""", "", row.attributes)  # a hint that may now be wrong
        return (
            f"<{row.prefix}row{attributes}>{''.join(map(written.__getitem__, sorted(written)))}{rest}</{row.prefix}row>"
        )

    def _style_of_absent_cell(self, row: Element, column: int) -> str:
        if row.get("customFormat") in ("1", "true"):
            return row.get("s")
        return next((style for first, last, style in self._column_styles if first <= column <= last), "")

    def _cell(self, prefix: str, row: int, column: int, style: str, text: str) -> str:
        """Return a cell of text, which is never run, or of a number if the column has numbers."""
        start = f'<{prefix}c r="{get_column_letter(column)}{row}"' + (f' s="{style}"' if style else "")
        if column in self._numeric_columns and PLAIN_NUMBER.fullmatch(text):
            return f"{start}><{prefix}v>{text}</{prefix}v></{prefix}c>"
        return f'{start} t="inlineStr"><{prefix}is><{prefix}t>{escape(text)}</{prefix}t></{prefix}is></{prefix}c>'


def _covers(area: CellRange, row: int, column: int) -> bool:
    return bool(area.min_row <= row <= area.max_row and area.min_col <= column <= area.max_col)


def calculated_on_opening(workbook_xml: str) -> str:
    """Return a workbook's own XML with the request that a spreadsheet program calculate its formulas again."""
    settings = next(elements(workbook_xml, "calcPr"), None)
    if settings is None:  # its place is after the last of these
        names = ("sheets", "functionGroups", "externalReferences", "definedNames")
        before = max(element for name in names for element in elements(workbook_xml, name))
        settings = Element(before.end, before.end, before.prefix, "", "")
    attributes = re.sub(r"""\sfullCalcOnLoad\s*=\s*["'][^"']*["']""", "", settings.attributes)
    element = f'<{settings.prefix}calcPr{attributes} fullCalcOnLoad="1"/>'
    return workbook_xml[: settings.start] + element + workbook_xml[settings.end :]


def _cells(row: Element) -> dict[int, Element]:
    """Return a row's cells by their columns. One that does not say where it is follows the one before."""
    cells, column = {}, 0
    for cell in elements(row.body, "c"):
        column = coordinate_to_tuple(cell.get("r"))[1] if cell.get("r") else column + 1
        cells[column] = cell
    return cells
