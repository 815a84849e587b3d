"""Flows that compete for a link. Rates are read from captures, while all the flows are active."""

from collections.abc import Iterator
from dataclasses import replace

from twin.study.validation.rows import (
    ABOUT,
    GBPS,
    NO_EFFECT,
    PERCENT,
    SMALL_EFFECT,
    FigureUnit,
    Row,
    holds,
    near,
    percent_below,
    under,
)
from twin.study.validation.runner import ScenarioRunner, Trial, flow_gbps
from twin.units import MS

_SETTLING_PS = MS
_EVEN_GBPS = 55
"""A seventh of what a 400 Gb/s link carries."""
_NEAR_THE_WIRE = 1.3
_FIRST_PATH = "p0-t0-0/p0-t1-0"


def path_collision(runner: ScenarioRunner) -> Iterator[Row]:
    trial = runner.run(watch=["nic4", "nic5"])
    (forced_ps,) = trial.times_of("fault")
    window = forced_ps + _SETTLING_PS, trial.first_finish_ps
    on_shared_path = runner.run(watch=[_FIRST_PATH]).sent(0, *window)
    staying = 100 * len(on_shared_path) / len(trial.sent(0, *window))
    why = (
        "Flow 1 returns to the shared path whenever its EV's SKIP ends, and flow 2 gives way for a "
        "while. How long real NICs hold a marked EV back is not published."
    )
    yield under(
        "Flow 1's packets left on the shared path", "it moves", staying, PERCENT, SMALL_EFFECT
    ).if_missed(why)
    for number, source in ((1, 0), (2, 2)):
        peak = trial.arriving_gbps(source, _SETTLING_PS, forced_ps)
        loss = percent_below(trial.arriving_gbps(source, *window), peak)
        quantity = f"Throughput lost by flow {number}"
        yield under(quantity, "stays near peak", loss, PERCENT, SMALL_EFFECT).if_missed(why)


def incast(runner: ScenarioRunner) -> Iterator[Row]:
    for qps in (1, 8):
        changes: dict[str, object] = {"transport.qps_per_peer": qps}
        yield from _incast(runner, changes, f"{qps} QP{'s' * (qps > 1)}")


def huge_incast(runner: ScenarioRunner) -> Iterator[Row]:
    trial = runner.run()
    transport, fabric = trial.scenario.transport, trial.scenario.fabric
    overhead_bytes = transport.overhead_over(fabric.topology.longest_path_links)
    wire_bytes = sum(
        flow.size_bytes + -(-flow.size_bytes // transport.mtu_bytes) * overhead_bytes
        for flow in trial.flows
    )
    times = trial.end_ps / fabric.wire_time_ps(wire_bytes)
    quantity = f"Time to drain {len(trial.flows):,} senders, over the wire time"
    yield under(quantity, "near 1", times, FigureUnit("", 2), _NEAR_THE_WIRE)
    retired = trial.totals.recovery["evs_retired"]
    yield holds("Healthy EVs retired", "none", str(retired), retired == 0, "none")


def _shares(trial: Trial) -> list[float]:
    window = _SETTLING_PS, trial.first_finish_ps
    return [trial.arriving_gbps(f.source, *window) for f in trial.flows if f.destination == 0]


def _describe_sharing(trial: Trial) -> str:
    rates = _shares(trial)
    packets = sum(f.size_bytes for f in trial.flows if f.destination == 0)
    packets //= trial.scenario.transport.mtu_bytes
    trims = trial.totals.packets["trimmed"]
    return (
        f"the flows get {min(rates):.1f} to {GBPS.show(max(rates))}, and "
        f"{PERCENT.show(100 * trims / (packets + trims))} of what they send is trimmed"
    )


def _incast(runner: ScenarioRunner, changes: dict[str, object], label: str) -> Iterator[Row]:
    trial = runner.run(changes, watch=["nic0", "nic1"])
    farthest = max(_shares(trial), key=lambda rate: abs(rate - _EVEN_GBPS))
    quantity = f"Incast flow farthest from an even share, {label}"
    row = near(quantity, f"nearly even, so {_EVEN_GBPS} Gb/s", farthest, GBPS, _EVEN_GBPS, ABOUT)
    row = row.noting(f"With {label}, until the first finishes, {_describe_sharing(trial)}.")
    yield replace(row, is_calibration=True).if_missed(
        "As in the paper, the last hop does not mark, so only trims hold the windows back."
    )

    (victim,) = (flow for flow in trial.flows if flow.destination == 1)
    only_victim = [{"from": victim.source, "to": 1, "size": f"{victim.size_bytes}B"}]
    (alone,) = runner.run(changes | {"workload.step.0.list": only_victim}).flows
    during = trial.arriving_gbps(victim.source, _SETTLING_PS, trial.first_finish_ps)
    loss = percent_below(during, flow_gbps(alone))
    yield under(f"Throughput lost by the victim, {label}", "none", loss, PERCENT, NO_EFFECT)
