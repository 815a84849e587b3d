"""Syslog and dmesg: finds the time and the host of each line, whatever its framing."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

from twin.scenario.importers.evidence import Evidence, Mark, Recorder, State, Tally
from twin.scenario.importers.files import InputFile
from twin.scenario.importers.grammars import MLX5, Message, read_message
from twin.scenario.importers.naming import Port, device_name, outside_fabric, port_name
from twin.scenario.importers.stamps import STAMP, Stamps, day_of
from twin.scenario.importers.times import SECOND_US, UnclearTime
from twin.scenario.problems import ScenarioError

_READ_CHARACTERS = 2000
_STAMP_WITHIN = 160
_NAME = r"(?!(?:NOTICE|INFO|WARNING|ERR|DEBUG|mlx5_core) )([A-Za-z0-9][\w.-]{0,252})"
_HOST_AFTER = re.compile(rf"[\"',;]*[ \t,;]+\"?{_NAME}[\"\s,;]")
_HOST_BEFORE = re.compile(rf"[0-9]: +(?![0-9]+:){_NAME}:? +(?:[A-Z]+/[\w/]+:)?[*.]?$")
_UPTIME = re.compile(r"(?:<[0-9]+>)?\s*\[\s*([0-9]{1,9}\.[0-9]+)\]")
_FRAME = re.compile(rb"([0-9]{1,5}) (?=<[0-9]+>)")
_MOST_DEVICES = 500_000


def first_date(file: InputFile) -> datetime | None:
    """A date with its year from near the top, for the stamps that have none."""
    for line in file.head.split("\n"):
        for stamp in STAMP.finditer(line, 0, _STAMP_WITHIN):
            with suppress(ValueError):
                if (day := day_of(stamp)) and day.year > 2000:
                    return day
    return None


class SyslogReader:
    def __init__(
        self, file: InputFile, evidence: Evidence, stamps: Stamps, booted_us: int | None
    ) -> None:
        self._file, self._evidence, self._stamps = file, evidence, stamps
        self._booted_us = booted_us
        self._recorder = Recorder(evidence)
        self._systems: set[str] = set()
        self._tally = Tally(file.path)
        self.has_stamps = self.has_uptimes = False

    def read(self) -> Tally:
        for number, line in self._lines():
            try:
                if reason := self._read_line(line[:_READ_CHARACTERS]):
                    self._tally.skip(reason, number)
                else:
                    self._tally.used += 1
            except UnclearTime as doubt:
                raise self._file.refusal(str(doubt), number) from None
            except ScenarioError:
                raise
            except ValueError:
                self._tally.skip("impossible date", number)
        self._recorder.finish()
        systems = f" ({', '.join(sorted(self._systems))})" if self._systems else ""
        self._tally.format = "syslog" + systems
        return self._tally

    def _lines(self) -> Iterator[tuple[int, str]]:
        for number, line in enumerate(self._file.lines(), 1):
            if " <" in line[:7]:
                yield from ((number, each) for each in _unframed(line))
            else:
                yield number, line

    def _read_line(self, line: str) -> str | None:
        """Gives the reason, if it skips the line."""
        message = read_message(line)
        if stamp := STAMP.search(line, 0, _STAMP_WITHIN):
            host = _host(line, stamp)
            # A relay puts its own time and the sender's address before the device's.
            while message and (inner := STAMP.search(line, stamp.end(), message.position)):
                host, stamp = _host(line, inner, stamp.end()) or host, inner
            time_us = self._stamps.read(stamp)
            self.has_stamps = True
        elif not self.has_stamps and (uptime := _UPTIME.match(line)):
            host, time_us = None, (self._booted_us or 0) + round(float(uptime[1]) * SECOND_US)
            self.has_uptimes = True
        elif message:
            return "a change with no time"
        else:
            return "no time stamp" if line.strip() else "blank"
        self._hear(host, time_us)
        if message is None:
            return "no change of a link, and no reboot"
        return self._record(device_name(host or self._unnamed_host()), time_us, message)

    def _hear(self, host: str | None, time_us: int) -> None:
        evidence = self._evidence
        if not evidence.first_us <= time_us <= evidence.last_us:
            evidence.covers(time_us, time_us)
        if host and len(heard := evidence.last_heard_us) < _MOST_DEVICES:
            device = device_name(host)
            if heard.get(device, -1) < time_us:
                heard[device] = time_us

    def _unnamed_host(self) -> str:
        name = re.sub(r"(\.(log|txt|gz|dmesg|[0-9]))+$", "", self._file.path.name) or "host"
        self._evidence.note(f"{self._file.path} has lines with no host, which is taken as {name}.")
        return name

    def _record(self, device: str, time_us: int, message: Message) -> str | None:
        self._systems.add(message.system)
        if message.system == MLX5:
            self._evidence.hosts.add(device)
        if not message.port:
            self._evidence.count_change(time_us)
            self._evidence.marks.append(Mark(device, time_us, message.state == State.UP))
            return None
        port = port_name(message.port)
        if kind := outside_fabric(device, port, message.system == MLX5):
            return kind
        self._recorder.record(Port(device, port), time_us, message.state)
        return None


def _host(line: str, stamp: re.Match[str], header_start: int = 0) -> str | None:
    """Cisco puts it between a sequence number and the time, and the others after."""
    if before := _HOST_BEFORE.search(line, header_start, stamp.start()):
        return before[1]
    after = _HOST_AFTER.match(line, stamp.end())
    return after[1] if after else None


def _unframed(line: str) -> Iterator[str]:
    """Over TCP, each message may follow its length in bytes, with no line end."""
    content, position = line.encode(), 0
    while frame := _FRAME.match(content, position):
        position = frame.end() + int(frame[1])
        if not _FRAME.match(content, position):
            position = frame.end()
            break
        yield content[frame.end() : position].decode(errors="replace")
    yield content[position:].decode(errors="replace")
