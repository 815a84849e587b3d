"""The flow model as a group of one shard, so that the packet engine's driver can run it."""

import heapq
from collections import deque
from collections.abc import Callable, Sequence
from typing import Concatenate

import numpy as np
from numpy.typing import NDArray

from actors import GroupStatus, method_call
from actors.group import P, R
from twin.engine import snapshots
from twin.engine.flow import entries
from twin.engine.flow.build import build, make_room
from twin.engine.flow.capacity.model import CapacityModel, Connections, pooled
from twin.engine.flow.capacity.pools import PooledCapacity
from twin.engine.flow.capacity.resources import set_capacities
from twin.engine.flow.counters import FlowCounters
from twin.engine.flow.jitter import JitterThread
from twin.engine.flow.port_stats import PortStatsEstimator
from twin.engine.flow.state import COMPUTE, MOVING, RUNNING
from twin.engine.reports import (
    Blocked,
    DetailedReport,
    Full,
    OpenOp,
    QpFailure,
    Report,
    Waiter,
    earliest_of_each,
    merged,
)
from twin.engine.results import FineCounts, PortStats
from twin.faults.timeline import Transition
from twin.jit import NEVER, NONE
from twin.scenario.engine_config import EngineConfig
from twin.scenario.transport.section import TransportSettings
from twin.topology.interface import Topology
from workloads import Program

_EVENTS_PER_ROUND = 1000


def _capacity(topology: Topology, transport: TransportSettings, seed: int) -> CapacityModel:
    if multiplane := pooled(topology, transport):
        return PooledCapacity(multiplane, transport, seed)
    from twin.engine.flow.capacity.paths import PathCapacity  # Few runs need its kernels.

    return PathCapacity(topology, transport, seed)


class FlowShard:
    """The bare flow model, which takes no close-ups and fails no QP."""

    def __init__(self, config: EngineConfig, program: Program, correction: float = 1.0) -> None:
        """Its times on the fabric are multiplied by `correction`."""
        self.capacity = _capacity(config.fabric.topology, config.transport, config.seed)
        self.built = build(config, program, len(self.capacity.rates_bps))
        self.model = model = self.built.model
        self._port_stats = PortStatsEstimator(config.fabric, model, self.capacity)
        self._counters = FlowCounters(model, self._port_stats)
        model.shapes["correction"] = correction
        self._changes: deque[Transition] = deque()
        self._failures: dict[int, QpFailure] = {}
        self._jitter, self.now_ps = JitterThread(), 0
        set_capacities(self.built, self.capacity)
        self.capacity.connect(self.built)
        model.bundles["is_rerouted"] = False
        for job, steps in enumerate(config.steps):
            self.launch(job, 0, NEVER if steps is None else steps - 1, 0)

    def call(
        self, method: Callable[Concatenate["FlowShard", P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> list[R]:
        return [method_call(method, *args, **kwargs)(self)]

    def run_until(self, time_ps: int, max_rounds: int, stop_when_done: bool = True) -> GroupStatus:
        model, first_event = self.model, self.model.events
        last_event = min(first_event + max_rounds * _EVENTS_PER_ROUND, NEVER)
        while self.now_ps < time_ps and not (stop_when_done and self._is_over()):
            failure = self._next_failure()
            change_ps = self._next_change_ps()
            limit_ps = min(time_ps, change_ps, failure.time_ps if failure else NEVER)
            why = entries.REACHED
            if limit_ps > model.now_ps:
                self._jitter.draw_ahead(model)
                why = entries.run(model, limit_ps, last_event, stop_when_done)
            if why == entries.EVENT_LIMIT or (
                why == entries.REACHED and stop_when_done and self._is_over()
            ):
                self.now_ps = max(self.now_ps, model.now_ps + 1)
                break
            if why != entries.REACHED:
                self._handle(why)
            elif limit_ps == time_ps:
                self.now_ps = time_ps
            elif limit_ps == change_ps:
                self._apply_changes(limit_ps)
            elif failure:
                self._fail(failure)
        rounds = min(max_rounds, (model.events - first_event) // _EVENTS_PER_ROUND)
        unfinished = int(model.jobs["unfinished"][0])
        return GroupStatus(self.now_ps, self._next_ps(), unfinished, bool(self._failures), rounds)

    def run_and_call(
        self, time_ps: int, stop_when_done: bool, method: Callable[["FlowShard"], R]
    ) -> tuple[GroupStatus, list[R]]:
        return self.run_until(time_ps, NEVER, stop_when_done), self.call(method)

    def _next_change_ps(self) -> int:
        return self._changes[0].time_ps if self._changes else NEVER

    def _next_ps(self) -> int:
        model = self.model
        event_ps = min(model.timers.first_ps(), model.solver.deferred.first_ps())
        is_busy = (
            model.ready_count or model.solver.dirty_resource_count or model.have_neighbours_changed
        )
        if is_busy or event_ps == NEVER:
            return self.now_ps
        return max(self.now_ps, min(event_ps, self._next_change_ps()))

    def _is_over(self) -> bool:
        return bool(self._failures) or self.model.jobs["unfinished"][0] == 0

    def _handle(self, why: int) -> None:
        if why == entries.POOL_FULL:
            make_room(self.model)
        else:
            self.model.is_newly_blocked = False

    def _next_failure(self) -> QpFailure | None:
        return None

    def _fail(self, failure: QpFailure) -> None:
        self.model.now_ps = max(self.model.now_ps, failure.time_ps)
        self._failures[failure.job] = failure._replace(time_ps=self.model.now_ps)
        self.now_ps = self.model.now_ps + 1

    def _apply_changes(self, now_ps: int) -> None:
        model = self.model
        model.now_ps = now_ps
        entries.charge_all(model)
        self._change_capacities()
        index = 0
        while (index := entries.retune_from(model, index)) != NONE:
            is_full = model.wanted_stream == NONE
            self._handle(entries.POOL_FULL if is_full else entries.NEEDS_CLOSEUP)
        model.bundles["is_rerouted"] = False
        self._handle(entries.BLOCKED)

    def _change_capacities(self) -> Connections:
        """Apply the transitions of this instant, and return the connections left with no path."""
        while self._changes and self._changes[0].time_ps == self.model.now_ps:
            self._apply(self._changes.popleft())
        self.capacity.refresh()
        self._counters.split_planes_by(self.capacity)
        self._port_stats.follow_capacity()
        set_capacities(self.built, self.capacity)
        return self.capacity.connect(self.built)

    def _apply(self, change: Transition) -> None:
        self.capacity.apply(change)

    def schedule(self, changes: Sequence[Transition]) -> None:
        self._changes = deque(heapq.merge(self._changes, changes, key=lambda each: each.time_ps))

    def forget_faults(self, now_ps: int) -> None:
        self._changes = deque(change for change in self._changes if change.fault < 0)

    def end_after(self, last_step: int, now_ps: int) -> None:
        self.model.now_ps, self.model.jobs["last_step"][0] = now_ps, last_step
        entries.stop_beyond(self.model, 0, last_step)

    def halt(self, job: int, now_ps: int) -> None:
        model = self.model
        model.now_ps = now_ps
        entries.stop_beyond(model, job, NONE)
        entries.drop_streams(model, job)
        model.flows["arrived"][model.bundles["job"][model.flows["bundle"]] == job] = 0
        model.bundles["free_ps"][model.bundles["job"] == job] = now_ps
        model.bundles["streams"][model.bundles["job"] == job] = 0
        self._failures.pop(job, None)
        self.capacity.reconnect(self.built, job)

    def launch(self, job: int, first_step: int, last_step: int, now_ps: int) -> None:
        model, jobs = self.model, self.model.jobs
        model.now_ps = jobs["progress_ps"][job] = now_ps
        jobs["last_step"][job] = last_step
        if first_step or now_ps:
            own = model.bundles["job"][model.flows["bundle"]] == job
            model.flows["delivered_steps"][own] = first_step
        entries.launch(model, job, first_step)

    def report(self) -> Report:
        model = self.model
        endings, model.log_count = merged(model.log[: model.log_count]), 0
        return Report(
            counters=self._counters.counters(self.now_ps),
            endings=endings,
            progress_ps=max(int(model.jobs["progress_ps"][0]), self._moving_until_ps()),
            settled_ps=int(model.jobs["settled_ps"][0]),
            failure=min(self._failures.values(), default=None),
            fault_losses=self._counters.take_fault_losses(),
        )

    def detailed_report(self) -> DetailedReport:
        """Its endings are merged already unless the model `logs_each_rank`."""
        endings = np.array(self.model.log[: self.model.log_count])
        return DetailedReport(endings, self.report(), self.blockages())

    def blockages(self) -> list[Blocked | Full]:
        return []

    def _moving_until_ps(self) -> int:
        """Job 0's streams move at least until the next event, so no watchdog need look sooner."""
        model = self.model
        streams = model.streams[(model.streams["state"] == MOVING) & (model.streams["rate"] > 0)]
        if not (model.bundles["job"][model.flows["bundle"][streams["flow"]]] == 0).any():
            return 0
        return self._next_ps()

    def waiters(self) -> list[Waiter]:
        """The running tasks of job 0, each cohort named by its first rank."""
        model = self.model
        tasks = model.tasks[model.tasks["state"] == RUNNING]
        cohorts, ops = model.cohorts[tasks["cohort"]], model.places["op"][tasks["place"]]
        columns = cohorts["step"], ops, model.members[cohorts["first_member"]]
        rows = np.column_stack([*columns, model.ops["kind"][ops] != COMPUTE])[cohorts["job"] == 0]
        return [Waiter(step, op, rank, (), waits) for step, op, rank, waits in rows.tolist()]

    def open_ops(self) -> list[OpenOp]:
        model = self.model
        tasks = model.tasks[model.tasks["state"] == RUNNING]
        cohorts, ops = model.cohorts[tasks["cohort"]], model.places["op"][tasks["place"]]
        columns = tasks["start_ps"], cohorts["step"], ops, model.members[cohorts["first_member"]]
        is_watched = (cohorts["job"] == 0) & (model.ops["kind"][ops] != COMPUTE)
        return earliest_of_each(*(column[is_watched] for column in columns))

    def port_stats(self, count: int) -> list[PortStats]:
        return [self._port_stats.port_stats(count)]

    def mark_loads(self) -> None:
        self._port_stats.mark()

    def repeat_loads(self, skipped_steps: int, simulated_steps: int) -> None:
        self._port_stats.repeat(skipped_steps, simulated_steps)

    def fine_counts(self) -> list[FineCounts]:
        return []

    def buffers(self) -> dict[str, NDArray[np.uint8]]:
        return {}

    def snapshot(self) -> bytes:
        self._jitter.forget(self.model)
        return snapshots.save(self)
