"""The ways to start a run: from a scenario, or from the folder of one that was cut short."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path

from actors.confinement import require_confined
from actors.connection import ray_is_running
from twin.engine import snapshots
from twin.engine.layout import Layout
from twin.engine.simulation import Simulation, Snapshot
from twin.errors import OptionError
from twin.runs.capture import watch_for
from twin.runs.checkpoints import START_OVER, Checkpoint, Plan, read_plan
from twin.runs.interrupts import Interrupts
from twin.runs.lock import locked
from twin.runs.memory import require_room
from twin.runs.observer import Observer, Result
from twin.runs.options import CaptureOptions, Options, ray_wait_s
from twin.runs.resuming import layout_to_resume
from twin.runs.session import Session
from twin.runs.sinks import Sinks
from twin.scenario import Scenario, format_time
from twin.scenario.loader import as_scenario
from twin.scenario.policies import Files, reading_run, require_recorded
from twin.telemetry.folder.writer import CHECKPOINT, RunFolder
from twin.telemetry.prometheus.server import LOOPBACK, Endpoint, MetricsServer
from twin.telemetry.wording import counted, format_seconds

__all__ = ["Observer", "Result", "conduct", "resume", "run"]


def run(
    scenario: Scenario | str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    local: bool = False,
    *,
    nic_actors: int | None = None,
    switch_actors: int | None = None,
    mixed_actors: int | None = None,
    ray: str | None = None,
    ray_wait: str | None = None,
    metrics_port: int | None = None,
    metrics_host: str | None = None,
    overwrite: bool = False,
    pcap: str | Sequence[str] = (),
    pcap_from: str | None = None,
    pcap_to: str | None = None,
    pcap_limit: str | None = None,
    plugin: Files = (),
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
    layout = Layout(local, nic_actors, switch_actors, mixed_actors, ray, ray_wait_s(ray_wait, ray))
    targets = (pcap,) if isinstance(pcap, str) else tuple(pcap)
    capture = CaptureOptions(targets, pcap_from, pcap_to, pcap_limit)
    options = Options(None if out is None else Path(out), overwrite, layout, metrics, capture)
    return conduct(as_scenario(scenario, None, plugin), options, Observer())


def conduct(scenario: Scenario, options: Options, watcher: Observer) -> Result:
    began_s = time.monotonic()
    # Whatever can refuse the run gets its turn before anything is written.
    simulation = _simulation(scenario, options, None)
    plan = Plan(scenario, options.layout, options.capture, options.forever)
    with _metrics_server(options) as server:
        with ExitStack() as stack:
            interrupts = stack.enter_context(Interrupts())
            with locked(options.out) if options.out else nullcontext():
                folder = RunFolder(scenario, options.out, options.overwrite)
            stack.enter_context(locked(folder.path))
            watcher.accepted(scenario, options, folder.path)
            session = Session(plan, options, folder, watcher, interrupts, began_s)
            result = session.start(simulation, server)
        _linger(server, watcher)
    return result


def resume(path: Path, options: Options, watcher: Observer) -> Result:
    """Go on from the folder's checkpoint, or from the start if it has none."""
    began_s = time.monotonic()
    with ExitStack() as serving:
        with ExitStack() as stack:
            stack.enter_context(locked(path))
            stack.enter_context(_refusing_mismatches(path))
            with reading_run(path):
                plan = read_plan(path)
            require_recorded(plan.scenario.transport.plugin, path)
            if not os.access(path, os.W_OK):
                raise OptionError(f"cannot write to {path}: permission denied; resume a copy of it")
            checkpoint, folder = Checkpoint.read(path, plan), RunFolder.reopened(path)
            snapshot = checkpoint.snapshot if checkpoint else None
            plan.layout = layout_to_resume(plan, snapshot, options.layout)
            options = replace(
                options, layout=plan.layout, capture=plan.capture, forever=plan.forever
            )
            simulation = _simulation(plan.scenario, options, snapshot)
            saved = None
            if checkpoint:
                fresh = Sinks(plan.scenario, options, folder)
                records = snapshots.restore(checkpoint.records, fresh)
                saved = records, checkpoint.sizes
            del checkpoint, snapshot  # As large as the shards, and not needed once they are built.
            server = serving.enter_context(_metrics_server(options))
            interrupts = stack.enter_context(Interrupts())
            watcher.accepted(plan.scenario, options, folder.path)
            if saved:
                stats = saved[0].stats
                steps = counted(stats.steps.count, "step")
                watcher.noted(f"Resuming at {format_time(stats.now_ps)}, after {steps}.")
            elif plan.other_writer:
                watcher.noted(
                    f"Running again from the start, with any injected faults, as "
                    f"{plan.other_writer} wrote this folder, and its checkpoints fit no other."
                )
            else:
                watcher.noted("Resuming from the start, as the run wrote no checkpoint.")
            session = Session(plan, options, folder, watcher, interrupts, began_s)
            result = session.resume(simulation, server, saved)
        _linger(server, watcher)
    return result


@contextmanager
def _refusing_mismatches(folder: Path) -> Iterator[None]:
    try:
        yield
    except snapshots.SnapshotError as error:
        raise OptionError(
            f"{folder / CHECKPOINT} does not fit its scenario ({error}); {START_OVER}"
        ) from None


def _simulation(scenario: Scenario, options: Options, snapshot: Snapshot | None) -> Simulation:
    for flag, given in (("--pace", options.pace), ("--forever", options.forever)):
        if given and scenario.around_faults_ps:
            raise OptionError(f"{flag} cannot go with --around-faults, which skips time")
    watch = watch_for(options.capture, scenario)
    if options.layout.ray_address is None or scenario.fidelity == "hybrid":
        require_room(scenario)
    if options.layout.ray_address is None and not options.layout.local and not ray_is_running():
        require_confined()
    return Simulation(scenario, options.layout, watch, snapshot=snapshot)


def _metrics_server(options: Options) -> AbstractContextManager[MetricsServer | None]:
    return MetricsServer(options.metrics) if options.metrics else nullcontext()


def _linger(server: MetricsServer | None, watcher: Observer) -> None:
    if server and (longest_wait_s := server.longest_wait_s):
        with suppress(KeyboardInterrupt):  # The run is over, and keeps its own exit code.
            watcher.noted(f"Waiting up to {format_seconds(longest_wait_s)} for a last scrape.")
            server.linger()
