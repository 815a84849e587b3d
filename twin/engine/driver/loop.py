"""Steps a group of shards from pause to pause, and decides when and how the run ends.

Where the pauses fall depends on the host. So every decision is taken at a simulated time that does
not: the scenario's duration, the job's timeout, Clustermapper's period, a look for a deadlock, a
restart, or a fixed delay after a failure or the end.
"""

import time
from collections.abc import Generator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from actors import GroupStatus, Steppable
from twin.engine import reports
from twin.engine.driver import deadlocks, failures
from twin.engine.driver.clustermapper import Controller, renamed
from twin.engine.driver.faults import FaultFeed
from twin.engine.driver.restarts import Restarts
from twin.engine.driver.skipping import Skipper
from twin.engine.driver.step_collector import StepCollector
from twin.engine.driver.watchdog import Watchdog
from twin.engine.packet.capture import Merger, Watch
from twin.engine.protocol import Engine, EngineShard, PacketLevelShard
from twin.engine.reports import QpFailure, Report
from twin.engine.results import Event, FaultLosses, Outcome, Update
from twin.jit import NEVER
from twin.scenario import Scenario
from workloads import Program

_PAUSE_EVERY_S = 0.3
_ORDER_AT_ONE_TIME = {"fault": 1, "carrier_lost": 1, "repair": 1, "qp_failure": 2}
"""What the driver does at a time comes before what the shards then simulate."""


class _End(NamedTuple):
    time_ps: int
    is_inclusive: bool
    """Whether that instant has been simulated too."""
    verdict: Event | None = None


class Driver:
    """Between two updates it can be saved, without its shards."""

    group: Engine
    packet_group: Steppable[PacketLevelShard]
    """The same shards. A hybrid run has none, nor a capture or a Clustermapper."""
    _status: GroupStatus

    def __init__(self, scenario: Scenario, program: Program, watch: Watch | None) -> None:
        self._scenario, self._program = scenario, program
        self.now_ps = 0
        self.hold_ps = NEVER
        """Where to pause at the latest."""
        self._fault_losses: list[FaultLosses] = []
        self._events: list[Event] = []
        self._faults = FaultFeed(scenario)
        self._collector = StepCollector(program, list(scenario.other_jobs))
        self._restarts = Restarts(scenario.workload)
        self._skipper = Skipper(scenario)
        self._reports: Sequence[Report] = []
        self._rounds = 1
        self._qp_failures = 0
        self._merger = Merger(watch) if watch else None
        self._mapper = None
        if scenario.clustermapper:
            self._mapper = Controller(scenario.fabric.topology, scenario.clustermapper)
        self._duration_ps = scenario.workload.duration_ps or NEVER
        self._is_in_last_step = False
        self._watchdog = Watchdog(scenario.workload.timeout_ps, program)
        self._can_deadlock = scenario.transport.is_lossless
        self._look_ps = deadlocks.QUIET_PS if self._can_deadlock else NEVER

    def __getstate__(self) -> dict[str, object]:
        return {
            name: value
            for name, value in vars(self).items()
            if name not in ("group", "packet_group")
        }

    def amend(self, scenario: Scenario) -> None:
        self._faults.amend(scenario, self.now_ps)
        self._watchdog.expect_events(self.now_ps)
        self.group.call(EngineShard.forget_faults, self.now_ps)

    def run(self) -> Generator[Update, None, Outcome]:
        self.group.run_until(self.now_ps, 1)  # brings a new group's clock to a snapshot's time
        while True:
            self._advance(self._limit_ps(), stop_when_done=not self._restarts.is_down)
            if end := self._handle_failures() or self._end():
                return (yield from self._finish(end))
            self._close_steps(self.now_ps)
            if self.now_ps >= self._restarts.due_ps:
                self._restart()
            if self.now_ps >= self._duration_ps and not self._is_in_last_step:
                self.group.call(EngineShard.end_after, self._collector.steps, self.now_ps)
                self._is_in_last_step = True
                self._skipper.halted()
            if self.now_ps >= self._skipper.look_ps:
                self._sample()
            self._review()
            yield self._update(self.now_ps, self.now_ps)

    @property
    def _review_ps(self) -> int:
        return self._mapper.next_ps if self._mapper else NEVER

    def _limit_ps(self) -> int:
        own_ps = min(self._watchdog.look_ps, self._look_ps)
        if self._restarts.is_down:
            has_others = bool(self._scenario.other_jobs)
            own_ps = self._restarts.next_look_ps(self.now_ps if has_others else NEVER)
        duration_ps = NEVER if self._is_in_last_step else self._duration_ps
        return min(own_ps, duration_ps, self._review_ps, self._skipper.look_ps, self.hold_ps)

    def _advance(self, limit_ps: int, stop_when_done: bool) -> None:
        if changes := self._faults.hand_out():
            self.group.call(EngineShard.schedule, changes)
        began_s = time.monotonic()
        limit_ps = min(limit_ps, self._faults.horizon_ps)
        self._status = status = self.group.run_until(limit_ps, self._rounds, stop_when_done)
        self.now_ps = status.now_ps
        if status.rounds == self._rounds:
            pace = _PAUSE_EVERY_S / max(time.monotonic() - began_s, 1e-6)
            self._rounds = max(1, int(self._rounds * min(pace, 4)))
        self._reports = self.group.call(EngineShard.report)
        self._collector.add(report.endings for report in self._reports)
        fault_losses = [losses for report in self._reports for losses in report.fault_losses]
        self._fault_losses += fault_losses
        self._skipper.note_fault_losses(fault_losses)
        if self._merger:
            self._merger.add(
                [
                    each
                    for some in self.packet_group.call(PacketLevelShard.captured)
                    for each in some
                ]
            )
        self._watchdog.note(self._reports, self._restarts.resumed_ps)

    def _settle(self, time_ps: int, goes_on: bool) -> None:
        """The last round may have gone past that time, by an amount that depends on the sharding.

        Going on to a time that no round can have passed makes what follows the same for all.
        """
        settled_ps = time_ps + self._scenario.fabric.topology.nic_hop_ps
        if self._restarts.is_down:
            look_ps = min(self._restarts.next_look_ps(time_ps), self._duration_ps)
            settled_ps = max(settled_ps, look_ps)
        self.group.call(EngineShard.schedule, self._faults.hand_out(settled_ps))
        while self.now_ps < settled_ps:
            if goes_on:
                self._review()
            self._advance(min(settled_ps, self._review_ps if goes_on else NEVER), False)

    def _review(self) -> None:
        if self._mapper and self.now_ps == self._mapper.next_ps:
            findings, denials = self._mapper.review(
                np.concatenate(self.packet_group.call(PacketLevelShard.loops))
            )
            self._events += (renamed(each, self._scenario.own_names) for each in findings)
            if denials:
                self.group.call(EngineShard.schedule, denials)

    def _close_steps(self, by_ps: int) -> None:
        steps, other_steps = self._collector.close(by_ps)
        self._restarts.note(steps)
        self._skipper.note(steps, other_steps)

    def _sample(self) -> None:
        collector = self._collector
        under_way = collector.steps, collector.furthest_step, [*collector.other_jobs_running()]
        if (last_step := self._skipper.look(self.now_ps, *under_way)) is not None:
            self.group.call(EngineShard.end_after, last_step, self.now_ps)

    def _skip(self) -> None:
        """The job has stopped before or after its samples. Other jobs stand still in a skip."""
        self._close_steps(self.now_ps)
        others = self._collector.other_jobs_running()
        if skip := self._skipper.skip(self.now_ps, self._reports, self._collector.steps, [*others]):
            self.group.call(EngineShard.repeat_loads, skip.steps, skip.simulated_steps)
            self._fault_losses += skip.fault_losses
            for job, _ in others.values():
                self.group.call(EngineShard.halt, job, self.now_ps)
            before = self._reports
            while self.now_ps < skip.end_ps:
                self._advance(skip.end_ps, stop_when_done=False)
            self._skipper.discount(before, self._reports)
            self._restarts.note_skipped(skip)
            self._collector.move(0, self._collector.steps + skip.steps, skip.end_ps)
            for name, (job, step) in others.items():
                self._collector.move(job, step + skip.other_steps[name], skip.end_ps)
                self.group.call(
                    EngineShard.launch, job, step + skip.other_steps[name], NEVER, skip.end_ps
                )
        elif self._skipper.is_sampling:
            self.group.call(EngineShard.mark_loads)
        self.group.call(
            EngineShard.launch, 0, self._collector.steps, self._skipper.last_step, self.now_ps
        )
        self._restarts.resumed_ps = self.now_ps
        self._watchdog.restart(self.now_ps)

    def _done_ps(self) -> int | None:
        if self._status.unfinished or self._restarts.is_down:
            return None
        return max(report.settled_ps for report in self._reports)

    def _handle_failures(self) -> _End | None:
        """Handle failures in order of time. A shard tells of its next once one's job is halted."""
        while found := [report.failure for report in self._reports if report.failure]:
            first, done_ps = min(found, key=QpFailure.turn), self._done_ps()
            if done_ps is not None and first.job and first.time_ps > done_ps:
                return None
            at_once = (f for f in found if (f.time_ps, f.job) == (first.time_ps, first.job))
            if end := self._handle_qp_failure(first, sum(each.count_at_once for each in at_once)):
                return end
        is_running = self._status.unfinished and not self._restarts.is_down
        if is_running and self.now_ps >= self._look_ps and (end := self._look()):
            return end
        next_ps = min(self._status.next_ps, self._faults.horizon_ps, self._review_ps)
        if not (is_running and self._watchdog.goes_off(self.group, self.now_ps, next_ps)):
            return None
        if end := self._deadlock():
            return end
        self._events += self._faults.events_before(self.now_ps)
        waiters = [waiter for some in self.group.call(EngineShard.waiters) for waiter in some]
        timeout_ps, overdue = self._scenario.workload.timeout_ps, self._watchdog.overdue
        return self._kill(
            0,
            failures.stall(self.now_ps, timeout_ps, overdue, waiters, self._program, self._faults),
        )

    def _handle_qp_failure(self, failure: QpFailure, count: int) -> _End | None:
        self._settle(failure.time_ps, goes_on=failure.job > 0 or self._restarts.is_allowed)
        if end := self._deadlock():
            return end
        self._qp_failures += count
        self._events += self._faults.events_before(failure.time_ps + 1)
        return self._kill(failure.job, failures.qp_failure(failure, self._scenario, self._faults))

    def _look(self) -> _End | None:
        quiet_ps = self.now_ps - self._watchdog.progress_ps
        self._look_ps = self.now_ps + max(deadlocks.QUIET_PS - quiet_ps, quiet_ps)
        return self._deadlock() if quiet_ps >= deadlocks.QUIET_PS else None

    def _deadlock(self) -> _End | None:
        """Look for a deadlock, which ends the run: its packets would outlive a restart."""
        if not self._can_deadlock:
            return None
        found = [each for some in self.group.call(EngineShard.blockages) for each in some]
        if not (event := deadlocks.verdict(found, self._scenario, self.now_ps)):
            return None
        self._events += [*self._faults.events_before(self.now_ps), event]
        return _End(self.now_ps, False, event)

    def _kill(self, job: int, event: Event) -> _End | None:
        self._close_steps(event.time_ps)
        if job == 0:
            self._skipper.halted()
            gpus, time_ps = self._program.ranks(0), event.time_ps
            may_mend = self._faults.may_mend(gpus, self._restarts.launched_ps, time_ps)
            event = self._restarts.fail(event, may_mend, self._faults.shortage(gpus, time_ps))
        self._events.append(event)
        if job == 0 and not self._restarts.is_down:
            return _End(event.time_ps, event.event == "qp_failure", event)
        self._collector.abandon(job)
        self.group.call(EngineShard.halt, job, self.now_ps)
        self._advance(self.now_ps, stop_when_done=False)
        return None

    def _restart(self) -> None:
        now_ps, first_step = self.now_ps, self._collector.steps
        self._events += self._faults.events_before(now_ps)
        spares, replacement = self._faults.bring_spares(self._program.ranks(0), now_ps)
        if spares:
            self.group.call(EngineShard.forget_faults, now_ps)
        own = self._scenario.own_names
        self._events.append(self._restarts.restart(now_ps, first_step, spares, replacement, own))
        self._collector.restart(now_ps)
        self.group.call(
            EngineShard.launch, 0, first_step, self._restarts.last_step(first_step), now_ps
        )
        self._skipper.launched(now_ps, self._restarts.last_step(first_step))
        self._watchdog.restart(now_ps)
        self._look_ps = max(self._look_ps, now_ps + deadlocks.QUIET_PS)

    def _end(self) -> _End | None:
        if self._restarts.is_down and self.now_ps >= self._duration_ps:
            return _End(self.now_ps, is_inclusive=False)
        if (done_ps := self._done_ps()) is None:
            return None
        self._settle(done_ps, goes_on=False)
        if self._skipper.has_stopped_job and self.now_ps < self._duration_ps:
            self._skip()
            return None
        return _End(done_ps, is_inclusive=True)

    def _update(self, now_ps: int, faults_before_ps: int) -> Update:
        steps, collectives, flows, other_steps = self._collector.take(self._skipper.is_sampling)
        weights, self._skipper.weights = self._skipper.weights, {}
        other_weights, self._skipper.other_weights = self._skipper.other_weights, {}
        events = [event for event in self._events if event.time_ps <= now_ps]
        events += self._faults.events_before(faults_before_ps)
        events.sort(key=lambda event: (event.time_ps, _ORDER_AT_ONE_TIME.get(event.event, 0)))
        fault_losses, self._fault_losses, self._events = self._fault_losses, [], []
        totals = reports.totals_of(self._reports, self._scenario, self._skipper.skipped)
        active = self._faults.active_by_kind()
        captured = self._merger.before(faults_before_ps) if self._merger else None
        update = Update(
            now_ps, steps, collectives, flows, events, totals, active, captured, fault_losses
        )
        return replace(
            update, other_steps=other_steps, weights=weights, other_weights=other_weights
        )

    def _finish(self, end: _End) -> Generator[Update, None, Outcome]:
        self._skipper.halted()
        self._close_steps(end.time_ps)
        yield replace(self._update(end.time_ps, end.time_ps + end.is_inclusive), is_last=True)
        warnings = self._faults.warnings(end.time_ps)
        if end.verdict:
            return Outcome("job_failed", end.verdict.message, self._qp_failures, warnings)
        buffers = {
            name: data
            for some in self.group.call(EngineShard.buffers)
            for name, data in some.items()
        }
        return Outcome("completed", None, self._qp_failures, warnings, buffers)
