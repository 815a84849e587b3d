"""From a seed to a scenario, with what may be expected of it."""

from dataclasses import dataclass

from tests.fuzz import arithmetic, jobs, networks, storms
from tests.fuzz.dice import Dice, time
from twin.scenario import Scenario, load

_PATIENCE = 200
"""How many times the length of its storm and its work a job may take to get going again."""


@dataclass(frozen=True)
class Case:
    document: dict
    scenario: Scenario
    may_stall: bool
    """The job's timeout is too short for its storm."""
    may_lose_a_qp: bool
    """So are its retries."""
    other_layout: dict | None


def _draw_work(dice, gpus, mtu_bytes, rtt_ps):
    steps, ops = dice.pick(1, 1, 2, 3, 4), dice.pick(1, 1, 2, 3)
    budget_bytes = dice.spread(1500, 12000) * mtu_bytes / (steps * ops)
    step = [jobs.draw_traffic(dice, gpus, budget_bytes, mtu_bytes, rtt_ps) for _ in range(ops)]
    if dice.chance(0.4):
        step.insert(dice.randint(0, ops), jobs.draw_compute(dice, gpus, rtt_ps))
    return {"steps": steps, "step": step}


def _draw_mapper(dice, span_ps, rtt_ps):
    period_ps = max(2 * rtt_ps, 10**6, dice.spread(span_ps / 6, span_ps))
    counts = {"misses": dice.randint(1, 3), "memory": dice.randint(1, 4)}
    return {"period": time(period_ps), "deny": dice.chance(0.85)} | counts


def _draw_layout(dice, fabric):
    if dice.chance(0.5):
        return {"mixed_actors": min(dice.randint(2, 3), fabric.nodes, fabric.switches)}
    return {
        "nic_actors": min(dice.randint(1, 2), fabric.nodes),
        "switch_actors": dice.randint(1, min(3, fabric.switches)),
    }


def _retries_outlast(transport, time_ps):
    if transport.exponential_retries == networks.NEVER_GIVE_UP:
        return True
    waits = transport.linear_retries + 2 ** (transport.exponential_retries + 1) - 1
    return not transport.count_trims and waits * (networks.TICK_PS << transport.timeout) > time_ps


def draw_case(seed):
    dice = Dice(seed)
    mtu_bytes = networks.draw_mtu(dice)
    document = {"seed": seed, "fabric": networks.draw_fabric(dice, mtu_bytes)}
    document["fabric"] |= networks.draw_nodes(Dice(f"nodes {seed}"), document["fabric"]["gpus"])
    idle = {
        "transport": {"mtu": mtu_bytes},
        "workload": {"step": [{"op": "compute", "time": "1us"}]},
    }
    fabric = load(document | idle).fabric
    rtt_ps = fabric.base_rtt_ps(mtu_bytes)
    document["transport"] = networks.draw_transport(dice, fabric, mtu_bytes)
    document["workload"] = work = _draw_work(dice, fabric.gpus, mtu_bytes, rtt_ps)

    healthy = load(document)
    step_ps = arithmetic.least_step_ps(healthy)
    span_ps = int(max(rtt_ps, work["steps"] * step_ps) * dice.uniform(1, 2.5))
    document["faults"], healed_ps = storms.draw_storm(dice, healthy, span_ps)
    if step_ps and dice.chance(0.15):
        del work["steps"]
        work["duration"] = time(span_ps)
    if dice.chance(0.15):
        document["clustermapper"] = _draw_mapper(dice, span_ps, rtt_ps)
    document |= dice.some(0.15, payload=True)

    timeout_ps = networks.TICK_PS << healthy.transport.timeout
    patience_ps = _PATIENCE * (healed_ps + span_ps + timeout_ps)
    may_stall = dice.chance(0.05)
    work["timeout"] = time(dice.spread(rtt_ps, span_ps) if may_stall else patience_ps)
    return Case(
        document,
        load(document),
        may_stall,
        may_lose_a_qp=not _retries_outlast(healthy.transport, patience_ps),
        other_layout=_draw_layout(dice, fabric) if dice.chance(0.2) else None,
    )
