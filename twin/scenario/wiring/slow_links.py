"""Gives slow links the rate of their like, so that a fault can slow them and name them."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from twin.scenario.wiring.gaps import REGULAR_SHARE
from twin.topology.cabled import Cabling
from twin.topology.graph import Numbers

_LEAST_SHARE = 1e-4


def even_out(cabling: Cabling, has_trunks: bool) -> dict[float, list[str]]:
    """Returns those links by their share of that rate. A design may have uneven trunks on purpose,
    so they are looked at only with `has_trunks`."""
    graph, rates_bps, slow = cabling.graph, cabling.rates_bps, defaultdict(list)
    at_nics = np.arange(graph.nic_ports)
    groups = [(at_nics, int(rates_bps[at_nics].max())), *(_tiers(cabling) if has_trunks else ())]
    for ports, full_bps in groups:
        for port in ports[(rates_bps[ports] > 0) & (rates_bps[ports] < full_bps)].tolist():
            share = max(round(int(rates_bps[port]) / full_bps, 4), _LEAST_SHARE)
            slow[share].append(_name(cabling, port))
            rates_bps[[port, graph.peers[port]]] = full_bps
    return slow


def _tiers(cabling: Cabling) -> Iterator[tuple[Numbers, int]]:
    """The lower ports of each tier of trunks in which most have one rate, and that rate."""
    graph = cabling.graph
    ports = np.arange(graph.nic_ports, len(graph.peers))
    ports = ports[graph.peers[ports] > ports]
    tiers = graph.tiers[graph.switch_of[ports]] + graph.tiers[graph.switch_of[graph.peers[ports]]]
    for tier in np.unique(tiers):
        rates_bps, counts = np.unique(cabling.rates_bps[ports[tiers == tier]], return_counts=True)
        if counts.max() >= REGULAR_SHARE * counts.sum():
            yield ports[tiers == tier], int(rates_bps[counts.argmax()])


def _name(cabling: Cabling, port: int) -> str:
    if port < cabling.graph.nic_ports:
        return cabling.nic_link_name(port)
    return f"{cabling.labels.switches[cabling.graph.switch_of[port]]}:{cabling.labels.ports[port]}"
