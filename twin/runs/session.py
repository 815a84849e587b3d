"""One process's work on a run, from its start or a checkpoint to a finished run folder."""

import time
import traceback
from contextlib import ExitStack

from actors import embedded_ray
from twin.engine.results import Outcome, PortStats, Update
from twin.engine.simulation import Simulation
from twin.errors import OutputError
from twin.runs import checkpoints, expect
from twin.runs.checkpoints import Plan
from twin.runs.control import Control
from twin.runs.errors import explain
from twin.runs.interrupts import Interrupts
from twin.runs.loop import RunLoop
from twin.runs.observer import Observer, Result
from twin.runs.options import Options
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

    def start(self, simulation: Simulation, server: MetricsServer | None) -> Result:
        self._plan.write(self._folder)
        self._keep(Sinks(self._plan.scenario, self._options, self._folder), server)
        return self._complete(simulation, server, None)

    def resume(
        self,
        simulation: Simulation,
        server: MetricsServer | None,
        saved: tuple[Sinks, dict[str, int]] | None,
    ) -> Result:
        """Resumes with a checkpoint's records. No result is touched until the actors are up."""
        return self._complete(simulation, server, saved)

    def _keep(self, records: Sinks, server: MetricsServer | None) -> None:
        self._records = records
        if server:
            self._metrics = Metrics(self._folder.path.name, self._plan.scenario, records.stats)
            server.registry.register(self._metrics)

    def _rewind(self, saved: tuple[Sinks, dict[str, int]] | None) -> Sinks:
        if self._plan.other_writer:
            aside = set_aside(self._folder.path, self._plan.scenario)
            self._watcher.noted(f"The results so far are kept in {aside}.")
            if (aside / CAPTURE).exists() and not self._plan.capture.targets:
                self._watcher.noted("Its --pcap flags are unknown, so nothing is captured again.")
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
        saved: tuple[Sinks, dict[str, int]] | None,
    ) -> Result:
        try:
            with ExitStack() as ray:
                with ExitStack() as stack:
                    control = self._listen(stack)
                    self._watcher.starting(simulation.description, server)
                    with self._interrupts.allowed():
                        if self._may_need_ray_twice():
                            ray.enter_context(embedded_ray())
                        stack.enter_context(simulation)
                        if saved:  # Faults may have been injected since the checkpoint.
                            simulation.amend(self._plan.scenario)
                    self._ready_s = simulation.ready_s
                    if self._records is None:
                        self._keep(self._rewind(saved), server)
                    outcome = self._follow(simulation, control)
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

    def _listen(self, stack: ExitStack) -> Control | None:
        if not self._options.takes_faults:
            return None
        try:
            control = Control(self._folder)
        except OSError as error:
            self._watcher.noted(f"twin inject cannot reach this run: {error.strerror or error}")
            return None
        return stack.enter_context(control)

    def _may_need_ray_twice(self) -> bool:
        layout = self._options.layout
        is_embedded = not layout.local and layout.ray_address is None
        return is_embedded and self._plan.scenario.expect.slowdown is not None

    @property
    def _stats(self) -> RunStats:
        assert self._records
        return self._records.stats

    def _follow(self, simulation: Simulation, control: Control | None) -> Outcome:
        assert self._records
        self._steering = RunLoop(
            simulation, self._plan, self._options, self._records, self._interrupts
        )
        return self._steering.follow(control, self._show, self._watcher.noted)

    def _show(self, update: Update, port_stats: PortStats | None) -> None:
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
        stats = RunStats()
        simulation = Simulation(self._plan.scenario.without_faults(), self._options.layout)
        with ExitStack() as stack, self._interrupts.allowed():
            for update in stack.enter_context(simulation).updates():
                stats.add(update)
                self._watcher.baseline_advanced(update, stats)
        outcome = simulation.outcome
        if outcome.status == "completed":
            return stats.steps
        warnings.append(f"slowdown is unknown, as the job fails without faults: {outcome.failure}")
        return StepTimes()

    def _cut_short(self, error: Exception | None) -> None:
        if self._records is None:
            return
        ending = RunEnding(
            status="interrupted" if error is None else "error",
            failure=None if error is None else explain(error),
            qp_failures=self._stats.event_counts["qp_failure"],
            expect=expect.unmeasured(self._plan.scenario),
            traceback=None if error is None else "".join(traceback.format_exception(error)),
        )
        self._finish(ending)

    def _finish(self, ending: RunEnding) -> Result:
        records, scenario = self._records, self._plan.scenario
        assert records
        ending.warnings += records.warnings() + (self._steering.warnings if self._steering else [])
        if records.pcap:
            ending.capture = records.pcap.facts()
        summary = summarize(scenario, records.stats, ending)
        try:
            if self._plan.forever and ending.status in ("interrupted", "error"):
                scenario = _as_far_as_it_ran(scenario, records.stats.goodput.last_step_end_ps)
                self._plan.write(self._folder, scenario)
            for name, text in records.report_data.files().items():
                self._folder.write(name, text)
            html = render_report(scenario, summary, records.stats, records.report_data)
            self._folder.write(REPORT, html)
        except Exception as error:
            # The report is the largest file, so the summary may yet fit where it did not.
            if ending.status != "error":
                ending.status, ending.failure = "error", explain(error)
            self._conclude(summarize(scenario, records.stats, ending))
            raise
        return self._conclude(summary)

    def _conclude(self, summary: Summary) -> Result:
        now_s = time.monotonic()
        ready_s = now_s if self._ready_s is None else self._ready_s
        summary["sources"] = self._sources
        summary["wall_s"] = {"startup": ready_s - self._began_s, "run": now_s - ready_s}
        self._folder.write_summary(summary)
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
