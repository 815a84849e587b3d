"""What the readers find, in the user's own names and before anything is placed on the fabric."""

import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from twin.errors import ScenarioError
from twin.importers import counters
from twin.io import limits
from twin.io.device_names import PortId
from twin.scenario.fault_kinds import Direction, FaultKind

BEFORE = -(2**62)
"""The start of what was already so when the log began."""
NEVER = 2**62
UNDATED = BEFORE
"""The time of a snapshot that has none."""
ECHO_US = 2 * 10**6
"""Lines that say the same of a port within this time tell of one change."""
UNWORDED = 0
"""The `wording` of a table's row. A change's wording is otherwise the number of its grammar."""
RESTATED = 1
"""The wording of lines that give a further reason for a state, and so prove no change."""
WORDINGS, _STATES = 128, 8


class PortState(IntEnum):
    UP = 0
    DOWN = 1
    SHUT = 2
    """Down because an operator said so."""
    TOLD_TO_SHUT = 3
    """Set down by configuration, which SONiC also logs for its unused ports each time it starts."""
    BOUNCED = 4
    """Went down, and is known to have come back at a time that is not."""


class Change(NamedTuple):
    time_us: int
    state: int
    wording: int


class Sign(Enum):
    """What a line tells of a whole device."""

    GOING = auto()
    SHUTDOWN = auto()
    """Any Linux machine logs a shutdown, so it counts only as the start of a boot that follows."""
    KERNEL = auto()
    """Its kernel has started, which is well before its ports do."""
    BOOTED = auto()
    CHIP_RESET = auto()
    WILL_BE_WARM = auto()
    WILL_BE_FAST = auto()
    WAS_WARM = auto()
    WAS_FAST = auto()
    """It kept forwarding until its chip was reset."""
    WAS_COLD = auto()
    WARM = auto()
    """The nearest reboot, before or after, is a warm one."""
    COLD = auto()
    LINES_LOST = auto()

    @property
    def is_edge(self) -> bool:
        return self in (Sign.GOING, Sign.KERNEL, Sign.BOOTED)


class Outage(NamedTuple):
    port: PortId
    start_us: int
    end_us: int
    kind: FaultKind = "down"
    amount: float | None = None
    """The rate of a loss, or the factor of a slow."""
    margin_us: int = 0
    """How far off its times may be: a scrape interval, or the minute of a sheet."""
    remark: str = ""
    network: bool = True
    is_assumed: bool = False
    """Whether its length is assumed, because the line for one of its edges is missing."""
    side: counters.Side | None = None
    """Set if only the packets are lost that the port receives, or that it sends."""
    direction: Direction = "both"
    """The same for the link that the port is placed on, as a fault gives it."""


class DeviceEvent(NamedTuple):
    device: str
    time_us: int
    sign: Sign


class GpuChange(Enum):
    FAILED = auto()
    INTERRUPTED = auto()
    """It ended what ran on it, and can be used again."""
    RECOVERED = auto()
    UNCLEAR = auto()


class GpuEvent(NamedTuple):
    port: PortId
    """A GPU, or its whole host."""
    time_us: int
    change: GpuChange
    text: str


def gpu_port(host: str, index_or_address: str) -> PortId:
    """A GPU is named as a port of its host is: gpu3, or gpu@0000:1b:00."""
    return PortId(host, f"gpu{'@' * (':' in index_or_address)}{index_or_address}")


def nic_port(host: str, address: str) -> PortId:
    return PortId(host, f"nic@{address.partition('.')[0]}")


def is_in_host(port: PortId) -> bool:
    """Whether it is a GPU or a whole NIC, and so no end of a cable."""
    return re.match("gpu[0-9]{1,3}$|(gpu|nic)@", port.name) is not None


@dataclass(slots=True)
class Readings:
    """The values of one of a port's counters, in the order in which they were read."""

    port: PortId
    name: str
    counter: counters.Counter
    series: str
    """What tells it from others of that name, such as those of each queue."""
    times_us: "array[int]" = field(default_factory=lambda: array("q"))
    values: "array[float]" = field(default_factory=lambda: array("d"))
    are_changes: bool = False
    """Whether each value was logged as it began to hold."""

    def add(self, time_us: int, value: float) -> None:
        self.times_us.append(time_us)
        self.values.append(value)


@dataclass
class FileStats:
    """What became of one file's lines."""

    path: Path
    format: str = ""
    unit: str = "line"
    used: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    first_skipped: dict[str, int] = field(default_factory=dict)
    """The first line for each reason."""

    def skip(self, reason: str, line: int = 0) -> None:
        self.skipped[reason] += 1
        self.first_skipped.setdefault(reason, line)


class Samples(NamedTuple):
    """A port's states in one file, oldest first."""

    port: PortId
    times_us: NDArray[np.int64]
    is_up: NDArray[np.bool_]
    stats: FileStats
    is_guess: bool
    """Whether 0 was taken for down in a series that names no metric."""


@dataclass
class Evidence:
    from_us: int = BEFORE
    to_us: int = NEVER
    first_us: int = NEVER
    last_us: int = BEFORE
    outages: list[Outage] = field(default_factory=list)
    events: list[DeviceEvent] = field(default_factory=list)
    gaps: list[Outage] = field(default_factory=list)
    """Times at which a device gave no samples, while others did."""
    samples: list[Samples] = field(default_factory=list)
    always_down: set[PortId] = field(default_factory=set)
    sampled: set[PortId] = field(default_factory=set)
    seen_up_us: dict[PortId, int] = field(default_factory=dict)
    """When a port last did what only one that is up can, such as finding a neighbour."""
    last_heard_us: dict[str, int] = field(default_factory=dict)
    hosts: set[str] = field(default_factory=set)
    """Devices that report as servers do."""
    counts_lanes: dict[str, bool] = field(default_factory=dict)
    """Whether a switch numbers its ports by their first lanes, where its system tells."""
    rdma_ports: set[PortId] = field(default_factory=set)
    module_ports: set[PortId] = field(default_factory=set)
    """The ports that are known only by their cable's being pulled or plugged."""
    pci_addresses: dict[PortId, str] = field(default_factory=dict)
    readings: dict[tuple[PortId, str, counters.Counter, str], Readings] = field(
        default_factory=dict
    )
    interval_us: int | None = None
    """The time that counters without a time of their own cover."""
    has_snapshots: bool = False
    link_states: list[tuple[PortId, int, bool]] = field(default_factory=list)
    """Whether a port had a link in a snapshot of that time. One that shows a speed had."""
    live_ports: list[tuple[str, int, set[str]]] = field(default_factory=list)
    """A switch, the time of a discovery, and all the ports at which that found a link."""
    sweeps_us: set[int] = field(default_factory=set)
    """When a tool went over the whole fabric, and listed only the ports with errors."""
    swept: set[PortId] = field(default_factory=set)
    nodes: dict[str, PortId] = field(default_factory=dict)
    """The switch or the adapter behind each LID and GUID."""
    far_ends: dict[PortId, PortId] = field(default_factory=dict)
    gpu_events: list[GpuEvent] = field(default_factory=list)
    gpus: set[PortId] = field(default_factory=set)
    """The GPUs that logs name by their addresses."""
    gpu_indices: dict[PortId, int] = field(default_factory=dict)
    harmless_xids: set[int] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)
    tracks: list[tuple[PortId, "array[int]"]] = field(default_factory=list)
    """A port's changes in one file, oldest first, each packed into one number."""
    _changes: int = 0

    def covers(self, first_us: int, last_us: int) -> None:
        self.first_us, self.last_us = min(self.first_us, first_us), max(self.last_us, last_us)

    def covers_samples(self, times_us: Iterable[int]) -> None:
        """Samples at one moment, or at none, cover no time."""
        dated_us = np.fromiter(times_us, np.int64)
        dated_us = dated_us[dated_us != UNDATED]
        if len(dated_us) and dated_us.min() < dated_us.max():
            self.covers(int(dated_us.min()), int(dated_us.max()))
        else:
            self.has_snapshots = True

    def readings_of(
        self, port: PortId, name: str, counter: counters.Counter, series: str = ""
    ) -> Readings:
        if (key := (port, name, counter, series)) not in self.readings:
            if len(self.readings) == limits.COUNTERS:
                raise ScenarioError(
                    f"there are more than {limits.COUNTERS:,} counters, which is the limit; leave "
                    "out the ports that have no errors"
                )
            self.readings[key] = Readings(*key)
        return self.readings[key]

    def count_change(self, time_us: int) -> None:
        self._changes += self.from_us <= time_us <= self.to_us
        if self._changes > limits.CHANGES:
            raise limits.too_many("changes of ports", limits.CHANGES)

    def add(self, outage: Outage) -> None:
        self.count_change(outage.start_us)
        self.count_change(outage.end_us)
        self.outages.append(outage)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)


class ChangeRecorder:
    """Records the ups and downs in one file. Their order is settled at its end."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._tracks: defaultdict[PortId, array[int]] = defaultdict(lambda: array("q"))
        self._last_down: dict[str, PortId] = {}
        self._forwards = 0

    def record(self, port: PortId, time_us: int, state: PortState, wording: int = UNWORDED) -> None:
        track = self._tracks[port]
        last = unpacked(track[-1]) if track else None
        if last is None or (last.state == PortState.UP) != (state == PortState.UP):
            self._evidence.count_change(time_us)
        elif wording > UNWORDED and abs(time_us - last.time_us) > ECHO_US:
            self._evidence.count_change(time_us)  # It may be an outage of its own.
        if last:
            self._forwards += (time_us > last.time_us) - (time_us < last.time_us)
        if state != PortState.UP:
            self._last_down[port.name] = port
        track.append((time_us * WORDINGS + wording) * _STATES + state)

    def lose_up(self, device: str | None, name: str) -> None:
        """Notes a line that tells of a port's return, but not when."""
        port = PortId(device, name) if device else self._last_down.get(name)
        if port and (track := self._tracks.get(port)):
            last = unpacked(track[-1])
            if last.state != PortState.UP:
                self.record(port, last.time_us, PortState.BOUNCED, RESTATED)

    def finish(self) -> None:
        for port, track in self._tracks.items():
            if self._forwards < 0:  # Newest first, also within one second.
                track.reverse()
            self._evidence.tracks.append((port, track))


def unpacked(change: int) -> Change:
    rest, state = divmod(change, _STATES)
    time_us, wording = divmod(rest, WORDINGS)
    return Change(time_us, state, wording)
