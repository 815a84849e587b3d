"""Step times in a table, or in the JSON of a Prometheus query."""

import re
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from twin.errors import ScenarioError
from twin.importers.readers.metrics.prometheus import read_query_result
from twin.io.files import InputFile
from twin.io.numbers import COUNTS, SMALL
from twin.io.tables import InputTable, Row, find_columns, find_table
from twin.io.times import SECOND_US, ZONE_SUFFIX, TimeReader, read_duration, unit_seconds
from twin.study.calibrate.evidence import Evidence, Floats, StepLog

UNTIMED = "The measured steps have no times, so they start with the run."
_MOST_UNLIKE = 30
"""Bare numbers are seconds, unless that makes them this many times the twin's steps."""
_UNITS = "([nmuμ]?s|[nmu]?secs?|(milli|micro|nano)?seconds|mins?)"
_UNIT, _STEP = f"( in)?( {_UNITS})?", "(step|iter|iteration)"
_TITLES = {
    "duration": (
        f"((train )?{_STEP} (time|duration)|(elapsed )?time per {_STEP}){_UNIT}"
        f"|{_UNITS}( per)? (it|{_STEP})|step {_UNITS}(?<!steps)",
        f"(duration|value|seconds){_UNIT}",
    ),
    "end": f"(time|time stamp|date|date time|end|end time|wall time|ts){_UNIT}{ZONE_SUFFIX}",
    "start": f"(start|start time){_UNIT}{ZONE_SUFFIX}",
    "step": "step|global step|iter|iteration",
}
_UNIT_IN_TITLE = re.compile(rf"\b{_UNITS}(( per)? (it|{_STEP}))?( (avg|mean|median|max|p[0-9]+))?$")
_BLANKS = ("", "-", "nan", "null", "n/a", "na", "none", "undefined", "#n/a")


@dataclass
class StepTimes:
    ends_s: Floats
    durations_s: Floats
    has_unit: bool
    notes: list[str]
    numbers: Floats | None
    """Of the steps, if the file has them."""


def unit_problem(durations_s: Floats, ours_s: float) -> str | None:
    """Why times that have no unit cannot be seconds, if they cannot."""
    if (typical_s := np.median(durations_s)) <= _MOST_UNLIKE * ours_s:
        return None
    return (
        f"has step times of about {typical_s:g} with no unit, which as seconds are far "
        "from the twin's; put the unit in the title, as in duration_ms or duration_s"
    )


def is_json(file: InputFile) -> bool:
    return not file.is_workbook and bool(re.match(r'\s*(\[\s*)?(\{\s*["}]|\]\s*$)', file.head))


def read_step_log(file: InputFile) -> Evidence:
    if not is_json(file) and _find_table(file) is None:
        return Evidence()
    try:
        times = read_step_times(file, TimeReader())
    except ScenarioError:  # Only the order of the steps matters, so 03/04 may be either day.
        times = read_step_times(file, TimeReader(None, True))
    numbers = times.numbers
    if numbers is None:
        numbers = np.arange(1.0, len(times.durations_s) + 1)
    log = StepLog(file.path.name, numbers, times.durations_s, has_unit=times.has_unit)
    return Evidence(step_logs=[log])


def read_step_times(file: InputFile, clock: TimeReader) -> StepTimes:
    measured = _from_prometheus(file) if is_json(file) else _from_table(file, clock)
    kept = np.flatnonzero(np.isfinite(measured.durations_s) & (measured.durations_s > 0))
    if not len(kept):
        raise file.refusal("has no step times")
    # Of several ranks' times for one moment, the slowest is the step's.
    kept = kept[np.lexsort((measured.durations_s[kept], measured.ends_s[kept]))]
    kept = kept[np.diff(measured.ends_s[kept], append=np.inf) > 0]
    measured.ends_s, measured.durations_s = measured.ends_s[kept], measured.durations_s[kept]
    measured.numbers = None if measured.numbers is None else measured.numbers[kept]
    return measured


def _unit_s(title: str) -> float | None:
    words = " ".join(re.findall(r"[^\W_]+", title.lower().partition("{")[0]))
    match = _UNIT_IN_TITLE.search(words)
    return unit_seconds(match[1]) if match and words != "min" else None


def _from_prometheus(file: InputFile) -> StepTimes:
    answer = read_query_result(file)
    names = sorted({each.labels.get("__name__", "") for each in answer.series})
    if len(names) > 1 or names[0].endswith(("_sum", "_count", "_bucket", "_total")):
        raise file.refusal(
            f"holds {', '.join(names[:3])}; query one step time, such as a gauge or "
            "rate(x_sum[1m]) / rate(x_count[1m])"
        )
    unit_s, notes = _unit_s(names[0]), [*answer.warnings]
    if len(answer.series) > 1:
        notes.append(f"Of the {len(answer.series):,} series, the slowest at each time was taken.")
    ends_s = np.concatenate([each.times_us for each in answer.series]) / 1e6
    values = np.concatenate([each.values for each in answer.series])
    return StepTimes(ends_s, values * (unit_s or 1), unit_s is not None, notes, None)


def _columns(header: list[str], may_guess: bool = True) -> dict[str, int] | None:
    """Where the columns are. With `may_guess`, the one other column holds the step times, since a
    dashboard's export names it after the query."""
    if len(header) == 1 and re.search("[,;\t|]", header[0]):  # split at the wrong separator
        return None
    if sum(title.endswith("__MIN") for title in header) == 1:  # one run, as W&B exports it
        header = [re.sub(r".*__(MIN|MAX)$|.* - ", "", title) for title in header]
    found = find_columns(header, _TITLES)
    others = [index for index, title in enumerate(header) if title and index not in found.values()]
    if may_guess and "duration" not in found and "end" in found and len(others) == 1:
        found["duration"] = others[0]
    return found if "duration" in found else None


def _find_table(file: InputFile) -> InputTable | None:
    # A title above the header may be `Duration` too, so a row with two known columns comes first.
    table = find_table(file, lambda header: len(_columns(header, may_guess=False) or ()) > 1)
    table = table or find_table(file, lambda header: _columns(header, may_guess=False) is not None)
    return table or find_table(file, lambda header: _columns(header) is not None)


def _from_table(file: InputFile, clock: TimeReader) -> StepTimes:
    if (table := _find_table(file)) is None:
        raise file.refusal(
            "has no column of step times; title it like duration_s or step_time_ms, beside time"
        )
    columns, rows, notes = _columns(table.header) or {}, list(table.checked_rows()), []
    rows = [row for row in rows if row[1][columns["duration"]].lower() not in _BLANKS]
    title = table.header[columns["duration"]]
    durations_s = _seconds(table, rows, columns["duration"])
    has_unit = _unit_s(title) or any(row[1][columns["duration"]][-1:].isalpha() for row in rows)
    numbers = None
    if timed := next((name for name in ("end", "start") if name in columns), None):
        times_s = _times(table, rows, columns[timed], clock)
        ends_s = times_s + durations_s * (timed == "start")
        with suppress(ScenarioError):  # Beside times, the numbers only name the steps.
            numbers = _step_numbers(table, rows, columns.get("step"))
    else:
        numbers = _step_numbers(table, rows, columns.get("step"))
        order = np.argsort(numbers, kind="stable")
        numbers, durations_s = numbers[order], durations_s[order]
        ends_s = np.cumsum(durations_s * np.diff(numbers, prepend=numbers[:1] - 1))
        notes.append(UNTIMED)
    return StepTimes(
        ends_s, durations_s, bool(has_unit), notes, numbers if "step" in columns else None
    )


def _step_numbers(table: InputTable, rows: list[Row], column: int | None) -> Floats:
    if column is None:
        return np.arange(len(rows), dtype=float)
    numbers = COUNTS.settled_by(cells[column] for _, cells in rows)
    return np.array(table.column(rows, column, lambda cell: float(numbers.read(cell))))


def _seconds(table: InputTable, rows: list[Row], column: int) -> Floats:
    title_s = _unit_s(table.header[column]) or 1
    texts = [cells[column] for _, cells in rows]
    # A step may take a thousand milliseconds, but hardly a thousand seconds.
    in_seconds, in_less = SMALL.settled_by(texts), table.numbers.settled_by(texts)

    def read(cell: str) -> float:
        if ":" in cell:
            return read_duration(cell, SMALL) / SECOND_US
        unit = SMALL.read_amount(cell)[1].lower()
        if unit and not unit_seconds(unit):
            raise ValueError(f"{cell[:40]!r} is not a number like 6.5 or 650 ms")
        unit_s = unit_seconds(unit) or title_s
        numbers = in_less if unit_s < 1 else in_seconds
        return float(numbers.read_amount(cell)[0]) * unit_s

    return np.array(table.column(rows, column, read))


def _times(table: InputTable, rows: list[Row], column: int, clock: TimeReader) -> Floats:
    """Seconds since 1970, or since the run began if they are small numbers."""
    texts = [cells[column] for _, cells in rows]
    if all(map(_is_offset, texts)):
        offsets = _seconds(table, rows, column)
        is_spreadsheet_day = 30_000 < offsets.min(initial=np.inf) < 80_000
        if _unit_s(table.header[column]) or not is_spreadsheet_day:
            return offsets
    day_first = clock.date_order(texts)

    def read(cell: str) -> float:
        zone = clock.column_zone(table.header[column], table.caption)
        return clock.read(cell, day_first, zone) / SECOND_US

    return np.array(table.column(rows, column, read))


def _is_offset(cell: str) -> bool:
    try:
        amount, unit = SMALL.read_amount(cell.lower())
    except ValueError:
        return False
    return bool(unit_seconds(unit)) or (not unit and amount < 10**7)
