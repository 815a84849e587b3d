"""What a run asks of this machine or a Ray cluster: its actors, and each one's memory."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from itertools import pairwise
from typing import TYPE_CHECKING

from actors import Patience, cpus_worth, joined_ray, own_cpus
from twin.engine.estimate import estimate, packet_estimate, shards_bytes
from twin.engine.layout import Layout
from twin.engine.packet.partition import Partition, layout_for, shares_of
from twin.io.free_memory import available_bytes
from twin.scenario import Scenario, format_size
from twin.topology.interface import Topology
from workloads import Program

if TYPE_CHECKING:
    from actors.placement import Slot

_PROCESS_BYTES = 400 * 10**6
"""An actor with its kernels loaded, and no shard or only a close-up's."""
_IDLE_PORT_BYTES = 215
"""In a lossless switch. A port of any other takes two thirds of it."""
_SHARD_BYTES = 2 * 10**9
"""A run that sizes itself asks for enough actors to keep shards about this small."""
_CHECKPOINT_COPIES = 3
"""A shard is saved, pickled and then serialised by Ray."""
_LONG_S = 150
"""A run that is estimated to take this long may well reach its first checkpoint."""
_WORK_PER_ACTOR_S = 2.0
"""An actor takes about this much processor time to start."""


def idle_bytes(topology: Topology, share: Partition) -> int:
    """A shard has rows for the ports of other shards' switches that lie between its own."""
    first_ports = topology.graph.first_ports
    gaps = (first_ports[b.start] - first_ports[a.stop] for a, b in pairwise(share.switches))
    return int(sum(gaps)) * _IDLE_PORT_BYTES


def _shard_bytes(topology: Topology, share: Partition, state_bytes: int) -> int:
    """The packets in flight may all be at the NICs, or all in the switches."""
    part = max(len(share.nics) / topology.gpus, sum(map(len, share.switches)) / topology.switches)
    return int(state_bytes * part) + idle_bytes(topology, share)


def _layout_on(scenario: Scenario, program: Program, cpus: int) -> Layout:
    """The actors of a hybrid run hold only close-ups, which are small whatever the job."""
    busy_nics = len(program.senders()) if scenario.fidelity == "packet" else 0
    return layout_for(scenario.fabric.topology, scenario.transport, busy_nics, cpus)


def layout_here(scenario: Scenario, program: Program) -> Layout:
    """The actors that this machine's CPUs and free memory allow, and that the work is worth."""
    cpus, topology = own_cpus(), scenario.fabric.topology
    if cpus > 2 and scenario.fidelity == "packet":
        cost = packet_estimate(scenario)
        most_idle_ports = (topology.ports - topology.nic_ports) * (topology.planes == 1)
        actor_bytes = _PROCESS_BYTES + most_idle_ports * _IDLE_PORT_BYTES
        fitting = (available_bytes() - cost.memory_bytes) // actor_bytes
        cpus = min(cpus, int(cost.wall_s / _WORK_PER_ACTOR_S), fitting)
    return _layout_on(scenario, program, cpus)


@contextmanager
def on_cluster(
    scenario: Scenario,
    program: Program,
    layout: Layout,
    fixed: list[Partition] | None,
    note: Callable[[str], None],
) -> Iterator[tuple[list[Partition], list["Slot"]]]:
    """The shards, which fit the cluster unless they are `fixed`, and a place for each."""
    assert layout.ray_address is not None
    topology, is_hybrid = scenario.fabric.topology, scenario.fidelity == "hybrid"
    cost, state_bytes = estimate(scenario), 0 if is_hybrid else shards_bytes(scenario)

    @cache
    def shares_for(cpus: int) -> list[Partition]:
        return fixed or shares_of(topology, _layout_on(scenario, program, cpus), program)

    def memory_for(copies: int, cpus: int) -> list[int]:
        sizes = (_shard_bytes(topology, each, state_bytes) for each in shares_for(cpus))
        return [_PROCESS_BYTES + (0 if is_hybrid else int(size * (1 + copies))) for size in sizes]

    has_copies = state_bytes > 0 and cost.wall_s >= _LONG_S
    # More actors do nothing for the flow model, which takes most of a hybrid run's time.
    worth = 1 if is_hybrid else max(cpus_worth(cost.wall_s), math.ceil(state_bytes / _SHARD_BYTES))
    with joined_ray(layout.ray_address):
        from actors.nodes import own_node
        from actors.placement import cluster_slots

        if is_hybrid and not own_node().cpus:
            note(
                "This node offers Ray no CPUs, but the flow model of a hybrid run stays with the "
                f"command, and takes a CPU and about {format_size(cost.memory_bytes)} here. To "
                "move it to a worker, submit the job with --entrypoint-num-cpus 1."
            )
        with cluster_slots(
            partial(memory_for, _CHECKPOINT_COPIES * has_copies),
            worth,
            Patience(layout.ray_wait_s, note),
            partial(memory_for, 0) if has_copies else None,
        ) as placement:
            actors, nodes = len(placement.slots), len({slot.node for slot in placement.slots})
            note(f"Running {actors} actor{'s' * (actors > 1)} on {nodes} node{'s' * (nodes > 1)}.")
            yield shares_for(placement.cpus), placement.slots
