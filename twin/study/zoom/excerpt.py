"""Turns a moment of a hybrid run into a packet scenario on the same fabric."""

import json
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from numpy.typing import NDArray

from twin.engine.flow.active_traffic import Connection, Traffic
from twin.faults.timeline import Occurrence
from twin.scenario import Fabric, Scenario, load
from twin.scenario.targets.built_in import TWINS_OWN
from twin.study.zoom.faults import changes_within, faults_for
from twin.study.zoom.rerun import Moment
from twin.units import SECOND, TIME, US

MOST_CONNECTIONS = 2000
_WARM_UP_RTTS = 10
_CONNECTIONS_ASKED = 16
"""This many connections decide whether an older fault is known to the QPs."""


def _exposures(traffic: Traffic, occurrences: Sequence[Occurrence], fabric: Fabric) -> NDArray[Any]:
    """For each GPU: its connections, each by the share of its own or its T0s' links that is hit."""
    topology, ranks = fabric.topology, traffic.ranks
    first_ports = topology.graph.first_ports
    nics, switches = np.zeros(fabric.gpus), np.zeros(topology.switches)
    for part in (part for occurrence in occurrences for part in occurrence.begins):
        ports = topology.all_ports_of(part.selection)
        if len(at_nics := ports[ports < topology.nic_ports]):  # the rest lies behind these
            np.add.at(nics, at_nics // fabric.planes, 1)
        else:
            np.add.at(switches, np.searchsorted(first_ports, ports, side="right") - 1, 1)
    t0s = np.searchsorted(first_ports, topology.peers(np.arange(topology.nic_ports)), "right") - 1
    above = (switches / np.diff(first_ports))[t0s].reshape(fabric.gpus, -1).sum(axis=1)
    on_nics, on_uplinks = (
        np.bincount(ranks["gpu"], ranks[f"{name}_out"] + ranks[f"{name}_in"], fabric.gpus)
        for name in ("nic", "uplink")
    )
    exposures: NDArray[Any] = on_nics * nics + on_uplinks * above
    return exposures


def _gpus_by_exposure(
    traffic: Traffic, changing: Sequence[Occurrence], lasting: Sequence[Occurrence], fabric: Fabric
) -> tuple[list[int], list[int]]:
    """The busy GPUs that faults hit, and the rest. Among equals, those of one T0 stay together."""
    ranks = traffic.ranks
    degrees = np.bincount(ranks["gpu"], ranks["nic_out"] + ranks["nic_in"], fabric.gpus)
    gpus = np.flatnonzero(degrees)
    fresh, old = (_exposures(traffic, each, fabric)[gpus] for each in (changing, lasting))
    first = gpus[np.lexsort((-degrees[gpus], -old, -fresh))[0]]
    is_apart = ~np.isin(gpus, ranks["gpu"][ranks["t0"] == ranks["t0"][ranks["gpu"] == first][0]])
    is_hit = (fresh if fresh.any() else old) > 0
    order = np.lexsort((abs(gpus - first), is_apart, -old, -fresh))
    is_hit[order[0]] = True
    return gpus[order][is_hit[order]].tolist(), gpus[order][~is_hit[order]].tolist()


def _connections_in_order(
    traffic: Traffic, hit: list[int], rest: list[int]
) -> Iterator[Connection]:
    """The connections of the GPUs that are hit, then of their peers, and then of the rest."""
    done: set[int] = set()
    peers: list[int] = []
    for gpus in (hit, peers, rest):
        for gpu in gpus:
            if gpu in done:
                continue
            for connection in traffic.of(gpu):
                peer = connection.source + connection.destination - gpu
                if peer not in done:
                    peers += [peer] * (gpus is hit)
                    yield connection
            done.add(gpu)


@dataclass(frozen=True)
class Excerpt:
    """A packet scenario for the connections of a moment that matter most."""

    scenario: Scenario
    origin_ps: int
    """The run's time at the replay's time 0."""
    at_ps: int
    until_ps: int
    connections: int
    of_connections: int
    nic: int
    """The NIC that it is centred on."""
    older_faults: int
    """How many of the scenario's faults began before its time 0. They come first."""


def _shares(ends: NDArray[Any], sizes_bytes: NDArray[Any], most_bytes: NDArray[Any]) -> Any:
    """The part of each size that fits, where those with the same end have so much between them."""
    nics = np.unique(ends, return_inverse=True)[1]
    return np.minimum(1, most_bytes / np.maximum(1, np.bincount(nics, sizes_bytes)[nics]))


def _flows(
    connections: Sequence[Connection], moment: Moment, origin_ps: int, fabric: Fabric
) -> NDArray[np.int64]:
    """Rows of source, destination, bytes and start.

    One that is under way starts early enough to be so at the moment, with the bytes that it has
    left. None has more than its NICs can carry until the window ends.
    """
    rate = fabric.planes * fabric.link_rate_bps / 8 / SECOND
    ends = np.array([connection[:2] for connection in connections]).T
    begun_ps = np.array([each.burst.begun_ps for each in connections])
    sent, left = np.array([(c.burst.sent_bytes, c.burst.left_bytes) for c in connections]).T

    def fitted(sizes_bytes: NDArray[Any], spans_ps: NDArray[Any]) -> tuple[Any, Any]:
        """The sizes cut to what the NICs can carry, and how long the busier NIC takes over each."""
        sizes_bytes = np.minimum(sizes_bytes, rate * spans_ps)
        shares = [_shares(end, sizes_bytes, rate * spans_ps.max()) for end in ends]
        sizes_bytes = sizes_bytes * np.minimum(*shares)
        busy_ps = np.maximum(*(np.bincount(end, sizes_bytes)[end] for end in ends)) / rate
        return sizes_bytes, np.minimum(busy_ps, spans_ps)

    early, early_ps = fitted(sent, np.maximum(0, moment.at_ps - np.maximum(begun_ps, origin_ps)))
    from_ps = np.maximum(begun_ps, moment.at_ps)
    late, _ = fitted(left, moment.until_ps - from_ps)
    starts_ps = from_ps - origin_ps - early_ps.astype(np.int64)
    return np.column_stack([*ends, np.maximum(1, (early + late).round()), starts_ps]).astype(int)


def _is_known(
    occurrence: Occurrence, moment: Moment, chosen: Sequence[Connection], evs: int
) -> bool:
    """Whether the connections have tried all their paths since an occurrence that is past."""

    def packets(connection: Connection) -> float:
        burst = connection.burst
        part = min(1, (moment.at_ps - occurrence.start_ps) / max(1, moment.at_ps - burst.begun_ps))
        earlier = moment.stream_log.packets_since(burst, occurrence.start_ps, moment.step_ps)
        return earlier + part * burst.sent_packets

    return median(map(packets, chosen[:_CONNECTIONS_ASKED])) >= evs


def excerpt_of(file: Path, scenario: Scenario, moment: Moment, packets: int) -> Excerpt:
    """An excerpt with as many connections as `packets` data packets allow, and at least one.

    `file` holds the scenario, beside the files that it names.
    """
    fabric, transport, until_ps = scenario.fabric, scenario.transport, moment.until_ps
    origin_ps = max(0, moment.at_ps - _WARM_UP_RTTS * scenario.base_rtt_ps) // US * US
    occurrences = moment.history.within(origin_ps, until_ps)
    changing = [each for each in occurrences if changes_within(each, origin_ps, until_ps)]
    hit, rest = _gpus_by_exposure(moment.traffic, changing, occurrences, fabric)
    chosen = list(islice(_connections_in_order(moment.traffic, hit, rest), MOST_CONNECTIONS))

    def cost(count: int) -> int:
        sizes_bytes = _flows(chosen[:count], moment, origin_ps, fabric)[:, 2]
        return int(np.ceil(sizes_bytes / transport.mtu_bytes).sum())

    del chosen[max(1, bisect_right(range(1, len(chosen) + 1), packets, key=cost)) :]
    faults: list[dict[str, Any]] = []
    older = 0
    evs = transport.paths_per_qp * transport.qps_per_peer if transport.sprays else 0
    for occurrence in sorted(occurrences, key=lambda each: each.fault.at_ps is not None):
        # Paths that were only denied would come back at a repair, without being probed.
        is_past = occurrence.start_ps < origin_ps and occurrence.end_ps >= until_ps
        is_known = occurrence.fault.at_ps is None or (
            is_past
            and (transport.retires_evs or not transport.is_source_routed)
            and not origin_ps <= occurrence.carrier_lost_ps < until_ps
            and _is_known(occurrence, moment, chosen, evs)
        )
        faults += faults_for(occurrence, scenario, origin_ps, is_known)
        older = len(faults) if is_known or occurrence.start_ps < origin_ps else older
    flows = [
        {"from": source, "to": to, "size": f"{size_bytes}B", "start": TIME.write(start_ps)}
        for source, to, size_bytes, start_ps in _flows(chosen, moment, origin_ps, fabric).tolist()
    ]
    timeout = TIME.write(scenario.workload.timeout_ps)
    every_gpu = {"nodes": f"{TWINS_OWN}gpu*"} if scenario.fabric.wiring else {}  # Ranks are GPUs.
    changes: dict[str, object] = {
        "name": json.dumps(f"{scenario.name} from {TIME.write(origin_ps)}", ensure_ascii=False),
        "fidelity": "packet",
        "workload": {"timeout": timeout, "step": [{"op": "flows", "list": flows}], **every_gpu},
        "other_jobs": None,
        "faults": faults,
        "expect": None,
    }
    if scenario.start:
        changes["start"] = (scenario.start + timedelta(microseconds=origin_ps // US)).isoformat()
    counts = len(chosen), moment.traffic.count
    return Excerpt(load(file, changes), origin_ps, moment.at_ps, until_ps, *counts, hit[0], older)
