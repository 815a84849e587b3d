"""Supplies what a real fabric lacks, so that every host has the same ports and every rack its size.

A missing cable is put where its siblings are, to be taken down by a fault. A missing host becomes
a vacant place, which no job is given.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from itertools import count

from twin.topology.cabled import NO_PORT, Cable, Devices, End, spread

REGULAR_SHARE = 0.75
"""Of the pairs of two tiers: with so many alike, the others are taken to have lost cables."""


class Gaps:
    """Changes the hosts and the switches that it is given."""

    def __init__(self, hosts: Devices, switches: Devices) -> None:
        self.hosts, self.switches = hosts, switches
        self._numbers = count(1)

    def _plug(self, near: End | None, own: str, other: str, rate_bps: int) -> Cable:
        """Adds a cable at new ports of the switches. Only a host's is left to the caller to add."""
        far = End(self._shown(other), f"{NO_PORT}{next(self._numbers)}")
        cable = Cable(near or End(self._shown(own), far.port), far, rate_bps)
        self.switches[other].append(Cable(far, cable.near, rate_bps))
        if near is None:
            self.switches[own].append(cable)
        return cable

    def _shown(self, switch: str) -> str:
        return self.switches[switch][0].near.device

    def fill_host_ports(self) -> list[End]:
        """Returns the hosts' ports that had no cable."""
        usual = max(map(len, self.hosts.values()))
        full = [cables for cables in self.hosts.values() if len(cables) == usual]
        if len(full) == len(self.hosts):
            return []
        layouts = Counter(tuple(cable.near.port for cable in cables) for cables in full)
        mates: dict[str, list[Cable]] = {}
        loads = [Counter[str]() for _ in range(usual)]
        for cables in full:
            for slot, cable in enumerate(cables):
                mates.setdefault(_leaf(cable), cables)
                loads[slot][_leaf(cable)] += 1
        missing = []
        for name, cables in self.hosts.items():
            if len(cables) == usual:
                continue
            mate = next((mates[_leaf(c)] for c in cables if _leaf(c) in mates), None)
            slots, ports = _slots(cables, layouts, mate or full[0])
            own = dict(zip(slots, cables, strict=True))
            for slot in (slot for slot in range(usual) if slot not in own):
                leaf = _leaf(mate[slot]) if mate else min(loads[slot], key=loads[slot].__getitem__)
                loads[slot][leaf] += 1
                missing.append(End(cables[0].near.device, ports[slot]))
                own[slot] = self._plug(missing[-1], name, leaf, 0)
            cables[:] = (own[slot] for slot in range(usual))
            for cable in cables:
                mates.setdefault(_leaf(cable), cables)
        return missing

    def fill_trunks(self) -> list[str]:
        """Returns the names of the cables that a regular block of two tiers lacks."""
        leaves = {_leaf(cable) for cables in self.hosts.values() for cable in cables}
        tiers, missing = spread(sorted(leaves & self.switches.keys()), self.switches), []
        ups = {
            name: Counter(f for f in map(_leaf, self.switches[name]) if tiers.get(f, 0) > tier)
            for name, tier in tiers.items()
        }
        for lower, upper in _blocks(ups):
            counts = Counter(links for name in lower for links in ups[name].values())
            usual, pairs = counts.most_common(1)[0]
            if not REGULAR_SHARE <= pairs / (len(lower) * len(upper)) < 1:
                continue
            for name in lower:
                rate_bps = max(c.rate_bps for c in self.switches[name] if _leaf(c) in ups[name])
                for other in upper:
                    for index in range(ups[name][other], usual):
                        near, far, _ = self._plug(None, name, other, rate_bps)
                        missing.append(f"{near.device}/{far.device}" + f":{index}" * (usual > 1))
        return missing

    def fill_racks(self, size: int) -> tuple[list[str], str]:
        """Puts the hosts in NVLink domains of `size`. Returns the vacant places, and the rule."""
        if len(self.hosts) <= size:
            return [], ""
        racks, rule = self._racks(size)
        hosts, vacant = Devices(), list[str]()
        for rack in racks:
            hosts |= {name: self.hosts[name] for name in rack}
            for _ in range(size - len(rack)):
                vacant.append(name := f"vacant-{len(vacant) + 1}")
                hosts[name] = [
                    self._plug(End(name, cable.near.port), name, _leaf(cable), 0)
                    for cable in self.hosts[rack[-1]]
                ]
        self.hosts = hosts
        return vacant, rule

    def _racks(self, size: int) -> tuple[list[list[str]], str]:
        keys: dict[str, Callable[[str], Hashable]] = {
            "whose names differ only in their last number": _stem,
            "that share their leaves": lambda name: min(map(_leaf, self.hosts[name])),
        }
        for rule, key in keys.items():
            groups = defaultdict(list)
            for name in self.hosts:
                groups[key(name)].append(name)
            largest = max(map(len, groups.values()))
            if size / 2 < largest <= size and 2 * len(self.hosts) > len(groups) * size:
                return list(groups.values()), rule
        names = list(self.hosts)
        return [names[n : n + size] for n in range(0, len(names), size)], "in the order of names"


def _stem(name: str) -> str:
    return re.sub(r"[0-9]+(?=[^0-9]*$)", "", name.partition(".")[0], count=1)


def _leaf(cable: Cable) -> str:
    return cable.far.device.lower()


def _slots(
    cables: list[Cable], layouts: Counter[tuple[str, ...]], mate: list[Cable]
) -> tuple[list[int], tuple[str, ...]]:
    """Which of the usual ports a host has: by their names, else their leaves, else the first."""
    ports = [cable.near.port for cable in cables]
    for layout, _ in layouts.most_common():
        if set(ports) <= set(layout):
            return [layout.index(port) for port in ports], layout
    leaves = list(map(_leaf, mate))
    slots = [leaves.index(leaf) for leaf in map(_leaf, cables) if leaf in leaves]
    is_clear = len(set(slots)) == len(cables)
    names = tuple(f"{NO_PORT}{slot}" for slot in range(len(mate)))
    return slots if is_clear else list(range(len(cables))), names


def _blocks(ups: dict[str, Counter[str]]) -> list[tuple[list[str], list[str]]]:
    """The sets of switches that are joined by the uplinks of one tier."""
    downs = defaultdict(list)
    for name, above in ups.items():
        for other in above:
            downs[other].append(name)
    blocks, seen = [], set[str]()
    for start in ups:
        if start in seen or not ups[start]:
            continue
        seen.add(start)
        lower, upper = [start], dict[str, None]()
        for name in lower:
            for other in [other for other in ups[name] if other not in upper]:
                upper[other] = None
                lower += (fresh := [each for each in downs[other] if each not in seen])
                seen.update(fresh)
        blocks.append((lower, list(upper)))
    return blocks
