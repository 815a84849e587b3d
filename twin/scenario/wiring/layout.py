"""Gives the hosts of a Slurm topology their places in a regular fabric."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from twin.scenario.wiring.formats.slurm import SlurmTopology
from twin.scenario.wiring.slurm_hosts import without_domains
from twin.topology.interface import Topology

Group = list[str]


class HostLayout(NamedTuple):
    places: list[str | None]
    """The host in each place. Leaves and NVLink domains are made equal by vacant ones."""
    per_leaf: int | None
    """The places under one leaf, or one set of rails, if the file has leaves."""
    per_node: int


def leaf_groups(topology: SlurmTopology) -> list[tuple[list[str], Group]]:
    """Leaves that share hosts, as rails do, with all those hosts, in the order of the tree."""
    order = {name: number for number, name in enumerate(_in_tree_order(topology))}
    leaves_of: dict[str, list[str]] = {}
    for leaf in order:
        for host in topology.leaves[leaf]:
            leaves_of.setdefault(host, []).append(leaf)
    groups, seen = [], set[str]()
    for start in order:
        if start in seen or not topology.leaves[start]:
            continue
        seen.add(start)
        leaves, hosts = [start], dict[str, None]()
        for leaf in leaves:
            for host in [host for host in topology.leaves[leaf] if host not in hosts]:
                hosts[host] = None
                leaves += (fresh := [each for each in leaves_of[host] if each not in seen])
                seen.update(fresh)
        groups.append((sorted(leaves, key=order.__getitem__), list(hosts)))
    return groups


def _in_tree_order(topology: SlurmTopology) -> list[str]:
    below = {child for children in topology.children.values() for child in children}
    roots = [name for name in (*topology.children, *topology.leaves) if name not in below]
    pending, seen = [*reversed(topology.leaves), *reversed(roots)], dict[str, None]()
    while pending:
        if (name := pending.pop()) not in seen:
            seen[name] = None
            pending += reversed(topology.children.get(name, ()))
    return [name for name in seen if name in topology.leaves]


def lay_out(topology: SlurmTopology, per_node: int | None, usual_per_node: int) -> HostLayout:
    """`per_node` is the hosts of a node, if the scenario insists on it. Raises ValueError."""
    leaves = [hosts for _, hosts in leaf_groups(topology)]
    blocks = [hosts for hosts in topology.blocks.values() if hosts]
    widest = max(map(len, leaves), default=0)
    if not blocks:
        size = per_node or min(usual_per_node, widest)
        if size > widest:  # A node spans leaves.
            if size % widest:
                raise ValueError(f"leaves of {widest} hosts do not make nodes of {size}")
            return HostLayout(_padded([_padded(leaves, widest)], size), widest, size)
        per_leaf = -(-widest // size) * size
        return HostLayout(_padded(leaves, per_leaf), per_leaf, size)
    block_of = _numbered(topology.blocks, "blocks")
    size = max(map(len, blocks))
    if per_node and per_node < size:
        raise ValueError(f"a block has {size} hosts, which is more than fabric.gpus_per_node holds")
    size = per_node or size
    if not leaves:
        return HostLayout(_padded(blocks, size), None, size)
    leaf_of = {host: number for number, hosts in enumerate(leaves) for host in hosts}
    if stray := sorted(leaf_of.keys() ^ block_of.keys()):
        raise ValueError(f"{stray[0]} is in a {'leaf' if stray[0] in leaf_of else 'block'} only")
    if inner := _nested(blocks, leaf_of):
        per_leaf = size * max(map(len, inner))
        return HostLayout(_padded([_padded(own, size) for own in inner], per_leaf), per_leaf, size)
    if not (inner := _nested(leaves, block_of)):
        raise ValueError("its blocks and its leaves cut across each other; keep one of the two")
    size = widest * max(map(len, inner))
    return HostLayout(_padded([_padded(own, widest) for own in inner], size), widest, size)


def names_of(
    slurm: SlurmTopology, layout: HostLayout, planes: int, rails: int
) -> dict[str, tuple[str, ...]]:
    """A leaf stands for its hosts' T0s in every plane, or for one rail if each has its own name."""
    places = {name: place for place, name in enumerate(layout.places) if name}
    names: dict[str, tuple[str, ...]] = {name: (f"host{n}",) for name, n in places.items()}
    for block, hosts in slurm.blocks.items():
        if hosts:
            names.setdefault(block, (f"node{places[hosts[0]] // layout.per_node}",))
    for leaves, hosts in leaf_groups(slurm):
        first = places[hosts[0]] // (layout.per_leaf or 1) * rails
        t0s = tuple(f"p{0 if planes == 1 else '*'}-t0-{first + rail}" for rail in range(rails))
        for rail, leaf in enumerate(leaves):
            names.setdefault(leaf, t0s[rail : rail + 1] if len(leaves) == rails else t0s)
    return names


def names_on(slurm: SlurmTopology, topology: Topology) -> dict[str, tuple[str, ...]]:
    """The same names on a fabric that was not made from this file. Raises ValueError."""
    size, per_node = topology.gpus_per_host, topology.hosts // topology.nodes
    if topology.labels or not topology.is_fat_tree:
        raise ValueError("that has its own wiring, or no tiers of leaves")
    slurm = slurm if per_node > 1 else without_domains(slurm)
    layout = lay_out(slurm, per_node if per_node > 1 else None, 1)
    if layout.per_node != per_node:
        raise ValueError(f"a block has {layout.per_node} hosts, and a node there {per_node}")
    if layout.per_leaf and layout.per_leaf * size != topology.nics_per_block:
        room = topology.nics_per_block / size
        raise ValueError(f"a leaf has {layout.per_leaf} hosts, and {room:g} there")
    if any(layout.places[topology.hosts :]):
        raise ValueError(f"it needs {len(layout.places):,} hosts, and there are {topology.hosts:,}")
    rails = topology.nics_per_block // topology.nics_per_leaf
    return names_of(slurm, layout, topology.planes, rails)


def _numbered(groups: Mapping[str, Group], noun: str) -> dict[str, int]:
    numbers: dict[str, int] = {}
    for number, hosts in enumerate(groups.values()):
        for host in hosts:
            if numbers.setdefault(host, number) != number:
                raise ValueError(f"{host} is in two {noun}")
    return numbers


def _nested(groups: list[Group], outer_of: Mapping[str, int]) -> list[list[Group]] | None:
    """The groups within each outer one, unless some group is in two."""
    nested: dict[int, list[Group]] = {}
    for hosts in groups:
        if len(outers := {outer_of[host] for host in hosts}) > 1:
            return None
        nested.setdefault(outers.pop(), []).append(hosts)
    return [nested[number] for number in sorted(nested)]


def _padded(groups: Sequence[Sequence[str | None]], size: int) -> list[str | None]:
    if len(groups) * size > 2**22:
        raise ValueError(
            f"{len(groups):,} groups of {size:,} hosts are more than a fabric can have"
        )
    return [host for hosts in groups for host in (*hosts, *[None] * (-len(hosts) % size))]
