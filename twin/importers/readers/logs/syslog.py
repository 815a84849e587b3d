"""Reads a log: gives each line its time and its host, and records what it tells."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime

from twin.errors import ScenarioError
from twin.importers.evidence import (
    BEFORE,
    NEVER,
    ChangeRecorder,
    DeviceEvent,
    Evidence,
    FileStats,
    PortState,
    Sign,
)
from twin.importers.readers.logs.entries import READ_CHARACTERS, LogEntry
from twin.importers.readers.logs.grammars import (
    EOS,
    HOST_SYSTEMS,
    MODULE,
    SONIC,
    LogMessage,
    read_message,
)
from twin.importers.readers.logs.hardware import record_hardware, record_speed
from twin.importers.readers.logs.headers import LineHeader, plain_header, read_header
from twin.importers.readers.logs.hosts import heading_hosts, host_in_path
from twin.importers.readers.logs.skipped import (
    BANNER,
    BLANK,
    IMPOSSIBLE,
    MOST_DEVICES,
    TIMELESS,
    UNKNOWN,
    SkippedLines,
    resembles_a_change,
)
from twin.importers.readers.logs.stamps import STAMP, StampReader, day_of
from twin.io.device_names import PortId, device_name, outside_fabric, port_name
from twin.io.files import InputFile
from twin.io.times import MINUTE_US, SECOND_US, UnclearTime

_BETWEEN_US = MINUTE_US
_MOST_WAITING = 100_000
_WAITING = "waiting for the next stamp"
_JOURNAL_BANNER = re.compile(r"-- (?:Logs begin|Journal begins) at ")
_NO_LINES = ("-- No entries --", "Common labels:", "Line limit:", "Total bytes processed:")
_REPEATS = re.compile(r"last message repeated \d+ time")


def stamps_in(entries: Iterable[LogEntry]) -> Iterator[re.Match[str]]:
    for entry in entries:
        yield from filter(None, map(STAMP.search, entry.times))
        line = entry.text[:READ_CHARACTERS]
        message = read_message(line)
        yield from read_header(line, message.position if message else None).stamps


def first_date(entries: Iterable[LogEntry]) -> datetime | None:
    """A date with its year, for the stamps that have none."""
    for stamp in stamps_in(entries):
        with suppress(ValueError):
            if (day := day_of(stamp)) and day.year > 2000:
                return day
    return None


class SyslogReader:
    def __init__(
        self, file: InputFile, evidence: Evidence, stamps: StampReader, booted_us: int | None
    ) -> None:
        self._file, self._evidence, self._stamps = file, evidence, stamps
        self._booted_us = booted_us
        self._recorder = ChangeRecorder(evidence)
        self._systems: set[str] = set()
        self._heading: list[str] = []
        self._previous_line = ""
        self._previous_change: tuple[list[str], LogMessage] | None = None
        self._skipped = SkippedLines(file)
        self._last_us = BEFORE
        self._waiting: list[tuple[LogEntry, str, LogMessage]] = []
        """NCCL's lines without a stamp, since the last line with one."""
        self.has_stamps = False
        self.uptime_hosts: set[str | None] = set()

    def read(self, entries: Iterable[LogEntry], form: str) -> FileStats:
        for entry in entries:
            try:
                reason = self._read_entry(entry)
            except UnclearTime as doubt:
                raise self._file.refusal(str(doubt), entry.number) from None
            except ScenarioError:
                raise
            except ValueError:
                reason = IMPOSSIBLE
            if reason is not _WAITING:
                self._skipped.count(entry, reason)
        self._settle_waiting(NEVER)
        self._recorder.finish()
        self._skipped.check(self._evidence)
        stats, systems = self._skipped.stats, ", ".join(sorted(filter(None, self._systems)))
        stats.format = f"{form} ({systems})" if systems else form
        return stats

    def _read_entry(self, entry: LogEntry) -> str | None:
        """Gives the reason, if it skips the line."""
        line = entry.text[:READ_CHARACTERS]
        message = read_message(line)
        if not (message or entry.times or self._previous_change) and (plain := plain_header(line)):
            self._note_time(plain[1], self._stamps.read(plain[0]))
            self.has_stamps = True
            return self._skipped.judge(entry, line, plain[1])
        header = read_header(line, message.position if message else None)
        host = (message and message.device) or header.best_host(entry.host)
        try:
            time_us = self._time(entry, header, host, message)
        except ValueError:
            self._note_untimed_change(host, message)
            raise
        previous, self._previous_line = self._previous_line, line
        change, self._previous_change = self._previous_change, None
        if time_us is None:
            if message is None or (message.state is None and not message.hardware):
                return self._read_untimed(line, previous)
            if message.system == "NCCL" and host and len(self._waiting) < _MOST_WAITING:
                self._waiting.append((entry, host, message))
                return _WAITING
            self._note_untimed_change(host, message)
            return TIMELESS
        source = host or next(iter(self._heading), None)
        self._note_time(source, time_us)
        if message is not None:
            hosts = [host] if host else self._heading or [self._unnamed_host()]
            self._previous_change = hosts, message
        elif change and _REPEATS.search(line) and host in (None, "last", *change[0]):
            hosts, message = change
        else:
            return self._skipped.judge(entry, line, source)
        return [self._record(device_name(each), time_us, message) for each in hosts][-1]

    def _settle_waiting(self, next_us: int) -> None:
        """Gives the lines that lack a stamp the time of the one before, if the next is close."""
        is_close = 0 <= next_us - self._last_us <= _BETWEEN_US
        for entry, host, message in self._waiting:
            if is_close:
                self._evidence.note(
                    f"{self._file.path} has lines of NCCL with no time. Each gets that of the "
                    "line before it, which may be up to a minute early."
                )
                self._skipped.count(entry, self._record(device_name(host), self._last_us, message))
            else:
                self._note_untimed_change(host, message)
                self._skipped.count(entry, TIMELESS)
        self._waiting.clear()

    def _time(
        self, entry: LogEntry, header: LineHeader, host: str | None, message: LogMessage | None
    ) -> int | None:
        added = [*entry.times, header.unix_time] if header.unix_time else entry.times
        time_us = self._stamps.best(added, header.stamps)
        if time_us is not None:
            self.has_stamps = True
            if message and host and header.stamps:
                self._stamps.check_zone(device_name(host), header.stamps[-1], time_us)
        elif header.uptime and (message or not self.has_stamps):
            self.uptime_hosts.update([host] if host else self._heading)
            self.uptime_hosts = self.uptime_hosts or {None}
            return (self._booted_us or 0) + round(float(header.uptime) * SECOND_US)
        return time_us

    def _read_untimed(self, line: str, previous: str) -> str:
        """Takes what a line without a time says of those below it."""
        if hosts := heading_hosts(line, previous):
            self._heading = hosts
        elif _JOURNAL_BANNER.search(line):
            self._stamps.bound(STAMP.finditer(line))
        elif not line.startswith(_NO_LINES):
            if not line.strip():
                return BLANK
            may_matter = not self.has_stamps and not line.startswith("#") and STAMP.search(line)
            return UNKNOWN if may_matter and resembles_a_change(line) else "no time stamp"
        return BANNER

    def _note_untimed_change(self, host: str | None, message: LogMessage | None) -> None:
        if message and message.state == PortState.UP:
            self._recorder.lose_up(device_name(host) if host else None, port_name(message.port))

    def _note_time(self, host: str | None, time_us: int) -> None:
        if self._waiting:
            self._settle_waiting(time_us)
        evidence, self._last_us = self._evidence, time_us
        if time_us > evidence.last_us:
            evidence.last_us = time_us
        if time_us < evidence.first_us:
            evidence.first_us = time_us
        if host and len(heard := evidence.last_heard_us) < MOST_DEVICES:
            device = device_name(host)
            if heard.get(device, -1) < time_us:
                heard[device] = time_us

    def _unnamed_host(self) -> str:
        name = host_in_path(self._file.path.as_posix()) or self._file.path.stem or "host"
        self._evidence.note(f"{self._file.path} has lines with no host, which is taken as {name}.")
        return name

    def _record(self, device: str, time_us: int, message: LogMessage) -> str | None:
        evidence = self._evidence
        self._systems.add(message.system)
        if is_host := message.system in HOST_SYSTEMS:
            evidence.hosts.add(device)
        if message.sign:
            if message.sign.is_edge or message.sign == Sign.WAS_WARM:
                self._skipped.has_events = True
            evidence.count_change(time_us)
            evidence.events.append(DeviceEvent(device, time_us, message.sign))
            return None
        if message.hardware:
            self._skipped.has_events = True
            return record_hardware(evidence, device, time_us, message.hardware)
        port = PortId(device, port_name(message.port))
        if message.proves_up:
            evidence.seen_up_us[port] = max(time_us, evidence.seen_up_us.get(port, BEFORE))
            return None
        if message.system != MODULE:  # Those lines also come at each boot.
            self._skipped.understood.add(device)
        if message.system in (SONIC, EOS):
            evidence.counts_lanes[device] = message.system == SONIC
        if kind := outside_fabric(*port, is_host):
            return kind
        if message.system in ("RDMA", "NCCL"):
            evidence.rdma_ports.add(port)
        if message.system == MODULE:
            evidence.module_ports.add(port)
        elif message.pci:
            evidence.pci_addresses[port] = message.pci
        if message.speed_bps:
            record_speed(evidence, port, time_us, message.speed_bps)
        if message.state is not None:
            self._recorder.record(port, time_us, message.state, message.wording)
        return None
