"""What the commands share: their arguments and flags, and how errors become exit codes."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from twin.errors import OptionError, PluginError

if TYPE_CHECKING:
    from twin.engine.layout import Layout
    from twin.scenario import Scenario


class Exit(IntEnum):
    JOB_FAILED = 1
    BAD_INPUT = 2
    TWIN_FAILED = 3
    INTERRUPTED = 130


Source = Annotated[
    str,
    typer.Argument(
        metavar="SCENARIO", help="A YAML file, a run folder, or a name from `twin list`."
    ),
]
Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="Change a key, as in fabric.gpus=128. The value is YAML. Repeatable.",
    ),
]
Local = Annotated[bool, typer.Option("--local", help="Run in this process, without Ray.")]
NicActors = Annotated[int | None, typer.Option(metavar="N", help="Spread the NICs over N actors.")]
SwitchActors = Annotated[
    int | None, typer.Option(metavar="M", help="Spread the switches over M actors.")
]
MixedActors = Annotated[
    int | None, typer.Option(metavar="N", help="Use N actors, each with NICs and switches.")
]
RayAddress = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Use this Ray cluster, not a private one.")
]
RayWait = Annotated[
    str | None,
    typer.Option(
        metavar="TIME",
        help="Wait this long for the cluster's CPUs and memory. By default up to 10min, and for "
        "CPUs only while an autoscaler fetches them.",
    ),
]
PcapLimit = Annotated[
    str | None, typer.Option(metavar="SIZE", help="Stop capturing at this size, not at 1GB.")
]
StudyOut = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR", help="Where results go, and resume from. By default runs/NAME-COMMAND-HASH."
    ),
]
StudyLocal = Annotated[
    bool, typer.Option("--local", help="Run in this process, one run at a time, without Ray.")
]
Seeds = Annotated[int, typer.Option(metavar="N", help="Run N seeds, from the scenario's own up.")]
PriceList = Annotated[
    Path | None, typer.Option("--prices", metavar="FILE", help="Your own price list.")
]
_Plugins = Annotated[
    list[Path] | None,
    typer.Option(
        "--plugin",
        metavar="FILE.py",
        help="Add this file's policy to transport.path_choice, under the file's name. Repeatable.",
    ),
]
NoAssumptions = Annotated[
    bool,
    typer.Option(
        "--no-assumptions", help="Save the runs that show whether an assumed constant decides."
    ),
]
GpuHourPrice = Annotated[
    str | None,
    typer.Option(
        metavar="PRICE", help="Put costs on the page in money too: 2.50 dollars, or '2.10 EUR'."
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


def listed(options: list[str] | None) -> list[str]:
    """The items of a flag that takes commas and may be repeated. A hostlist keeps its own."""
    from twin.api.arguments import items

    return [item for each in options or [] for item in items(each)]


def read_settings(settings: list[str] | None, example: str = "fabric.gpus=128") -> dict[str, str]:
    changes: dict[str, str] = {}
    for setting in settings or []:
        key, equals, value = setting.partition("=")
        if not (key and equals):
            raise OptionError(f"--set needs KEY=VALUE, as in {example}, not {setting!r}")
        changes.pop(key, None)  # A repeated key takes effect where it was last given.
        changes[key] = value
    return changes


def read_layout(
    local: bool,
    nics: int | None,
    switches: int | None,
    mixed: int | None,
    ray: str | None,
    ray_wait: str | None,
) -> "Layout":
    from twin.engine.layout import Layout
    from twin.runs.options import ray_wait_s

    if local and (nics, switches, mixed) != (None, None, None):
        raise OptionError(
            "--local cannot go with --nic-actors, --switch-actors or --mixed-actors: "
            "it runs in this process, without actors"
        )
    return Layout(local, nics, switches, mixed, ray, ray_wait_s(ray_wait, ray))


def load_scenario(source: str, settings: list[str] | None) -> "Scenario":
    from twin.scenario import load, policies

    scenario = load(source, set=read_settings(settings))
    policies.given().warn_of_unused()
    return scenario


def with_plugins(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command --plugin: its files are compiled, and its scenarios may name them."""

    @wraps(command)
    def wrapped(plugins: list[Path] | None, **flags: object) -> None:
        with plain_errors():
            from twin.scenario.policies import given, giving

            with giving(plugins or (), lambda text: print(f"twin: {text}", file=sys.stderr)):
                for plugin in given().by_name.values():
                    from twin.transport.ev.plugin import load_plugin  # which loads numba

                    load_plugin(plugin)
                try:
                    command(**flags)
                except typer.Exit as ending:
                    if ending.exit_code == Exit.JOB_FAILED:
                        given().warn_of_unused()
                    raise

    flag = Parameter("plugins", Parameter.KEYWORD_ONLY, default=None, annotation=_Plugins)
    vars(wrapped)["__signature__"] = Signature([*signature(command).parameters.values(), flag])
    return wrapped


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, SystemExit):
        raise typer.Exit(Exit.INTERRUPTED) from None
    except typer.Exit:
        raise
    except Exception as error:
        from twin.runs.errors import BAD_INPUT, explain
        from twin.scenario import ScenarioError

        # These start with file and line, which editors can jump to.
        lead = "" if isinstance(error, PluginError | ScenarioError) else "twin: "
        print(lead + explain(error), file=sys.stderr)
        code = Exit.BAD_INPUT if isinstance(error, BAD_INPUT) else Exit.TWIN_FAILED
        raise typer.Exit(code) from None
