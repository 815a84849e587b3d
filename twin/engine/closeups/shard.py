"""The hybrid engine: the flow model, corrected by the close-ups that it asks for as it runs."""

from collections import Counter
from collections.abc import Mapping, Sequence

from actors import Group
from twin.engine import snapshots
from twin.engine.closeups.baselines import Baselines
from twin.engine.closeups.calibrator import Calibrator
from twin.engine.closeups.fault_tracker import FaultTracker
from twin.engine.closeups.outages import Outages
from twin.engine.closeups.remaps import Remaps
from twin.engine.closeups.timeouts import Timeouts
from twin.engine.flow import entries
from twin.engine.flow.capacity.model import Connections
from twin.engine.flow.shard import FlowShard
from twin.engine.packet.partition import Partition
from twin.engine.packet.shard import PacketShard
from twin.engine.reports import QpFailure, Report
from twin.engine.results import FineCounts
from twin.faults.timeline import Transition
from twin.jit import NONE
from twin.scenario import Scenario
from twin.transport.ev import evs
from workloads import Program


class HybridShard(FlowShard):
    def __init__(self, scenario: Scenario, program: Program, calibrator: Calibrator) -> None:
        super().__init__(scenario.engine_config, program, None)
        self.calibrator, self._transport = calibrator, scenario.transport
        self._baselines = Baselines(self.built, program, calibrator)
        self._faults = FaultTracker(self.built, program, scenario.fabric.topology, calibrator)
        self._outages = Outages(self.model, calibrator)
        self._timeouts = Timeouts(self.model, scenario.transport)
        self._remaps = Remaps(scenario.engine_config, program, self.built)
        self._changed_ps = 0

    def _next_change_ps(self) -> int:
        return min(super()._next_change_ps(), self._remaps.release_ps)

    def _handle(self, why: int) -> None:
        if why == entries.POOL_FULL:
            super()._handle(why)
        elif why == entries.BLOCKED:
            self._outages.review(self.capacity, self._changed_ps)
        elif self.model.wanted_impact == NONE:
            self._baselines.supply()
        else:
            self._faults.supply(self.capacity, self._baselines.chain)

    def _next_failure(self) -> QpFailure | None:
        coming = [*self._outages.failures(), *self._faults.failures(self._launched_ps)]
        at_work = self.model.jobs["unfinished"] > 0
        return min(
            (f for f in coming if f.job not in self._failures and at_work[f.job]), default=None
        )

    def _fail(self, failure: QpFailure) -> None:
        super()._fail(failure)
        self._outages.give_up(failure.job)

    def _apply_changes(self, now_ps: int) -> None:
        super()._apply_changes(now_ps)
        self._timeouts.settle()

    def _change_capacities(self) -> Connections:
        self._timeouts.note(self._changed_ps)
        self._changed_ps = self.model.now_ps
        self._counters.add_losses(self._faults.losses(), are_final=True)
        self.model.impacts["lost"] = 0
        cuts = super()._change_capacities()
        self._faults.index()
        self._remaps.settle(self.model.now_ps)
        self._outages.update(cuts)
        return cuts

    def _apply(self, change: Transition) -> None:
        if change.begins:
            self._faults.begin(change, self.capacity)
        else:
            self._faults.end(change)
        self._remaps.note(change)
        super()._apply(change)

    def launch(self, job: int, first_step: int, last_step: int, now_ps: int) -> None:
        super().launch(job, first_step, last_step, now_ps)
        if now_ps:
            self._remaps.launch(job, now_ps)

    def halt(self, job: int, now_ps: int) -> None:
        super().halt(job, now_ps)
        self._faults.forget(job)
        self._remaps.halt(job)
        self._outages.give_up(job)
        self._outages.update(self.capacity.connect(self.built))

    def report(self) -> Report:
        self._counters.add_losses(self._outages.losses, are_final=True)
        self._counters.add_losses(self._faults.losses(), are_final=False)
        self._outages.losses = []
        report, baselines = super().report(), self._baselines.by_shape.values()
        report.reordered_max_psns = max((each.reordered_max_psns for each in baselines), default=0)
        counters = report.counters
        counters.events = Counter(self._estimated_events() | dict(counters.events))
        if self._transport.has_probes:
            # The plus leaves out estimates that are not positive.
            counters.events, counters.evs = +counters.events, +self._estimated_evs()
        return report

    def _estimated_events(self) -> dict[str, int]:
        """The close-ups' counts, each times how often the run has had the like."""
        packets = self._counters.packets_by_shape(self.now_ps)
        healthy: list[tuple[Mapping[str, float], float]] = [
            (baseline.per_packet, packets[shape])
            for shape, baseline in self._baselines.by_shape.items()
        ]
        counts = (each.counts for each in self._faults.responses)
        faulted = list(zip(counts, self.model.curves["taken"], strict=True))
        sums: dict[str, float] = dict(self._outages.counts)
        for each, times in (*healthy, *faulted):
            for name, count in each.items():
                sums[name] = sums.get(name, 0) + count * times
        # What faults lose is counted as it was charged to them, so their rows add up to the total.
        lost = sum(each.get("lost", 0) * times for each, times in healthy)
        lost += sum(min(0, each.get("lost", 0)) * times for each, times in faulted)
        sums["lost"] = max(0, round(lost)) + self._counters.lost.total()
        return {name: round(count) for name, count in sums.items()}

    def _estimated_evs(self) -> Counter[int]:
        per_connection = self._transport.paths_per_qp * self._transport.qps_per_peer
        avoided = self._faults.paths_avoided(per_connection)
        avoided["assumed_bad"] *= self._transport.retires_evs
        good = int(self.model.bundles["connections"].sum()) * per_connection - avoided.total()
        bad, denied = avoided["assumed_bad"], avoided["denied"]
        return Counter({evs.GOOD: good, evs.ASSUMED_BAD: bad, evs.DENIED: denied})

    def fine_counts(self) -> list[FineCounts]:
        return self._faults.fine_counts()


def open_shard(
    scenario: Scenario,
    program: Program,
    shares: Sequence[Partition],
    actors: Group[PacketShard],
    saved: bytes | None,
) -> HybridShard:
    """Build the hybrid engine, or restore it from a snapshot. The actors run its close-ups."""
    shard = HybridShard(scenario, program, Calibrator(scenario, shares))
    if saved:
        shard = snapshots.restore(saved, shard)
    shard.calibrator.group = actors
    return shard
