"""Takes the values that a tool printed into the evidence, and counts the ports."""

import re

from twin.importers.counters import Counter, Quantity, counter_named
from twin.importers.evidence import Evidence, FileStats
from twin.importers.readers.logs.hosts import host_in_path
from twin.importers.readers.snapshots.blocks import Block
from twin.io.device_names import (
    PORT_NAME,
    PortId,
    device_name,
    is_host_port,
    outside_fabric,
    port_name,
)
from twin.io.files import InputFile
from twin.io.numbers import COUNTS

_PORT = re.compile(
    rf"(?i)(?<![a-z0-9])({PORT_NAME}|(?:rdma|roce[ps]?|bnxt_re)[0-9]\w*)(?![a-z0-9])"
)
_NOT_A_HOST = re.compile(
    r"(?i)(?<![a-z0-9])(?:ethtool(?:[-_]s)?|m(?:lx|st)link|perfquery|ibstat|portstat|nvlink|show"
    r"|interfaces?|counters?|errors|stats|status|fec|snapshot|before|after|t[01](?=[._-]*$)"
    r"|20[0-9]{2}-?[0-9]{2}-?[0-9]{2}(?:[T_-]?[0-9:-]{4,8}Z?)?)(?![a-z0-9])"
)
_NO_VALUE = re.compile(r"(?i)-*|n/?a|nan|0xf{16}")


class Recorder:
    def __init__(self, file: InputFile, evidence: Evidence) -> None:
        self.file, self.evidence = file, evidence
        self.block = Block([], 0, "", 0)
        self._stats = FileStats(file.path, unit="port")
        self._reasons: dict[PortId, str | None] = {}

    def hosts(self) -> list[str]:
        """The devices that gave the block's output."""
        if self.block.hosts:
            return self.block.hosts
        host = self.host_in_path() or self.file.path.stem.lower()
        self.evidence.note(f"{self.file.path} names no device, which is taken as {host}.")
        return [host]

    def host_in_path(self) -> str | None:
        parts = (_NOT_A_HOST.sub("", _PORT.sub("", each)) for each in self.file.path.parts[-2:])
        cleaned = (re.sub(r"[._-]+(?=\.|$)|^[._-]+|(?<=_)_+", "", each) for each in parts)
        host = host_in_path("/".join(cleaned))
        return device_name(host) if host else None

    def named_port(self) -> str | None:
        """The port that the block's command names, or else the file's name."""
        found = _PORT.findall(self.block.command) or _PORT.findall(self.file.path.name)
        return port_name(found[-1]) if found else None

    def own_ports(self, name: str) -> list[PortId]:
        return [PortId(host, port_name(name)) for host in self.hosts()]

    def count(self, port: PortId, name: str, text: str, counter: Counter | None = None) -> None:
        """Records a value by its counter's name, unless that or the value is unknown."""
        counter = counter or counter_named(name)
        if counter is None or _NO_VALUE.fullmatch(text):
            return
        try:
            value = int(text, 16) if text.startswith("0x") else COUNTS.read(text)
        except ValueError as refusal:
            raise self.file.refusal(f"{name} of {port}: {refusal}") from None
        self.record(port, name, counter, float(value))

    def speed(self, port: PortId, name: str, bps: float, best_bps: float = 0) -> None:
        self.record(port, name, Counter(Quantity.SPEED), bps)
        if best_bps:
            self.record(port, name, Counter(Quantity.BEST_SPEED), best_bps)

    def record(self, port: PortId, name: str, counter: Counter, value: float) -> None:
        if port not in self._reasons:
            is_host = is_host_port(port.name) and port.name != "eth0"
            self._reasons[port] = outside_fabric(*port, is_host)
        if self._reasons[port] is None:
            self.evidence.readings_of(port, name, counter).add(self.block.time_us, value)

    def up(self, port: PortId) -> None:
        self.evidence.link_states.append((port, self.block.time_us, True))

    def down(self, port: PortId) -> None:
        self.evidence.link_states.append((port, self.block.time_us, False))
        self.skip(port, "down, so unused unless a map or the wiring has it")

    def skip(self, port: PortId, reason: str) -> None:
        self._reasons.setdefault(port, reason)

    def count_series(self, used: int, given: int) -> None:
        self._stats.unit = "series"
        self._stats.used += used
        for _ in range(given - used):
            self._stats.skip("no counter or speed of a port or a GPU")

    def stats(self, tools: list[str]) -> FileStats:
        self._stats.format = f"snapshot ({', '.join(tools)})"
        for reason in self._reasons.values():
            if reason:
                self._stats.skip(reason)
            else:
                self._stats.used += 1
        return self._stats
