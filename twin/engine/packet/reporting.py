"""Reads a shard's NICs and switches, for what the driver asks at a pause."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from twin.engine.packet.parts import NicPart, SwitchPart
from twin.engine.packet.ranks.lines import HELD, WAITING
from twin.engine.packet.ranks.state import COMPUTE, RUNNING, Ending
from twin.engine.reports import (
    Blocked,
    Counters,
    Full,
    OpenOp,
    QpFailure,
    Report,
    Waiter,
    earliest_of_each,
    merged,
)
from twin.fabric.flow_control.pfc_credits import BLOCK_BYTES, CREDITS, OFF, PFC
from twin.fabric.switch.state import Switches
from twin.jit import NEVER, NONE


def _failure(part: NicPart, job: int) -> QpFailure:
    time_ps, index, count = part.ranks.jobs[:][["failed_ps", "failed_qp", "failures"]][job].item()
    qp = part.transport.qps[:][["nic", "peer", "failure", "retries"]][index]
    nic, peer, cause, retries = qp.item()
    return QpFailure(time_ps, part.nics[nic], peer, cause, retries, count, job)


def _report_nics(part: NicPart) -> Report:
    transport, ranks = part.transport, part.ranks
    counts: Counter[str] = Counter(transport.traffic.values() | transport.recovery.values())
    counts.update(part.counters())
    del counts["open_messages"]
    progress_ps = max(counts.pop("progress_ps"), ranks.progress_ps)
    farthest = counts.pop("reordered_max_psns")
    counters = Counters(
        posted_bytes=counts.pop("posted_bytes"),
        checked_bytes=part.payloads.checked_bytes if part.payloads else 0,
        plane_bytes=Counter(dict(enumerate(transport.plane_bytes[:].tolist()))),
        evs=Counter(dict(enumerate(transport.ev_counts[:].tolist()))),
        events=counts,
    )
    endings = merged(ranks.log[: ranks.log_count])
    ranks.log_count = 0
    failed = np.flatnonzero(ranks.jobs["failed_ps"] < NEVER).tolist()
    failure = min((_failure(part, job) for job in failed), key=QpFailure.turn, default=None)
    return Report(counters, endings, farthest, progress_ps, ranks.settled_ps, failure)


def report(nics: NicPart | None, switches: SwitchPart | None) -> Report:
    result = _report_nics(nics) if nics else Report(Counters(), np.zeros(0, Ending.dtype))
    counts = result.counters.events
    for links in (part.links for part in (nics, switches) if part):
        counts.update(lost=links.lost_data, control_lost=links.lost_control)
        if links.flow_control.mode != OFF:
            counts["pauses" if links.flow_control.mode == PFC else "credit_packets"] += (
                links.flow_control.frames
            )
    if switches:
        counts.update(trimmed=switches.state.trimmed, marked=switches.state.marked)
    return result


def waiters(part: NicPart) -> list[Waiter]:
    """Of job 0. A rank in several tasks is shown in its compute, or else in the first."""
    tasks, ranks, qps = part.ranks.tasks[:], part.ranks.ranks[:], part.transport.qps[:]
    is_awaited = (ranks["is_running"] != 0) & (ranks["job"] == 0)
    waiting = tasks[(tasks["state"] == RUNNING) & is_awaited[tasks["rank"]]]
    waiting = waiting[np.argsort(part.ranks.ops["pattern"][waiting["op"]] != COMPUTE, stable=True)]
    waiting = waiting[np.unique(waiting["rank"], return_index=True)[1]]
    unanswered: dict[int, set[int]] = {}
    for nic, peer in qps[qps["oldest"] != NONE][["nic", "peer"]].tolist():
        unanswered.setdefault(nic, set()).add(peer)
    nvlink = part.ranks.nvlink
    stuck = nvlink.crossings[:][nvlink.rows_in(WAITING, HELD)]
    for source, destination in stuck[["source", "destination"]].tolist():
        unanswered.setdefault(source, set()).add(part.nics[destination])
    return [
        Waiter(int(ranks["step"][rank]), op, part.nics[rank], peers, missing)
        for rank, op, missing in waiting[["rank", "op", "receives_left"]].tolist()
        for peers in [tuple(sorted(unanswered.get(rank, ())))]
    ]


def open_ops(part: NicPart) -> list[OpenOp]:
    tasks, ranks = part.ranks.tasks[:], part.ranks.ranks[:]
    is_watched = (ranks["is_running"] != 0) & (ranks["job"] == 0)
    tasks = tasks[(tasks["state"] == RUNNING) & is_watched[tasks["rank"]]]
    tasks = tasks[part.ranks.ops["pattern"][tasks["op"]] != COMPUTE]
    steps, gpus = ranks["step"][tasks["rank"]], part.nics.start + tasks["rank"]
    return earliest_of_each(tasks["start_ps"], steps, tasks["op"], gpus)


def blockages(switches: Switches) -> list[Blocked | Full]:
    links = switches.links
    if links.flow_control.mode == OFF:
        return []
    flow_control, ports, first = links.flow_control.ports[:], links.ports[:], links.first_port
    has_credits = links.flow_control.mode == CREDITS
    unit_bytes = BLOCK_BYTES if has_credits else 1
    found: list[Blocked | Full] = []
    stuck: dict[int, dict[int, int]] = {}
    is_blocked = (
        (flow_control["is_closed"] != 0)
        & (flow_control["has_turn"] == 0)
        & (ports["data_bytes"] > 0)
    )
    for index in np.flatnonzero(is_blocked).tolist():
        since_ps, limit, sent = flow_control[["closed_ps", "limit_bytes", "sent_bytes"]][
            index
        ].item()
        terms = limit, sent * has_credits
        found.append(Blocked(first + index, int(ports["peer"][index]), since_ps, terms))
        for came_by, size_bytes in _queued(switches, index):
            held = stuck.setdefault(came_by, {})
            held[first + index] = held.get(first + index, 0) + size_bytes + -size_bytes % unit_bytes
    for port, held in stuck.items():
        control = flow_control[["held_bytes", "granted_bytes", "received_bytes"]][port - first]
        held_bytes, limit, received = control.item()
        if held_bytes == sum(held.values()):
            found.append(Full(port, frozenset(held), (limit, received * has_credits)))
    return found


def _queued(switches: Switches, index: int) -> Iterable[tuple[int, int]]:
    """The port that each data packet came in by, and its size."""
    slot, left_bytes = switches.links.ports[:][["data_head", "data_bytes"]][index].item()
    queued, came_by = switches.queued[:], switches.arrivals.packets["port"]
    while left_bytes > 0:
        behind, size_bytes = queued[slot].item()
        yield int(came_by[slot]), size_bytes
        slot, left_bytes = behind, left_bytes - size_bytes
