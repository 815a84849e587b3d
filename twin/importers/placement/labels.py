"""The names that a fabric's own wiring file gives to its devices and ports."""

import re
from collections.abc import Iterator

from twin.importers.placement.positions import Cable, Layout, Position
from twin.io.device_names import SOME_PORT, WHOLE_NIC, device_name, port_name


class WiredNames:
    def __init__(self, layout: Layout) -> None:
        self._layout, labels = layout, layout.topology.labels
        self._ports = labels.ports if labels else ()
        self.spots: dict[str, Position] = {}
        if labels:
            for names, spot_of in ((labels.hosts, layout.host), (labels.switches, layout.switch)):
                self.spots |= {device_name(name): spot_of(n) for n, name in enumerate(names)}
        self._families: dict[Position, set[str]] = {}

    def cables(self, spot: Position) -> Iterator[tuple[Cable, str, str]]:
        """A device's cables, each with the names of its own port and of the far one."""
        for cable in self._layout.cables(spot) if self._ports else ():
            yield cable, port_name(self._ports[cable.port]), port_name(self._ports[cable.far_port])

    def lacks_port(self, spot: Position, name: str) -> bool:
        """Whether a port that the wiring does not list is named like those that it does.

        Such a port leads out of the fabric. Any other name may be a second one for a listed port.
        """
        if spot not in self._families:
            self._families[spot] = {_family(own) for _, own, _ in self.cables(spot)}
        return name not in ("", SOME_PORT, WHOLE_NIC) and _family(name) in self._families[spot]


def _family(port: str) -> str:
    return re.split("[0-9]", port, maxsplit=1)[0]
