"""Reads steps.csv, even after a spreadsheet has saved it."""

from array import array
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from twin.engine.results import UNKNOWN_RANK
from twin.errors import OptionError
from twin.io.files import InputFile
from twin.io.numbers import COUNTS, SMALL
from twin.io.tables import find_columns, find_table
from twin.telemetry.folder.writer import COLUMNS, STEPS
from twin.units import MAX_TIME_PS, SECOND

WEIGHT = len(COLUMNS[STEPS])
"""The place of a step's weight in its row."""
_MOST_SPREAD = 20_000
"""About this many rows at most stand for one stretch of skipped steps."""


def read_steps(path: Path, is_sampled: bool) -> NDArray[np.int64]:
    """A row for each simulated step, in order, with the fields of a `Step` and then its weight."""
    values, columns = array("q"), COLUMNS[STEPS] + ("weight",) * is_sampled
    for line, cells in rows_of(path, columns):
        for name, cell in zip(columns, cells, strict=True):
            is_unknown = name == "last_rank" and not cell
            value = UNKNOWN_RANK if is_unknown else _number(cell, is_time=name.endswith("_s"))
            if value is None:
                raise OptionError(f"{path}:{line}: {name} cannot be {cell!r}")
            values.append(value)
    steps = np.array(values, np.int64).reshape(-1, len(columns))
    if not is_sampled:
        steps = np.column_stack([steps, np.ones(len(steps), np.int64)])
    steps = steps[np.argsort(steps[:, 0])]
    steps[:, 2] += steps[:, 1]
    # A step's number counts the steps before it. A sample's does not yet count those skipped.
    numbers = np.cumsum(steps[:, WEIGHT]) - steps[:, WEIGHT]
    follows = (np.diff(steps[:, 0], prepend=-1) == 1) & (numbers > np.arange(len(steps)))
    if len(odd := np.flatnonzero((steps[:, 0] != numbers) & ~follows | (steps[:, WEIGHT] < 1))):
        raise OptionError(f"{path}: steps are missing or repeated, from step {numbers[odd[0]]} on")
    if len(odd := np.flatnonzero(np.diff(steps[:, 2]) < 0)):
        raise OptionError(f"{path}: step {odd[0] + 1} ends before the step that it follows")
    return steps


def with_skipped(steps: NDArray[np.int64]) -> NDArray[np.int64]:
    """Fills skipped time with copies of the sampled steps. In a long skip, copies have weights."""
    parts = []
    for block in np.split(steps, np.flatnonzero(np.diff(steps[:, 0]) > 1) + 1):
        samples = block[block[:, WEIGHT] > 1]
        parts.append(np.column_stack([block[:, :WEIGHT], np.ones(len(block), np.int64)]))
        if len(samples):
            parts.append(_copies(samples, block[-1, 0], block[-1, 2]))
    return np.concatenate(parts)


def _copies(samples: NDArray[np.int64], number: int, start_ps: int) -> NDArray[np.int64]:
    repeats = samples[:, WEIGHT] - 1
    rounds = min(repeats.max(), _MOST_SPREAD // len(samples) + 1)
    copies = np.tile(samples, (rounds, 1))
    copies[:, WEIGHT] = (
        repeats // rounds + (np.arange(rounds)[:, None] < repeats % rounds)
    ).ravel()
    copies = copies[copies[:, WEIGHT] > 0]
    durations_ps = copies[:, 2] - copies[:, 1]
    copies[:, 0] = number + np.cumsum(copies[:, WEIGHT])
    spans_ps = durations_ps * copies[:, WEIGHT]
    copies[:, 1] = start_ps + np.cumsum(spans_ps) - spans_ps
    copies[:, 2] = copies[:, 1] + durations_ps
    return copies


def rows_of(path: Path, columns: tuple[str, ...]) -> Iterator[tuple[int, list[str]]]:
    """Each line's number and its cells of those columns, from any table of a run's folder."""
    titles = {name: name.replace("_", " ") for name in columns}
    table = find_table(InputFile(path), lambda cells: len(find_columns(cells, titles)) > 1)
    places = find_columns(table.header, titles) if table else {}
    if table is None or len(places) < len(columns):
        missing = (name for name in columns if name not in places)
        raise OptionError(f"{path}: needs one column each for {', '.join(missing)}")
    for line, cells in table.checked_rows():
        yield line, [cells[places[name]] for name in columns]


def _number(cell: str, is_time: bool) -> int | None:
    try:
        if is_time:
            value = round(SMALL.read(cell.removesuffix("s").strip()) * SECOND)
        else:
            value = COUNTS.read_whole(cell)
    except ValueError:
        return None
    return value if value <= MAX_TIME_PS else None
