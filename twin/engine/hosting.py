"""What a run asks of a Ray cluster: how many CPUs it is worth, and each actor's memory."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import TYPE_CHECKING

from actors import Patience, cpus_worth, joined_ray
from twin.engine.estimate import estimate, shards_bytes
from twin.engine.layout import Layout
from twin.engine.packet.partition import Partition, layout_for, shares_of
from twin.scenario import Scenario, format_size
from twin.topology.interface import Topology
from workloads import Program

if TYPE_CHECKING:
    from actors.placement import Slot

PROCESS_BYTES = 400 * 10**6
"""An actor with its kernels loaded, and no shard or only a close-up's."""
_SHARD_BYTES = 2 * 10**9
"""A run that sizes itself asks for enough actors to keep shards about this small."""
_CHECKPOINT_COPIES = 3
"""A shard is saved, pickled and then serialised by Ray."""
_LONG_S = 150
"""A run that is estimated to take this long may well reach its first checkpoint."""


def actor_bytes(topology: Topology, shares: Sequence[Partition], state_bytes: int) -> list[int]:
    """Each actor's memory. The packets in flight may all be at the NICs, or all in the switches."""
    parts = (
        max(len(each.nics) / topology.gpus, sum(map(len, each.switches)) / topology.switches)
        for each in shares
    )
    return [PROCESS_BYTES + int(state_bytes * part) for part in parts]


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
    cost, busy_nics = estimate(scenario), len(program.senders())
    state_bytes = 0 if is_hybrid else shards_bytes(scenario)

    @cache
    def shares_for(cpus: int) -> list[Partition]:
        cut = layout_for(topology, scenario.transport, busy_nics, cpus)
        return fixed or shares_of(topology, cut, program)

    def memory_for(copies: int, cpus: int) -> list[int]:
        return actor_bytes(topology, shares_for(cpus), state_bytes * (1 + copies))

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
