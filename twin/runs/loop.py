"""Takes a simulation from pause to pause, and does at each what the wall clock or a user asks."""

from collections.abc import Callable

from actors import HeadWatch
from twin.engine import snapshots
from twin.engine.results import Outcome, PortStats, Update
from twin.engine.simulation import Simulation
from twin.runs import memory
from twin.runs.checkpoints import Checkpoint, Plan
from twin.runs.control import Control, Request
from twin.runs.injection import injected
from twin.runs.interrupts import Interrupts
from twin.runs.options import Options
from twin.runs.pacing import Pacer, PeriodicTask
from twin.runs.sinks import Sinks
from twin.scenario import ScenarioError, format_size, format_time

PORT_STATS_EVERY_S = 1.0
CHECKPOINT_EVERY_S = 300.0
PERIODIC_SHARE = 0.02
"""The share of the wall time that port counters and checkpoints may each take."""
_PORT_STATS_S_PER_PORT = 1e-7


class RunLoop:
    """Advances a run. Only the simulation can be interrupted, so files and totals always agree."""

    def __init__(
        self,
        simulation: Simulation,
        plan: Plan,
        options: Options,
        records: Sinks,
        interrupts: Interrupts,
        reached_ps: int = 0,
    ) -> None:
        """`reached_ps` is how far the run had got when it lost a node.

        It goes there as fast as it can and the way that it went before, and pauses just there.
        """
        self._reached_ps, self._pace = reached_ps, options.pace
        self._simulation, self._plan, self._records = simulation, plan, records
        self._interrupts = interrupts
        port_stats_s = plan.scenario.fabric.topology.ports * _PORT_STATS_S_PER_PORT
        self._port_stats = PeriodicTask(PORT_STATS_EVERY_S, PERIODIC_SHARE, port_stats_s)
        if options.checkpoint_every_s is None:
            self._checkpoints = PeriodicTask(CHECKPOINT_EVERY_S, PERIODIC_SHARE)
        else:
            self._checkpoints = PeriodicTask(options.checkpoint_every_s, None)
        self._pacer: Pacer | None = None
        self._head = None if options.layout.ray_address is None else HeadWatch.of_joined_ray()
        self._checkpoint_bytes: int | None = None
        self._warnings: dict[str, str | None] = {}

    @property
    def warnings(self) -> list[str]:
        """The warnings about the host that still hold."""
        return [*filter(None, self._warnings.values())]

    def follow(
        self,
        control: Control | None,
        show: Callable[[Update, PortStats | None], None],
        note: Callable[[str], None],
    ) -> Outcome:
        updates = self._simulation.updates()
        while True:
            with self._interrupts.allowed():
                self._simulation.hold_at(self._next_pause_ps())
                update = next(updates, None)
            if update is None:
                return self._simulation.outcome
            show(update, self._record(update))
            if self._pacer:
                if complaint := self._pacer.fresh_complaint(update.now_ps):
                    note(f"Warning: {complaint}")
                self._warnings["pace"] = self._pacer.complaint(update.now_ps)
            if update.is_last:
                continue
            if self._head:
                self._head.check()
            while control and (request := control.take()):
                self._serve(request, update.now_ps)
            if self._checkpoints.is_due:
                self._checkpoint(note)

    def _next_pause_ps(self) -> int:
        sample_ps = self._records.recorder.next_ps
        if (now_ps := self._records.stats.now_ps) < self._reached_ps:
            return min(sample_ps, self._reached_ps)
        if self._pace is None:
            return sample_ps
        self._pacer = self._pacer or Pacer(self._pace, now_ps)
        return min(sample_ps, self._pacer.wait(now_ps))

    def _record(self, update: Update) -> PortStats | None:
        port_stats = None
        try:
            if update.is_last or update.weights or self._port_stats.is_due:
                with self._port_stats.doing(), self._interrupts.allowed():
                    port_stats = self._simulation.port_stats()
        finally:
            self._records.add(update, port_stats)
        if update.is_last and port_stats:
            with self._interrupts.allowed():
                fine_counts = self._simulation.fine_counts()
            self._records.report_data.close(port_stats, fine_counts)
        return port_stats

    def _serve(self, request: Request, now_ps: int) -> None:
        plan, answer = self._plan, (False, "the run ended while it was taking the request")
        try:
            if plan.scenario.around_faults_ps:
                raise ScenarioError(
                    "a run with around_faults takes no new faults: it has skipped time by the old"
                )
            if now_ps < self._reached_ps:
                raise ScenarioError(
                    f"the run lost a node, and is at {format_time(now_ps)} on its way back to "
                    f"{format_time(self._reached_ps)}; try again when it is there"
                )
            plan.scenario, outcome = injected(plan.scenario, request.entries, now_ps)
            plan.write(self._records.folder, plan.scenario)
            answer = True, outcome  # From here on, a run that recovers or is resumed has it.
            with self._interrupts.allowed():
                self._simulation.amend(plan.scenario)
        except ScenarioError as refusal:
            answer = False, str(refusal)
        finally:
            request.answer.set_result(answer)

    def _checkpoint(self, note: Callable[[str], None]) -> None:
        folder = self._records.folder
        with self._checkpoints.doing(), self._interrupts.allowed():
            if self._has_room_for_checkpoint(note):
                snapshot, records = self._simulation.snapshot(), snapshots.save(self._records)
                Checkpoint(snapshot, records, folder.synced_sizes()).write(folder, self._plan)

    def _has_room_for_checkpoint(self, note: Callable[[str], None]) -> bool:
        """A run that only just fits must not be killed by its own precaution."""
        plan, warning = self._plan, None
        if self._checkpoint_bytes is None:
            self._checkpoint_bytes = memory.checkpoint_bytes(
                plan.scenario, self._simulation.idle_bytes, plan.layout.local
            )
        if (free_bytes := memory.available_bytes(with_own=False)) < self._checkpoint_bytes:
            warning = (
                f"checkpoints are being skipped: one needs about "
                f"{format_size(self._checkpoint_bytes)} of memory, and {format_size(free_bytes)} "
                "is free"
            )
            if not self._warnings.get("checkpoint"):
                note(f"Warning: {warning}")
        self._warnings["checkpoint"] = warning
        return warning is None
