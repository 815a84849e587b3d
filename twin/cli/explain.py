"""`twin explain` and its flags."""

import json
from pathlib import Path
from typing import Annotated

import typer

from twin.cli.common import GpuHourPrice, Json, plain_errors
from twin.io.terminal import Terminal, to_stderr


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
        typer.Option(metavar="FILE", help="Your real step times, as CSV, JSON or a training log."),
    ] = None,
    tz: Annotated[
        str | None,
        typer.Option(
            metavar="ZONE",
            help="The zone of the page's clock times, by default that of `start`; "
            "and of measured times that have none, by default UTC.",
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
    gpu_hour_price: GpuHourPrice = None,
    as_json: Json = False,
) -> None:
    """Trace a run's slow steps to their faults, and rank those by GPU-hours lost."""
    with plain_errors():
        from twin.api.explain import explain
        from twin.study.explain.console import show_findings

        answer = explain(
            run,
            at=at,
            measured=measured,
            tz=tz,
            day_first=day_first,
            replays=replays,
            gpu_hour_price=gpu_hour_price,
            progress=to_stderr,
        )
        if as_json:
            print(json.dumps(answer.facts(), indent=2))
        else:
            show_findings(Terminal(), run, answer.facts(), answer.page)
