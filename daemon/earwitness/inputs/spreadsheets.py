"""The cells of a small CSV file or Excel workbook, as text, each with the place where its user sees it."""

import csv
import io
import warnings
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from earwitness.errors import DataError
from earwitness.inputs.tables import read_text

MAX_SHEET_BYTES = 8 << 20
MAX_CELLS = 1_000_000
_SEPARATORS = "\t;|,"


@dataclass(frozen=True)
class Grid:
    """A CSV file, or one tab of a workbook. Rows and columns count from 0, and only filled ones are present."""

    name: str
    rows: dict[int, dict[int, str]]

    def place(self, row: int, column: int) -> str:
        return f"{self.name}: row {row + 1}, column {_letters(column)}"


def _letters(column: int) -> str:
    return (_letters(column // 26 - 1) if column >= 26 else "") + chr(ord("A") + column % 26)


def read_grids(path: Path) -> list[Grid]:
    if path.is_file() and path.stat().st_size > MAX_SHEET_BYTES:
        raise DataError(f"{path}: over {MAX_SHEET_BYTES >> 20} MB; split it")
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise DataError(f"{path}: save it as .xlsx or CSV")
    return _read_workbook(path) if path.suffix.lower() in (".xlsx", ".xlsm") else [_read_csv(path)]


def _grid(name: str, rows: Iterable[list[str]]) -> Grid:
    filled, cell_count = {}, 0
    for at, row in enumerate(rows):
        cell_count += max(len(row), 1)
        if cell_count > MAX_CELLS:
            raise DataError(f"{name}: over {MAX_CELLS:,} cells; split it")
        if cells := {column: text.strip() for column, text in enumerate(row) if text.strip()}:
            filled[at] = cells
    return Grid(name, filled)


def _read_csv(path: Path) -> Grid:
    lines = io.StringIO(read_text(path), newline=None).readlines()

    def rows(separator: str, count: int | None = None) -> Iterable[list[str]]:
        return csv.reader(lines[:count], delimiter=separator, skipinitialspace=True)

    def numbers_found(separator: str) -> int:
        cells = (cell for row in rows(separator, 200) if len(row) > 1 for cell in row)
        return sum(cell.strip().replace(",", "").replace(".", "").isdigit() for cell in cells)

    try:
        separator = max(_SEPARATORS, key=lambda each: (numbers_found(each), "".join(lines[:200]).count(each)))
        return _grid(str(path), rows(separator))
    except csv.Error as error:
        raise DataError(f"{path}: {error}") from None


def _as_shown(cell: Any) -> str:
    if type(cell.value) in (int, float) and cell.value % 1 == 0:
        # Under the format 0000, the name 0123 is stored as 123.
        return str(int(cell.value)).zfill(len(cell.number_format) if set(cell.number_format) == {"0"} else 0)
    return "" if cell.value is None else str(cell.value)


def _read_workbook(path: Path) -> list[Grid]:
    import openpyxl

    grids = []
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # About styles that it cannot keep.
            if sum(part.file_size for part in zipfile.ZipFile(file).infolist()) > 8 * MAX_SHEET_BYTES:
                raise DataError(f"{path}: over {MAX_SHEET_BYTES >> 17} MB once unpacked; split it")
            tabs = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
            for tab in (tab for tab in tabs if tab.sheet_state == "visible"):
                tab.reset_dimensions()  # Some programs declare the wrong size.
                name = f"{path}, tab {tab.title!r}" if len(tabs) > 1 else str(path)
                grids.append(_grid(name, (list(map(_as_shown, row)) for row in tab.iter_rows())))
    except OSError as error:
        raise DataError(f"{path}: {error.strerror or 'not an Excel workbook'}") from None
    except (zipfile.BadZipFile, KeyError, ValueError, TypeError, SyntaxError):
        raise DataError(f"{path}: not an Excel workbook, or a damaged or encrypted one") from None
    return grids
