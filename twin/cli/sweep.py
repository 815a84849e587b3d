"""`twin sweep` and its flags."""

import json
from typing import Annotated

import typer

from twin.cli.common import (
    Exit,
    Json,
    RayAddress,
    RayWait,
    Seeds,
    Settings,
    Source,
    StudyLocal,
    StudyOut,
    plain_errors,
    read_settings,
)
from twin.io.terminal import Terminal, to_stderr


def sweep(
    source: Source,
    vary: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=A,B,...",
            help="Try each of these values, as --set would. A comma within brackets or quotes "
            "stays in its value. Repeatable.",
        ),
    ] = None,
    assumptions: Annotated[
        bool,
        typer.Option(
            "--assumptions",
            help="In place of --vary: move each assumed constant that the scenario uses to the "
            "ends of its range, one at a time.",
        ),
    ] = False,
    seeds: Seeds = 3,
    settings: Settings = None,
    as_json: Json = False,
    out: StudyOut = None,
    local: StudyLocal = False,
    ray: RayAddress = None,
    ray_wait: RayWait = None,
) -> None:
    """Run a scenario over settings and seeds."""
    with plain_errors():
        from twin.api.sweep import sweep
        from twin.study.batch.console import show_findings

        answer = sweep(
            source,
            vary or (),
            assumptions=assumptions,
            seeds=seeds,
            set=read_settings(settings),
            out=out,
            local=local,
            ray=ray,
            ray_wait=ray_wait,
            progress=to_stderr,
        )
        swept = answer.result
        if as_json:
            Terminal().say(json.dumps(answer.facts(), indent=2))
        else:
            show_findings(swept.findings, swept.folder)
    if any(point.crashed for point in swept.rows):
        raise typer.Exit(Exit.TWIN_FAILED)
    if any(point.met < len(point.samples) for point in swept.rows):
        raise typer.Exit(Exit.JOB_FAILED)
