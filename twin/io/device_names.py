"""What the names of devices and ports give away, and which spellings mean the same."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal, NamedTuple

Role = Literal["host", "t0", "t1"]

WHOLE_NIC = "NIC"
"""A port name that stands for all the ports of one of a host's NICs."""
SOME_PORT = "link"
"""A port name that stands for one that the input does not name."""

_ROLES: dict[Role, re.Pattern[str]] = {
    "t1": re.compile(r"spine|(?<![a-z])(t1(?![0-9])|(sp|spn|ssw|agg|core)(?![a-z]))"),
    "t0": re.compile(r"leaf|(?<![a-z])(t0(?![0-9])|(tor|lf|rsw)(?![a-z]))"),
    "host": re.compile(r"gpu|node|host|dgx|hgx|server|worker|compute|(?<![a-z])(nic|srv|cn)[0-9-]"),
}
_FAMILIES = {
    "Ethernet": "et eth ethernet",
    "GigabitEthernet": "gi gig gigabitethernet",
    "FastEthernet": "fa fastethernet",
    "TenGigE": "te tengige",
    "HundredGigE": "hu hundredgige",
    "FourHundredGigE": "fh fourhundredgige",
    "EightHundredGigE": "eh eighthundredgige",
}
_FAMILY_OF = {short: full for full, shorts in _FAMILIES.items() for short in shorts.split()}
_NOT_IN_FABRIC = {
    "management port": r"(mgmt|management|mgmteth|re[01]:mgmt-|vme|idrac|ipmi|bmc).*"
    r"|(ma|em|me|fxp|eno|usb)[0-9/]+",
    "bundle": r"(port-?channel|po|ae|bundle-ether|be|bond|team|peerlink)[0-9.]*",
    "logical interface": r".*\.[0-9]+|(lo|loopback|vlan|vxlan|irb|tunl?|tunnel|null|nve|sit)[0-9]*"
    r"|(docker|veth|virbr|br[-_0-9]|bridge|cni|cali|flannel|cilium|lxc|dummy|kube-|ovs-).*",
}
_PORT_FAMILY = "|".join([*_FAMILY_OF, "swp", "en[opsx]", "ib[ps]?", "mlx5_", "(?:et|xe|ge)-"])
PORT_NAME = rf"(?:{_PORT_FAMILY})[0-9]+(?:[/:_a-z]+[0-9]+)*"
"""This pattern finds a port's name within a text, if case is ignored."""
_HOST_PORT = re.compile(rf"(en[opsx]|ib[ps]?|mlx5_|rdma|roce[ps]?|eth|bnxt_re)[0-9].*|{WHOLE_NIC}")


class PortId(NamedTuple):
    device: str
    name: str
    """The port's name. It is empty for a whole device, and for an unknown far end of a cable."""

    def __str__(self) -> str:
        return f"{self.device}:{self.name}" if self.name else self.device


@lru_cache(maxsize=2**16)
def device_name(text: str) -> str:
    """A device's name without case, and without the TCP port of an exporter."""
    name = " ".join(text.lower().split()).strip(".")
    return re.sub(r"^([^:]+|\[.*\]):[0-9]+$", r"\1", name)


@lru_cache(maxsize=2**16)
def port_name(text: str) -> str:
    """The usual spelling: Et8, Eth8 and ETHERNET 8 are Ethernet8, but Linux's eth8 stays."""
    text = "".join(text.split())
    match = re.fullmatch(r"([A-Za-z]+)([0-9].*)", text)
    if match and match[1].lower() in _FAMILY_OF and not re.fullmatch(r"eth[0-9]+", text):
        return _FAMILY_OF[match[1].lower()] + match[2]
    return text.lower()


@lru_cache(maxsize=2**16)
def outside_fabric(device: str, port: str, is_host: bool = False) -> str | None:
    """What kind of port this is, if it is not the end of a fabric cable."""
    if port == "eth0" and (role_by_name(device) or ("host" if is_host else None)) != "host":
        return "management port"
    kinds = _NOT_IN_FABRIC.items()
    return next((kind for kind, pattern in kinds if re.fullmatch(pattern, port.lower())), None)


def role_by_name(device: str) -> Role | None:
    label = device.partition(".")[0]
    return next((role for role, pattern in _ROLES.items() if pattern.search(label)), None)


def is_switch_name(device: str) -> bool:
    label = device.lower().partition(".")[0]
    is_named_so = re.search(r"switch|router|(?<![a-z])(ib)?sw(?![a-z])", label) is not None
    return is_named_so or role_by_name(label) in ("t0", "t1")


def plane_by_name(device: str) -> int | None:
    match = re.search(r"(?<![a-z])(?:plane|pl|p)-?([0-9]{1,2})(?![0-9])", device)
    return int(match[1]) if match else None


def is_host_port(port: str) -> bool:
    return _HOST_PORT.fullmatch(port) is not None


def numbers_in(name: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"[0-9]{1,9}", name)]


def lane_number(port: str) -> int | None:
    """The number in a name of the form that SONiC gives to ports."""
    match = re.fullmatch(r"Ethernet([0-9]{1,9})", port)
    return int(match[1]) if match else None


def switch_port_number(label: str) -> str:
    """The number of an InfiniBand switch's port: 17 for IB1/17, and for IB1/9/1 in a twin cage."""
    match = re.fullmatch(r"(?i)(?:ib|p|sw)?1/([0-9]{1,3})(?:/([12]))?", label)
    if match is None:
        return label
    return str(2 * (int(match[1]) - 1) + int(match[2])) if match[2] else match[1]


def natural(name: object) -> list[str]:
    """A key that sorts leaf2 before leaf10."""
    return [part.zfill(12) if part.isdigit() else part for part in re.split(r"(\d+)", str(name))]


def short_names(devices: Iterable[str]) -> dict[str, str]:
    """Each name without its domain, unless two devices differ only in theirs."""
    by_label = defaultdict(set)
    for device in devices:
        by_label[device if re.fullmatch(r"[0-9.]+", device) else device.split(".")[0]].add(device)
    short: dict[str, str] = {}
    for label, names in by_label.items():
        longest = max(names, key=len) + "."
        alike = all(longest.startswith(name + ".") for name in names)
        short |= {name: label if alike else name for name in names}
    return short
