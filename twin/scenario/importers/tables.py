"""Tables as people save them: with any separator, under title rows, or in a workbook."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import islice

from twin.scenario.importers import limits
from twin.scenario.importers.files import InputFile
from twin.scenario.problems import ScenarioError

Row = tuple[int, list[str]]
"""A line number, and cells without spaces around them."""

_SEPARATORS = ",;\t|"
_MOST_TITLE_ROWS = 50


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: Iterator[Row]
    """None is blank or a repeat of the header, and none is shorter than the header."""


def find_table(file: InputFile, is_header: Callable[[list[str]], bool]) -> Table | None:
    """The table under the first row that `is_header` accepts, if there is one near the top."""
    readings: Iterable[Iterator[Row]]
    if file.is_workbook:
        readings = _sheets(file)
    else:
        readings = (_separated(file, separator) for separator in _SEPARATORS)
    for rows in readings:
        for _, cells in islice(rows, _MOST_TITLE_ROWS):
            if is_header(cells):
                return Table(cells, _body(rows, cells))
    return None


def find_columns(header: list[str], titles: Mapping[str, str]) -> dict[str, int]:
    """Where each column is. `titles` has a pattern for each, in lower case and without units."""
    plain = [
        re.sub(r"[\W_]+", " ", re.sub(r"[(\[].{0,40}[)\]]", "", title[:100]).lower()).strip()
        for title in header
    ]
    found: dict[str, int] = {}
    for column, pattern in titles.items():
        for index, title in enumerate(plain):
            if index not in found.values() and re.fullmatch(pattern.replace(" ", " ?"), title):
                found.setdefault(column, index)
    return found


def _body(rows: Iterator[Row], header: list[str]) -> Iterator[Row]:
    for line, cells in rows:
        if any(cells) and cells != header:
            yield line, cells + [""] * (len(header) - len(cells))


def _separated(file: InputFile, separator: str) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_CHARACTERS))
    reader = csv.reader(file.lines(), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells]
            line = reader.line_num + 1
    except csv.Error:
        raise file.refusal("opens a quote that is never closed", line) from None


def _sheets(file: InputFile) -> Iterator[Iterator[Row]]:
    try:
        import openpyxl
    except ImportError:
        raise file.refusal(
            "is a workbook; save it as CSV, or run `pip install 'mrc-twin[xlsx]'`"
        ) from None
    file.check_size(file.size_bytes, limits.WHOLE_FILE_BYTES)
    with file.open() as stream:
        content = io.BytesIO(stream.read())
    try:
        unpacked_bytes = sum(part.file_size for part in zipfile.ZipFile(content).infolist())
        file.check_size(unpacked_bytes, limits.WHOLE_FILE_BYTES)
        with warnings.catch_warnings(action="ignore"):
            sheets = openpyxl.load_workbook(content, read_only=True, data_only=True).worksheets
    except ScenarioError:
        raise
    except Exception:  # openpyxl passes on whatever its zip and XML readers raise.
        raise file.refusal("is a zip file, but not a sound .xlsx workbook; unpack it") from None
    for sheet in sheets:
        sheet.reset_dimensions()
        yield _sheet_rows(file, sheet.iter_rows(values_only=True))


def _sheet_rows(file: InputFile, rows: Iterable[Iterable[object]]) -> Iterator[Row]:
    try:
        for line, values in enumerate(rows, 1):
            yield line, [_cell(value) for value in values]
    except Exception:
        raise file.refusal("is a damaged workbook; save it again, or as CSV") from None


def _cell(value: object) -> str:
    if isinstance(value, timedelta):
        return f"{value.total_seconds()}s"
    if isinstance(value, datetime):
        return value.isoformat()
    return "" if value is None else str(value).strip()
