"""Lists with a header row, as people save them: any common separator, letter case, blank rows or title."""

import csv
import io
import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from earwitness.errors import DataError

MAX_TABLE_BYTES = 1 << 30
_HEADER_WITHIN_LINES = 20


def read_text(path: Path) -> str:
    """UTF-8, or the UTF-16 that spreadsheets call "Unicode text"."""
    try:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise DataError(f"{path}: over {MAX_TABLE_BYTES >> 30} GB; split it")
        data = path.read_bytes()
        return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except OSError as error:
        raise DataError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            raise DataError(f"{path}: a workbook or document, not text; save it as CSV UTF-8") from None
        line = error.object.count(b"\n", 0, error.start) + 1
        raise DataError(f"{path}: line {line} is not UTF-8 text; save the file as UTF-8") from None


def find_file(table: Path, given: str) -> Path:
    """The file that a cell names, from the table's folder. Windows' backslashes and macOS's accents are understood."""
    for spelling in (given, given.replace("\\", "/")):
        for name in (spelling, unicodedata.normalize("NFC", spelling), unicodedata.normalize("NFD", spelling)):
            if os.path.isfile(table.parent / name):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
                return table.parent / name
    raise DataError(f"{table}: there is no file {given!r} (paths start from the list's folder)")


def read_table(path: Path, columns: Sequence[str]) -> list[dict[str, str]]:
    """The rows under the first line that names all of `columns`, keyed by lower-case column name."""
    lines = io.StringIO(read_text(path), newline=None).readlines()
    try:
        for at, line in enumerate(lines[:_HEADER_WITHIN_LINES]):
            for separator in "\t,;| ":
                header = [cell.strip().lower() for cell in next(_cells([line], separator), [])]
                if set(columns) <= set(header):
                    return _rows(path, lines, at + 1, separator, header, columns)
    except csv.Error as error:
        raise DataError(f"{path}: {error}") from None
    raise DataError(f"{path}: expected a header line with the columns {', '.join(columns)}")


def _cells(lines: list[str], separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _rows(
    path: Path, lines: list[str], first: int, separator: str, header: list[str], columns: Sequence[str]
) -> list[dict[str, str]]:
    for name in header:
        if name and header.count(name) > 1:
            raise DataError(f"{path}: the column {name!r} is repeated")
    rows, reader = [], _cells(lines[first:], separator)
    for cells in reader:
        if any(separator in cell.partition("\n")[2] for cell in cells):
            line = first + reader.line_num - "".join(cells).removesuffix("\n").count("\n")
            raise DataError(f"{path}: line {line} opens a quotation mark and does not close it")
        cells = [cell.strip() for cell in cells]
        if not any(cells) or cells == ["```"] or [cell.lower() for cell in cells] == header:
            continue  # A header comes again where lists were joined.
        row = dict.fromkeys(header, "") | dict(zip(header, cells, strict=False))
        if any(cells[len(header) :]):
            raise DataError(f"{path}: line {first + reader.line_num} has more cells than the header")
        for column in columns:
            if not row[column]:
                raise DataError(f"{path}: line {first + reader.line_num} has no {column}")
        rows.append(row)
    return rows
