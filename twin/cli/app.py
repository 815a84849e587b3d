"""The commands and their flags. Each imports what it needs, so that `--help` does not wait."""

import json
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum, StrEnum
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from twin.cli.terminal import Terminal
from twin.telemetry.errors import OptionError

if TYPE_CHECKING:
    from twin.scenario import Scenario
    from twin.telemetry.server import Endpoint


class Exit(IntEnum):
    JOB_FAILED = 1
    BAD_INPUT = 2
    TWIN_FAILED = 3
    INTERRUPTED = 130


class Listing(StrEnum):
    SCENARIOS = "scenarios"
    MODELS = "models"
    HARDWARE = "hardware"


# Without rich's boxes, a usage error is a plain line that keeps a long path whole.
app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Source = Annotated[
    str, typer.Argument(metavar="SCENARIO", help="A YAML file, or a name from `twin list`.")
]
Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Change a key, as in fabric.gpus=128. Repeatable."
    ),
]


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    app(prog_name="twin")


def _show_version(asked: bool) -> None:
    if asked:
        Terminal().say(f"twin {version('mrc-twin')}")
        raise typer.Exit


@app.callback()
def _twin(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """A packet-level digital twin of an AI training cluster. Try `twin run t1-reboot`."""


@app.command()
def run(
    source: Source,
    settings: Settings = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where results go. By default, a new folder in ./runs."),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the earlier run in --out.")
    ] = False,
    local: Annotated[
        bool, typer.Option("--local", help="Run in this process, without Ray.")
    ] = False,
    nic_actors: Annotated[
        int | None, typer.Option(metavar="N", help="Spread the NICs over N actors.")
    ] = None,
    switch_actors: Annotated[
        int | None, typer.Option(metavar="M", help="Spread the switches over M actors.")
    ] = None,
    mixed_actors: Annotated[
        int | None, typer.Option(metavar="N", help="Use N actors, each with NICs and switches.")
    ] = None,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Use this Ray cluster, not a private one.")
    ] = None,
    metrics_port: Annotated[
        int | None,
        typer.Option(metavar="N", help="Serve /metrics here, not on 19464. 0 takes a free port."),
    ] = None,
    metrics_host: Annotated[
        str | None, typer.Option(metavar="H", help="Serve /metrics here, not on 127.0.0.1.")
    ] = None,
    no_metrics: Annotated[bool, typer.Option("--no-metrics", help="Serve no metrics.")] = False,
    pcap: Annotated[
        list[str] | None,
        typer.Option(metavar="TARGET", help="Capture the links of nic7, p0-t1-3, ... Repeatable."),
    ] = None,
    pcap_from: Annotated[
        str | None, typer.Option(metavar="TIME", help="Capture from this time on, such as 20ms.")
    ] = None,
    pcap_to: Annotated[
        str | None, typer.Option(metavar="TIME", help="Capture until this time.")
    ] = None,
    pcap_limit: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Stop capturing at this size, not at 1GB.")
    ] = None,
) -> None:
    """Run a scenario and write its results."""
    with _plain_errors():
        from twin.engine.layout import Layout
        from twin.study.options import CaptureOptions, Options

        if local and (nic_actors, switch_actors, mixed_actors) != (None, None, None):
            raise OptionError(
                "--local cannot go with --nic-actors, --switch-actors or --mixed-actors: "
                "it runs in this process, without actors"
            )
        layout = Layout(local, nic_actors, switch_actors, mixed_actors, ray)
        metrics = _endpoint(metrics_host, metrics_port, no_metrics)
        capture = CaptureOptions(tuple(pcap or ()), pcap_from, pcap_to, pcap_limit)
        options = Options(out, overwrite, layout, metrics, capture)
        scenario = _load(source, settings)

        from twin.cli.progress import Progress
        from twin.study.run import conduct

        with Progress(Terminal(), scenario, _comment(source), options) as progress:
            summary = conduct(scenario, options, progress).summary
    if summary["status"] != "completed" or not all(limit["met"] for limit in summary["expect"]):
        raise typer.Exit(Exit.JOB_FAILED)


@app.command()
def check(
    source: Source,
    settings: Settings = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Validate a scenario and estimate its cost."""
    with _plain_errors():
        scenario = _load(source, settings)

        from twin.cli.check import describe, facts

        Terminal().say(json.dumps(facts(scenario), indent=2) if as_json else describe(scenario))


@app.command()
def trace(
    source: Source,
    sender: Annotated[int, typer.Option("--from", metavar="RANK", help="The rank that sends it.")],
    receiver: Annotated[int, typer.Option("--to", metavar="RANK", help="The rank it is for.")],
    psn: Annotated[
        int | None, typer.Option(metavar="N", help="Its sequence number. By default, the first.")
    ] = None,
    settings: Settings = None,
) -> None:
    """Print one data packet's way, hop by hop."""
    with _plain_errors():
        scenario = _load(source, settings)

        from twin.cli.progress import COMPILING
        from twin.cli.trace import show_trace
        from twin.engine.simulation import kernels_cached
        from twin.study.trace import trace

        if not kernels_cached():
            print(COMPILING, file=sys.stderr)
        way = trace(scenario, sender, receiver, psn)
        show_trace(Terminal(), scenario.fabric, way)
    if way.problem:
        raise typer.Exit(Exit.JOB_FAILED)


@app.command()
def dissector() -> None:
    """Print the path of the Wireshark dissector for MRC."""
    from twin.telemetry.pcap import DISSECTOR

    Terminal().say(str(DISSECTOR))


@app.command()
def validate(
    only: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Run this experiment. Repeatable.")
    ] = None,
    write: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the table to this file.")
    ] = None,
    local: Annotated[
        bool, typer.Option("--local", help="Run in this process, without Ray.")
    ] = False,
) -> None:
    """Rerun published experiments, and compare the results."""
    with _plain_errors():
        from twin.cli.validate import run_validation

        run_validation(Terminal(), only or [], write, local)


@app.command("list")
def list_(what: Annotated[Listing, typer.Argument()] = Listing.SCENARIOS) -> None:
    """List the scenarios or the hardware presets that come with the twin."""
    with _plain_errors():
        terminal = Terminal()
        if what is Listing.MODELS:
            terminal.say("This version has no model presets.")
        elif what is Listing.HARDWARE:
            from twin.scenario.hardware import NICS, SWITCHES

            terminal.say("NICs, for fabric.nic", "bold")
            terminal.columns({name: model.describe() for name, model in NICS.items()})
            terminal.say("\nSwitches, for fabric.switch", "bold")
            terminal.columns({name: model.describe() for name, model in SWITCHES.items()})
        else:
            from twin.scenario import first_comment, shipped

            terminal.columns({name: first_comment(path) for name, path in shipped().items()})


@app.command()
def schema() -> None:
    """Print the JSON Schema of scenario files."""
    with _plain_errors():
        from twin.scenario import json_schema

        Terminal().say(json.dumps(json_schema(), indent=2))


def _load(source: str, settings: list[str] | None) -> "Scenario":
    from twin.scenario import load

    changes: dict[str, str] = {}
    for setting in settings or []:
        key, equals, value = setting.partition("=")
        if not (key and equals):
            raise OptionError(f"--set needs KEY=VALUE, as in fabric.gpus=128, not {setting!r}")
        changes.pop(key, None)  # A repeated key takes effect where it was last given.
        changes[key] = value
    return load(source, set=changes)


def _comment(source: str) -> str:
    from twin.scenario import first_comment, shipped

    path = Path(source) if Path(source).is_file() else shipped().get(source)
    return first_comment(path) if path else ""


def _endpoint(host: str | None, port: int | None, no_metrics: bool) -> "Endpoint | None":
    from twin.telemetry.server import DEFAULT_PORT, LOOPBACK, Endpoint

    if no_metrics:
        if host is not None or port is not None:
            flag = "--metrics-port" if host is None else "--metrics-host"
            raise OptionError(f"--no-metrics cannot go with {flag}")
        return None
    return Endpoint(
        host=LOOPBACK if host is None else host,
        port=DEFAULT_PORT if port is None else port,
        or_any_port=port is None,
    )


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, SystemExit):
        raise typer.Exit(Exit.INTERRUPTED) from None
    except Exception as error:
        from twin.scenario import ScenarioError
        from twin.study.errors import BAD_INPUT, explain

        # A scenario's problems start with file and line, which editors can jump to.
        lead = "" if isinstance(error, ScenarioError) else "twin: "
        print(lead + explain(error), file=sys.stderr)
        code = Exit.BAD_INPUT if isinstance(error, BAD_INPUT) else Exit.TWIN_FAILED
        raise typer.Exit(code) from None
