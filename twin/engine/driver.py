"""Steps a group of shards from pause to pause, and decides when and how the run ends.

Where the pauses fall depends on the host. So every decision is taken at a simulated time that does
not: the scenario's duration, the job's timeout, Clustermapper's period, or a fixed delay after the
end.
"""

import time
from collections.abc import Generator, Sequence
from dataclasses import replace

import numpy as np

from actors import Standing, Steppable
from twin.engine import reports, stalls
from twin.engine.clustermapper import Controller
from twin.engine.faults import FaultFeed
from twin.engine.ledger import Ledger
from twin.engine.reports import QpFailure, Report
from twin.engine.results import Event, Outcome, Toll, Update
from twin.engine.taps import Merger, Watch
from twin.fabric.build import nic_hop_ps
from twin.jit import NEVER
from twin.scenario import Scenario, format_time
from twin.transport import records
from workloads import Program

_PAUSE_EVERY_S = 0.3

CAUSES = {
    records.RETRIES_EXCEEDED: ("retries_exceeded", "it got no answer to {retries} retries"),
    records.NO_PATH: ("no_path", "it had no usable path through {retries} retries"),
    records.TOO_OFTEN_REFUSED: ("retries_exceeded", "one packet was NACKed on every retry"),
    records.UNEXPECTED_EVENT: ("unexpected_event", "the peer reported an unexpected event"),
    records.INVALID_REQUEST: ("invalid_request", "a request was invalid"),
    records.ACCESS_ERROR: ("access_error", "a Write missed the peer's registered memory"),
    records.NO_RECEIVE: ("no_receive", "a WriteImm found no receive posted"),
}


class Driver:
    """Between two updates it can be pickled, without its group."""

    group: Steppable

    def __init__(self, scenario: Scenario, program: Program, watch: Watch | None) -> None:
        self._scenario, self._program = scenario, program
        self.now_ps = 0
        self.hold_ps = NEVER
        """Where to pause at the latest."""
        self._tolls: list[Toll] = []
        self._faults = FaultFeed(scenario)
        self._ledger = Ledger(program)
        self._reports: Sequence[Report] = []
        self._rounds = 1
        self._merger = Merger(watch) if watch else None
        self._mapper = None
        if scenario.clustermapper:
            self._mapper = Controller(scenario.fabric, scenario.clustermapper)
        self._duration_ps = scenario.workload.duration_ps or NEVER
        self._timeout_ps = scenario.workload.timeout_ps

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "group"}

    def amend(self, scenario: Scenario) -> None:
        self._faults.amend(scenario, self.now_ps)
        self.group.call("forget_faults", self.now_ps)

    def run(self) -> Generator[Update, None, Outcome]:
        self.group.run_until(self.now_ps, 1)  # brings a new group's clock to a snapshot's time
        while True:
            review_ps = self._mapper.next_ps if self._mapper else NEVER
            limit_ps = min(self._duration_ps, self._timeout_ps, review_ps, self.hold_ps)
            standing = self._advance(limit_ps, stop_when_done=True)
            if standing.failed or standing.unfinished == 0 or standing.now_ps >= self._timeout_ps:
                return (yield from self._finish(standing))
            self.now_ps = now_ps = standing.now_ps
            update = self._update(now_ps, now_ps)
            if now_ps == self._duration_ps:
                self.group.call("end_after", self._ledger.steps, now_ps)
                self._duration_ps = NEVER
            if self._mapper and now_ps == review_ps:
                findings, denials = self._mapper.review(np.concatenate(self.group.call("loops")))
                update.events.extend(findings)
                if denials:
                    self.group.call("schedule", denials)
            yield update

    def _advance(self, limit_ps: int, stop_when_done: bool) -> Standing:
        if changes := self._faults.hand_out():
            self.group.call("schedule", changes)
        began_s = time.monotonic()
        limit_ps = min(limit_ps, self._faults.horizon_ps)
        standing = self.group.run_until(limit_ps, self._rounds, stop_when_done)
        if standing.rounds == self._rounds:
            pace = _PAUSE_EVERY_S / max(time.monotonic() - began_s, 1e-6)
            self._rounds = max(1, int(self._rounds * min(pace, 4)))
        self._reports = self.group.call("report")
        self._ledger.add(report.endings for report in self._reports)
        self._tolls += [toll for report in self._reports for toll in report.tolls]
        if self._merger:
            self._merger.add([each for some in self.group.call("captured") for each in some])
        progress_ps = max(report.progress_ps for report in self._reports)
        self._timeout_ps = min(progress_ps + self._scenario.workload.timeout_ps, NEVER - 1)
        return standing

    def _update(self, now_ps: int, faults_before_ps: int) -> Update:
        steps, collectives, flows = self._ledger.close_steps(now_ps)
        events, tolls, self._tolls = self._faults.events_before(faults_before_ps), self._tolls, []
        totals = reports.totals_of(self._reports, self._scenario.fabric.planes)
        active = self._faults.active_by_kind()
        captured = self._merger.before(faults_before_ps) if self._merger else None
        return Update(now_ps, steps, collectives, flows, events, totals, active, captured, tolls)

    def _settle(self, standing: Standing, end_ps: int) -> None:
        """The last round may have gone past the end, by an amount that depends on the sharding.

        Going on to a time that no round can have passed makes the packet counts the same for all.
        """
        settled_ps = end_ps + nic_hop_ps(self._scenario.fabric)
        self.group.call("schedule", self._faults.hand_out(settled_ps))
        while standing.now_ps < settled_ps:
            standing = self._advance(settled_ps, stop_when_done=False)

    def _finish(self, standing: Standing) -> Generator[Update, None, Outcome]:
        failures = sorted(report.failure for report in self._reports if report.failure)
        if failures:
            end_ps = failures[0].time_ps
        elif standing.unfinished:
            end_ps = standing.now_ps
        else:
            end_ps = max(report.settled_ps for report in self._reports)
        is_stalled = standing.unfinished > 0 and not failures
        if not is_stalled:
            self._settle(standing, end_ps)
        update = self._update(end_ps, end_ps + (not is_stalled))
        qp_failures = sum(each.count_at_once for each in failures if each.time_ps == end_ps)
        verdict = None
        if failures or is_stalled:
            verdict = self._stall(end_ps) if is_stalled else self._qp_failure(failures[0])
            update.events.append(verdict)
        yield replace(update, is_last=True)
        warnings = self._faults.warnings(end_ps)
        if verdict:
            return Outcome("job_failed", verdict.message, qp_failures, warnings)
        buffers = {name: data for some in self.group.call("buffers") for name, data in some.items()}
        return Outcome("completed", None, 0, warnings, buffers)

    def _qp_failure(self, failure: QpFailure) -> Event:
        cause, words = CAUSES[failure.cause]
        message = (
            f"The QP from rank {failure.rank} to rank {failure.peer} failed at "
            f"{format_time(failure.time_ps)}: {words.format(retries=failure.retries)}. "
            + self._faults.in_force(failure.rank, failure.peer)
        )
        details = {"rank": failure.rank, "peer": failure.peer, "cause": cause}
        return Event(failure.time_ps, "qp_failure", message, details)

    def _stall(self, now_ps: int) -> Event:
        waiters = [waiter for some in self.group.call("waiters") for waiter in some]
        timeout_ps = self._scenario.workload.timeout_ps
        message = (
            f"The job stalled at {format_time(now_ps - timeout_ps)} and made no progress for "
            f"{format_time(timeout_ps)}: {stalls.explain(waiters, self._program)}. "
            + self._faults.in_force()
        )
        return Event(now_ps, "stall", message, {"waiting_ranks": len(waiters)})
