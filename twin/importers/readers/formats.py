"""Tells each file's format from its content, and has it read."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import partial
from itertools import islice
from typing import NamedTuple

from twin.importers.evidence import BEFORE, NEVER, Evidence, FileStats
from twin.importers.readers import infinitehbd
from twin.importers.readers.logs.entries import (
    READ_CHARACTERS,
    LogEntries,
    LogEntry,
    is_journal,
    journal_entries,
    json_entries,
    layout_of,
    table_entries,
    text_entries,
)
from twin.importers.readers.logs.grammars import read_message
from twin.importers.readers.logs.stamps import StampReader
from twin.importers.readers.logs.syslog import SyslogReader, first_date, stamps_in
from twin.importers.readers.metrics import grafana, tables
from twin.importers.readers.metrics.prometheus import read_query_result
from twin.importers.readers.metrics.status import read_series
from twin.importers.readers.sheets import columns as sheet_columns
from twin.importers.readers.sheets import incidents
from twin.importers.readers.snapshots.tools import is_snapshot, read_snapshots
from twin.io.files import InputFile
from twin.io.tables import InputTable, find_columns, find_table, find_tables
from twin.io.times import TimeReader, moment

_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*[{\]])')
_PROMETHEUS = re.compile(r'"(metric|errorType)"\s*:|"resultType"\s*:\s*"(?!streams)')
_LOG_JSON = re.compile(
    r'(?i)(message|msg|line|log|raw|content|text|payload|stream)"\s*:|}\s*\n\s*{'
)
_TIMED = re.compile(r"[0-9]:[0-9]{2}:[0-9]|\[ *[0-9]+\.[0-9]{6}\]")
_LOOKED_AT = 500
"""This many rows or lines tell what a table is, and how a log writes its dates."""
_SHEET_TITLES = {
    "start": r"((actual|outage|impact) )?(start(ed)?|begin|began|opened|detected|from|down)( .*)?",
    **{name: sheet_columns.TITLES[name] for name in ("end", "ticket", "type", "state", "port")},
    "duration": (*sheet_columns.TITLES["duration"], r"(duration|length|down time|outage) .*"),
    "notes": sheet_columns.NOTES + "|impact",
}
_FAULT = re.compile(
    r"(?i)down|flap|reboot|reload|restart|crash|upgrade|black ?hol|drain|loss|lost|drop|slow|degrad"
    r"|fail|outage|offline|dead|crc|fcs|xid|\bcut\b|unplug"
)
_STATE = re.compile(r"(?i)(link[ _]?)?(up|down)")
_LOG_LINE = re.compile(
    r"%\w[\w-]*-\d-\w|\w\[\d+\]: |\bkernel: |^(<\d+>)?\w{3} +\d+ [\d:.]+ \S+ \S+:"
)


class _Log(NamedTuple):
    entries: LogEntries
    form: str

    def top(self) -> Iterator[LogEntry]:
        return islice(self.entries(), _LOOKED_AT)


def read_files(
    files: Sequence[InputFile],
    evidence: Evidence,
    clock: TimeReader,
    year: int | None,
    booted_us: int | None,
) -> list[FileStats]:
    """Reads all files into the evidence. Logs come last, since the others may lend a year."""
    snapshots = [file for file in files if not _JSON.match(file.head) and is_snapshot(file.head)]
    # A saved session may hold a log as well.
    others = [file for file in files if file not in snapshots or _has_log_lines(file)]
    found = {file: _read_unless_log(file, evidence, clock) for file in others}
    logs = {file: log for file, log in found.items() if isinstance(log, _Log)}
    tops = {file: list(log.top()) for file, log in logs.items()}
    stamps = StampReader(clock, year, _known_date(list(tops.values()), evidence))
    clockless, has_clock, boots = None, evidence.first_us != NEVER, 0
    for file, log in logs.items():
        added = (time for entry in tops[file] for time in entry.times)
        stamps.start_file(clock.date_order([*added, *(each[0] for each in stamps_in(tops[file]))]))
        reader = SyslogReader(file, evidence, stamps, booted_us)
        found[file] = reader.read(log.entries(), log.form)
        has_clock |= reader.has_stamps
        clockless = file if reader.uptime_hosts else clockless
        boots += len(reader.uptime_hosts)
    read = [stats for stats in found.values() if isinstance(stats, FileStats)]
    for file in snapshots:
        stamps.start_file(clock.date_order(file.head.splitlines()))
        read.append(read_snapshots(file, evidence, stamps))
    if clockless and booted_us is None:
        if has_clock:
            raise clockless.refusal("counts seconds since boot; say when that was with --booted")
        evidence.note("Times count from a boot, taken as 1970-01-01. Give its time with --booted.")
    elif booted_us is not None and not clockless:
        evidence.note("--booted had no effect: no line counts seconds since boot.")
    if boots > 1:
        evidence.note("All hosts are taken to have booted at once. `dmesg -T` gives clock times.")
    if year is not None and not stamps.lacked_year:
        evidence.note("--year had no effect: every time has a year of its own.")
    if stamps.banner_zone:
        evidence.note(
            f"A journal's times are in its banner's zone, {stamps.banner_zone}. Change that with "
            "--tz."
        )
    if stamps.guessed_year:
        evidence.note(
            f"The log has no year, so {stamps.guessed_year} is assumed. Change that with --year."
        )
    order = {file.path: index for index, file in enumerate(files)}
    return sorted(read, key=lambda stats: order[stats.path])


def _has_log_lines(file: InputFile) -> bool:
    lines = (line[:READ_CHARACTERS] for line in file.lines())
    return any(read_message(line) and _TIMED.search(line) for line in lines)


def _known_date(tops: list[list[LogEntry]], evidence: Evidence) -> datetime | None:
    times_us = (evidence.first_us, evidence.from_us, evidence.to_us)
    others = (moment(time_us) for time_us in times_us if time_us not in (BEFORE, NEVER))
    return next(filter(None, map(first_date, tops)), None) or next(others, None)


def _read_unless_log(file: InputFile, evidence: Evidence, clock: TimeReader) -> FileStats | _Log:
    stats = FileStats(file.path)
    if file.size_bytes < len(file.head) + 8 and not file.head.strip():
        stats.format = "empty"
        return stats
    if _JSON.match(file.head):
        if _is_log_in_json(file.head):
            return _Log(partial(json_entries, file), "log in JSON")
        if infinitehbd.is_trace(file.head):
            return infinitehbd.read_trace(file, evidence)
        answer = read_query_result(file)
        for warning in answer.warnings:
            evidence.note(f"{file.path}: Prometheus warned: {warning}")
        stats.format, stats.unit = "Prometheus JSON", "series"
        read_series(file, answer.series, evidence, stats)
        return stats
    if is_journal(file.head):
        return _Log(partial(journal_entries, file), "journal")
    if table := find_table(file, tables.is_header):
        stats.format, stats.unit = "table of counters", "series"
        read_series(file, tables.read_table(table, clock), evidence, stats)
        return stats
    candidates = partial(find_tables, file, sheet_columns.is_header)
    if sheets := {each.sheet for each in candidates() if _is_sheet(each)}:
        chosen = (each for each in candidates() if each.sheet in sheets)
        return incidents.SheetReader(file, chosen, clock, evidence).read()
    if log := _log_in_table(file):
        return log
    table = next(candidates(), None)
    if table and not {"value"} & set(map(str.lower, table.header)):
        line, cells = next(table.rows, (0, table.header))
        raise file.refusal(
            "is no log, and nothing shows that its rows are incidents, such as a column titled "
            f"start, end or duration, or a type of fault. The row is: {', '.join(cells)[:240]}",
            line,
        )
    if table := find_table(file, grafana.is_header):
        read_series(file, grafana.read_export(table, clock, stats), evidence, stats)
        return stats
    if file.is_workbook:
        raise file.refusal("has no sheet with log lines, or columns for the start and the device")
    return _Log(partial(text_entries, file), "syslog")


def _is_log_in_json(head: str) -> bool:
    if _PROMETHEUS.search(head) or '"fault_type"' in head:
        return False
    return bool(_LOG_JSON.search(head)) or any(map(_is_log_line, re.split(r'["\n]', head)))


def _is_sheet(table: InputTable) -> bool:
    """Whether it lists incidents. A time and a host prove nothing: every export has them."""
    rows = [cells for _, cells in islice(table.rows, _LOOKED_AT)]
    columns = find_columns(table.header, _SHEET_TITLES)
    filled = {name for name, index in columns.items() if any(row[index] for row in rows)}
    texts = layout_of(tuple(table.header)).texts
    if any(re.search("raw|original", table.header[index].lower()) for index in texts):
        return False
    if filled & {"end", "ticket"} or ("duration" in filled and ("start" in filled or not texts)):
        return True
    if 2 * sum(any(map(_is_log_line, row)) for row in rows) > len(rows):
        return False
    if texts and any(read_message(row[texts[0]]) for row in rows):
        return False
    if columns.keys() & {"start", "end", "duration"} and ("start" in columns or not texts):
        return True
    return any(
        _name_faults([row[columns[name]] for row in rows], "port" in filled, bool(texts))
        for name in filled & ({"type", "state", "notes"} if "port" in filled else {"type", "state"})
    )


def _name_faults(cells: list[str], has_ports: bool, has_messages: bool) -> bool:
    """Whether a column holds kinds of fault, or the states of the ports beside it."""
    if has_ports and 2 * sum(bool(_STATE.fullmatch(cell)) for cell in cells) > len(cells):
        return True
    if any(re.search(r"(?i)(\b|_)up\b", cell) or _is_log_line(cell) for cell in cells):
        return False
    faults = sum(len(cell.split()) < 8 and bool(_FAULT.search(cell)) for cell in cells)
    return 2 * faults > len(cells) if has_messages else faults > 0


def _is_log_line(cell: str) -> bool:
    return " " in cell and bool(
        _LOG_LINE.search(cell[:500]) or read_message(cell[:READ_CHARACTERS])
    )


def _is_log_header(cells: list[str]) -> bool:
    if sum(map(bool, cells)) < 2 or any(re.search(r"[0-9]:[0-9]|: |^[0-9.]+$", c) for c in cells):
        return False
    layout = layout_of(tuple(cells))
    return bool(layout.times or (layout.texts and layout.hosts) or "_raw" in cells)


def _log_in_table(file: InputFile) -> _Log | None:
    table = find_table(file, _is_log_header)
    if table is None:
        return None
    titled = layout_of(tuple(table.header)).texts
    rows = (cells[: len(table.header)] for _, cells in islice(table.rows, _LOOKED_AT))
    hits = Counter(n for row in rows for n, cell in enumerate(row) if _is_log_line(cell))
    column = None if not hits or hits.keys() & set(titled) else hits.most_common(1)[0][0]
    if column is None and not titled:
        return None
    return _Log(
        lambda: table_entries(find_table(file, _is_log_header) or table, column), "log in a table"
    )
