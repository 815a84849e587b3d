"""Puts together what the ranks have ended, into the steps, collectives and flows of jobs."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from twin.engine.packet.ranks.build import participants
from twin.engine.packet.ranks.state import COMPUTED, OP_ENDED, STEP_ENDED, TRANSFER_ENDED, Ending
from twin.engine.reports import merged
from twin.engine.results import CollectiveResult, FlowResult, OtherStep, Step
from workloads import Moe, Program, Transfers

Closed = tuple[list[Step], list[CollectiveResult], list[FlowResult], list[OtherStep]]


def _columns(rows: NDArray[Any], kind: int, *names: str) -> Iterable[tuple[int, ...]]:
    chosen = rows[rows["kind"] == kind]
    return zip(*(chosen[name].tolist() for name in names), strict=True)


class _JobSteps:
    """One job's endings, until their step is whole."""

    def __init__(self, ranks: int) -> None:
        self._ranks = ranks
        self._open: list[NDArray[Any]] = []
        self._ranks_ended: Counter[int] = Counter()
        """How many ranks have ended each step."""
        self.steps = 0
        self.start_ps = 0
        """When the step under way began."""

    def add(self, rows: NDArray[Any]) -> None:
        self._open.append(rows)
        for step, count in _columns(rows, STEP_ENDED, "step", "count"):
            self._ranks_ended[step] += count

    def close(self, by_ps: int) -> tuple[list[Step], NDArray[Any]]:
        """Take out the steps that every rank had ended by then, with their endings."""
        if self._ranks_ended[self.steps] < max(1, self._ranks):
            return [], np.zeros(0, Ending.dtype)
        steps, rows = [], merged(np.concatenate(self._open, dtype=Ending.dtype))
        ends = _columns(rows, STEP_ENDED, "step", "count", "end_ps", "rank")
        computes = _columns(rows, COMPUTED, "end_ps", "rank")
        for (number, count, end_ps, rank), compute in zip(ends, computes, strict=True):
            if count < self._ranks or end_ps > by_ps:
                break
            steps.append(Step(number, self.start_ps, end_ps, rank, *compute))
            self.steps, self.start_ps = number + 1, end_ps
            del self._ranks_ended[number]
        closed, *self._open = np.split(rows, [np.searchsorted(rows["step"], self.steps)])
        return steps, closed

    @property
    def furthest_step(self) -> int:
        return max((step + 1 for step, n in self._ranks_ended.items() if n), default=self.steps)

    def abandon(self) -> None:
        self._open.clear()
        self._ranks_ended.clear()


class StepCollector:
    """Collectives and flows are kept for job 0 only."""

    def __init__(self, program: Program, other_jobs: Sequence[str] = ()) -> None:
        self._nodes, self._other_jobs = program.nodes, other_jobs
        self._names = np.array([node.name for node in program.nodes], object)
        self._is_listed = np.array([isinstance(n, Transfers) and n.is_listed for n in self._nodes])
        self._is_relay = np.array([isinstance(n, Moe) and n.is_relay for n in self._nodes])
        self._job_of = np.zeros(len(program.nodes) + 1, np.int64)
        for role in program.roles:
            self._job_of[list(role.nodes)] = role.job
        jobs = range(1 + len(other_jobs))
        self._accounts = [_JobSteps(len(participants(program, job))) for job in jobs]
        self._closed: Closed = ([], [], [], [])
        self._abandoned: set[int] = set()

    @property
    def steps(self) -> int:
        return self._accounts[0].steps

    @property
    def furthest_step(self) -> int:
        """The one that job 0's fastest rank is in."""
        return self._accounts[0].furthest_step

    def other_jobs_running(self) -> dict[str, tuple[int, int]]:
        """The number of each other job, and the step that it has under way, by name."""
        return {
            name: (job, self._accounts[job].steps)
            for job, name in enumerate(self._other_jobs, 1)
            if job not in self._abandoned
        }

    def add(self, endings: Iterable[NDArray[Any]]) -> None:
        for rows in filter(len, endings):
            if not self._other_jobs:
                self._accounts[0].add(rows)
                continue
            is_of_step = (rows["kind"] == STEP_ENDED) | (rows["kind"] == COMPUTED)
            jobs = np.where(is_of_step, rows["item"], self._job_of[rows["op"]])
            for job in np.unique(jobs).tolist():
                self._accounts[job].add(rows[jobs == job])

    def close(self, by_ps: int) -> tuple[list[Step], list[OtherStep]]:
        """Close and return the steps that every rank of their job had ended by then."""
        all_steps, collectives, flows, all_other_steps = self._closed
        other_steps = []
        for name, account in zip(self._other_jobs, self._accounts[1:], strict=True):
            other_steps += [OtherStep(name, *step[:3]) for step in account.close(by_ps)[0]]
        all_other_steps += other_steps
        steps, rows = self._accounts[0].close(by_ps)
        if steps:
            all_steps += steps
            collectives += self._collectives(rows[rows["kind"] == OP_ENDED])
            flows += self._flows(rows[rows["kind"] == TRANSFER_ENDED])
        return steps, other_steps

    def take(self, holds_back: bool = False) -> Closed:
        """What has been closed, and not yet taken."""
        if holds_back:
            return [], [], [], []
        closed, self._closed = self._closed, ([], [], [], [])
        closed[3].sort(key=lambda step: (step.end_ps, step.job, step.number))
        return closed

    def abandon(self, job: int) -> None:
        """Forget the steps that a job has under way."""
        self._accounts[job].abandon()
        self._abandoned.add(job)

    def move(self, job: int, step: int, start_ps: int) -> None:
        """Have a job go on from another step and time."""
        account = self._accounts[job]
        account.abandon()
        account.steps, account.start_ps = step, start_ps

    def restart(self, now_ps: int) -> None:
        self._accounts[0].start_ps = now_ps

    def _collectives(self, rows: NDArray[Any]) -> Iterable[CollectiveResult]:
        if self._is_relay.any():
            rows["op"] -= self._is_relay[rows["op"]]
            rows = merged(rows)
        ops = rows["op"]
        columns = rows["step"], ops, self._names[ops], rows["end_ps"] - rows["start_ps"]
        return map(
            CollectiveResult._make, zip(*(column.tolist() for column in columns), strict=True)
        )

    def _flows(self, rows: NDArray[Any]) -> Iterable[FlowResult]:
        listed = rows[self._is_listed[rows["op"]]]
        for step, op, item, start_ps, end_ps in _columns(
            listed, TRANSFER_ENDED, "step", "op", "item", "start_ps", "end_ps"
        ):
            node = self._nodes[op]
            assert isinstance(node, Transfers)
            ends = int(node.sources[item]), int(node.destinations[item])
            yield FlowResult(step, *ends, int(node.sizes_bytes[item]), start_ps, end_ps)
