"""What every reader of cables gives, and the rules that hold for all of them."""

import re
from dataclasses import dataclass, field
from itertools import chain
from operator import itemgetter
from typing import Literal

from twin.io.cabling import MOST_CABLES
from twin.io.device_names import outside_fabric, port_name, role_by_name, short_names
from twin.io.files import Source
from twin.scenario.wiring.notes import Notes
from twin.topology.cabled import Cable, Devices, End, in_natural_order

DeviceRole = Literal["switch", "end", "nameless"]
"""An `end` forwards nothing. A `nameless` one is an adapter whose host the file does not give."""
Row = tuple[int, str, str, str, str, int]
"""A line or 0, a device and its port, the peer and its port, and the rate or 0."""

_Device = tuple[str, dict[str, Cable], bool]
"""Its name, its cables by port, and whether it is known to be a switch."""
_new = tuple.__new__  # A named tuple's own constructor takes three times as long.

MANAGEMENT = "management, power or console cable|cables"
NOT_INSTALLED = "planned or decommissioned cable|cables"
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

    def devices(self) -> Devices:
        """The fabric's cables at each device, which has one name however the file spells it."""
        if len(self.rows) > 2 * MOST_CABLES:
            raise self.file.refusal(f"lists more than the limit of {MOST_CABLES:,} cables")
        names = dict.fromkeys(chain.from_iterable(map(itemgetter(1, 3), self.rows)))
        same, found = _one_name(set(names)), dict[str, _Device]()
        self.roles = {same.get(name, name).lower(): role for name, role in self.roles.items()}
        spelt = {name: self._device(name, same.get(name, name), found) for name in names}
        ports = {
            port: _port(port) for port in set(chain.from_iterable(map(itemgetter(2, 4), self.rows)))
        }
        for line, device, port, peer, peer_port, rate_bps in self.rows:
            (device, own, is_switch), (peer, other, is_far_switch) = spelt[device], spelt[peer]
            (key, is_outside), (far_key, is_far_outside) = ports[port], ports[peer_port]
            if not port or not peer_port:
                raise self.file.refusal(f"{'peer_port' if port else 'port'} is empty", line)
            if is_outside[is_switch] or is_far_outside[is_far_switch]:
                self.notes.left_out(MANAGEMENT, min(f"{device}:{port}", f"{peer}:{peer_port}"))
                continue
            if own is other:
                what = "cable|cables from a device to itself"
                self.notes.left_out(what, f"{device}:{min(port, peer_port)}")
                continue
            old, far_old = own.get(key), other.get(far_key)
            if old is None and far_old is None:
                near, far = _new(End, (device, port)), _new(End, (peer, peer_port))
            elif old is None or far_old is None or old.far is not far_old.near:
                taken = old or far_old
                assert taken
                problem = f"{' port '.join(taken.near)} has another cable"
                raise self._clash(problem, taken, line, spelt)
            elif old.rate_bps and rate_bps not in (0, old.rate_bps):
                raise self._clash("this cable has another rate", old, line, spelt)
            elif rate_bps in (0, old.rate_bps):
                continue
            else:
                near, far, _ = old
            own[key] = _new(Cable, (near, far, rate_bps))
            other[far_key] = _new(Cable, (far, near, rate_bps))
        if not (cabled := {name: [*own.values()] for name, (_, own, _) in found.items() if own}):
            raise self.file.refusal("lists no cable")
        return in_natural_order(cabled, ports)

    def _device(self, written: str, name: str, found: dict[str, _Device]) -> _Device:
        problem = ""
        if not name.strip() or not name.isprintable():
            problem = f"{name[:40]!r} is no name for a device"
        elif mark := re.search("[/:*]", name):
            problem = f"{name} has a {mark[0]}, which targets use; rename the device"
        if problem:
            line = next(row[0] for row in self.rows if written in (row[1], row[3]))
            raise self.file.refusal(problem, line)
        lower = name.lower()
        is_switch = self.roles.get(lower) == "switch" or role_by_name(lower) in ("t0", "t1")
        return found.setdefault(lower, (name, {}, is_switch))

    def _clash(self, problem: str, old: Cable, line: int, spelt: dict[str, _Device]) -> Exception:
        ends = ((r[0], {(spelt[r[1]][0], r[2]), (spelt[r[3]][0], r[4])}) for r in self.rows)
        first = next(line for line, own in ends if old.near in own)
        return self.file.refusal(problem + f" on line {first}" * bool(first), line)


def _port(port: str) -> tuple[str, tuple[bool, bool]]:
    """What a port's spellings share, and whether it is outside the fabric on a host, a switch."""
    return port_name(port).lower(), (_is_outside(port, True), _is_outside(port, False))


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
