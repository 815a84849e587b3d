"""Sorts a file's devices into GPU hosts and switches, and leaves out all others."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from fnmatch import translate
from functools import lru_cache
from itertools import chain
from statistics import median_high

from twin.io.device_names import is_switch_name, role_by_name
from twin.io.hostlists import expand_hostlist
from twin.scenario.wiring.listing import Listing
from twin.scenario.wiring.notes import Notes
from twin.topology.cabled import Cable, Devices, peers_of, spread

USUAL_HOSTS = "nic*|gpu*|host*|node*|server*|dgx*|hgx*"
_UNREACHED = "device|devices with no way to a host"
HAS_GPUS = re.compile("gpu|dgx|hgx")
_SERVICE = re.compile(
    r"ufm|mgmt|login|headnode|storage|localhost|^ubuntu$|(?<![a-z])(oob|management|ipmi|bmc|pdu"
    r"|console|stor|nas|nfs|oss|mds|lustre|weka|ddn|ceph|gpfs|head|bastion|admin)(?![a-z])"
)
_ADAPTER_PORT = re.compile(r"(?i)(en[opsx]|ib[ps]?|mlx5_|rdma|roce[ps]?|bnxt_re|hca-)[0-9].*")
_SWITCH_PORT = re.compile(r"(?i)(swp|et(hernet)?|(et|xe|ge)-)[0-9].*|Eth[0-9]+/.*")


def matcher(patterns: str) -> Callable[[str], bool]:
    """Takes names, hostlists and patterns with `*`, with `|` between them. Case is ignored."""
    items = [item for each in patterns.lower().split("|") for item in _items(each.strip())]
    globs = [translate(item) for item in items if re.search(r"[*?\[]", item)]
    names, regex = set(items), re.compile("|".join(globs) or "(?!)")
    return lambda name: name in names or regex.match(name) is not None


def _items(pattern: str) -> list[str]:
    """A class of characters, as in `rack[12]-*`, is no hostlist where there is a star."""
    is_glob = "*" in pattern and not re.search(r"\[[^\]]*([0-9]{2}-|-[0-9]{2}|,)", pattern)
    return pattern.split(",") if is_glob else expand_hostlist(pattern)


def hosts_and_switches(
    listing: Listing, named: str | None, ignored: str | None, unit: int
) -> tuple[Devices, Devices]:
    """Some hosts may lack ports that the others have. Those come in multiples of `unit`.

    Raises ValueError.
    """
    sorter = _Sorter(listing, ignored)
    names = sorter.named_hosts(named) if named else sorter.likely_hosts()
    hosts = sorter.with_usual_ports(names, unit, is_firm=named is not None)
    switches = {name: cables for name, cables in sorter.devices.items() if name not in hosts}
    leaves = set(peers_of(chain.from_iterable(hosts.values())))
    reached = spread(sorted(leaves & switches.keys()), switches)
    sorter.drop(switches.keys() - reached.keys(), _UNREACHED)
    return hosts, {name: cables for name, cables in switches.items() if name in reached}


def other_devices(listing: Listing) -> set[str]:
    """The devices that are no part of the fabric, for a file that may show only some of it."""
    sorter = _Sorter(listing, None)
    names = set(sorter.devices)
    with suppress(ValueError):
        sorter.likely_hosts()
    return names - sorter.devices.keys()


class _Sorter:
    def __init__(self, listing: Listing, ignored: str | None) -> None:
        self.devices = listing.devices()
        self._roles, self._notes = listing.roles, listing.notes
        if ignored:
            self._ignore(matcher(ignored))
        self._ends = {name for name in self.devices if self._is_end(name)}

    def _ignore(self, matches: Callable[[str], bool]) -> None:
        self.drop(names := [*filter(matches, self.devices)], "ignored device|devices")
        cables = chain.from_iterable(self.devices.values())
        ports = [cable for cable in cables if matches(":".join(cable.near).lower())]
        self._drop_ports(ports, "ignored port|ports")
        self.drop([n for n, own in self.devices.items() if not own], _UNREACHED)
        if not (names or ports) or not self.devices:
            raise ValueError(f"fabric.ignore matches {'no' if self.devices else 'every'} cable")

    def _is_end(self, name: str) -> bool:
        if name in self._roles:
            return self._roles[name] != "switch"
        ports = (cable.near.port for cable in self.devices[name])
        return all(map(_is_adapter_port, ports)) and not is_switch_name(name)

    def _shown(self, name: str) -> str:
        return self.devices[name][0].near.device if self.devices[name] else name

    def drop(self, names: Collection[str], what: str) -> None:
        self._notes.left_out(what, *map(self._shown, names))
        self._unplug([cable for name in names for cable in self.devices[name]])
        for name in names:
            del self.devices[name]

    def _unplug(self, cables: Iterable[Cable]) -> None:
        ports = defaultdict(set)
        for cable in cables:
            for device, port in cable[:2]:
                ports[device.lower()].add(port)
        for name, gone in ports.items():
            self.devices[name][:] = [c for c in self.devices[name] if c.near.port not in gone]

    def _drop_others(self, hosts: Collection[str]) -> None:
        others = [name for name in self.devices if name not in hosts]
        nameless = {name for name in others if self._roles.get(name) == "nameless"}
        services = {name for name in others if is_service(name)} - nameless
        ends = self._ends.intersection(others) - nameless - services
        self.drop(nameless, "adapter|adapters with no host's name")
        self.drop(services, "device|devices named as for storage or management, or not named")
        self.drop(ends, "other server|servers")

    def named_hosts(self, named: str) -> list[str]:
        hosts = filter(matcher(named), self.devices)
        return self._kept([name for name in hosts if self._roles.get(name) != "switch"], named)

    def likely_hosts(self) -> list[str]:
        is_usual = matcher(USUAL_HOSTS)

        def is_named(name: str) -> bool:
            cables = self.devices[name]
            if self._roles.get(name) == "switch":
                return False
            if is_usual(name):  # gpu-leaf1 is a switch if gpu01 is cabled to it
                return not (is_switch_name(name) and any(map(is_usual, peers_of(cables))))
            is_switch = is_switch_name(name) or all(_SWITCH_PORT.match(c.near.port) for c in cables)
            return role_by_name(name) == "host" and not is_switch

        eligible = [name for name in self.devices if not is_service(name)]
        named = [name for name in eligible if is_named(name)]
        if named and not self._roles:
            self._refuse_unnamed_hosts(named, eligible)
        self._ends.update(named)
        self._ends.update(name for name in self.devices.keys() - eligible if is_named(name))
        ends = [name for name in eligible if name in self._ends]
        hosts = [name for name in ends if self._roles.get(name) != "nameless"]
        if 4 * self._ports(hosts) < self._ports(ends):
            self._notes.add("Assumed", "each adapter is a host, since few have their host's name")
            return self._kept([n for n in ends if self._roles.get(n) == "nameless"], USUAL_HOSTS)
        families = {family(name) for name in hosts if HAS_GPUS.search(name)}
        gpu_hosts = [name for name in hosts if family(name) in families]
        is_telling = 4 * self._ports(gpu_hosts) >= self._ports(hosts)
        return self._kept(gpu_hosts if is_telling else hosts, USUAL_HOSTS)

    def _ports(self, names: list[str]) -> int:
        return sum(len(self.devices[name]) for name in names)

    def _kept(self, hosts: list[str], patterns: str) -> list[str]:
        if not hosts:
            fewest = min(self.devices.values(), key=len)[0].near.device
            raise ValueError(
                f"no device is named like a host, {patterns}; say which are with "
                f"fabric.hosts, as in `hosts: {fewest.rstrip('0123456789')}*`"
            )
        self._drop_others(set(hosts))
        return hosts

    def _refuse_unnamed_hosts(self, named: list[str], eligible: list[str]) -> None:
        """Refuses what may be a host: left out it would cost GPUs, and as a switch forward."""
        hosts, host = set(named), max((self.devices[name] for name in named), key=len)
        for cables in (self.devices[name] for name in eligible if name not in hosts):
            is_alike = [cable.near.port for cable in cables] == [cable.near.port for cable in host]
            if is_alike and not any(cable.far.device.lower() in hosts for cable in cables):
                raise ValueError(
                    f"{cables[0].near.device} has the ports of the host {host[0].near.device}, but "
                    "is not named like one; say which devices are hosts with fabric.hosts"
                )

    def with_usual_ports(self, names: list[str], unit: int, is_firm: bool) -> Devices:
        """Keeps the hosts that have most of the usual ports, and only those ports."""
        hosts = {name: self.devices[name] for name in names}
        self._unplug_direct(hosts)
        self._unplug_slow(hosts, unit)
        if not (counts := Counter(len(cables) for cables in hosts.values() if cables)):
            raise ValueError("no cable joins a host to a switch; name the hosts in fabric.hosts")
        usual = _usual_count(counts)
        full = [name for name, cables in hosts.items() if len(cables) == usual]
        families = set(map(family, full))
        alike = full if max(counts) > usual else ()
        layouts = dict.fromkeys(frozenset(cable.near.port for cable in hosts[n]) for n in alike)

        def is_other(name: str) -> bool:
            count = len(hosts[name])
            if is_firm or count == usual:
                return not count
            return 2 * count < usual or family(name) not in families

        others = set(filter(is_other, hosts))
        self.drop(others, f"server|servers without the {usual} ports of a GPU host")
        for name in [name for name in hosts if name not in others and len(hosts[name]) > usual]:
            ports = {cable.near.port for cable in hosts[name]}
            if not (own := next((each for each in layouts if each <= ports), None)):
                raise ValueError(
                    f"{self._shown(name)} has {len(ports)} cables and {self._shown(full[0])} has "
                    f"{usual}; leave some ports out with fabric.ignore"
                )
            extra = [cable for cable in hosts[name] if cable.near.port not in own]
            self._drop_ports(extra, "port|ports that other hosts do not have")
        hosts = {name: cables for name, cables in hosts.items() if name not in others}
        if not is_firm:
            note_odd_names(list(map(self._shown, hosts)), self._notes)
        return hosts

    def _drop_ports(self, cables: list[Cable], what: str) -> None:
        self._notes.left_out(what, *(":".join(cable.near) for cable in cables))
        self._unplug(cables)

    def _unplug_direct(self, hosts: Devices) -> None:
        """Cables between hosts are left out only where the file says that both are hosts."""
        cables = (cable for name in self._roles.keys() & hosts.keys() for cable in hosts[name])
        direct = [cable for cable in cables if cable.far.device.lower() in hosts]
        self._drop_ports(direct, "port|ports cabled to another host")

    def _unplug_slow(self, hosts: Devices, unit: int) -> None:
        """A port that is slow on most hosts is on another network, unless their GPUs need it."""
        if len({cable.rate_bps for cables in hosts.values() for cable in cables}) == 1:
            return
        rates = defaultdict(list)
        for cable in chain.from_iterable(hosts.values()):
            rates[cable.near.port].append(cable.rate_bps)
        usual = {port: own for port, own in rates.items() if len(own) > max(1, len(hosts) / 2)}
        fastest_bps = max(map(median_high, usual.values()), default=0)
        slow = {port for port, own in usual.items() if min(own) and median_high(own) < fastest_bps}
        if len(slow) % unit and not len(usual) % unit:
            return
        cables = [cable for own in hosts.values() for cable in own if cable.near.port in slow]
        self._drop_ports(cables, "port|ports of a slower network")


def note_odd_names(hosts: list[str], notes: Notes) -> None:
    families = [family(name.lower()) for name in hosts]
    commonest = Counter(families).most_common(1)[0][0]
    if odd := [name for name, own in zip(hosts, families, strict=True) if own != commonest]:
        what = "GPU host|hosts, though named unlike most; fabric.hosts can say otherwise"
        notes.add("Assumed", what, *odd)


def _usual_count(counts: Counter[int]) -> int:
    """The number of ports that accounts for the most cables. Servers with a quarter of what others
    have do not count, and 7 is taken for 8 if any host has 8."""
    most = max((count for count, hosts in counts.items() if hosts > 1), default=0)
    usual = max((n for n in counts if 4 * n > most), key=lambda n: (n * counts[n], n))
    whole = 1 << (usual - 1).bit_length()
    return whole if whole in counts else usual


@lru_cache(maxsize=2**12)
def _is_adapter_port(port: str) -> bool:
    return _ADAPTER_PORT.fullmatch(port) is not None


def is_service(name: str) -> bool:
    return _SERVICE.search(name.partition(".")[0]) is not None


@lru_cache(maxsize=2**17)
def family(name: str) -> tuple[str, ...]:
    """The words of a name, so that a05-dgx-c01 and b07-dgx-c18 are of one family."""
    return tuple(re.findall("[a-z]{2,}", re.sub(r"[0-9a-f]{12,}|\..*", "", name)))
