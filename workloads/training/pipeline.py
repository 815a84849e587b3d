"""A training job's program: one role for each stage of its pipeline."""

from collections import defaultdict
from math import lcm

import numpy as np

from workloads.library import Call, Library
from workloads.program import Compute, Groups, Node, Numbers, Program, Role
from workloads.training.compute import ComputeTimes
from workloads.training.job import VALUE_BYTES, TrainingJob
from workloads.training.rank_order import stage_grids
from workloads.training.replicas import Replicas
from workloads.training.schedules import Pass, Turn
from workloads.training.stage import PipelineStage, Stages, called
from workloads.transfers import Transfers


def training_program(
    job: TrainingJob, gpus: Numbers, library: Library, times: ComputeTimes
) -> Program:
    """`gpus` has each rank's GPU."""
    pipeline = _Pipeline(job, gpus, library)
    roles = [_StageTasks(pipeline, stage, times).role() for stage in range(job.pp)]
    return Program(list(pipeline.places), roles)


class _Pipeline:
    """The stages, and the nodes that two of them share."""

    def __init__(self, job: TrainingJob, gpus: Numbers, library: Library) -> None:
        self.job, self._library, grids = job, library, stage_grids(job, gpus)
        self.stages = [PipelineStage(job, each, library) for each in grids]
        self.replicas = [Replicas(job, each, library) for each in grids]
        self.places: dict[Node, int] = {}
        self._sends: dict[tuple[int, int, int], Transfers] = {}
        self._mirrored: dict[int, Stages] = {}
        share_bytes = -(-job.tokens * job.model.hidden * VALUE_BYTES // job.tp)
        self._sizes_bytes = np.full(len(self.stages[0].members), share_bytes)
        self._delays_ps = np.zeros_like(self._sizes_bytes)

    def send(self, microbatch: int, from_part: int, to_part: int) -> Stages:
        """The transfer of a pass's result, if that leaves its stage."""
        parts, schedule = (from_part, to_part), self.job.schedule
        if not all(0 <= part < schedule.parts for part in parts):
            return []
        source, destination = (self.stages[schedule.stage_of(part, microbatch)] for part in parts)
        if source is destination:
            return []
        if (key := (microbatch, *parts)) not in self._sends:
            self._sends[key] = Transfers(
                "send", source.members, destination.members, self._sizes_bytes, self._delays_ps
            )
        return [[self._sends[key]]]

    def mirrored(self, stage: int) -> Stages:
        """Two stages that hold the same parts add up their shards of the gradients."""
        job = self.job
        first, second = sorted((stage, job.schedule.mirror_of(stage)))
        if first != second and first not in self._mirrored:
            pairs = np.column_stack([self.stages[each].members for each in (first, second)])
            size_bytes = sum(map(job.shard, job.schedule.parts_on(stage))) * job.gradient_bytes
            call = Call("all_reduce", Groups(pairs.ravel(), 2), size_bytes)
            self._mirrored[first] = called(self._library, call)
        return self._mirrored.get(first, [])


class _StageTasks:
    """The tasks of one stage, as they are added. A list of tasks is what something waits for."""

    def __init__(self, pipeline: _Pipeline, number: int, times: ComputeTimes) -> None:
        self._pipeline, self._job, self._number, self._times = pipeline, pipeline.job, number, times
        self._stage, self._replicas = pipeline.stages[number], pipeline.replicas[number]
        self._turns = list(self._job.schedule.turns(number))
        self._lasts = {w.part: w for turn in self._turns for w in turn if w.has_gradients}
        self._nodes: list[int] = []
        self._after: list[list[int]] = []
        self._reduced: list[int] = []
        self._received: dict[bool, list[int]] = defaultdict(list)
        self._gathered: dict[int, list[int]] = {}

    def role(self) -> Role:
        job, parts = self._job, self._job.schedule.parts_on(self._number)
        busy: list[int] = []
        for part in parts:
            busy = self._gathered[part] = self._add(
                self._replicas.gathering(part, job.overlap), busy
            )
        busy = []
        for turn in self._turns:
            busy = self._turn(turn, busy)
        busy = self._add(self._pipeline.mirrored(self._number), self._reduced + busy)
        if optimizer_ps := self._times.optimizer_ps[self._number]:
            busy = self._compute(optimizer_ps, busy)
        for part in parts:
            busy = self._add(self._replicas.gathering(part, 1 - job.overlap), busy)
        routes = any(job.model.expert_layers(job.parts[part]) for part in parts)
        cohort = job.tp * job.cp
        if routes:
            cohort = lcm(cohort, job.etp * job.ep) if job.is_folded else cohort * job.ep
        return Role(self._stage.members, self._nodes, self._after, cohort)

    def _add(self, stages: Stages, after: list[int]) -> list[int]:
        """Returns the tasks that whatever comes next waits for."""
        places, after = self._pipeline.places, list(dict.fromkeys(after))
        for stage in stages:
            first = len(self._nodes)
            self._nodes += [places.setdefault(node, len(places)) for node in stage]
            self._after += [after] * len(stage)
            after = list(range(first, len(self._nodes)))
        return after

    def _beside(self, stages: Stages, after: list[int]) -> list[int]:
        return self._add(stages, after) if stages else []

    def _compute(self, time_ps: int, after: list[int]) -> list[int]:
        return self._add([[Compute(self._stage.members, max(1, time_ps), self._job.jitter)]], after)

    def _turn(self, turn: Turn, busy: list[int]) -> list[int]:
        hidden = 1.0 if len(turn) > 1 else self._job.overlap
        arounds = [self._replicas.around(work) for work in turn]
        busy = self._add([stage for each in arounds for stage in each.before], busy)
        busy = busy + [task for work in turn for task in self._receive(work)]
        sides = [
            *self._beside([s for w in turn for s in self._stage.exchanges(w, 0, hidden)], busy),
            *self._beside([stage for each in arounds for stage in each.beside], busy),
            *(task for work in turn for task in self._gathered.pop(work.part, [])),
        ]
        for work in turn:
            busy = self._pass(work, busy)
        bare = [stage for work in turn for stage in self._stage.exchanges(work, hidden, 1)]
        busy = self._add(bare, busy + sides)
        for work in filter(lambda work: work.has_activations, turn):
            onward = work.part + (-1 if work.backward else 1)
            self._add(self._pipeline.send(work.microbatch, work.part, onward), busy)
        return self._add([stage for each in arounds for stage in each.after], busy)

    def _receive(self, work: Pass) -> list[int]:
        behind = work.part + (1 if work.backward else -1)
        arrival = self._pipeline.send(work.microbatch, behind, work.part)
        if not (arrival and work.has_activations):
            return []
        self._received[work.backward] = self._add(arrival, self._received[work.backward])
        return self._received[work.backward]

    def _pass(self, work: Pass, busy: list[int]) -> list[int]:
        """The last to add to a part's gradients is cut into a piece for each of their buckets."""
        time_ps = self._times.of(work)
        if work != self._lasts[work.part]:
            return self._compute(time_ps, busy)
        for _ in range(pieces := self._job.buckets(work.part)):
            busy = self._compute(time_ps // pieces, busy)
            if bucket := self._replicas.bucket(work.part):
                self._reduced = self._add(bucket, self._reduced + busy)
        return busy
