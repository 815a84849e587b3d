"""Grafana's CSV exports: a column for each series, or a row for each sample."""

import math
import re
from array import array
from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache, partial

from twin.importers.evidence import FileStats
from twin.importers.readers.metrics.gray import counter_in
from twin.importers.readers.metrics.prometheus import LABEL, TimeSeries
from twin.importers.readers.metrics.status import DOWN, STATES, UP
from twin.importers.readers.metrics.tables import read_count
from twin.io.device_names import PORT_NAME
from twin.io.numbers import SMALL
from twin.io.tables import InputTable, find_columns, find_table
from twin.io.times import TimeReader, UnclearTime

_TITLES = {
    "time": "time|time stamp|date time",
    "series": "series|metric",
    "value": "value( [a-z])?",
}
_WORDS = {
    **STATES,
    **dict.fromkeys(["ok", "true", "on"], UP),
    **dict.fromkeys(["false", "off"], DOWN),
}
_NO_VALUE = re.compile(r"-?|null|none|n/?a|nodata|undefined|nan|[+-]?inf|#.*", re.DOTALL)
"""What stands for a missing sample. A spreadsheet's errors start with #."""
_NO_STATE = -1.0
_MOST_NAME_WORDS = 5
_LEGEND = re.compile(
    r"(?P<device>[^\s:/,|]+(?::[0-9]+(?=[\s:/,|]))?)[\s:/,|-]+"
    r"\(?(?=\S*[0-9])(?P<port>[A-Za-z][^\s()]*)\)?"
)
_PORT_FIRST = re.compile(
    rf"(?i)(?P<port>{PORT_NAME})(?: on |[ :,|@-]+)\(?(?!{PORT_NAME}\)?$)(?P<device>[\w.:-]+)\)?"
)
_ALIAS = re.compile(rf"(?i)(?<=[\s:/,|])({PORT_NAME}) (?:\((?:to|uplink|peer)\b.*\)|-> .*)$")
"""Where a port leads. Other words after it may name another metric, such as its errors."""


def is_header(cells: list[str]) -> bool:
    return sum(map(bool, cells)) > 1 and "time" in find_columns(cells, _TITLES)


def read_export(table: InputTable, clock: TimeReader, stats: FileStats) -> list[TimeSeries]:
    file, header, columns = table.file, table.header, find_columns(table.header, _TITLES)
    again = find_table(file, is_header) or table
    day_first = clock.date_order(cells[columns["time"]] for _, cells in again.rows)
    try:
        zone = clock.column_zone(header[columns["time"]], table.caption)
    except UnclearTime as doubt:
        raise file.refusal(str(doubt)) from None
    times: defaultdict[tuple[int, str], array[int]] = defaultdict(lambda: array("q"))
    values: defaultdict[tuple[int, str], array[float]] = defaultdict(lambda: array("d"))
    odd: dict[tuple[int, str], tuple[int, str]] = {}
    for line, cells in table.rows:
        cell = cells[columns["time"]]
        try:
            time_us = clock.read(cell, day_first, zone)
        except ValueError as refusal:
            if is_header(cells):  # Another export follows, with series of its own.
                header, columns = cells, find_columns(cells, _TITLES)
            elif isinstance(refusal, UnclearTime) or re.search(r"[0-9]:[0-9]", cell):
                raise file.refusal(str(refusal), line) from None
            continue  # Or a footer.
        cells += [""] * (len(header) - len(cells))
        for key in _legends(header, columns, cells):
            times[key].append(time_us)
            try:
                values[key].append(value := _reader(key[1], table.separator)(cells[key[0]]))
            except ValueError as refusal:
                raise file.refusal(f"{refusal} (column {key[1][:80]})", line) from None
            if value == _NO_STATE:
                odd.setdefault(key, (line, cells[key[0]]))
    for key, (line, cell) in odd.items():
        own = [value for value in values[key] if not math.isnan(value)]
        if _labels(key[1]) and 2 * sum(value in STATES.values() for value in own) > len(own):
            raise file.refusal(
                f"{cell[:40]!r} is not a port's state; write Up or Down, or leave the cell empty "
                f"(column {key[1][:80]})",
                line,
            )
    if not times:
        raise file.refusal("has no row with a time under its header")
    stats.format, stats.unit = "Grafana CSV", "series"
    return [_series(key[1], times[key], values[key]) for key in times]


def _legends(header: list[str], columns: dict[str, int], cells: list[str]) -> list[tuple[int, str]]:
    """The columns of a row that hold samples, each with the legend of its series."""
    others = [(at, title) for at, title in enumerate(header) if title and at != columns["time"]]
    if "value" not in columns or len(others) == 1:
        return others
    if "series" in columns and _labels(cells[columns["series"]]):
        return [(columns["value"], cells[columns["series"]])]
    # A query in the table format has a column for each label.
    names = {columns.get("series"): "__name__"}
    labels = (
        f'{names.get(at, title)}="{cells[at]}"' for at, title in others if at != columns["value"]
    )
    return [(columns["value"], "{" + ", ".join(labels) + "}")]


@lru_cache(maxsize=2**16)
def _reader(legend: str, separator: str) -> Callable[[str], float]:
    counter, is_rate = counter_in(_labels(legend).get("__name__", ""))
    if counter is None:
        return _value
    return partial(read_count, separator=separator, is_whole=not is_rate)


@lru_cache(maxsize=1024)
def _value(cell: str) -> float:
    word = re.sub(r"[\s_]|\(.*", "", cell[:40].lower()).lstrip("'").rstrip(".")
    try:
        return _WORDS.get(word) or float(SMALL.read(word))
    except ValueError:
        return math.nan if _NO_VALUE.fullmatch(word) else _NO_STATE


def _series(legend: str, times_us: "array[int]", values: "array[float]") -> TimeSeries:
    order = sorted(range(len(times_us)), key=times_us.__getitem__)
    return TimeSeries(
        _labels(legend),
        array("q", (times_us[index] for index in order)),
        array("d", (values[index] for index in order)),
    )


@lru_cache(maxsize=2**16)
def _labels(legend: str) -> dict[str, str]:
    legend = " ".join(legend[:1000].split())
    if labels := dict(LABEL.findall(legend)):
        metric = re.match(r"(?:i?rate\()?[\w:]+(?=\s*\{)", legend)
        return labels | ({"__name__": metric[0]} if metric else {})
    name, _, last = legend.rpartition(" ")
    if last.lower() in STATES and (labels := _device_and_port(name.rstrip(" -:/,|"))):
        return labels | {"state": last}
    return _with_counter(legend.split()) or _device_and_port(legend)


def _with_counter(words: list[str]) -> dict[str, str]:
    """Reads a legend that starts or ends with a counter's name: leaf01 Ethernet8 CRC errors."""
    for count in range(min(len(words) - 1, _MOST_NAME_WORDS), 0, -1):
        for name, rest in ((words[-count:], words[:-count]), (words[:count], words[count:])):
            text = " ".join(name).strip("-:|, ")
            if counter_in(text)[0] and (labels := _device_and_port(" ".join(rest).strip("-:|, "))):
                return labels | {"__name__": text, "legend": "words"}
    return {}


def _device_and_port(legend: str) -> dict[str, str]:
    legend = _ALIAS.sub(r"\1", legend)
    match = _PORT_FIRST.fullmatch(legend) or _LEGEND.fullmatch(legend)
    return {"instance": match["device"], "ifName": match["port"]} if match else {}
