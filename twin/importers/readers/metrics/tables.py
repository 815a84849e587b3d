"""Tables with a row for each port and time, and a column for each counter."""

import re
from array import array
from collections import defaultdict
from functools import lru_cache

from twin.importers.counters import counter_named
from twin.importers.evidence import UNDATED
from twin.importers.readers.metrics.prometheus import TimeSeries
from twin.io.numbers import COUNTS, UNSETTLED, Numbers
from twin.io.tables import InputTable, find_columns, find_table
from twin.io.times import TimeReader, UnclearTime

_LABELS = {
    "node_description": "node desc(ription)?",
    "guid": "(node )?guid",
    "ifname": "if ?name|iface|(interface|port)( name)?",
    "port_number": "port num(ber)?",
    "hostname": ("host ?name|sys ?name|(switch|host|node)( name)?", "instance|source|target"),
    "device": "device( name)?",
}
_TIMES = {"time": "(time|time stamp|date time)( utc| local)?", "date": "date|day"}
_OF_INCIDENTS = {"any": "start.*|end.*|duration.*|type|event|fault|ticket|message"}
_NO_VALUE = re.compile(r"(?i)-*|null|none|n/?a|no ?data|undefined|nan|#.*")
_WHOLE = re.compile(r"^([0-9]+)[.,]0$")
"""What a spreadsheet may add to a port's number."""
_ROUNDED = re.compile(r"[0-9][.,][0-9]{1,5}E\+(1[1-9]|2[0-9])")
"""A spreadsheet shows and saves numbers of twelve digits or more so."""


def is_header(cells: list[str]) -> bool:
    labels = find_columns(cells, _LABELS).keys()
    has_port = labels & {"ifname", "port_number"} or labels >= {"hostname", "device"}
    is_table = len(labels) > 1 and has_port and any(map(counter_named, cells))
    return bool(is_table) and not find_columns(cells, _OF_INCIDENTS)


@lru_cache(maxsize=1024)
def read_count(cell: str, separator: str, is_whole: bool = True) -> float:
    """Raises ValueError. In what is whole, the mark of 1,200 is of thousands."""
    if _NO_VALUE.fullmatch(cell):
        return float("nan")
    if _ROUNDED.fullmatch(cell):
        raise ValueError(
            f"a spreadsheet has rounded a counter to {cell}; give the file as exported"
        )
    numbers = Numbers(".", ",") if separator == "," else COUNTS if is_whole else UNSETTLED
    try:
        return float(numbers.read(cell))
    except ValueError as refusal:
        raise ValueError(f"{refusal}; export plain numbers, with Formatted data off") from None


def read_table(table: InputTable, clock: TimeReader) -> list[TimeSeries]:
    file, header = table.file, table.header
    labels, times = find_columns(header, _LABELS), list(find_columns(header, _TIMES).values())[::-1]
    counters = [index for index, title in enumerate(header) if counter_named(title)]
    again = find_table(file, is_header) or table
    day_first = clock.date_order(cells[index] for _, cells in again.rows for index in times)
    try:
        zone = clock.column_zone(header[times[-1]], table.caption) if times else None
    except UnclearTime as doubt:
        raise file.refusal(str(doubt)) from None
    series: defaultdict[tuple[int, tuple[str, ...]], tuple[array[int], array[float]]]
    series = defaultdict(lambda: (array("q"), array("d")))
    for line, cells in table.checked_rows():
        if sum(map(bool, cells)) == 1:
            continue  # A footer.
        try:
            text = " ".join(cells[index] for index in times)
            time_us = clock.read(text, day_first, zone) if times else UNDATED
            for index in counters:
                times_us, values = series[
                    index, tuple(_WHOLE.sub(r"\1", cells[at]) for at in labels.values())
                ]
                values.append(read_count(cells[index], table.separator))
                times_us.append(time_us)
        except ValueError as refusal:
            raise file.refusal(str(refusal), line) from None
    if not series:
        raise file.refusal("has no row under its header")
    return [
        TimeSeries(
            {"__name__": header[index], **dict(zip(labels, own, strict=True))},
            *zip(*sorted(zip(*samples, strict=True), key=lambda each: each[0]), strict=True),
        )
        for (index, own), samples in series.items()
    ]
