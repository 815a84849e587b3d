"""Finds why a job died at packet fidelity, and fails unless the run bears that reason out."""

from itertools import pairwise

from tests.fuzz.paths import Paths, strikes_until
from tests.fuzz.transports import retry_waits_ps
from twin.engine.protocol import EngineShard
from twin.jit import NONE

_FEW_EVS = 16
"""With fewer, all of a QP's EVs or all of its paths for answers may share one link."""
_LAST_TRIES = 3
"""A sprayed retry may leave on a path that the QP has yet to find dead, or be held until a probe
revives one. A reliable connection has only one path, so its last try tells."""


def _qps(shards):
    """Each as its pair of GPUs, its row, and the port that a reliable connection sends by."""
    for part in (shard.nics for shard in shards if shard.nics):
        roce = part.transport.roce
        for index, qp in enumerate(part.transport.qps[:]):
            plane = int(roce.connections["plane"][index]) if len(roce.connections) else None
            yield (part.nics[qp["nic"]], int(qp["peer"])), qp, plane


def _scar_stops(scenario, pair, plane):
    """Whether the fault that is never repaired can keep a QP from its answers for good."""
    transport, paths = scenario.transport, Paths(scenario.fabric)
    scars = tuple(fault for fault in scenario.faults if fault.for_ps is None)
    at_ps = max((fault.at_ps or 0 for fault in scars), default=0)
    strikes = strikes_until(scenario.model_copy(update={"faults": scars}), at_ps)
    harmful = [each for each in strikes if each.effect in ("down", "blackhole", "loss")]
    ports = frozenset().union(*(each.ports for each in harmful))
    if transport.kind == "mrc":  # It never sends on a denied path, even for want of another.
        denied = frozenset().union(*(each.ports for each in strikes if each.effect == "deny"))
        ports |= denied if transport.is_source_routed else paths.at_nics(denied)
    if not paths.may_cross(pair, ports):
        return False
    planes = None if plane is None else [plane]
    links = paths.links_between(*pair, planes, ports)
    if links is None:
        return True
    if transport.kind == "mrc":
        if not transport.retires_evs:
            return transport.is_source_routed or _is_silent(harmful)
        if paths.has_a_plane_without(ports):
            return False
        is_longer = links > paths.links_between(*pair)
        has_few = min(transport.evs, 2 * transport.reverse_evs) < _FEW_EVS
        if is_longer or has_few:
            return transport.is_source_routed or _is_silent(harmful)
        return False
    return _is_silent(harmful) and (plane is None or paths.is_in_plane(ports, plane))


def _is_silent(strikes):
    """Routing sees only lost carrier."""
    return any(each.effect != "down" for each in strikes)


def _longest_trip_ps(scenario, run):
    """No packet waits for longer than all of the run's packets take at the slowest rate."""
    fabric, transport = scenario.fabric, scenario.transport
    rates_bps = [fabric.topology.slowest_rate_bps, getattr(transport, "receive_rate_bps", None)]
    if run.recovery.get("rate_cuts"):
        rates_bps.append(transport.dcqcn_min_rate_bps)
    each_ps = fabric.wire_time_ps(transport.mtu_bytes + 256, min(filter(None, rates_bps)))
    for fault in scenario.faults:
        each_ps /= (fault.value if fault.effect == "slow" else 1) ** len(fault.target)
    packets = sum(run.packets[name] for name in ("data", "retransmitted", "control"))
    fetching_ps = run.recovery["qp_misses"] * transport.qp_miss_ps
    return scenario.base_rtt_ps + packets * each_ps + fetching_ps


def _has_overflowed(case, run, tolled):
    """Whether a full buffer has cost packets."""
    transport, counts = case.scenario.transport, run.packets
    if counts["control_lost"] and "control_queue" in case.document["fabric"]:
        return True
    if transport.is_lossless and "pfc_headroom" not in case.document["transport"]:
        return False
    is_refused = counts["refused"] and transport.sprays
    return bool(counts["lost"] > tolled or counts["trimmed"] or is_refused)


def _last_tries(transport):
    """An adaptive timer's last wait is only what is left of its budget, so the one before tells."""
    return _LAST_TRIES if transport.sprays else 1 + transport.adapts_timeout


def _reason_for_qp_failure(case, run, shards, verdict, tolled):
    scenario, pair = case.scenario, (verdict.details["rank"], verdict.details["peer"])
    transport, waits_ps = scenario.transport, retry_waits_ps(scenario.transport)
    failed = [(qp, plane) for ends, qp, plane in _qps(shards) if ends == pair and qp["failure"]]
    assert failed and waits_ps, "no QP of that pair can have failed"
    assert verdict.details["cause"] in ("retries_exceeded", "no_path")
    if "NACKed" in verdict.message:
        # Each try was trimmed or refused, and each but the last was then resent for its NACK.
        tries, turned_away = len(waits_ps), run.packets["trimmed"] + run.packets["refused"]
        assert transport.count_trims and turned_away >= tries and run.recovery["nacks"] >= tries - 1
        return "trims"
    retries = len(waits_ps) - 1 if transport.sprays else transport.ib_retry_count
    assert any(qp["retries"] == retries for qp, _ in failed), "it had retries left"
    assert verdict.time_ps >= sum(waits_ps), "it gave up before its timeouts could have passed"
    if any(_scar_stops(scenario, pair, plane) for _, plane in failed):
        return "a permanent fault"
    assert sum(waits_ps) < case.patience_ps, "its retries outlast the storm"
    since_ps = verdict.time_ps - sum(waits_ps[-_last_tries(transport) :])
    paths = Paths(scenario.fabric)
    for strike in strikes_until(scenario, verdict.time_ps):
        if strike.end_ps >= since_ps - scenario.base_rtt_ps and paths.may_cross(pair, strike.ports):
            return "a fault in its last tries"
    if _has_overflowed(case, run, tolled):
        return "full buffers"
    assert waits_ps[-1] < _longest_trip_ps(scenario, run), "nothing kept its answers away"
    return "timeouts shorter than the queues"


def _data_sent_bytes(shards, ports):
    sent = {}
    for links in (shard.switches.links for shard in shards if shard.switches):
        for index in links.ports["data_bytes"].nonzero()[0].tolist():
            sent[links.first_port + index] = int(links.flow_control.ports["sent_bytes"][index])
    return [sent.get(port) for port in ports]


def _check_deadlock(scenario, group, verdict):
    """The ports form a ring and have data, and none sends any, however long the shards run on."""
    topology = scenario.fabric.topology
    graph, trunks = topology.graph, range(topology.nic_ports, topology.ports)
    by_name = {topology.port_name(port): port for port in trunks}
    ring = [by_name[name] for name in verdict.details["ports"]]
    for port, following in pairwise([*ring, ring[0]]):
        assert graph.switch_of[graph.peers[port]] == graph.switch_of[following], "it is no ring"
    before = _data_sent_bytes(group._shards, ring)
    assert None not in before, "a port of the ring has no data"
    group.call(EngineShard.forget_faults, verdict.time_ps)
    group.call(EngineShard.halt, 0, verdict.time_ps + scenario.base_rtt_ps)
    group.run_until(verdict.time_ps + 1000 * scenario.base_rtt_ps, 10**6, False)
    assert _data_sent_bytes(group._shards, ring) == before, "the ring has moved"


def _reason_for_stall(case, run, shards, verdict):
    since_ps = verdict.time_ps - case.scenario.workload.timeout_ps
    assert since_ps >= 0, "it has not waited for its timeout"
    if case.is_impatient:
        return "a short job timeout"
    waiting = [(pair, plane) for pair, qp, plane in _qps(shards) if qp["oldest"] != NONE]
    assert any(_scar_stops(case.scenario, *each) for each in waiting), "every fault has healed"
    return "a permanent fault"


def reason_for_death(case, run, group, tolled):
    """`tolled` is the data packets that faults have dropped. This may run the shards on."""
    verdict = next(event for event in run.events if event.kills_job)
    try:
        if verdict.event == "qp_failure":
            return _reason_for_qp_failure(case, run, group._shards, verdict, tolled)
        if "ports" not in verdict.details:
            return _reason_for_stall(case, run, group._shards, verdict)
        _check_deadlock(case.scenario, group, verdict)
    except AssertionError as error:
        error.add_note(verdict.message)
        raise
    return "a deadlock"
