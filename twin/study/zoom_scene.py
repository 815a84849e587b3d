"""Turns a moment of a hybrid run into a packet scenario on the same fabric."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import islice
from statistics import median
from typing import Any

import numpy as np
from numpy.typing import NDArray

from twin.engine.closeups.studio import seat_exposures
from twin.engine.flow.health import Health
from twin.engine.flow.moment import Connection, Traffic
from twin.scenario import Fabric, Scenario, load
from twin.scenario.saving import entries_of
from twin.scenario.units import SECOND, TIME, US
from twin.study.zoom_faults import Strike, faults_for
from twin.study.zoom_moment import Moment

MOST_CONNECTIONS = 2000
_WARM_UP_RTTS = 10
_CONNECTIONS_ASKED = 16
"""About whether they have met an older fault."""


@dataclass(frozen=True)
class Scene:
    scenario: Scenario
    origin_ps: int
    """The run's time at the replay's time 0."""
    at_ps: int
    until_ps: int
    connections: int
    of_connections: int
    nic: int
    """The one that it is centred on."""
    older_faults: int
    """So many of the scenario's faults, which come first, struck before its time 0."""


def _exposures(traffic: Traffic, strikes: Sequence[Strike], fabric: Fabric) -> NDArray[Any]:
    """For each GPU: its connections, each by the share of its paths that the strikes are on."""
    healthy, nics, t0s = Health(fabric), np.zeros(fabric.gpus), np.zeros(fabric.t0_per_plane)
    for part in (part for strike in strikes for part in strike.parts):
        on_nics, on_t0s = healthy.shares_hit(part)
        nics, t0s = nics + on_nics, t0s + on_t0s
    return np.bincount(traffic.seats["gpu"], seat_exposures(traffic.seats, nics, t0s), fabric.gpus)


def _by_interest(
    traffic: Traffic, changing: Sequence[Strike], lasting: Sequence[Strike], fabric: Fabric
) -> tuple[list[int], list[int]]:
    """The busy GPUs that faults hit, and the rest. Among equals, those of one T0 stay together."""
    seats = traffic.seats
    degrees = np.bincount(seats["gpu"], seats["nic_out"] + seats["nic_in"], fabric.gpus)
    gpus = np.flatnonzero(degrees)
    fresh, old = (_exposures(traffic, each, fabric)[gpus] for each in (changing, lasting))
    first = gpus[np.lexsort((-degrees[gpus], -old, -fresh))[0]]
    is_apart = gpus // fabric.gpus_per_t0 != first // fabric.gpus_per_t0
    is_hit = (fresh if fresh.any() else old) > 0
    order = np.lexsort((abs(gpus - first), is_apart, -old, -fresh))
    is_hit[order[0]] = True
    return gpus[order][is_hit[order]].tolist(), gpus[order][~is_hit[order]].tolist()


def _candidates(traffic: Traffic, hit: list[int], rest: list[int]) -> Iterator[Connection]:
    """Those of the GPUs that are hit, then those that share a NIC with them, and then the rest."""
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
        """With how long the busier of each one's NICs takes over them."""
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


def _is_known(strike: Strike, moment: Moment, chosen: Sequence[Connection], evs: int) -> bool:
    """Whether the connections have tried all their paths since a strike that is past."""
    steps = int(np.searchsorted(moment.step_starts_ps, moment.at_ps))
    steps -= int(np.searchsorted(moment.step_starts_ps, strike.start_ps)) + 1

    def packets(connection: Connection) -> float:
        burst = connection.burst
        part = min(1, (moment.at_ps - strike.start_ps) / max(1, moment.at_ps - burst.begun_ps))
        earlier = moment.sightings.packets_since(burst.bundle, strike.start_ps)
        return max(1, steps) * earlier + part * burst.sent_packets

    return median(map(packets, chosen[:_CONNECTIONS_ASKED])) >= evs


def scene_of(scenario: Scenario, moment: Moment, packets: int) -> Scene:
    """With as many connections as so many data packets pay for, and at least one."""
    fabric, transport, until_ps = scenario.fabric, scenario.transport, moment.until_ps
    origin_ps = max(0, moment.at_ps - _WARM_UP_RTTS * scenario.base_rtt_ps) // US * US
    strikes = moment.history.within(origin_ps, until_ps)
    changing = [strike for strike in strikes if strike.changes_within(origin_ps, until_ps)]
    hit, rest = _by_interest(moment.traffic, changing, strikes, fabric)
    chosen = list(islice(_candidates(moment.traffic, hit, rest), MOST_CONNECTIONS))

    def cost(count: int) -> int:
        sizes_bytes = _flows(chosen[:count], moment, origin_ps, fabric)[:, 2]
        return int(np.ceil(sizes_bytes / transport.mtu_bytes).sum())

    del chosen[max(1, bisect_right(range(1, len(chosen) + 1), packets, key=cost)) :]
    faults: list[dict[str, Any]] = []
    older = 0
    for strike in sorted(strikes, key=lambda each: each.fault.at_ps is not None):
        # Paths that were only denied would come back at a repair, without being probed.
        is_past = strike.start_ps < origin_ps and strike.end_ps >= until_ps
        is_known = strike.fault.at_ps is None or (
            is_past
            and not origin_ps <= strike.carrier_lost_ps < until_ps
            and _is_known(strike, moment, chosen, transport.evs * transport.qps_per_peer)
        )
        faults += faults_for(strike, scenario, origin_ps, is_known)
        older = len(faults) if is_known or strike.start_ps < origin_ps else older
    flows = [
        {"from": source, "to": to, "size": f"{size_bytes}B", "start": TIME.write(start_ps)}
        for source, to, size_bytes, start_ps in _flows(chosen, moment, origin_ps, fabric).tolist()
    ]
    start = scenario.start and scenario.start + timedelta(microseconds=origin_ps // US)
    timeout = TIME.write(scenario.workload.timeout_ps)
    replay = {
        "name": f"{scenario.name} from {TIME.write(origin_ps)}",
        "seed": scenario.seed,
        "start": start and start.isoformat(),
        "names": {name: list(targets) for name, targets in scenario.names.items()},
        "fabric": entries_of(fabric),
        "transport": entries_of(transport),
        "workload": {"timeout": timeout, "step": [{"op": "flows", "list": flows}]},
        "faults": faults,
    }
    counts = len(chosen), moment.traffic.count
    return Scene(load(replay), origin_ps, moment.at_ps, until_ps, *counts, hit[0], older)
