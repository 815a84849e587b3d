"""One run, from a scenario to a finished run folder."""

import os
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from actors import embedded_ray
from twin.engine.layout import Layout
from twin.engine.results import Outcome, Update
from twin.engine.simulation import Simulation
from twin.fabric.topology import Topology
from twin.scenario import Scenario, load
from twin.scenario.faults import FaultKind
from twin.study import expect
from twin.study.capture import watch_for
from twin.study.errors import explain
from twin.study.interrupts import Interrupts
from twin.study.options import CaptureOptions, Options
from twin.telemetry.errors import OptionError, OutputError
from twin.telemetry.folder import RunFolder
from twin.telemetry.metrics import Metrics
from twin.telemetry.pcap.writer import PcapWriter
from twin.telemetry.report import render_report
from twin.telemetry.server import LOOPBACK, Endpoint, MetricsServer
from twin.telemetry.steptimes import StepTimes
from twin.telemetry.summary import Ending, Summary, summarize
from twin.telemetry.tally import Tally


@dataclass(frozen=True)
class Result:
    summary: Summary
    """Equal to the contents of summary.json."""
    folder: Path


def run(
    scenario: Scenario | str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    local: bool = False,
    *,
    nic_actors: int | None = None,
    switch_actors: int | None = None,
    mixed_actors: int | None = None,
    ray: str | None = None,
    metrics_port: int | None = None,
    metrics_host: str | None = None,
    overwrite: bool = False,
    pcap: str | Sequence[str] = (),
    pcap_from: str | None = None,
    pcap_to: str | None = None,
    pcap_limit: str | None = None,
) -> Result:
    """Run a scenario without printing anything. The options are those of `twin run`.

    A job that fails and a limit that is missed are results: look in `summary`. When the run is
    interrupted, or the twin itself fails, the folder is finished and then the exception goes on.
    Metrics are served only if `metrics_port` is given.
    """
    metrics = None
    if metrics_port is not None:
        metrics = Endpoint(LOOPBACK if metrics_host is None else metrics_host, metrics_port)
    elif metrics_host is not None:
        raise OptionError("metrics_host needs metrics_port: without a port, nothing is served")
    layout = Layout(local, nic_actors, switch_actors, mixed_actors, ray)
    targets = (pcap,) if isinstance(pcap, str) else tuple(pcap)
    capture = CaptureOptions(targets, pcap_from, pcap_to, pcap_limit)
    options = Options(None if out is None else Path(out), overwrite, layout, metrics, capture)
    if not isinstance(scenario, Scenario):
        scenario = load(os.fspath(scenario))
    return conduct(scenario, options, Watcher())


class Watcher:
    """Told how a run is going. This one says nothing."""

    def starting(self, hosting: str, metrics: MetricsServer | None) -> None:
        """The options were accepted. Ray and the kernels are yet to load."""

    def advanced(self, update: Update, tally: Tally) -> None:
        """The update is on disk and in the tally."""

    def baseline_advanced(self, update: Update, tally: Tally) -> None:
        """The same, in the second run that `expect.slowdown` needs."""

    def finished(self, result: Result) -> None:
        """The summary is on disk, however the run ended."""


def conduct(scenario: Scenario, options: Options, watcher: Watcher) -> Result:
    began_s = time.monotonic()
    # Whatever can refuse the run gets its turn before anything is written.
    watch, limit_bytes = watch_for(options.capture, scenario), options.capture.limit_bytes
    simulation = Simulation(scenario, options.layout, watch)
    with ExitStack() as stack:
        server = stack.enter_context(MetricsServer(options.metrics)) if options.metrics else None
        interrupts = stack.enter_context(Interrupts())
        folder = RunFolder(scenario, options.out, options.overwrite)
        current = _Run(scenario, options.layout, folder, watcher, interrupts, began_s)
        if server:
            current.serve(server)
        if watch:
            current.capture(limit_bytes)
        watcher.starting(simulation.description, server)
        return current.complete(simulation)


class _Run:
    def __init__(
        self,
        scenario: Scenario,
        layout: Layout,
        folder: RunFolder,
        watcher: Watcher,
        interrupts: Interrupts,
        began_s: float,
    ) -> None:
        self._scenario = scenario
        self._layout = layout
        self._folder = folder
        self._watcher = watcher
        self._interrupts = interrupts
        self._began_s = began_s
        self._ready_s: float | None = None
        self._tally = Tally()
        self._metrics: Metrics | None = None
        self._pcap: PcapWriter | None = None

    def capture(self, limit_bytes: int) -> None:
        self._pcap = PcapWriter(self._folder, Topology(self._scenario.fabric), limit_bytes)

    def serve(self, server: MetricsServer) -> None:
        self._metrics = Metrics(self._folder.path.name, get_args(FaultKind), self._tally)
        server.registry.register(self._metrics)

    def complete(self, simulation: Simulation) -> Result:
        try:
            with ExitStack() as stack:
                if self._needs_ray_twice():
                    with self._interrupts.allowed():
                        stack.enter_context(embedded_ray())
                outcome = self._follow(simulation, self._record)
                if outcome.buffers:
                    self._folder.write_payload(outcome.buffers)
                ending = self._judge(outcome)
        except (KeyboardInterrupt, SystemExit):  # While Ray starts, SIGTERM is a SystemExit.
            self._finish(self._cut_short(None))
            raise
        except Exception as error:
            if self._interrupts.requested:
                # Compiled code turns a KeyboardInterrupt into other errors.
                self._finish(self._cut_short(None))
                raise KeyboardInterrupt from error
            try:
                self._finish(self._cut_short(error))
            except OutputError as also:
                error.add_note(str(also))
            raise
        return self._finish(ending)

    def _needs_ray_twice(self) -> bool:
        embedded = not self._layout.local and self._layout.ray_address is None
        return embedded and expect.needs_baseline(self._scenario)

    def _follow(self, simulation: Simulation, record: Callable[[Update], None]) -> Outcome:
        """Only the simulation can be interrupted, so the files and the tally always agree."""
        with ExitStack() as stack:
            with self._interrupts.allowed():
                stack.enter_context(simulation)
            if self._ready_s is None:
                self._ready_s = simulation.ready_s
            updates = simulation.updates()
            while True:
                with self._interrupts.allowed():
                    update = next(updates, None)
                if update is None:
                    return simulation.outcome
                record(update)

    def _record(self, update: Update) -> None:
        if self._pcap and update.captured:
            self._pcap.add(update.captured)
        self._folder.add(update)
        self._tally.add(update)
        if self._metrics:
            self._metrics.publish(update)
        self._watcher.advanced(update, self._tally)

    def _judge(self, outcome: Outcome) -> Ending:
        ending = Ending(outcome.status, outcome.failure, outcome.qp_failures, [*outcome.warnings])
        steps = self._tally.steps
        if outcome.status != "completed":
            baseline = StepTimes()  # A job that never ends has no slowdown to measure.
        elif expect.needs_baseline(self._scenario):
            baseline = self._baseline(ending.warnings)
        else:
            baseline = steps
        ending.expect = expect.judge(self._scenario, steps, outcome.qp_failures, baseline)
        return ending

    def _baseline(self, warnings: list[str]) -> StepTimes:
        tally = Tally()

        def record(update: Update) -> None:
            tally.add(update)
            self._watcher.baseline_advanced(update, tally)

        outcome = self._follow(Simulation(self._scenario.without_faults(), self._layout), record)
        if outcome.status == "completed":
            return tally.steps
        warnings.append(f"slowdown is unknown, as the job fails without faults: {outcome.failure}")
        return StepTimes()

    def _cut_short(self, error: Exception | None) -> Ending:
        return Ending(
            status="interrupted" if error is None else "error",
            failure=None if error is None else explain(error),
            qp_failures=self._tally.event_counts["qp_failure"],
            expect=expect.unmeasured(self._scenario),
            traceback=None if error is None else "".join(traceback.format_exception(error)),
        )

    def _finish(self, ending: Ending) -> Result:
        if self._pcap:
            ending.capture = self._pcap.facts()
            ending.warnings += self._pcap.warnings()
        summary = summarize(self._scenario, self._tally, ending)
        try:
            self._folder.write_report(render_report(self._scenario, summary, self._tally))
        except Exception as error:
            # The report is the largest file, so the summary may yet fit where it did not.
            if ending.status != "error":
                ending.status, ending.failure = "error", explain(error)
            self._conclude(summarize(self._scenario, self._tally, ending))
            raise
        return self._conclude(summary)

    def _conclude(self, summary: Summary) -> Result:
        now_s = time.monotonic()
        ready_s = now_s if self._ready_s is None else self._ready_s
        summary["wall_s"] = {"startup": ready_s - self._began_s, "run": now_s - ready_s}
        self._folder.write_summary(summary)
        result = Result(summary, self._folder.path)
        self._watcher.finished(result)
        return result
