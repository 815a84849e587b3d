"""What every reader of cables gives, and the rules that hold for all of them."""

import re
from dataclasses import dataclass, field
from functools import cache
from typing import Literal

from twin.io.cabling import MOST_CABLES
from twin.io.device_names import outside_fabric, port_name, role_by_name, short_names
from twin.io.files import Source
from twin.scenario.wiring.notes import Notes
from twin.topology.cabled import Cable, End

DeviceRole = Literal["switch", "end", "nameless"]
"""An `end` forwards nothing. A `nameless` one is an adapter whose host the file does not give."""
Row = tuple[int, str, str, str, str, int]
"""A line or 0, a device and its port, the peer and its port, and the rate or 0."""

MANAGEMENT = "management, power or console cable|cables"
_NO_DATA = re.compile(r"(?i)(console|con|serial|psu?|power|outlet|ilo)[ _/-]*(port ?)?[0-9]*")


@dataclass
class Listing:
    """The cables as a file has them, perhaps from both ends."""

    file: Source
    rows: list[Row] = field(default_factory=list)
    roles: dict[str, DeviceRole] = field(default_factory=dict)
    """By name in lower case, as far as the file tells."""
    is_discovered: bool = False
    """Whether it shows the links that were up, where other files show a design."""
    nic_ports: int | None = None
    """The ports of one NIC, if the file tells the NICs of a host apart."""
    notes: Notes = field(default_factory=Notes)

    def cables(self) -> list[Cable]:
        """Each cable of the fabric once, with one name for each device."""
        if len(self.rows) > 2 * MOST_CABLES:
            raise self.file.refusal(f"lists more than the limit of {MOST_CABLES:,} cables")
        same = _one_name({row[1] for row in self.rows} | {row[3] for row in self.rows})
        self.roles = {same.get(name, name).lower(): role for name, role in self.roles.items()}
        spelt, key_of = cache(self._spelt), cache(lambda port: port_name(port).lower())
        is_outside = cache(_is_outside)
        cables: list[Cable] = []
        lines: list[int] = []
        taken: dict[tuple[str, str], int] = {}
        for line, device, port, peer, peer_port, rate_bps in self.rows:
            try:
                device, own, may_be_host = spelt(same.get(device, device))
                peer, other, peer_may_be_host = spelt(same.get(peer, peer))
                if not port or not peer_port:
                    raise ValueError(f"{'peer_port' if port else 'port'} is empty")
            except ValueError as refusal:
                raise self.file.refusal(str(refusal), line) from None
            if is_outside(port, may_be_host) or is_outside(peer_port, peer_may_be_host):
                self.notes.left_out(MANAGEMENT, min(f"{device}:{port}", f"{peer}:{peer_port}"))
                continue
            if own == other:
                what = "cable|cables from a device to itself"
                self.notes.left_out(what, f"{device}:{min(port, peer_port)}")
                continue
            new = len(cables)
            near = taken.setdefault((own, key_of(port)), new)
            far = taken.setdefault((other, key_of(peer_port)), new)
            if near == far == new:
                cables.append(Cable(End(device, port), End(peer, peer_port), rate_bps))
                lines.append(line)
                continue
            old = near if near != new else far
            where = f" on line {lines[old]}" * bool(lines[old])
            if near != far:
                end = f"{device} port {port}" if near != new else f"{peer} port {peer_port}"
                raise self.file.refusal(f"{end} has another cable{where}", line)
            if not cables[old].rate_bps:
                cables[old] = cables[old]._replace(rate_bps=rate_bps)
            elif rate_bps not in (0, cables[old].rate_bps):
                raise self.file.refusal(f"this cable has another rate{where}", line)
        if not cables:
            raise self.file.refusal("lists no cable")
        return cables

    def _spelt(self, device: str) -> tuple[str, str, bool]:
        """A device's name, that in lower case, and whether its eth0 may be in the fabric."""
        if not device.strip() or not device.isprintable():
            raise ValueError(f"{device[:40]!r} is no name for a device")
        if mark := re.search("[/:*]", device):
            raise ValueError(f"{device} has a {mark[0]}, which targets use; rename the device")
        lower = device.lower()
        is_switch = self.roles.get(lower) == "switch" or role_by_name(lower) in ("t0", "t1")
        return device, lower, not is_switch


def _is_outside(port: str, may_be_host: bool) -> bool:
    if not port.isprintable():
        return True
    is_managing = outside_fabric("", port, may_be_host) == "management port"
    return is_managing or _NO_DATA.fullmatch(port) is not None


def _one_name(names: set[str]) -> dict[str, str]:
    """LLDP may add a domain to a name that the device's own rows leave out."""
    short = short_names({name.lower() for name in names})
    bare = {name.lower(): name for name in sorted(names) if "." not in name}
    return {name: bare.get(short[name.lower()], name) for name in names if "." in name}
