"""One process's work on a run, from its start or a checkpoint to a finished run folder."""

import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

from actors import ClusterError, NodeLostError, joined_ray
from twin.engine import snapshots
from twin.engine.results import Outcome, PortStats, Update
from twin.engine.simulation import Simulation
from twin.errors import OutputError
from twin.runs import checkpoints, expect
from twin.runs.checkpoints import Checkpoint, Plan
from twin.runs.control import Control
from twin.runs.errors import explain
from twin.runs.interrupts import Interrupts
from twin.runs.loop import RunLoop
from twin.runs.observer import Observer, Result
from twin.runs.options import Options
from twin.runs.recovery import Recoveries
from twin.runs.resuming import set_aside
from twin.runs.sinks import Sinks
from twin.runs.versions import sources
from twin.scenario import Scenario
from twin.scenario.workload.trace_program import trace_warnings
from twin.telemetry.folder.summary import RunEnding, Summary, summarize
from twin.telemetry.folder.writer import CAPTURE, PICKLED_PLAN, REPORT, RunFolder
from twin.telemetry.prometheus.metrics import Metrics
from twin.telemetry.prometheus.server import MetricsServer
from twin.telemetry.report.page import render_report
from twin.telemetry.stats import RunStats
from twin.telemetry.steptimes import StepTimes

Saved = tuple[Sinks, dict[str, int]] | None
"""A checkpoint's records, and the sizes that the files had then."""


class Session:
    def __init__(
        self,
        plan: Plan,
        options: Options,
        folder: RunFolder,
        watcher: Observer,
        interrupts: Interrupts,
        began_s: float,
    ) -> None:
        self._plan = plan
        self._options = options
        self._folder = folder
        self._watcher = watcher
        self._interrupts = interrupts
        self._began_s = began_s
        self._sources = sources()  # An upgrade may replace the files while the run goes on.
        self._ready_s: float | None = None
        self._metrics: Metrics | None = None
        self._steering: RunLoop | None = None
        self._records: Sinks | None = None
        self._recoveries = Recoveries(watcher.noted)
        self._shown: Update | None = None
        self._is_catching_up = self._has_summary = False

    def start(self, simulation: Simulation, server: MetricsServer | None) -> Result:
        self._plan.write(self._folder)
        self._keep(Sinks(self._plan.scenario, self._options, self._folder), server)
        with self._options.layout.starting_ray():
            return self._complete(simulation, server, None)

    def resume(
        self,
        simulation: Simulation,
        server: MetricsServer | None,
        saved: Saved,
    ) -> Result:
        """Resumes with a checkpoint's records. No result is touched until the actors are up."""
        with self._options.layout.starting_ray():
            return self._complete(simulation, server, saved)

    def _keep(self, records: Sinks, server: MetricsServer | None) -> None:
        self._records = records
        if server:
            self._metrics = Metrics(self._folder.path.name, self._plan.scenario, records.stats)
            server.registry.register(self._metrics)

    def _rewind(self, saved: Saved) -> Sinks:
        if self._plan.other_writer:
            aside = set_aside(self._folder.path, self._plan.scenario)
            self._watcher.noted(f"The results so far are kept in {aside}.")
            if (aside / CAPTURE).exists() and not self._plan.capture.targets:
                self._watcher.noted("Its --pcap flags are unknown, so nothing is captured again.")
            self._plan.other_writer = None
        self._plan.write(self._folder, self._plan.scenario)
        self._folder.remove(PICKLED_PLAN)
        if saved is None:
            self._folder.begin(self._plan.scenario)
            return Sinks(self._plan.scenario, self._options, self._folder)
        self._folder.rewind(saved[1])
        return saved[0]

    def _complete(
        self,
        simulation: Simulation,
        server: MetricsServer | None,
        saved: Saved,
    ) -> Result:
        try:
            with ExitStack() as ray, self._summary_first():
                with ExitStack() as stack:
                    control = self._listen(stack)
                    self._watcher.starting(simulation.description, server)
                    with self._interrupts.allowed():
                        if (address := self._options.layout.ray_address) is not None:
                            ray.enter_context(joined_ray(address))
                    outcome = self._simulate(simulation, server, saved, control)
                if outcome.buffers:
                    self._folder.write_payload(outcome.buffers)
                ending = self._judge(outcome)
        except (KeyboardInterrupt, SystemExit):  # While Ray starts, SIGTERM is a SystemExit.
            self._cut_short(None)
            raise
        except Exception as error:
            if self._interrupts.requested:
                # Compiled code turns a KeyboardInterrupt into other errors.
                self._cut_short(None)
                raise KeyboardInterrupt from error
            try:
                self._cut_short(error)
            except OutputError as also:
                error.add_note(str(also))
            raise
        return self._finish(ending)

    def _simulate(
        self,
        simulation: Simulation,
        server: MetricsServer | None,
        saved: Saved,
        control: Control | None,
    ) -> Outcome:
        """Runs to the end, and goes back to the latest checkpoint whenever a node is lost."""
        simulation.note = self._watcher.noted
        while True:
            try:
                with ExitStack() as stack:
                    with self._interrupts.allowed():
                        stack.enter_context(simulation)
                        if saved:  # Faults may have been injected since the checkpoint.
                            simulation.amend(self._plan.scenario)
                    self._ready_s = self._ready_s or simulation.ready_s
                    if self._records is None:
                        self._keep(self._rewind(saved), server)
                    elif self._steering:
                        stats, self._records = self._stats, self._rewind(saved)
                        self._records.keep_stats_in(stats)
                    with self._summary_first():
                        return self._follow(simulation, control)
            except NodeLostError as loss:
                with self._interrupts.allowed():
                    saved = self._go_back(simulation)
                self._recoveries.allow(loss, saved[0].stats.now_ps if saved else 0)

    def _go_back(self, simulation: Simulation) -> Saved:
        """The files stay as they are until there are actors to go on with."""
        plan, checkpoint = self._plan, None
        if simulation.is_restorable:
            checkpoint = Checkpoint.read(self._folder.path, plan)
        simulation.reset(plan.scenario, checkpoint.snapshot if checkpoint else None)
        self._is_catching_up = self._shown is not None
        if checkpoint is None:
            return None
        fresh = Sinks(plan.scenario, self._options, self._folder)
        return snapshots.restore(checkpoint.records, fresh), checkpoint.sizes

    @contextmanager
    def _summary_first(self) -> Iterator[None]:
        """At a signal, writes all but the report before Ray is stopped.

        `ray job stop` kills 3 s after its SIGTERM.
        """
        try:
            yield
        except BaseException:
            if self._interrupts.requested and self._records and not self._has_summary:
                self._has_summary, ending = True, self._ending(None)
                with suppress(OutputError):  # It is tried again, and reported then.
                    self._write_summary(self._summary(ending))
                    self._write_tables(ending)
            raise

    def _listen(self, stack: ExitStack) -> Control | None:
        if not self._options.takes_faults:
            return None
        try:
            control = Control(self._folder)
        except OSError as error:
            self._watcher.noted(f"twin inject cannot reach this run: {error.strerror or error}")
            return None
        return stack.enter_context(control)

    @property
    def _stats(self) -> RunStats:
        assert self._records
        return self._records.stats

    def _follow(self, simulation: Simulation, control: Control | None) -> Outcome:
        assert self._records
        reached_ps = self._shown.now_ps if self._shown else 0
        self._steering = RunLoop(
            simulation, self._plan, self._options, self._records, self._interrupts, reached_ps
        )
        return self._steering.follow(control, self._show, self._watcher.noted)

    def _show(self, update: Update, port_stats: PortStats | None) -> None:
        if self._is_catching_up and (shown := self._shown):
            # Metrics stand still meanwhile, since a counter that fell would be counted twice.
            self._is_catching_up = update.now_ps <= shown.now_ps and update.is_last <= shown.is_last
        if self._is_catching_up:
            self._watcher.advanced(replace(update, events=[]), self._stats)
            return
        self._shown = update
        if self._metrics:
            self._metrics.publish(update, port_stats)
        self._watcher.advanced(update, self._stats)

    def _judge(self, outcome: Outcome) -> RunEnding:
        ending = RunEnding(
            outcome.status, outcome.failure, outcome.qp_failures, [*outcome.warnings]
        )
        scenario, steps = self._plan.scenario, self._stats.steps
        ending.warnings += trace_warnings(scenario)
        if outcome.status != "completed":
            baseline = StepTimes()  # A job that never ends has no slowdown to measure.
        elif expect.needs_baseline(scenario):
            baseline = self._baseline(ending.warnings)
        else:
            baseline = steps
        ending.expect = expect.judge(scenario, steps, outcome.qp_failures, baseline)
        return ending

    def _baseline(self, warnings: list[str]) -> StepTimes:
        outcome, stats = self._run_without_faults()
        if outcome.status == "completed":
            return stats.steps
        warnings.append(f"slowdown is unknown, as the job fails without faults: {outcome.failure}")
        return StepTimes()

    def _run_without_faults(self) -> tuple[Outcome, RunStats]:
        recoveries = Recoveries(self._watcher.noted)
        while True:
            stats = RunStats()
            simulation = Simulation(self._plan.scenario.without_faults(), self._options.layout)
            simulation.note = self._watcher.noted
            try:
                with ExitStack() as stack, self._summary_first(), self._interrupts.allowed():
                    for update in stack.enter_context(simulation).updates():
                        stats.add(update)
                        self._watcher.baseline_advanced(update, stats)
            except NodeLostError as loss:
                recoveries.allow(loss, 0)
            else:
                return simulation.outcome, stats

    def _cut_short(self, error: Exception | None) -> None:
        if self._records is None:
            return
        if isinstance(error, ClusterError) and self._ready_s is None:
            self._write_summary(self._summary(self._ending(error)))  # A refusal needs no report.
        else:
            self._finish(self._ending(error))

    def _ending(self, error: Exception | None) -> RunEnding:
        return RunEnding(
            status="interrupted" if error is None else "error",
            failure=None if error is None else explain(error),
            qp_failures=self._stats.event_counts["qp_failure"],
            expect=expect.unmeasured(self._plan.scenario),
            traceback=None if error is None else "".join(traceback.format_exception(error)),
        )

    def _summary(self, ending: RunEnding) -> Summary:
        records = self._records
        assert records
        warnings = [*ending.warnings, *records.warnings(), *self._recoveries.warnings()]
        ending = replace(
            ending, warnings=warnings + (self._steering.warnings if self._steering else [])
        )
        if records.pcap:
            ending.capture = records.pcap.facts()
        return summarize(self._plan.scenario, records.stats, ending)

    def _write_tables(self, ending: RunEnding) -> Scenario:
        """Returns the scenario as the folder now has it."""
        records, scenario = self._records, self._plan.scenario
        assert records
        if self._plan.forever and ending.status in ("interrupted", "error"):
            scenario = _as_far_as_it_ran(scenario, records.stats.goodput.last_step_end_ps)
            self._plan.write(self._folder, scenario)
        for name, text in records.report_data.files().items():
            self._folder.write(name, text)
        return scenario

    def _finish(self, ending: RunEnding) -> Result:
        records, summary = self._records, self._summary(ending)
        assert records
        try:
            scenario = self._write_tables(ending)
            html = render_report(scenario, summary, records.stats, records.report_data)
            self._folder.write(REPORT, html)
        except Exception as error:
            # The report is the largest file, so the summary may yet fit where it did not.
            if ending.status != "error":
                ending.status, ending.failure = "error", explain(error)
            self._conclude(self._summary(ending))
            raise
        return self._conclude(summary)

    def _write_summary(self, summary: Summary) -> None:
        now_s = time.monotonic()
        ready_s = now_s if self._ready_s is None else self._ready_s
        summary["sources"] = self._sources
        summary["wall_s"] = {"startup": ready_s - self._began_s, "run": now_s - ready_s}
        self._folder.write_summary(summary)

    def _conclude(self, summary: Summary) -> Result:
        self._write_summary(summary)
        if summary["status"] in ("completed", "job_failed"):
            checkpoints.discard(self._folder)
        result = Result(summary, self._folder.path)
        self._watcher.finished(result)
        return result


def _as_far_as_it_ran(scenario: Scenario, end_ps: int) -> Scenario:
    """The scenario with a duration that ends at the very end of the last finished step.

    A number of steps would not do: ranks that ended that step early had begun the next, and their
    traffic bore on its time.
    """
    workload = scenario.workload.model_copy(update={"duration_ps": max(end_ps - 1, 1)})
    return scenario.model_copy(update={"workload": workload})
