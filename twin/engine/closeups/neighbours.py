"""Measures an op beside another job's, which runs over and over on some of the same links."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from twin.engine.closeups import samples
from twin.engine.closeups.baselines import is_steady
from twin.engine.closeups.calibrator import Calibrator
from twin.engine.closeups.experiment import Experiment, Script
from twin.engine.closeups.fault_tracker import FaultTracker, TrackedFault
from twin.engine.closeups.findings import Findings
from twin.engine.closeups.samples import Sample
from twin.engine.closeups.scaled_model import ScaledModel
from twin.engine.closeups.sites import Sites
from twin.engine.flow.build import BuiltModel
from twin.engine.flow.capacity.model import CapacityModel, Shares, Values, kills
from twin.engine.flow.patterns import TrafficPattern
from twin.engine.flow.state import Sender
from twin.faults.counts import MOST_BACKGROUND
from twin.faults.timeline import Transition
from twin.jit import I32, NONE, table, table_of
from workloads.program import Numbers

_ROUNDS = 2
"""Of the op alone, and the rounds' budget that it gets beside the other."""


def _settled(fault: TrackedFault) -> list[Transition]:
    """What a fault leaves of the fabric, without the losses, which have their own responses."""
    parts = {
        each.key.part: replace(each, effect="deny", value=0, direction="both")
        if kills(each)
        else each
        for each in reversed(fault.in_force())
        if kills(each) or each.effect == "slow"
    }
    return [replace(each, time_ps=0, event=None, detected=True) for each in parts.values()]


def _bundles_of(pattern: TrafficPattern) -> slice:
    return slice(pattern.first_bundle, pattern.first_bundle + len(pattern.participant_counts))


class Neighbours:
    def __init__(
        self,
        built: BuiltModel,
        calibrator: Calibrator,
        sites: Sites,
        findings: Findings,
        faults: FaultTracker,
    ) -> None:
        self._built, self._model, self._sites = built, built.model, sites
        self._calibrator, self._findings, self._faults = calibrator, findings, faults
        self._measured: dict[Hashable, int] = {}
        if len(self._model.jobs) > 1:
            self._sort_ops()
            self._find()

    def _sort_ops(self) -> None:
        model, patterns = self._model, self._built.pattern_of_op
        ops = np.array([op for op, each in patterns.items() if each.connections], np.int64)
        bundles = np.array([patterns[op].first_bundle for op in ops.tolist()], np.int64)
        keys = bundles << 32 | model.ops["shape"][ops]
        keys, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
        jobs = model.bundles["job"][bundles[firsts]].astype(np.int64)
        kinds, kind_of = np.unique(jobs << 32 | keys & 0xFFFFFFFF, return_inverse=True)
        model.senders = senders = table(Sender, len(keys) + 1)
        senders["op"][1:], senders["kind"][1:] = ops[firsts], kind_of
        model.ops["sender"][ops], model.sender_kinds = which + 1, len(kinds)

    def _resources(self, bundles: slice) -> Numbers:
        """Those of the fabric that the bundles use."""
        own, demands = self._model.bundles[bundles], self._model.demands
        used = demands["resource"][own["first_demand"][0] :][: own["demands"].sum()]
        used = np.unique(used).astype(np.int64) - self._model.network.first_pool
        return used[used >= 0]

    def _find(self) -> None:
        """List each bundle's neighbours: the senders of other jobs that share a resource."""
        model, first_pool = self._model, self._model.network.first_pool
        demands = model.demands[model.demands["resource"] >= first_pool]
        resources, jobs = demands["resource"] - first_pool, model.bundles["job"][demands["bundle"]]
        is_mixed = np.zeros(len(model.solver.resources), bool)
        last_job = np.zeros(len(is_mixed), jobs.dtype)
        last_job[resources] = jobs
        is_mixed[resources[last_job[resources] != jobs]] = True
        kept = is_mixed[resources]
        bundles, resources, jobs = demands["bundle"][kept], resources[kept], jobs[kept]
        near: dict[int, Numbers] = {}
        pairs = [np.zeros(0, np.int64)]
        for sender, op in enumerate(model.senders["op"][1:].tolist() if kept.any() else (), 1):
            own = _bundles_of(self._built.pattern_of_op[op])
            if own.start not in near:
                is_near = np.isin(resources, self._resources(own))
                is_near &= jobs != model.bundles["job"][own.start]
                near[own.start] = np.unique(bundles[is_near]).astype(np.int64)
            pairs.append(near[own.start] << 32 | sender)
        keys = np.sort(np.concatenate(pairs))
        counts = np.bincount(keys >> 32, minlength=len(model.bundles))
        model.bundles["neighbours"] = counts
        model.bundles["first_neighbour"] = counts.cumsum() - counts
        model.neighbours = table_of(I32, keys & 0xFFFFFFFF)
        model.senders["is_neighbour"][model.neighbours[:]] = True
        model.delay_of = table_of(I32, np.full(model.sender_kinds**2, NONE))

    def update(self) -> None:
        """Call this after faults have changed, since delays turn on them and on the routes."""
        if len(self._model.jobs) > 1 and self._model.bundles["is_rerouted"].any():
            self._find()
        self._model.delay_of[:] = NONE

    def _hits(self, fault: TrackedFault, ops: tuple[int, int]) -> tuple[bool, ...]:
        """For each op, whether the fault hits it."""
        places, owns = fault.exposures.places, (self._built.pattern_of_op[op] for op in ops)
        spans = map(_bundles_of, owns)
        return tuple(bool(((places >= each.start) & (places < each.stop)).any()) for each in spans)

    def _causes(self, ops: tuple[int, int]) -> list[TrackedFault]:
        """The latest faults that take capacity from either op."""
        found = [f for f in self._faults.all() if any(self._hits(f, ops)) and _settled(f)]
        return found[-MOST_BACKGROUND - 1 :]

    def supply(self, op: int, sender: int, capacity: CapacityModel) -> None:
        model = self._model
        ops = op, int(model.senders["op"][sender])
        own, other = model.senders["kind"][[model.ops["sender"][op], sender]].tolist()
        causes = self._causes(ops)
        kinds = ((self._faults.kind_of(_settled(each)), self._hits(each, ops)) for each in causes)
        key = own, other, frozenset(kinds)
        if key not in self._measured:
            self._measured[key] = self._measure(ops, causes, capacity)
        model.delay_of[own * model.sender_kinds + other] = self._measured[key]

    def _sample(self, op: int, other: int, hit: Shares, capacity: CapacityModel) -> Sample:
        """Around the ranks that faults hit, and then those that share links with the other op."""
        pattern, shared = self._built.pattern_of_op[op], 0 * hit.fabric
        shared[self._resources(_bundles_of(self._built.pattern_of_op[other]))] = 1
        near, exposed = (
            capacity.exposures(pattern.ranks, pattern.algorithm, each)
            for each in (Shares(0 * hit.nics, shared), hit)
        )
        scores = near / max(1, near.max()) + exposed / max(exposed.max(), 1e-9)
        return self._sites.sample(op, scores, is_alone=True)

    def _times_ps(self, scaled: ScaledModel, experiment: Experiment, script: Script) -> Values:
        """By round, each group's time. Beside another job, a round that is given up counts for as
        long as it ran."""
        times_ps, packets = [], 0.0
        for found in self._calibrator.packet_rounds(experiment, script):
            if found.failure or not (found.is_complete or experiment.scenario.other_jobs):
                break
            starts_ps, ends_ps = scaled.spans_ps(found.endings, experiment.program, 1)[0]
            times_ps.append(ends_ps.clip(None, found.took_ps) - np.nan_to_num(starts_ps, posinf=0))
            self._findings.is_cut_short |= not found.is_complete
            packets += found.counts.get("data", 0) / samples.ROUND_PACKETS
            is_calm = len(times_ps) > _ROUNDS and is_steady(np.array(times_ps), found.took_ps)
            if packets > (1 if is_calm else _ROUNDS) and len(times_ps) >= _ROUNDS:
                break
        return np.array(times_ps)

    def _measure(
        self, ops: tuple[int, int], causes: list[TrackedFault], capacity: CapacityModel
    ) -> int:
        scenario, (op, other) = self._calibrator.scenario, ops
        hit = Shares(np.zeros(scenario.fabric.gpus), np.zeros(len(capacity.rates_bps)))
        hit = self._faults.shares_of(causes) if causes else hit
        own = self._sample(op, other, hit, capacity)
        theirs = self._sample(other, op, hit, capacity)
        own = samples.shortened_beside(own, theirs, scenario)
        load = max(
            max(each.load, self._sites.least_load(each) * bool(causes)) for each in (own, theirs)
        )
        scaled = ScaledModel(scenario, [own.stages[0].nodes, theirs.stages[0].nodes], load)
        before = scaled.changes(each for fault in causes for each in _settled(fault))
        alone, beside = scaled.alone_and_beside(scenario.base_rtt_ps)
        alone_ps = self._times_ps(scaled, alone, Script((), before, 0, [1] * _ROUNDS))
        script = Script((), before, 0, [1] * samples.MOST_ROUNDS)
        delays_ps = np.zeros((0, len(own.stages[0].bundles)))
        # An op that has no path stands still whatever its neighbours do.
        if len(alone_ps) and len(times_ps := self._times_ps(scaled, beside, script)):
            delays_ps = (times_ps - alone_ps.mean(axis=0)).clip(0) * own.fan
        return self._findings.add_delays(own.stages[0], delays_ps)
