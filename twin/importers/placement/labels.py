"""The names that a fabric's own wiring file gives to its devices and ports."""

import re
from collections.abc import Iterator

from twin.importers.placement.positions import Cable, Layout, Position
from twin.io.device_names import SOME_PORT, WHOLE_NIC, device_name, port_name, switch_port_number
from twin.topology.cabled import NO_PORT

_ETHERNET = re.compile(r"(en[opsx]|eth|roce[ps]?)[0-9]")


class WiredNames:
    def __init__(self, layout: Layout) -> None:
        self._layout, labels = layout, layout.topology.labels
        self._ports = labels.ports if labels else ()
        self.names: dict[Position, str] = {}
        if labels:
            for names, spot_of in ((labels.hosts, layout.host), (labels.switches, layout.switch)):
                self.names |= {spot_of(n): device_name(name) for n, name in enumerate(names)}
        self.spots = {name: spot for spot, name in self.names.items()}
        # ibnetdiscover writes S- before a GUID, and other tools 0x.
        self.spots |= {
            f"0x{name[2:]}": spot
            for spot, name in self.names.items()
            if re.fullmatch("[sh]-[0-9a-f]{16}", name)
        }
        self._spellings: dict[Position, dict[str, str]] = {}

    def cables(self, spot: Position) -> Iterator[tuple[Cable, str, str]]:
        """A device's cables, each with the names of its own port and of the far one.

        Where the file lacks a cable, a port may have no name.
        """
        for cable in self._layout.cables(spot) if self._ports else ():
            own, far = (self._ports[port] for port in (cable.port, cable.far_port))
            yield cable, _named(own), _named(far)

    def spelling(self, spot: Position, name: str) -> str:
        """A port's name as the wiring has it."""
        return self._listed(spot).get(_plain(name), name)

    def lacks_port(self, spot: Position, name: str) -> bool:
        """Whether a port that the wiring does not list is named like those that it does.

        Such a port leads out of the fabric, as does an Ethernet port beside InfiniBand. Any other
        name may be a second one for a listed port.
        """
        if self._layout.is_infiniband and _ETHERNET.match(name):
            return _plain(name) not in self._listed(spot)
        is_alike = _family(_plain(name)) in map(_family, self._listed(spot))
        return is_alike and name not in ("", SOME_PORT, WHOLE_NIC)

    def _listed(self, spot: Position) -> dict[str, str]:
        if spot not in self._spellings:
            self._spellings[spot] = {_plain(own): own for _, own, _ in self.cables(spot) if own}
        return self._spellings[spot]


def _named(label: str) -> str:
    return "" if label.startswith(NO_PORT) else port_name(label)


def _plain(port: str) -> str:
    """One name for a port that has two. OFED describes mlx5_0 as HCA-1."""
    if described := re.fullmatch(r"hca-([0-9]{1,4})(/[0-9]+)?", port):
        port = f"mlx5_{int(described[1]) - 1}{described[2] or ''}"
    if port.startswith("mlx"):
        return port.removesuffix("/1")
    return switch_port_number(port) if port.startswith("ib") else port


def _family(port: str) -> str:
    return re.split("[0-9]", port, maxsplit=1)[0]
