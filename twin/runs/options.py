"""How a run is hosted and where its output goes. None of this changes its results."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from twin.engine.layout import Layout
from twin.errors import OptionError
from twin.scenario.notation import Reading, size, time
from twin.telemetry.prometheus.server import Endpoint
from twin.units import SECOND

FOREVER_HOURS = 600
"""Nearly as long as simulated time can be."""
_PCAP_LIMIT, _DEFAULT_PCAP_LIMIT = size(10**4), "1GB"
_SLOWEST_PACE = 1e-9


@contextmanager
def blaming(flag: str) -> Iterator[None]:
    """Turns a ValueError into an OptionError that names the flag."""
    try:
        yield
    except ValueError as refusal:
        raise OptionError(f"{flag}: {refusal}") from None


def wall_seconds(flag: str, text: str) -> float:
    with blaming(flag):
        return int(time().read(text, Reading())) / SECOND


def ray_wait_s(text: str | None, ray_address: str | None) -> float | None:
    if text is None:
        return None
    if ray_address is None:
        raise OptionError("--ray-wait needs --ray: only a cluster can keep a run waiting")
    return wall_seconds("--ray-wait", text)


@dataclass(frozen=True)
class CaptureOptions:
    """The --pcap flags as the user wrote them. With no targets, nothing is captured."""

    targets: tuple[str, ...] = ()
    start: str | None = None
    stop: str | None = None
    limit: str | None = None

    def __post_init__(self) -> None:
        flags = {"--pcap-from": self.start, "--pcap-to": self.stop, "--pcap-limit": self.limit}
        for flag, value in flags.items():
            if value is not None and not self.targets:
                raise OptionError(f"{flag} needs --pcap TARGET, which says what links to capture")
        _ = self.limit_bytes  # Refuses a bad one now, before anything is written.

    @property
    def limit_bytes(self) -> int:
        limit = _DEFAULT_PCAP_LIMIT if self.limit is None else self.limit
        with blaming("--pcap-limit"):
            return int(_PCAP_LIMIT.read(limit, None))


@dataclass(frozen=True)
class Options:
    out: Path | None = None
    overwrite: bool = False
    layout: Layout = field(default_factory=Layout)
    metrics: Endpoint | None = None
    capture: CaptureOptions = field(default_factory=CaptureOptions)
    pace: float | None = None
    """Simulated seconds per second on the clock, at most."""
    forever: bool = False
    """The run is meant to be ended by a signal, however long its scenario says that it is."""
    checkpoint_every_s: float | None = None
    takes_faults: bool = False
    """Whether to listen for `twin inject`."""

    def __post_init__(self) -> None:
        """Refuse any option that another would leave without effect."""
        layout = self.layout
        counts = {
            "--nic-actors": layout.nic_actors,
            "--switch-actors": layout.switch_actors,
            "--mixed-actors": layout.mixed_actors,
        }
        given = {flag: count for flag, count in counts.items() if count is not None}
        for flag, count in given.items():
            if count < 1:
                raise OptionError(f"{flag} must be at least 1, not {count}")
        if "--mixed-actors" in given and len(given) > 1:
            raise OptionError(
                f"--mixed-actors cannot go with {next(iter(given))}: "
                "a mixed actor hosts both NICs and switches"
            )
        if layout.local and layout.ray_address is not None:
            raise OptionError("--local cannot go with --ray: it runs in this process, without Ray")
        if layout.ray_address == "":
            raise OptionError("--ray needs the address of a Ray cluster, such as 127.0.0.1:6379")
        if self.pace is not None and not _SLOWEST_PACE <= self.pace < math.inf:
            raise OptionError(
                f"--pace must be at least {_SLOWEST_PACE:g}, and finite, not {self.pace:g}: "
                "it is simulated seconds per second on the clock, such as 0.001"
            )
        if self.overwrite and self.out is None:
            raise OptionError("--overwrite needs --out: without it, every run gets a new folder")
