"""Adds Clustermapper's agents to a range of NICs."""

from twin.jit import table
from twin.topology.multiplane import Multiplane
from twin.transport.nic.records import Loop
from twin.transport.nic.state import Mapper, Transport


def add_agents(transport: Transport, period_ps: int, fabric: Multiplane) -> None:
    fewest_nics = len(fabric.gpus_under(fabric.t0_per_plane - 1))
    slots = 1 + -(-fabric.uplinks // fewest_nics)
    transport.mapper = Mapper(
        period_ps=period_ps,
        nics_per_t0=fabric.gpus_per_t0,
        last_nics=fewest_nics,
        last_t0=fabric.t0_per_plane - fabric.rails,
        slots=slots,
        loops=table(Loop, len(transport.links.ports) * slots),
    )
    transport.nics["map_ps"] = 0
    transport.pools.packet_margin += slots * fabric.planes
