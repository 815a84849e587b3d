"""`twin run` and its flags."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from twin.cli.common import (
    Exit,
    Local,
    MixedActors,
    NicActors,
    PcapLimit,
    RayAddress,
    RayWait,
    Settings,
    SwitchActors,
    load_scenario,
    plain_errors,
    read_layout,
    read_settings,
)
from twin.errors import OptionError
from twin.io.terminal import Terminal

if TYPE_CHECKING:
    from twin.telemetry.prometheus.server import Endpoint


def run(
    source: Annotated[
        str | None,
        typer.Argument(
            metavar="SCENARIO", help="A YAML file, a run folder, or a name from `twin list`."
        ),
    ] = None,
    settings: Settings = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="The run folder, which must be new or empty. By default runs/NAME-DATE-TIME.",
        ),
    ] = None,
    overwrite: Annotated[
        bool,
        typer.Option(
            "--overwrite", help="Replace the earlier run in --out. Other files there are kept."
        ),
    ] = False,
    around_faults: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Simulate this long around faults, and sample the rest."),
    ] = None,
    local: Local = False,
    nic_actors: NicActors = None,
    switch_actors: SwitchActors = None,
    mixed_actors: MixedActors = None,
    ray: RayAddress = None,
    ray_wait: RayWait = None,
    metrics_port: Annotated[
        int | None,
        typer.Option(metavar="N", help="Serve /metrics here, not on 19464. 0 takes a free port."),
    ] = None,
    metrics_host: Annotated[
        str | None, typer.Option(metavar="H", help="Serve /metrics here, not on 127.0.0.1.")
    ] = None,
    no_metrics: Annotated[bool, typer.Option("--no-metrics", help="Serve no metrics.")] = False,
    linger: Annotated[
        str | None,
        typer.Option(
            metavar="TIME",
            help="After the run, wait this long for a last scrape. By default up to 65s, if it "
            "was being scraped.",
        ),
    ] = None,
    pace: Annotated[
        float | None,
        typer.Option(metavar="RATIO", help="Simulate this many seconds per second on the clock."),
    ] = None,
    forever: Annotated[bool, typer.Option("--forever", help="Keep training until Ctrl-C.")] = False,
    checkpoint_every: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Save the run this often on the clock, not every 5min."),
    ] = None,
    resume: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Go on with the run in this folder, in place of SCENARIO."
        ),
    ] = None,
    pcap: Annotated[
        list[str] | None,
        typer.Option(
            metavar="TARGET",
            help="Capture the links of any target of a fault, such as nic7 or p0-t1-3. Repeatable.",
        ),
    ] = None,
    pcap_from: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Capture from this time into the run, or clock time."),
    ] = None,
    pcap_to: Annotated[
        str | None, typer.Option(metavar="TIME", help="The first instant not to capture.")
    ] = None,
    pcap_limit: PcapLimit = None,
) -> None:
    """Run a scenario and write its results."""
    from twin.engine.layout import Layout

    # A resumed run's folder says where it is hosted.
    with plain_errors(), Layout(local or resume is not None, ray_address=ray).starting_ray():
        from twin.runs.options import CaptureOptions, Options, wall_seconds

        if resume is not None:
            _refuse_beside_resume(
                {"SCENARIO": source, "--set": settings, "--out": out, "--overwrite": overwrite}
                | {"--forever": forever, "--pcap": pcap, "--pcap-from": pcap_from}
                | {
                    "--pcap-to": pcap_to,
                    "--pcap-limit": pcap_limit,
                    "--around-faults": around_faults,
                }
            )
        elif source is None:
            raise OptionError("name a SCENARIO to run, such as t1-reboot, or give --resume DIR")
        layout = read_layout(local, nic_actors, switch_actors, mixed_actors, ray, ray_wait)
        every_s = None
        if checkpoint_every is not None:
            every_s = wall_seconds("--checkpoint-every", checkpoint_every)
        options = Options(
            out,
            overwrite,
            layout,
            _endpoint(metrics_host, metrics_port, linger, no_metrics),
            CaptureOptions(tuple(pcap or ()), pcap_from, pcap_to, pcap_limit),
            pace=pace,
            forever=forever,
            checkpoint_every_s=every_s,
            takes_faults=True,
        )
        if around_faults is not None:
            settings = _sampled(settings, around_faults)
        scenario = None
        if source is not None:
            scenario = load_scenario(source, _endless(settings) if forever else settings)

        from twin.runs import start as runs
        from twin.runs.console import Progress

        with Progress(Terminal(), _comment(source) if source else "") as progress:
            if scenario is None:
                assert resume is not None
                summary = runs.resume(resume, options, progress).summary
            else:
                summary = runs.conduct(scenario, options, progress).summary
    if summary["status"] != "completed" or not all(limit["met"] for limit in summary["expect"]):
        raise typer.Exit(Exit.JOB_FAILED)


def _refuse_beside_resume(flags: dict[str, object]) -> None:
    for flag, value in flags.items():
        if value is not None and value is not False:
            raise OptionError(f"--resume cannot go with {flag}: the run goes on as it was started")


def _endless(settings: list[str] | None) -> list[str]:
    from twin.runs.options import FOREVER_HOURS

    for key in read_settings(settings).keys() & {"workload.steps", "workload.duration"}:
        raise OptionError(f"--forever cannot go with --set {key}: it runs until Ctrl-C")
    return [*(settings or []), f"workload.duration={FOREVER_HOURS}h"]


def _sampled(settings: list[str] | None, around: str) -> list[str]:
    from twin.runs.options import wall_seconds

    if not wall_seconds("--around-faults", around):
        raise OptionError("--around-faults must be more than no time, such as 60s")
    if "around_faults" in read_settings(settings):
        raise OptionError("give either --around-faults or --set around_faults, not both")
    return [*(settings or []), f"around_faults={around}"]


def _comment(source: str) -> str:
    from twin.scenario import first_comment, shipped

    path = Path(source) if Path(source).is_file() else shipped().get(source)
    return first_comment(path) if path else ""


def _endpoint(
    host: str | None, port: int | None, linger: str | None, no_metrics: bool
) -> "Endpoint | None":
    from twin.runs.options import wall_seconds
    from twin.telemetry.prometheus.server import DEFAULT_PORT, LOOPBACK, Endpoint

    if no_metrics:
        flags = {"--metrics-host": host, "--metrics-port": port, "--linger": linger}
        for flag, value in flags.items():
            if value is not None:
                raise OptionError(f"--no-metrics cannot go with {flag}")
        return None
    endpoint = Endpoint(
        host=LOOPBACK if host is None else host,
        port=DEFAULT_PORT if port is None else port,
        or_any_port=port is None,
    )
    if linger is None:
        return endpoint
    return replace(endpoint, linger_s=wall_seconds("--linger", linger))
