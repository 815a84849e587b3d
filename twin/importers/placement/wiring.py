"""Gives each of the user's ports one of the fabric's links."""

from collections.abc import Iterator

from twin.errors import ScenarioError
from twin.importers.counters import Side
from twin.importers.evidence import is_in_host
from twin.importers.placement.devices import Placement
from twin.importers.placement.inventory import Inventory
from twin.importers.placement.positions import Position, from_position, tier_of
from twin.io.device_names import WHOLE_NIC, PortId, natural, numbers_in
from twin.scenario.fault_kinds import Direction


class LinkAssignment:
    def __init__(
        self, site: Inventory, devices: set[str], guessed_peers: dict[PortId, PortId]
    ) -> None:
        self._site, self._layout = site, site.layout
        self._links = dict(site.links)
        # A guessed port of a wired device can only be one of its listed ports by another name.
        mapped = (links for port, links in site.links.items() if port not in site.wired)
        self._taken = {link for links in mapped for link in links}
        placement = Placement(site)
        self.spots = placement.spots
        placement.place([], (cable[:2] for cable in site.cables), firm=True)
        for near, far, origin in sorted(site.cables, key=lambda cable: natural(min(cable[:2]))):
            if not self._join(near, far):
                ends = (", ".join(self.targets(PortId(end.device, ""))) for end in (near, far))
                raise ScenarioError(
                    f"{origin}: the cable from {near} to {far} does not fit the fabric of --into, "
                    f"which has no free link between {' and '.join(ends)}"
                )
        placed = set(self.spots)
        guesses = {min(pair): max(pair) for pair in guessed_peers.items()}
        devices = devices | {far.device for far in guessed_peers.values()}
        placement.place(devices, guesses.items(), firm=False)
        for near, far in sorted(guesses.items(), key=natural):
            # Where their places were guessed too, the two still report one cable.
            free = not {near.device, far.device} <= placed
            if not self._join(near, far) and free and near.name and far.name:
                self._links[far] = self._links[near] = self._links_of(near)

    def targets(self, port: PortId) -> tuple[str, ...]:
        spot = self.spots[port.device]
        if not port.name:
            return tuple(self._layout.targets(spot))
        if is_in_host(port) and spot.gpus:
            parts = self._site.parts
            gpu = parts.mapped.get(port, spot.gpus[parts.index(port) % len(spot.gpus)])
            return (self._layout.numbered("gpu" if port.name.startswith("gpu") else "nic", gpu),)
        if is_in_host(port):
            raise ScenarioError(
                f"{port.device} has GPUs, but is placed as a switch; put `{port.device}: host` in "
                "a --map"
            )
        if port.name == WHOLE_NIC and spot.gpus:
            return (self._layout.numbered("nic", spot.gpus[0]),)
        return tuple(map(self._layout.topology.link_name, self._links_of(port)))

    def direction(self, port: PortId, side: Side | None) -> Direction:
        """A link's name has its lower end first, and `in` is towards that."""
        if side is None:
            return "both"
        ends = self._layout.ends_of(self._links_of(port)[0])
        return "in" if self._site.is_lower_end(port.device, *ends) == (side == "rx") else "out"

    def _join(self, near: PortId, far: PortId) -> bool:
        links = self._links.get(near) or self._links.get(far)
        if links is None:
            between = self._layout.links_between(self.spots[near.device], self.spots[far.device])
            links = [link for link in between if link not in self._taken][:1]
        self._taken.update(links)
        for end in (near, far):
            if end.name and links:
                self._links.setdefault(end, links)
        return bool(links)

    def _links_of(self, port: PortId) -> list[int]:
        if port not in self._links:
            spot = self.spots[port.device]
            link = next(
                (each for each in self._guesses(port, spot) if each not in self._taken), None
            )
            if link is None:
                raise ScenarioError(
                    f"{port} does not fit the fabric of --into: every link of "
                    f"{self._layout.targets(spot)[0]} is taken by another port. Describe the whole "
                    f'cluster there, or put `"{port}": ignore` in a --map.'
                )
            self._taken.add(link)
            self._links[port] = [link]
        return self._links[port]

    def _guesses(self, port: PortId, spot: Position) -> Iterator[int]:
        """A device's links, the likeliest for that port first."""
        numbers, cables = numbers_in(port.name.removeprefix("mlx5")), self._layout.cables(spot)
        for end, _ in self._site.cables_of.get(port.device, []):
            if end in self._site.wired and numbers and numbers_in(end.name)[-1:] == numbers[-1:]:
                yield from self._links[end]
        lowest = min(tier_of(cable.far.role) for cable in cables)
        downs = [cable.link for cable in cables if spot.gpus or tier_of(cable.far.role) == lowest]
        ups = [cable.link for cable in cables[len(downs) :]]
        for links in (ups, downs) if self._site.looks_like_uplink(port) else (downs, ups):
            yield from (links[index] for index in from_position(len(links), sum(numbers)))
