"""One checker for each invariant. Each takes a case, its run, and the shards at its end."""

import numpy as np

from tests.fuzz import arithmetic, leaks
from tests.fuzz.networks import HEADER_BYTES
from twin.fabric import packet

_LARGEST_EXTRA_BYTES = packet.SRH_BYTES + packet.IMMEDIATE_BYTES + 3


def ends_as_it_may(case, run, shards):
    outcome, workload = run.outcome, case.scenario.workload
    if outcome.status == "completed":
        assert [step.number for step in run.steps] == list(range(len(run.steps)))
        if workload.steps:
            assert len(run.steps) == workload.steps, f"{len(run.steps)} steps"
        else:
            assert run.steps[-1].start_ps < workload.duration_ps <= run.steps[-1].end_ps
        return
    verdict = run.events[-1]
    assert outcome.status == "job_failed"
    assert outcome.failure == verdict.message
    is_allowed = {"stall": case.may_stall, "qp_failure": case.may_lose_a_qp}
    assert is_allowed[verdict.event], outcome.failure


def every_byte_lands_once(case, run, shards):
    totals, (least, most) = run.totals, arithmetic.step_bytes(case.scenario)
    found = f"{totals.posted_bytes} bytes posted and {totals.delivered_bytes} delivered"
    assert len(run.steps) * least <= totals.delivered_bytes <= totals.posted_bytes, found
    # With a duration, a rank that is ahead may have begun steps that the job never finishes.
    if steps := case.scenario.workload.steps:
        assert totals.posted_bytes <= steps * most, f"{found}, of {steps * most}"
    if run.outcome.status == "completed":
        assert totals.delivered_bytes == totals.posted_bytes, found
        assert run.packets["placed"] == run.packets["data"], run.packets
        assert totals.checked_bytes or not (case.scenario.payload and least)


def _data_in_flight(part):
    pool = part.state.arrivals
    held = pool.packets[leaks.lent(pool.slots)]
    return np.count_nonzero(
        (held["opcode"] <= packet.WRITE_ONLY_IMM)
        & (held["frame_bytes"] >= packet.DATA_HEADER_BYTES + held["payload_bytes"])
        & ~np.isin(held["dscp"], (packet.TRIMMED, packet.TRIMMED_LASTHOP))
    )


def _parts(shards):
    return [part for shard in shards for part in (shard.nics, shard.switches) if part]


def every_packet_is_accounted_for(case, run, shards):
    counts, in_flight = run.packets, sum(map(_data_in_flight, _parts(shards)))
    ended = sum(counts[fate] for fate in ("placed", "duplicate", "refused", "trimmed", "lost"))
    assert counts["data"] + counts["retransmitted"] == ended + in_flight, f"{counts}, {in_flight}"


def nothing_beats_the_wire(case, run, shards):
    fabric, step_ps = case.scenario.fabric, arithmetic.least_step_ps(case.scenario)
    for flow in run.flows:
        least_ps = arithmetic.least_flow_ps(fabric, flow.source, flow.destination, flow.size_bytes)
        assert flow.finish_ps - flow.start_ps >= least_ps, f"{flow} beats {least_ps} ps"
    # A rank may start a step before the others have ended the last, so only the sum is bounded.
    for step in run.steps:
        assert step.end_ps >= (step.number + 1) * step_ps, f"{step} beats {step_ps} ps a step"


def no_port_beats_its_rate(case, run, shards):
    """Shards run on for one NIC hop after the end, and a packet counts from its first bit."""
    fabric = case.scenario.fabric
    last_ps = run.end_ps + fabric.link_latency_ps + fabric.nic_latency_ps
    packet_bytes = case.scenario.transport.mtu_bytes + HEADER_BYTES + _LARGEST_EXTRA_BYTES
    for shard in shards:
        if shard.switches:
            most_bytes = int(shard.switches.links.ports["sent_bytes"].max())
            assert fabric.wire_time_ps(most_bytes - packet_bytes) <= last_ps
        if shard.nics:  # A NIC books its port for a control packet as soon as it makes one.
            booked = shard.nics.links.ports[:][["sent_bytes", "busy_until_ps"]].tolist()
            for sent_bytes, until_ps in booked:
                rounding_ps = 1 + (sent_bytes >> 16)
                assert fabric.wire_time_ps(sent_bytes) <= until_ps + rounding_ps


def nothing_leaks(case, run, shards):
    for shard in shards:
        if shard.nics:
            leaks.check_nics(shard.nics)
        if shard.switches:
            leaks.check_switches(shard.switches)


CHECKERS = (
    ends_as_it_may,
    every_byte_lands_once,
    every_packet_is_accounted_for,
    nothing_beats_the_wire,
    no_port_beats_its_rate,
    nothing_leaks,
)
