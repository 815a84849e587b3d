"""Chooses where a close-up takes place: its sample, its fabric, and the rest before each round."""

from typing import NamedTuple

import numpy as np

from twin.engine.closeups.experiment import Experiment
from twin.engine.closeups.samples import Sample, Scores, first_ops, part_sample, whole_sample
from twin.engine.closeups.scaled_model import ScaledModel
from twin.engine.flow.build import BuiltModel
from twin.engine.flow.capacity.model import pooled
from twin.engine.flow.patterns import rows_of
from twin.engine.flow.state import IN_NODE
from twin.faults.counts import MOST_BACKGROUND
from twin.scenario import Scenario
from workloads import Compute, Program, Transfers
from workloads.program import Numbers

_USUAL_REST_RTTS, _MOST_REST_RTTS = 20, 200
"""The rest in a step that has no compute, in which queues empty; and the longest rest, since
congestion control remembers no more, and probes go on meanwhile."""
_REST_SPREADS = 4
"""It is also this many standard deviations, so that its jitter is not cut off at zero."""


class Site(NamedTuple):
    sample: Sample
    scaled: ScaledModel
    rest_ps: int
    jitter: float = 0.0
    is_the_step: bool = False
    """Whether its rounds can follow each other as the job's steps do. Not if the job has other ops
    on the fabric, nor if it has only transfers, whose senders would drift apart without bound."""

    def experiment(self, starts_ps: Numbers | None = None) -> Experiment:
        """`starts_ps` has a delay for each of the sample's GPUs, in place of their jitter."""
        if starts_ps is None:
            return self.scaled.experiment(np.full(len(self.scaled.gpus), self.rest_ps), self.jitter)
        return self.scaled.experiment(self.rest_ps + starts_ps, 0.0)

    def batches(self, rounds: int, is_first_apart: bool = False) -> list[int]:
        if not self.is_the_step or rounds == 1:
            return [1] * rounds
        return [1, rounds - 1] if is_first_apart else [rounds]


class Sites:
    def __init__(self, scenario: Scenario, program: Program, built: BuiltModel) -> None:
        self._scenario, self._nodes, self._built = scenario, program.nodes, built
        self._roles = program.roles
        self.stage_of, self._run_of = first_ops(program, built)

    def sample(self, op: int, scores: Scores, is_alone: bool) -> Sample:
        """The op with the stages around it, or else with its own, or else a part of it."""
        run = np.flatnonzero(self._run_of == self._run_of[op])
        stages = {
            first: run[self.stage_of[run] == first].tolist()
            for first in np.unique(self.stage_of[run]).tolist()
        }
        beside, setting = stages[self.stage_of[op]], (self._scenario, self._nodes, self._built)
        sample = None if is_alone else whole_sample(*setting, [*stages.values()])
        return (
            sample or whole_sample(*setting, [beside]) or part_sample(*setting, op, beside, scores)
        )

    def least_load(self, sample: Sample) -> float:
        """A QP's EVs cover few of a large T0's uplinks, so a small sample could miss a fault on one
        altogether. It keeps as many as a QP has EVs, two for each NIC, and more than faults take.
        """
        transport = self._scenario.transport
        if not (fabric := pooled(self._scenario.fabric.topology, transport)) or not fabric.uplinks:
            return 1.0
        nics = np.bincount(fabric.leaf_of(np.unique(rows_of(sample.stages[0].nodes[0])))).max()
        paths = (transport.paths_per_qp + transport.spare_paths_per_qp) / fabric.planes
        return float(max(paths, 2 * nics, MOST_BACKGROUND + 2) / fabric.uplinks)

    def _is_the_step(self, sample: Sample) -> bool:
        if not sample.is_whole or all(isinstance(s.nodes[0], Transfers) for s in sample.stages):
            return False
        bundles, flows = self._built.model.bundles, self._built.model.flows
        is_own = bundles["job"] == bundles["job"][sample.stages[0].bundles[0]]
        ops = flows["op"][(is_own & (bundles["reach"] != IN_NODE))[flows["bundle"]]]
        return bool(np.isin(ops, [op for stage in sample.stages for op in stage.ops]).all())

    def _idle_ps(self, op: int) -> int:
        """The mean compute between two uses of the op's connections."""
        patterns = self._built.pattern_of_op
        role = next(each for each in self._roles if op in each.nodes)
        nodes = (self._nodes[each] for each in role.nodes)
        uses = {self._run_of[each] for each in role.nodes if patterns.get(each) is patterns[op]}
        return sum(each.time_ps for each in nodes if isinstance(each, Compute)) // len(uses)

    def around(self, op: int, scores: Scores, has_faults: bool, is_alone: bool = False) -> Site:
        """A sample has as many fewer uplinks as it has less traffic, and as much less jitter as it
        takes less time."""
        sample, rtt_ps = self.sample(op, scores, is_alone), self._scenario.base_rtt_ps
        load = max(sample.load, self.least_load(sample) * has_faults)
        scaled = ScaledModel(self._scenario, [each.nodes for each in sample.stages], load)
        first = self._built.model.ops[:][sample.stages[0].ops[0]]
        time_ps, jitter = self._built.computes_before[first["shape"]]
        share = min(1, sample.stages[0].round_packets / first["packets"]) / sample.fan
        spread_ps = time_ps * jitter * share
        rest_ps = self._idle_ps(sample.stages[0].ops[0]) or _USUAL_REST_RTTS * rtt_ps
        rest_ps = min(rest_ps, _MOST_REST_RTTS * rtt_ps)
        rest_ps = round(max(rest_ps, _REST_SPREADS * spread_ps))
        return Site(sample, scaled, rest_ps, spread_ps / rest_ps, self._is_the_step(sample))
