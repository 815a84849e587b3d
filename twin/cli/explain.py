"""`twin explain` and its flags."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from twin.cli.common import Json, plain_errors
from twin.errors import OptionError
from twin.io.terminal import Terminal

if TYPE_CHECKING:
    from twin.study.explain.measured import MeasuredSteps


def explain(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="The folder of a finished run.")],
    at: Annotated[
        str | None,
        typer.Option(
            metavar="TIME",
            help="Only this moment: the minute 02:14, the second 02:14:05 or the step at 20ms.",
        ),
    ] = None,
    measured: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Your real step times, as CSV or Prometheus JSON."),
    ] = None,
    tz: Annotated[
        str | None,
        typer.Option(
            metavar="ZONE", help="The zone of measured times that have none. By default UTC."
        ),
    ] = None,
    day_first: Annotated[
        bool | None,
        typer.Option("--day-first/--month-first", help="How to read a measured 03/04/2026."),
    ] = None,
    replays: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=0,
            help="The most replays. By default no group is begun after 200, or half the simulated "
            "steps if that is more, and the last group gets up to five times as many.",
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Trace a run's slow steps to their faults, and rank those by GPU-hours lost."""
    with plain_errors():
        theirs = _measured(measured, tz, day_first)

        from twin.study.explain import explanation
        from twin.study.explain.console import show_findings
        from twin.study.progress import StageProgress

        with StageProgress() as progress:
            found = explanation.explain(
                run, explanation.ExplainRequest(at, theirs, replays), progress
            )
        if as_json:
            print(json.dumps(found, indent=2))
        else:
            show_findings(Terminal(), run, found)


def _measured(path: Path | None, tz: str | None, day_first: bool | None) -> "MeasuredSteps | None":
    if path is None:
        if tz is not None or day_first is not None:
            raise OptionError("--tz, --day-first and --month-first are for the file of --measured")
        return None

    from twin.io.times import TimeReader, find_zone
    from twin.study.explain.measured import read_measured

    zone = None if tz is None else find_zone(tz)
    if tz is not None and zone is None:
        raise OptionError(f"--tz: {tz!r} is not a zone like Europe/Berlin, UTC or +08:00")
    return read_measured(path, TimeReader(zone, day_first))
