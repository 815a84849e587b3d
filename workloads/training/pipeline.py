"""A training job's program: one role for each stage of its pipeline."""

from collections.abc import Sequence

import numpy as np

from workloads.library import Library
from workloads.program import Compute, Node, Numbers, Program, Role
from workloads.training.job import Pass, TrainingJob
from workloads.training.rank_order import stage_grids
from workloads.training.stage import VALUE_BYTES, PipelineStage, Stages
from workloads.transfers import Transfers


def training_program(
    job: TrainingJob, gpus: Numbers, library: Library, times_ps: Sequence[tuple[int, int]]
) -> Program:
    """`gpus` has each rank's GPU, and `times_ps` each part's forward and backward compute."""
    stages = [PipelineStage(job, grids, library) for grids in stage_grids(job, gpus)]
    pipeline = _Pipeline(job, stages, times_ps)
    roles = [pipeline.role(stage) for stage in range(job.pp)]
    return Program(list(pipeline.places), roles)


class _Tasks:
    """The tasks of one role, as they are added."""

    def __init__(self, places: dict[Node, int]) -> None:
        self._places = places
        self.nodes: list[int] = []
        self.after: list[list[int]] = []

    def add(self, stages: Stages, after: list[int]) -> list[int]:
        """Returns the tasks that whatever comes next waits for."""
        for stage in stages:
            first = len(self.nodes)
            self.nodes += [self._places.setdefault(node, len(self._places)) for node in stage]
            self.after += [after] * len(stage)
            after = list(range(first, len(self.nodes)))
        return after


class _Pipeline:
    def __init__(
        self, job: TrainingJob, stages: list[PipelineStage], times_ps: Sequence[tuple[int, int]]
    ) -> None:
        self._job, self._stages, self._times_ps = job, stages, times_ps
        self.places: dict[Node, int] = {}
        self._sends: dict[Pass, Transfers] = {}
        share_bytes = -(-job.tokens * job.model.hidden * VALUE_BYTES // job.tp)
        self._sizes_bytes = np.full(len(stages[0].members), share_bytes)
        self._delays_ps = np.zeros_like(self._sizes_bytes)

    def role(self, number: int) -> Role:
        job, stage, tasks = self._job, self._stages[number], _Tasks(self.places)
        busy: list[int] = []
        reduced: list[int] = []
        received: dict[bool, list[int]] = {False: [], True: []}
        for work in job.schedule(number):
            onward = -1 if work.backward else 1
            if arrival := self._send(work._replace(part=work.part - onward), work.part):
                received[work.backward] = tasks.add(arrival, received[work.backward])
                busy = busy + received[work.backward]
            is_last = work.backward and work.microbatch == job.microbatches - 1
            pieces = job.buckets(work.part) if is_last else 1
            time_ps = max(1, self._times_ps[work.part][work.backward] // pieces)
            for _ in range(pieces):
                busy = tasks.add([[Compute(stage.members, time_ps, job.jitter)]], busy)
                if is_last and (bucket := stage.reduction(job.weights(work.part), pieces)):
                    reduced = tasks.add(bucket, reduced + busy)
            busy = tasks.add(stage.exchanges(work), busy)
            tasks.add(self._send(work, work.part + onward), busy)
        parts = range(number, len(job.parts), job.pp)
        tasks.add(stage.gathering([job.weights(part) for part in parts]), reduced + busy)
        routes = any(job.model.expert_layers(job.parts[part]) for part in parts)
        cohort = job.tp * job.cp * (job.ep if routes else 1)
        return Role(stage.members, tasks.nodes, tasks.after, cohort)

    def _send(self, work: Pass, to_part: int) -> Stages:
        """The transfer of a pass's result. Its sender and its receiver get the same node."""
        ends = (work.part, to_part)
        if not all(0 <= part < len(self._job.parts) for part in ends):
            return []
        if work not in self._sends:
            sources, destinations = (self._stages[part % self._job.pp].members for part in ends)
            self._sends[work] = Transfers(
                "send", sources, destinations, self._sizes_bytes, self._delays_ps
            )
        return [[self._sends[work]]]
