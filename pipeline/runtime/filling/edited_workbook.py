"""The user's own workbook with new cells. Its other tabs, formats, formulas and pictures stay as they are."""

import io
import logging
import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Sequence

from openpyxl.reader.excel import ExcelReader
from openpyxl.worksheet.cell_range import CellRange

from pipeline.core.errors import CzslError
from pipeline.data.listing import tidy
from pipeline.data.reading.columns import column_key
from pipeline.data.reading.grids import Line
from pipeline.data.reading.header import Table
from pipeline.runtime.filling.outputs import Filling, workbook_obstacle
from pipeline.runtime.filling.tab_xml import Tab, calculated_on_opening

log = logging.getLogger(__name__)

# A tab's name, and a row and a column in it, which are counted from one.
Address = tuple[str, int, int]


class EditedWorkbook:
    """Writes into the tabs that the table was read from. Each has its own order of columns."""

    def __init__(self, table: Table, photo_column: str) -> None:
        self._table, self._content = table, table.path.read_bytes()
        reader = ExcelReader(io.BytesIO(self._content), read_only=True, keep_links=False)
        with warnings.catch_warnings(action="ignore"):  # about parts that are not read
            reader.read_manifest()
            reader.read_workbook()
            self._parts = {tab.name: link.target for tab, link in reader.parser.find_sheets() if tab.name in table.tabs}
        self._workbook_part = reader.parser.workbook_part_name
        try:
            self._workbook_xml = reader.archive.read(self._workbook_part).decode()
            self._tabs = {name: Tab(reader.archive.read(part).decode()) for name, part in self._parts.items()}
        except (ValueError, TypeError) as error:
            raise CzslError(
                f"{table.path} is written in a way that czsl cannot edit. Save it again, or write CSV."
            ) from error
        self._headers = {
            grid.tab: next(line for line in grid.top() if _column_in(line, photo_column))
            for grid in table.source.grids
            if grid.tab in table.tabs
        }
        self._merged: dict[Address, CellRange] = {}
        for name, tab in self._tabs.items():
            last_row, last_column = max(line.number for line in table.lines or [Line(0, [])]), len(table.header)
            for area in tab.merged:
                rows = range(area.min_row, min(area.max_row, last_row) + 1)
                columns = range(area.min_col, min(area.max_col, last_column) + 1)
                self._merged |= {(name, row, column): area for row in rows for column in columns}

    def obstacles(self, fillings: Sequence[Filling]) -> list[str]:
        texts = self._texts(fillings, [])
        return [workbook_obstacle(filling) or self._obstacle(filling, texts) for filling in fillings]

    def content(self, fillings: Sequence[Filling], added: Sequence[str]) -> bytes:
        texts = self._texts(fillings, added)
        by_tab: dict[str, dict[int, dict[int, str]]] = defaultdict(lambda: defaultdict(dict))
        for name, header in self._headers.items() if added else ():
            by_tab[name][header.number] = dict(enumerate(added, len(header.cells) + 1))
        for (name, row, column), text in texts.items():
            area = self._merged.get((name, row, column))
            if area is None or area.min_row == row:  # the first cell of a merged area holds its value
                by_tab[name][row][column] = text
        parts = {self._parts[x]: self._tabs[x].with_texts(own, self._headers[x].number) for x, own in by_tab.items()}
        if parts and self._has_formulas():
            parts[self._workbook_part] = calculated_on_opening(self._workbook_xml)
            log.info("A formula that reads a filled cell keeps its old result until a spreadsheet program opens it.")
        result = io.BytesIO()
        with zipfile.ZipFile(io.BytesIO(self._content)) as old, zipfile.ZipFile(result, "w") as new:
            for entry in old.infolist():
                content = parts[entry.filename] if entry.filename in parts else old.read(entry)
                new.writestr(zipfile.ZipInfo(entry.filename, entry.date_time), content, zipfile.ZIP_DEFLATED)
        return result.getvalue()

    def _has_formulas(self) -> bool:
        """Tell whether any tab has a formula, also one that was not read."""
        with zipfile.ZipFile(io.BytesIO(self._content)) as archive:
            tabs = (archive.read(name) for name in archive.namelist() if "worksheets/" in name)
            return any(re.search(rb"</(\w+:)?f>", xml) for xml in tabs)

    def _address(self, line: Line, column: str, added: Sequence[str]) -> Address | None:
        name = line.tab or self._table.tabs[0]
        header = self._headers[name]
        number = len(header.cells) + 1 + added.index(column) if column in added else _column_in(header, column)
        return (name, line.number, number) if number else None

    def _texts(self, fillings: Sequence[Filling], added: Sequence[str]) -> dict[Address, str]:
        cells = ((self._address(line, x, added), text) for line, _, own in fillings for x, text in own.items())
        return {address: text for address, text in cells if address}

    def _obstacle(self, filling: Filling, texts: dict[Address, str]) -> str:
        for column, text in filling.cells.items():
            address = self._address(filling.line, column, [])
            if address is None:
                if column in self._table.header:
                    return f"the tab '{filling.line.tab}' has no such column"
                continue
            name, row, number = address
            if self._tabs[name].is_formula(row, number):
                return "it holds a formula"
            area = self._merged.get(address)
            rows = range(area.min_row, area.max_row + 1) if area else ()
            if area and any(texts.get((name, other, area.min_col)) != text for other in rows):
                return "it is merged with a cell that would get another value"
        return ""


def _column_in(header: Line, name: str) -> int:
    """Return the number of the column of that name, or 0 if there is none."""
    names = list(map(tidy, header.cells))
    if name in names:
        return names.index(name) + 1
    return next((number for number, own in enumerate(names, 1) if column_key(own) == column_key(name)), 0)
