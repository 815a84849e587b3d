"""What the user calls the fabric's elements, for results. Each such name is also a target."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from twin.scenario.targets.built_in import TWINS_OWN, is_labelled, select
from twin.scenario.targets.patterns import HOST_SUFFIX, is_pattern, split_name
from twin.scenario.targets.resolver import Names, Resolver
from twin.topology.interface import Topology

_AT_HOST = re.compile(r"(gpu|nic|host|node)([0-9]+)(/p[0-9]+)?")


@dataclass(frozen=True)
class _Same:
    """Equal only to a holder of the very same mapping, which is too large to compare."""

    identity: int
    names: Names = field(compare=False)


def own_names(names: Names, topology: Topology) -> "OwnNames":
    """One for all who ask, since it resolves every name once."""
    return _shared(_Same(id(names), names), topology)


@lru_cache(maxsize=4)
def _shared(same: _Same, topology: Topology) -> "OwnNames":
    return OwnNames(same.names, topology)


class OwnNames:
    """Takes them from `names`, its patterns and the fabric's file, in that order."""

    def __init__(self, names: Names, topology: Topology) -> None:
        self._topology, self._resolver = topology, Resolver(names, topology)
        self._known: dict[str, str] = {}

    def of(self, name: str) -> str:
        """Takes a name that the topology gave an element, and keeps it if there is no other."""
        if not self._resolver.names and not self._topology.labels:
            return name
        if name not in self._known:
            own = self._whole(name) or self._composed(name)
            self._known[name] = own or self._resolver.unshadowed(name)
        return self._known[name]

    def link(self, port: int) -> str:
        return self.of(self._topology.link_name(port))

    def device(self, port: int) -> str:
        """The switch or the NIC that has the port."""
        name = self._topology.place_of(port).device_name
        return name if self._topology.labels and name not in self._exact else self.of(name)

    def port(self, port: int) -> str:
        """Names a port, as in "leaf01 port 21"."""
        device = self._topology.place_of(port).device_name
        return self.device(port) + self._topology.port_name(port).removeprefix(device)

    def rank(self, gpu: int) -> str:
        """Names a GPU in results, as "rank 5" or "rank 5 on dgx-02"."""
        return f"rank {gpu} on {host}" if (host := self.host_of(gpu)) else f"rank {gpu}"

    def switches(self) -> list[str] | None:
        """All their names, unless they are the built-in ones."""
        if not self._resolver.names and not self._topology.labels:
            return None
        return [self.of(self._topology.switch_name(n)) for n in range(self._topology.switches)]

    def host_of(self, gpu: int) -> str | None:
        """The user's name for a GPU's host, if it has one."""
        topology = self._topology
        host = gpu // topology.gpus_per_host
        forms = [f"host{host}"]
        forms += [f"node{host}"] * (topology.hosts == topology.nodes)
        forms += [f"nic{host}"] * (topology.hosts == topology.gpus)
        own = next(filter(None, map(self._whole, forms)), None)
        is_labelled = topology.labels and len(topology.labels.hosts) == topology.hosts
        return own or (topology.host_name(gpu) if is_labelled else None)

    @cached_property
    def _exact(self) -> dict[str, str]:
        """The first name that stands for each element alone."""
        exact: dict[str, str] = {}
        for name, targets in self._resolver.names.items():
            if len(targets) == 1 and not is_pattern(name):
                first, *more = self._resolver.parts(name)
                if not more and first.selection.count == 1:
                    selection = first.selection
                    element = self._topology.element(selection.kind, selection.number(0))
                    exact.setdefault(element.name, self._plainest(name))
        return exact

    def _plainest(self, name: str) -> str:
        if (bare := name.removesuffix(HOST_SUFFIX)) != name:
            with suppress(ValueError):
                if self._resolver.parts(bare) == self._resolver.parts(name):
                    return bare
        return name

    @cached_property
    def _widths(self) -> list[dict[str, int]]:
        """How each pattern's numbers are padded, as far as names in full show it."""
        names = self._resolver.names if self._resolver.patterns else ()
        ports = [split_name(name.removesuffix(HOST_SUFFIX)) for name in names]
        ports += [port._replace(name="") for port in ports]
        return [
            {
                word: len(number)
                for digits in filter(None, map(pattern.digits_in, ports))
                for word, number in digits.items()
                if number[0] == "0"
            }
            for pattern in self._resolver.patterns
        ]

    def _whole(self, name: str) -> str | None:
        if name in self._exact:
            return self._exact[name]
        for pattern, widths in zip(self._resolver.patterns, self._widths, strict=True):
            with suppress(ValueError):  # Another name or an earlier pattern may take that name.
                if own := pattern.name_of(name, widths):
                    selections = [part.selection for part in self._resolver.parts(own)]
                    if selections == [select(name, self._topology).selection]:
                        return own
        return None

    def _composed(self, name: str) -> str | None:
        if match := _AT_HOST.fullmatch(name):
            is_taken = is_labelled(name, self._topology.labels)
            own = self._at_host(match[1], int(match[2]), match[3] or "")
            return own or (TWINS_OWN + name if is_taken else None)
        body, colon, parallel = name.partition(":")
        if len(ends := body.split("/")) == 2:
            return "/".join(self._device(end) or end for end in ends) + colon + parallel
        return None

    def _device(self, name: str) -> str | None:
        own = self._whole(name)
        return None if own is None or re.search("[/:]", own) else own

    def _at_host(self, kind: str, number: int, plane: str) -> str | None:
        topology, size = self._topology, self._topology.gpus_per_host
        if kind in ("host", "node"):
            is_host = kind == "host" or topology.hosts == topology.nodes
            return self.host_of(number * size) if is_host else None
        if plane and (nic := self._device(f"nic{number}")):
            return nic + plane
        if plane and topology.labels:
            return topology.link_name(number * topology.planes + int(plane[2:]))
        if kind == "nic" and topology.labels and len(topology.labels.hosts) == topology.gpus:
            label = topology.host_name(number)
            if size > 1 or label.lower().startswith("nic"):
                return label
        host = self.host_of(number)
        if host is None or re.search("[/:]", host):
            return None
        return f"{host}/{kind}{number % size}{plane}"
