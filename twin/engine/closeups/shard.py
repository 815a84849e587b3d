"""The hybrid engine: the flow model, corrected by the close-ups that it asks for as it runs."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from twin.engine import snapshots
from twin.engine.closeups.calibrator import Calibrator
from twin.engine.closeups.fault_tracker import FaultTracker
from twin.engine.closeups.findings import Findings
from twin.engine.closeups.neighbours import Neighbours
from twin.engine.closeups.outages import Outages
from twin.engine.closeups.remaps import Remaps
from twin.engine.closeups.replays import Replays
from twin.engine.closeups.responses import Responses
from twin.engine.flow import entries
from twin.engine.flow.build import make_room
from twin.engine.flow.capacity.model import Connections, kills
from twin.engine.flow.shard import FlowShard
from twin.engine.flow.state import BASELINE, MOVING, NEIGHBOUR, REPLAY
from twin.engine.packet.partition import Partition
from twin.engine.reports import Blocked, Full, QpFailure, Report
from twin.engine.results import FineCounts
from twin.faults.timeline import Transition
from twin.jit import NEVER, NONE
from twin.scenario import Scenario
from twin.transport.ev import evs
from workloads import Program


class HybridShard(FlowShard):
    def __init__(self, scenario: Scenario, program: Program, shares: Sequence[Partition]) -> None:
        super().__init__(scenario.engine_config, program, 0.0)
        self._transport, built = scenario.transport, self.built
        self.calibrator = calibrator = Calibrator(scenario, shares)
        self._faults = faults = FaultTracker(built, scenario.fabric.topology)
        self._findings = findings = Findings(self.model)
        self._responses = Responses(built, program, calibrator, findings, faults)
        self._outages = Outages(self.model, calibrator, faults)
        self._replays = Replays(built, calibrator, self._responses, findings, faults, self._outages)
        self._neighbours = Neighbours(built, calibrator, self._responses.sites, findings, faults)
        self._remaps = Remaps(scenario.engine_config, program, built)
        self._blockages: list[Blocked | Full] = []

    def _next_change_ps(self) -> int:
        return min(super()._next_change_ps(), self._remaps.release_ps)

    def _handle(self, why: int) -> None:
        model = self.model
        if why == entries.POOL_FULL:
            super()._handle(why)
        elif why == entries.BLOCKED:
            self._outages.review(self.capacity)
        elif why == entries.FAILED:
            self._fail_as_measured()
        elif model.wanted_impact == REPLAY:
            self._replays.supply(model.wanted_stream, self.capacity)
        else:
            op = int(model.flows["op"][model.streams["flow"][model.wanted_stream]])
            if model.wanted_impact == BASELINE:
                self._responses.supply_baseline(op)
            elif model.wanted_impact == NEIGHBOUR:
                self._neighbours.supply(op, model.wanted_sender, self.capacity)
            else:
                self._responses.supply(op, model.wanted_impact, self.capacity)

    def _fail_as_measured(self) -> None:
        """A stream has come to where its close-up failed or deadlocked."""
        model, stream = self.model, self.model.streams[:][self.model.failed_stream]
        (qp, ports), model.failed_stream = self._findings.failures[stream["failure"]], NONE
        bundle = model.bundles[:][model.flows["bundle"][stream["flow"]]]
        ranks = model.ranks[bundle["first_rank"] :][: bundle["ranks"]]
        if not {qp.rank, qp.peer} <= {*ranks["gpu"].tolist()}:
            peers = ranks["gpu"][ranks["node"] != ranks["node"][0]]
            qp = qp._replace(rank=int(ranks["gpu"][0]), peer=int(peers[0]))
        self._blockages += [
            each._replace(since_ps=max(0, model.now_ps + each.since_ps))
            if isinstance(each, Blocked)
            else each
            for each in ports
        ]
        if bundle["job"] not in self._failures:
            self._fail(qp._replace(job=int(bundle["job"])))

    def blockages(self) -> list[Blocked | Full]:
        return self._blockages

    def _next_failure(self) -> QpFailure | None:
        at_work = self.model.jobs["unfinished"] > 0
        coming = self._outages.failures()
        return min(
            (f for f in coming if f.job not in self._failures and at_work[f.job]), default=None
        )

    def _fail(self, failure: QpFailure) -> None:
        super()._fail(failure)
        self._give_up(failure.job)

    def _give_up(self, job: int) -> None:
        """What the job's ops have lost while they had no path is known once they are replayed."""
        model = self.model
        bundles = model.bundles[:][model.flows["bundle"]]
        is_blocked = (bundles["job"] == job) & (bundles["blocked_ps"] < NEVER)
        self._replays.current.clear()
        is_sending = is_blocked[model.streams["flow"]] & (model.streams["state"] == MOVING)
        for index in np.flatnonzero(is_sending).tolist():
            self._replays.supply(index, self.capacity)
        entries.charge_job(model, job)
        for flow in np.flatnonzero(is_blocked & (model.flows["arrived"] > 0)).tolist():
            if not model.shapes["correction"][model.ops["shape"][op := model.flows["op"][flow]]]:
                self._responses.supply_baseline(int(op))
            make_room(model)
            self._replays.supply(index := entries.open_unready(model, flow), self.capacity)
            entries.close_unready(model, index)
        self._outages.give_up(job)

    def _change_capacities(self) -> Connections:
        self._counters.add_losses(self._faults.losses(), are_final=True)
        self.model.impacts["lost"] = 0
        cuts = super()._change_capacities()
        self._faults.note_cuts(cuts)
        self._faults.follow_routes(self.capacity)
        self._faults.index()
        self._neighbours.update()
        self._replays.current.clear()
        self._remaps.settle(self.model.now_ps)
        self._outages.update(cuts)
        return cuts

    def _apply(self, change: Transition) -> None:
        self._faults.note(change, self.capacity)
        self._remaps.note(change)
        super()._apply(change)

    def launch(self, job: int, first_step: int, last_step: int, now_ps: int) -> None:
        super().launch(job, first_step, last_step, now_ps)
        if now_ps:
            self._remaps.launch(job, now_ps)

    def halt(self, job: int, now_ps: int) -> None:
        self.model.now_ps = now_ps
        self._give_up(job)
        super().halt(job, now_ps)
        self._faults.forget(job)
        self._remaps.halt(job)
        self._outages.update(cuts := self.capacity.connect(self.built))
        self._faults.note_cuts(cuts)
        if self._faults.follow_routes(self.capacity):
            self._faults.index()
        self._neighbours.update()

    def report(self) -> Report:
        self._counters.add_losses(self._faults.losses(), are_final=False)
        report, healthy = super().report(), self._findings.healthy.values()
        report.reordered_max_psns = max((h.baseline.reordered_max_psns for h in healthy), default=0)
        counters = report.counters
        events = self._findings.estimated_counts(self._counters.packets_by_shape(self.now_ps))
        events.update(lost=self._counters.lost.total())
        counters.events = Counter({**events, **counters.events})
        if self._transport.has_probes:
            # The plus leaves out estimates that are not positive.
            counters.events, counters.evs = +counters.events, +self._estimated_evs()
        return report

    def _estimated_evs(self) -> Counter[int]:
        """A connection has found all its dead paths once it has sent as many packets as it has."""
        each = self._transport.paths_per_qp * self._transport.qps_per_peer
        states, impacts = Counter[int](), self.model.impacts
        for fault in self._faults.all():
            if killing := [change for change in fault.in_force() if kills(change)]:
                own = impacts[impacts["fault"] == fault.number]
                is_denied = any(change.effect == "deny" or change.detected for change in killing)
                found = (own["age_packets"] / each + is_denied).clip(is_denied, 1)
                paths = round(math.fsum(own["exposure"] * found) / 2 * each)
                if is_denied or self._transport.retires_evs:
                    states[evs.DENIED if is_denied else evs.ASSUMED_BAD] += paths
        states[evs.GOOD] = int(self.model.bundles["connections"].sum()) * each - states.total()
        return states

    @property
    def is_cut_short(self) -> bool:
        return self._findings.is_cut_short

    def fine_counts(self) -> list[FineCounts]:
        return sorted(self._findings.shown.values(), key=lambda each: each.start_ps)


def open_shard(
    scenario: Scenario, program: Program, shares: Sequence[Partition], saved: bytes | None
) -> HybridShard:
    """Build the hybrid engine, or restore it from a snapshot. Its calibrator needs a group."""
    shard = HybridShard(scenario, program, shares)
    return snapshots.restore(saved, shard) if saved else shard
