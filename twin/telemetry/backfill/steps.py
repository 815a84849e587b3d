"""Reads steps.csv, even after a spreadsheet has saved it."""

import csv
import io
import re
from array import array
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from twin.scenario.text import decode, read_bytes
from twin.scenario.units import MAX_TIME_PS, NUMBER
from twin.telemetry.errors import OptionError
from twin.telemetry.seconds import PS_PER_S

_COLUMNS = ("step", "start_s", "duration_s", "last_rank", "compute_s", "slowest_rank")
_NUMBER = re.compile(NUMBER)


def read_steps(path: Path) -> NDArray[np.int64]:
    """A row for each step, in order, with the fields of a `Step`."""
    values = array("q")
    for line, cells in _rows(path):
        for name, cell in zip(_COLUMNS, cells, strict=True):
            if (value := _number(cell, is_time=name.endswith("_s"))) is None:
                raise OptionError(f"{path}:{line}: {name} cannot be {cell!r}")
            values.append(value)
    steps = np.array(values, np.int64).reshape(-1, len(_COLUMNS))
    steps = steps[np.argsort(steps[:, 0])]
    steps[:, 2] += steps[:, 1]
    if len(odd := np.flatnonzero(steps[:, 0] != np.arange(len(steps)))):
        raise OptionError(f"{path}: steps are missing or repeated, from step {odd[0]} on")
    if len(odd := np.flatnonzero(np.diff(steps[:, 2]) < 0)):
        raise OptionError(f"{path}: step {odd[0] + 1} ends before the step that it follows")
    return steps


def _rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    text = io.StringIO(decode(read_bytes(path), str(path)))
    above, header = next(
        ((n, line) for n, line in enumerate(text, 1) if "start_s" in line.lower()), (0, "")
    )
    delimiter = max(",;\t|", key=header.count)
    names = [name.strip(" \"'\n\xa0").lower() for name in header.split(delimiter)]
    if missing := [name for name in _COLUMNS if names.count(name) != 1]:
        raise OptionError(f"{path}: needs one column each for {', '.join(missing)}")
    places = [names.index(name) for name in _COLUMNS]
    reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            if not any(cell.strip() for cell in row):
                continue
            if len(row) <= max(places) or any(cell.strip() for cell in row[len(names) :]):
                problem = f"has {len(row)} cells, and the header has {len(names)}"
                raise OptionError(f"{path}:{above + reader.line_num}: {problem}")
            yield above + reader.line_num, [row[place].strip() for place in places]
    except csv.Error as error:
        raise OptionError(f"{path}:{above + reader.line_num}: {error}") from None


def _number(cell: str, is_time: bool) -> int | None:
    text = cell.replace(",", ".") if is_time else cell
    if not _NUMBER.fullmatch(text):
        return None
    value = round(Decimal(text) * PS_PER_S) if is_time else Decimal(text)
    return int(value) if 0 <= value <= MAX_TIME_PS and value == int(value) else None
