"""How a healthy op, a fault and an outage are measured.

The first two run a scaled model at both fidelities, and keep the difference.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from twin.engine import observation
from twin.engine.closeups.experiment import ExperimentRunner
from twin.engine.closeups.findings import Baseline, OutageResponse, Response
from twin.engine.closeups.scaled_model import ScaledModel, retimed
from twin.engine.flow.capacity.model import kills
from twin.engine.flow.corrections import Corrections
from twin.engine.flow.sizes import sizes_of
from twin.engine.protocol import EngineShard
from twin.faults.timeline import Transition

_LOOKS = (1 / 32, 1 / 8, 1 / 3)
"""Where in the rest of a fault's first round the losses are counted, since most come early."""
_FIRST_ROUNDS = _ROUNDS_AFTER_REPAIR = 2
_OUTAGE_PACKETS = 5_000_000
"""Probes go on for as long as an outage does, and only its end gives the verdict."""
_REFINEMENTS, _NUDGE, _LEAST_CORRECTION = 2, 1.1, 0.5


def _healthy_rounds(runner: ExperimentRunner, count: int) -> tuple[list[int], Counter[str]]:
    """The rounds' times and the last one's counts. A QP's failure, by bad settings, ends them."""
    times_ps, before = [], runner.counts
    for number in range(count):
        if number:
            before = runner.counts
            runner.begin()
        runner.run_to()
        times_ps.append(runner.took_ps or 1)
        if not runner.can_go_on:
            break
    return times_ps, runner.counts - before


def _step_times_ps(runner: ExperimentRunner, rounds: int) -> NDArray[np.float64]:
    """The times of so many rounds of one step each, or of the steps of one round."""
    times_ps, _ = _healthy_rounds(runner, rounds)
    if rounds > 1:
        return np.array(times_ps, float)
    return np.diff([0.0, *(runner.step_ends_ps[step] for step in sorted(runner.step_ends_ps))])


def measure_baseline(
    runner: ExperimentRunner, corrected_flow: Callable[[Corrections], ExperimentRunner], rounds: int
) -> Baseline:
    """Find by Newton's method the corrections at which the flow model keeps the packets' pace."""
    times_ps, first, correction = _step_times_ps(runner, rounds), 1.0, 1.0
    later = slice(len(times_ps) // 3 or 1, None)
    for _ in range(_REFINEMENTS * runner.can_go_on):  # Bad settings can make it fail.
        flow_ps, longer_ps = (
            _step_times_ps(corrected_flow(Corrections(correction * k)), rounds) for k in (1, _NUDGE)
        )
        slopes_ps = np.maximum(longer_ps - flow_ps, 1) / (correction * (_NUDGE - 1))
        first, correction = (
            max(
                correction + float((times_ps - flow_ps)[steps].sum() / slopes_ps[steps].sum()),
                _LEAST_CORRECTION,
            )
            for steps in (slice(1), later)
        )
    return baseline_of(runner, (first, correction))


def baseline_of(runner: ExperimentRunner, corrections: tuple[float, float]) -> Baseline:
    data = max(1, runner.counts["data"])
    per_packet = {name: count / data for name, count in runner.counts.items()}
    return Baseline(corrections, per_packet, runner.reordered_max_psns)


@dataclass
class _Curve:
    """The rounds after a fault or a repair, as they are run."""

    round_packets: float
    round_ps: float
    """What the flow model expects of a whole one."""
    before: Counter[str]
    timeout_ps: float = math.inf
    ages: list[float] = field(default_factory=lambda: [0.0])
    lost: list[int] = field(default_factory=lambda: [0])
    ends: list[int] = field(default_factory=lambda: [0])
    """The places, in those two lists, of the rounds' ends."""
    excesses_ps: list[float] = field(default_factory=list)

    def look(self, runner: ExperimentRunner, rounds: float) -> None:
        self.ages.append(self.ages[self.ends[-1]] + rounds * self.round_packets)
        self.lost.append(runner.counts["lost"] - self.before["lost"])

    def finish_round(
        self, runner: ExperimentRunner, part: float = 1.0, done_ps: float = 0.0
    ) -> None:
        runner.run_to()
        self.look(runner, part)
        self.ends.append(len(self.ages) - 1)
        excess_ps = (runner.took_ps or 0) - done_ps - part * self.round_ps
        self.excesses_ps.append(max(excess_ps, 0) if runner.is_abandoned else excess_ps)

    def _points(self, slowdown: float) -> list[tuple[float, float, float]]:
        """Within a round, the stall builds up as the losses do, or else evenly."""
        points, stall_ps = [(0.0, 0.0, 0.0)], 0.0
        shares: Sequence[float] = self.lost if self.lost[-1] else self.ages
        for first, last, excess_ps in zip(self.ends, self.ends[1:], self.excesses_ps, strict=False):
            excess_ps -= (
                slowdown * self.round_ps * (self.ages[last] - self.ages[first]) / self.round_packets
            )
            clock: Sequence[float] = self.lost if self.lost[last] > self.lost[first] else self.ages
            for place in range(first + 1, last + 1):
                part = (clock[place] - clock[first]) / (clock[last] - clock[first])
                points.append(
                    (self.ages[place], stall_ps + part * excess_ps, shares[place] / shares[-1])
                )
            stall_ps += excess_ps
        return points

    def _lasting_ps(self, excesses_ps: list[float]) -> float:
        """A timeout that only some rounds have is a stall, and no slowdown."""
        quick_ps = [each for each in excesses_ps if each < self.timeout_ps / 2]
        return fmean(quick_ps or excesses_ps)

    def effect(
        self,
        runner: ExperimentRunner,
        baseline: Counter[str],
        exposure: float,
        loop_round: int,
        spent: float,
    ) -> Response:
        """The rounds from `loop_round` on repeat until the age `spent`, and may have a slowdown."""
        slowdown = 0.0
        if spent == math.inf:
            slowdown = max(0.0, self._lasting_ps(self.excesses_ps[loop_round:]) / self.round_ps)
        counts = runner.counts - self.before
        counts -= Counter({name: count * len(self.excesses_ps) for name, count in baseline.items()})
        loop = self.ends[loop_round]
        last_lost = self.ages[self.lost.index(self.lost[-1])]
        last_lost = spent if self.lost[-1] > self.lost[loop] else last_lost
        return Response(
            self._points(slowdown),
            exposure,
            counts,
            slowdown,
            sum(self.excesses_ps[:_FIRST_ROUNDS]),
            last_lost,
            self.ages[loop],
            spent,
        )


def _faulted_round(
    runner: ExperimentRunner, curve: _Curve, changes: list[Transition], part: float
) -> None:
    """Run a round of which `part` is to go at the fault. If that is all, it comes in the pause."""
    runner.schedule(changes)
    if part == 1:
        runner.pause()
    runner.begin()
    fault_ps = max(changes[0].time_ps, runner.began_ps)
    for look in _LOOKS:
        if runner.run_to(fault_ps + int(look * part * curve.round_ps) + 1):
            break
        curve.look(runner, look * part)
    curve.finish_round(runner, part, fault_ps - runner.began_ps)


def _lasting_part(
    curve: _Curve, scaled: ScaledModel, change: Transition, seen_ps: int
) -> tuple[int, float]:
    """The round from which the curve repeats, and the age at which it stops.

    MRC retires dead paths, so they stop costing once a connection has tried them all, which a
    sample that sends little on each may not live to see. Nor does a cost last that was seen, in
    the second half of `seen_ps`, before the peers had been told of a lost port.
    """
    transport, rounds = scaled.scenario.transport, len(curve.excesses_ps)
    if not kills(change) or not transport.retires_evs:
        return rounds // 2, math.inf
    if seen_ps < 2 * transport.tells_peers_after_ps:
        return rounds // 2, curve.ages[-1]
    qps = transport.qps_per_peer * max(sizes_of(scaled.node, transport).channels, 1)
    tried_packets = transport.paths_per_qp * qps
    later = [n for n in range(rounds // 2, rounds) if curve.ages[curve.ends[n]] >= tried_packets]
    return (later[0], math.inf) if later else (rounds // 2, max(tried_packets, curve.ages[-1]))


def measure_fault(
    runner: ExperimentRunner,
    scaled: ScaledModel,
    changes: Sequence[Transition],
    slowdown: float,
    exposure: float,
    phase: float,
    rounds: int,
) -> tuple[Response, Response]:
    """The responses to a fault and to its repair. The flow model expects a round to take `slowdown`
    times as long, and the fault comes when `phase` of one has passed."""
    runner.draws_afresh = False
    times_ps, baseline = _healthy_rounds(runner, 2 + rounds // 6)
    if not runner.can_go_on:
        return no_response(), no_response()
    baseline_ps = fmean(times_ps[1:] or times_ps)
    transport = scaled.scenario.transport
    round_packets = sizes_of(scaled.node, transport).packets
    curve = _Curve(
        round_packets, baseline_ps * slowdown, runner.counts, transport.long_timeout_ps or math.inf
    )
    fault_ps = runner.now_ps + int(phase * baseline_ps)
    _faulted_round(runner, curve, scaled.changes(changes, fault_ps, True), 1 - phase)
    while len(curve.excesses_ps) < rounds and runner.can_go_on:
        runner.begin()
        curve.finish_round(runner)
    lasting = _lasting_part(curve, scaled, changes[0], runner.now_ps - fault_ps)
    at_fault = curve.effect(runner, baseline, exposure, *lasting)
    for fine_counts in observation.added_up(runner.group.call(EngineShard.fine_counts))[:1]:
        at_fault.fine_counts = fine_counts._replace(start_ps=fine_counts.start_ps - fault_ps)
    if failure := runner.failure:
        at_fault.fails_after_ps, at_fault.failure = (
            failure.time_ps - fault_ps,
            (failure.cause, failure.retries),
        )
    if not runner.can_go_on:
        return at_fault, no_response()
    after_repair = _Curve(round_packets, baseline_ps, runner.counts)
    runner.schedule(scaled.changes(changes, runner.now_ps, False))
    runner.pause()
    for _ in range(min(_ROUNDS_AFTER_REPAIR, rounds // 2)):
        if runner.can_go_on:
            runner.begin()
            after_repair.finish_round(runner)
    return at_fault, after_repair.effect(runner, baseline, exposure, 0, after_repair.ages[-1])


def measure_first_stall(
    runner: ExperimentRunner, changes: Sequence[Transition], slower_ps: float
) -> float | None:
    """Measure `Response.first_stall_ps` for a fault between two rounds, which the flow model
    expects to make each so much slower. None if the rounds do not come to their end."""
    runner.draws_afresh = False
    times_ps, _ = _healthy_rounds(runner, 1 + _FIRST_ROUNDS)
    runner.schedule([retimed(change, runner.now_ps, True) for change in changes])
    runner.pause()
    if runner.can_go_on:
        runner.begin()
        fault_ps, _ = _healthy_rounds(runner, _FIRST_ROUNDS)
    if not runner.can_go_on:
        return None
    return sum(fault_ps) - sum(times_ps[1:]) - _FIRST_ROUNDS * slower_ps


def no_response() -> Response:
    return Response([(0.0, 0.0, 0.0), (1.0, 0.0, 0.0)], 1.0)


def measure_outage(
    runner: ExperimentRunner,
    scaled: ScaledModel,
    changes: Sequence[Transition],
    is_busy: bool,
    lasts_ps: int | None,
    patience_ps: int,
) -> OutageResponse:
    """Measure an outage of `lasts_ps`, or a permanent one, for at most `patience_ps`."""
    runner.spare_packets = _OUTAGE_PACKETS
    (baseline_ps,), baseline = _healthy_rounds(runner, 1)
    if failure := runner.failure:  # Its retries do not last even through a healthy round.
        return OutageResponse(failure.time_ps, (failure.cause, failure.retries), 0, Counter())
    if runner.is_abandoned:
        return OutageResponse(None, (0, 0), 0, Counter())
    before = runner.counts + baseline
    runner.schedule(scaled.changes(changes, runner.now_ps + is_busy * baseline_ps // 3, True))
    if not is_busy:
        runner.pause()
    runner.begin()
    cut_ps = runner.began_ps + is_busy * baseline_ps // 3
    if lasts_ps is not None:
        runner.schedule(scaled.changes(changes, cut_ps + lasts_ps, False))
    runner.run_to(cut_ps + patience_ps)
    counts = runner.counts - before
    if failure := runner.failure:
        return OutageResponse(failure.time_ps - cut_ps, (failure.cause, failure.retries), 0, counts)
    lag_ps = (runner.took_ps or patience_ps) - baseline_ps - (lasts_ps or 0)
    return OutageResponse(None, (0, 0), max(0, lag_ps), counts)
