"""Faults on paths that a QP can route around, and faults that take a whole plane from a NIC."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from statistics import median

import numpy as np

from twin.scenario.transport.mrc import MrcSettings
from twin.study.validation.rows import (
    ABOUT,
    COUNT,
    GBPS,
    MICROSECONDS,
    NO_EFFECT,
    PERCENT,
    SMALL_EFFECT,
    Row,
    holds,
    near,
    percent_below,
    under,
)
from twin.study.validation.runner import ScenarioRunner, Trial, Unmeasurable, gbps
from twin.units import MS, US

_BYPASS_US = 100
_SETTLING_PS = MS
_VISIBLE_MS = 20
"""A tenth of one of the samples in the paper's plots."""


def _loss(trial: Trial, from_ps: int, until_ps: int) -> float:
    """The throughput lost between those times, in percent of that before the first fault."""
    healthy = trial.stream_gbps(0, trial.times_of("fault")[0])
    return percent_below(trial.stream_gbps(from_ps, until_ps), healthy)


def path_failure(runner: ScenarioRunner) -> Iterator[Row]:
    trial = runner.run(watch=runner.load().faults[0].target)
    outages = list(zip(trial.times_of("fault"), trial.times_of("repair"), strict=True))
    sent_into_outage = [trial.sent(0, *outage)["time_ps"] - outage[0] for outage in outages]
    if not all(map(len, sent_into_outage)):
        raise Unmeasurable("A flap dropped no packet.")
    bypass_ps = max(int(times[-1]) for times in sent_into_outage)
    yield under(
        f"Time to stop using a dead path, worst of {len(outages)}",
        "tens of µs",
        bypass_ps / US,
        MICROSECONDS,
        _BYPASS_US,
    ).noting(
        "From the failure to the last data packet that was sent into the dead link. By then the QP "
        "has also filled its `mpr` window, and it pauses until the lost packets are resent."
    )
    lost = median(map(len, sent_into_outage))
    margin = MICROSECONDS.show(_mrc(trial).loss_margin_ps / US)
    yield under(
        "Packets lost per flap, one QP at full rate", "usually 1", lost, COUNT, 2
    ).if_missed(
        "A QP at 770 Gb/s returns to each of its 128 EVs every 5.4 µs, and a silent path is given "
        f"up only after `loss_margin` ({margin}) and a round trip. The paper's figure is for "
        "training jobs, whose QPs mostly send far more slowly; `steady-flaps` has one."
    )


def steady_flaps(runner: ScenarioRunner) -> Iterator[Row]:
    healthy, trial = runner.run({"faults": None}), runner.run()
    flaps = len(trial.times_of("fault"))
    extra_ps = (trial.mean_step_ps - healthy.mean_step_ps) * len(trial.steps) / flaps
    loss = percent_below(healthy.mean_step_ps, trial.mean_step_ps)
    row = under("Job throughput lost", "almost none", loss, PERCENT, NO_EFFECT).noting(
        f"The job is made up, and the percentage depends on it. Each of the {flaps} flaps cost it "
        f"{MICROSECONDS.show(extra_ps / US)} on average."
    )
    yield row.if_missed(
        "NCCL's small pieces and clear-to-sends are each the last packet of their QP, and a lost "
        "one waits for a probe. The flaps here are 1,700 times as frequent as the paper's."
    )
    lost = trial.totals.packets["lost"] / max(trial.totals.recovery["evs_retired"], 1)
    yield under("Packets lost per EV that a flap retires", "usually 1", lost, COUNT, 2).noting(
        "The paper counts per QP. In a fabric of full size a QP has one EV on a link at most, and "
        "in this small one it has two."
    )


def uplinks_down(runner: ScenarioRunner) -> Iterator[Row]:
    trial = runner.run()
    first_ps, *_, last_ps = trial.times_of("fault")
    for quantity, loss in (
        ("Throughput lost as the links fail", _loss(trial, first_ps, last_ps + _SETTLING_PS)),
        ("Throughput lost with all 20 down", _loss(trial, last_ps + _SETTLING_PS, trial.end_ps)),
    ):
        yield under(quantity, "very little", loss, PERCENT, NO_EFFECT)


def uplinks_flap(runner: ScenarioRunner) -> Iterator[Row]:
    trial = runner.run()
    first_ps, last_ps = trial.times_of("fault")[0], trial.times_of("repair")[-1]
    for quantity, loss in (
        ("Throughput lost as the links flap", _loss(trial, first_ps, last_ps)),
        ("Throughput lost afterwards", _loss(trial, last_ps, trial.end_ps)),
    ):
        yield under(quantity, "negligible", loss, PERCENT, NO_EFFECT)


def t1_down(runner: ScenarioRunner) -> Iterator[Row]:
    trial = runner.run()
    (down_ps,), (up_ps,) = trial.times_of("fault"), trial.times_of("repair")
    for quantity, loss in (
        ("Throughput lost while the T1 is down", _loss(trial, down_ps, up_ps)),
        ("Throughput lost once it is back", _loss(trial, up_ps, trial.end_ps)),
    ):
        yield under(quantity, "none that lasts", loss, PERCENT, NO_EFFECT)


def lossy_path(runner: ScenarioRunner) -> Iterator[Row]:
    trial = runner.run(watch=runner.load().faults[0].target)
    why = (
        "A retired EV comes back after a few answered probes, and needs twice as many each time "
        "that it soon loses a packet again. The real rule is not published."
    )
    *retirement, use = _lossy_ev(trial)
    yield from retirement
    yield replace(use, is_calibration=True).if_missed(why)
    for each in (trial, *(runner.run({"faults.0.rate": rate}) for rate in ("1%", "50%"))):
        quantity = f"Throughput lost at {each.scenario.faults[0].value:.0%} drop"
        row = under(quantity, "line rate holds", _loss_from_fault(each), PERCENT, NO_EFFECT)
        yield replace(row, is_calibration=True).if_missed(why)


def _loss_from_fault(trial: Trial) -> float:
    return _loss(trial, trial.times_of("fault")[0], trial.end_ps)


def _mrc(trial: Trial) -> MrcSettings:
    if not isinstance(transport := trial.scenario.transport, MrcSettings):
        raise Unmeasurable("The experiment is about MRC.")
    return transport


def _lossy_ev(trial: Trial) -> Iterator[Row]:
    (start_ps,), end_ps = trial.times_of("fault"), trial.end_ps
    transport, recovery = _mrc(trial), trial.totals.recovery
    before, after = trial.sent(0, 0, start_ps), trial.sent(0, start_ps)
    if len(before) == 0:
        raise Unmeasurable("NIC 0 does not use the lossy link.")
    # A retired EV rests for one probe period at least, which is far longer than between steps.
    times = np.concatenate([[start_ps], after["time_ps"], [end_ps]])
    rests = np.flatnonzero(np.diff(times) > transport.probe_period_ps)
    retired_us = (int(times[rests[0]] if len(rests) else end_ps) - start_ps) / US
    yield under("Time to retire the lossy EV", "at once", retired_us, MICROSECONDS, _BYPASS_US)

    replaced, retired = recovery["evs_replaced"], recovery["evs_retired"]
    yield holds(
        "Retirements at which a spare took over",
        "a spare takes over",
        f"{replaced} of {retired}",
        0 < retired <= replaced,
        "all",
    )
    use = 100 * (len(after) / (end_ps - start_ps)) / (len(before) / start_ps)
    yield under(
        "Data still sent on it, against before", "it is inactive", use, PERCENT, SMALL_EFFECT
    )


def nic_links_down(runner: ScenarioRunner) -> Iterator[Row]:
    trial = runner.run()
    planes, failures = trial.scenario.fabric.planes, trial.times_of("fault")
    changes = sorted([*failures, *trial.times_of("repair")])
    healthy, live, levels = trial.stream_gbps(0, changes[0]), planes, []
    for from_ps, until_ps in pairwise([*changes, trial.end_ps]):
        live += -1 if from_ps in failures else 1
        levels.append((live, trial.stream_gbps(from_ps, until_ps), healthy * live / planes))
    live, rate, share = max(levels, key=lambda level: abs(level[1] / level[2] - 1))
    quantity = f"Throughput at the worst of {len(levels)} levels"
    published = f"follows the live links: {GBPS.show(share)} with {live}"
    yield near(quantity, published, rate, GBPS, share, SMALL_EFFECT)

    stalls_ms = [_stall_ps(trial, changes, time_ps) / MS for time_ps in failures]
    yield holds(
        "Longest stall at a failure",
        "visible, and under 1 s",
        f"{max(stalls_ms):.0f} ms",
        _VISIBLE_MS <= min(stalls_ms) <= max(stalls_ms) < 1000,
        f"{_VISIBLE_MS} ms to 1 s",
    ).noting(
        "The stall is `remap_time` for each of the 4 QPs. That is assumed, and this figure is "
        "among the grounds for its range, so the row shows the mechanism and is no prediction."
    )


def _stall_ps(trial: Trial, changes: list[int], failure_ps: int) -> int:
    """How much longer the flow under way at a failure took than the two rates account for."""
    index = changes.index(failure_ps)
    before = trial.stream_gbps(changes[index - 1] if index else 0, failure_ps)
    after = trial.stream_gbps(failure_ps, changes[index + 1])
    stalls_ps = [0.0]
    for flow in trial.flows:
        if flow.source == 0 and flow.start_ps <= failure_ps < flow.finish_ps:
            due = before * (failure_ps - flow.start_ps) + after * (flow.finish_ps - failure_ps)
            stalls_ps.append((due - gbps(flow.size_bytes, 1)) / after)
    return round(max(stalls_ps))


def t0_down(runner: ScenarioRunner) -> Iterator[Row]:
    trial = runner.run()
    (down_ps,) = trial.times_of("fault")
    lost = trial.stream_gbps(0, down_ps) - trial.stream_gbps(down_ps)
    yield near("Throughput lost with the T0", "about 100 Gb/s", lost, GBPS, 100, ABOUT)
