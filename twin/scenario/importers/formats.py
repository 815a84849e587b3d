"""Tells each file's format from its content, and has it read."""

import re
from collections.abc import Sequence
from datetime import datetime

from twin.scenario.importers import grafana, incidents, infinitehbd
from twin.scenario.importers.evidence import BEFORE, NEVER, Evidence, Tally
from twin.scenario.importers.files import InputFile
from twin.scenario.importers.prometheus import read_answer
from twin.scenario.importers.stamps import STAMP, Stamps
from twin.scenario.importers.status import read_states
from twin.scenario.importers.syslog import SyslogReader, first_date
from twin.scenario.importers.tables import find_table
from twin.scenario.importers.times import Clock, moment

_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*[{\]])')
_FORMATS = (
    "syslog, Prometheus JSON, a Grafana CSV export, an incident sheet with columns for the start "
    "and the device, or the InfiniteHBD trace"
)


def read_files(
    files: Sequence[InputFile],
    evidence: Evidence,
    clock: Clock,
    year: int | None,
    booted_us: int | None,
) -> list[Tally]:
    """Logs come last, so that the other files can lend them a year."""
    tallies = {file: _read_unless_log(file, evidence, clock) for file in files}
    logs = [file for file, tally in tallies.items() if tally is None]
    stamps = Stamps(clock, year, _known_date(logs, evidence))
    clockless, has_clock = None, evidence.first_us != NEVER
    for file in logs:
        heads = (STAMP.search(line[:200]) for line in file.head.split("\n"))
        stamps.day_first = clock.date_order(stamp[0] for stamp in heads if stamp)
        reader = SyslogReader(file, evidence, stamps, booted_us)
        tallies[file] = reader.read()
        if not reader.has_stamps and not reader.has_uptimes:
            raise file.refusal(f"has no line with a time, and is none of {_FORMATS}")
        has_clock |= reader.has_stamps
        clockless = file if reader.has_uptimes else clockless
    if clockless and booted_us is None:
        if has_clock:
            raise clockless.refusal("counts seconds since boot; say when that was with --booted")
        evidence.note("Times count from a boot, taken as 1970-01-01. Give its time with --booted.")
    elif booted_us is not None and not clockless:
        evidence.note("--booted had no effect: no line counts seconds since boot.")
    if year is not None and not stamps.lacked_year:
        evidence.note("--year had no effect: every time has a year of its own.")
    if stamps.guessed_year:
        evidence.note(
            f"The log has no year, so {stamps.guessed_year} is assumed. Change that with --year."
        )
    return [tally for tally in tallies.values() if tally]


def _known_date(logs: list[InputFile], evidence: Evidence) -> datetime | None:
    times_us = (evidence.first_us, evidence.from_us, evidence.to_us)
    others = (moment(time_us) for time_us in times_us if time_us not in (BEFORE, NEVER))
    return next(filter(None, map(first_date, logs)), None) or next(others, None)


def _read_unless_log(file: InputFile, evidence: Evidence, clock: Clock) -> Tally | None:
    tally = Tally(file.path)
    if file.size_bytes < len(file.head) + 8 and not file.head.strip():
        tally.format = "empty"
        return tally
    if _JSON.match(file.head):
        if infinitehbd.is_trace(file.head):
            return infinitehbd.read_trace(file, evidence)
        answer = read_answer(file)
        for warning in answer.warnings:
            evidence.note(f"{file.path}: Prometheus warned: {warning}")
        tally.format, tally.unit = "Prometheus JSON", "series"
        read_states(file, answer.series, evidence, tally)
        return tally
    if table := find_table(file, incidents.is_header):
        return incidents.SheetReader(file, table, clock, evidence).read()
    if table := find_table(file, grafana.is_header):
        read_states(file, grafana.read_export(file, table, clock, tally), evidence, tally)
        return tally
    if file.is_workbook:
        raise file.refusal("has no sheet with columns for the start and the device")
    return None
