"""The lookahead: how far a shard can run ahead without hearing from the others."""

from twin.engine.packet.partition import PORTS_FOR_SHORT_ROUNDS, Partition
from twin.topology.interface import Topology


def lookahead_ps(topology: Topology, shares: list[Partition], busy_nics: int = 0) -> int:
    """Return the length of a round: the quickest hop that can lead from one shard to another."""
    whole = topology.graph.first_switches.tolist()
    splits_a_plane = any(run.start not in whole for share in shares for run in share.switches)
    if splits_a_plane or busy_nics * topology.planes >= PORTS_FOR_SHORT_ROUNDS:
        return min(topology.nic_hop_ps, topology.switch_hop_ps)
    return topology.nic_hop_ps
