"""The places in the fabric that a user's device can take. A link is the lower of its two ports."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from twin.io.device_names import Role
from twin.scenario.targets.built_in import select
from twin.topology.multiplane import Multiplane
from twin.topology.selections import ElementKind


class Position(NamedTuple):
    role: Role
    plane: int = 0
    number: int = 0
    gpus: tuple[int, ...] = ()
    """A host's GPUs, which need not be those of one of the fabric's hosts."""

    def targets(self, fabric: Multiplane) -> list[str]:
        if self.role != "host":
            return [fabric.switches_named(str(self.plane), self.role[1], str(self.number)).name]
        number = self.gpus[0] // fabric.gpus_per_host
        if self == host(number, fabric):
            return [fabric.element(host_kind(fabric), number).name]
        return [fabric.element("nic", gpu).name for gpu in self.gpus]


def host_kind(fabric: Multiplane) -> ElementKind:
    """What a server is called. Where it is a whole node, `host7` is left to the user's own."""
    return "node" if fabric.hosts == fabric.nodes else "host"


def host(number: int, fabric: Multiplane) -> Position:
    return Position("host", gpus=tuple(fabric.element("host", number).gpus))


def host_links(fabric: Multiplane) -> int:
    """The most links between a host and one T0."""
    return -(-fabric.gpus_per_host // fabric.rails)


def ends_of(link: int, fabric: Multiplane) -> dict[Role, Position]:
    if link < fabric.nic_ports:
        gpu, plane = divmod(link, fabric.planes)
        t0 = Position("t0", plane, fabric.leaf_of(gpu))
        return {"t0": t0, "host": host(gpu // fabric.gpus_per_host, fabric)}
    plane, number, t1, _ = fabric.trunk_coordinates(link)
    return {"t0": Position("t0", plane, number), "t1": Position("t1", plane, t1)}


def per_plane(role: Role, fabric: Multiplane) -> int:
    return fabric.t0_per_plane if role == "t0" else fabric.t1_per_plane


def from_position(count: int, first: int) -> Iterator[int]:
    """All of range(count), going round from `first`."""
    return ((first + step) % count for step in range(count))


def links_between(one: Position, other: Position, fabric: Multiplane) -> Sequence[int]:
    t0, far = (one, other) if one.role == "t0" else (other, one)
    if t0.role != "t0" or far.role == "t0":
        return []
    if far.role == "host":
        under = fabric.gpus_under(t0.number)
        return [gpu * fabric.planes + t0.plane for gpu in far.gpus if gpu in under]
    first = fabric.uplink_port(t0.plane, t0.number, far.number * fabric.links_per_pair)
    return range(first, first + fabric.links_per_pair) if far.plane == t0.plane else []


def read_position(targets: list[str], fabric: Multiplane) -> Position:
    """Raises ValueError unless the targets are one switch, or the GPUs of one host."""
    selections = [select(target, fabric).selection for target in targets]
    first = selections[0]
    if all((each.computes or each.kind == "nic") and each.count == 1 for each in selections):
        return Position("host", gpus=tuple(gpu for each in selections for gpu in each.gpus))
    if len(targets) == 1 and first.count == 1 and first.kind == "switch":
        plane, tier, number = fabric.switch_coordinates(first.number(0))
        return Position("t1" if tier else "t0", plane, number)
    raise ValueError(f"{', '.join(targets)} is not one switch or one host, like p0-t0-1 or host3")


def read_links(targets: list[str], fabric: Multiplane) -> list[int]:
    """Raises ValueError unless each is a link. A NIC stands for all its links."""
    links = []
    for target in targets:
        selection = select(target, fabric).selection
        if selection.kind not in ("nic", "nic_link", "link") or "*" in target:
            raise ValueError(f"{target} is not a link like nic7/p2 or p0-t0-1/p0-t1-5")
        links += fabric.ports_of(selection).tolist()
    return links
