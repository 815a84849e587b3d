"""`twin triage` and its flags."""

import json
from pathlib import Path
from typing import Annotated

import typer

from twin.cli.common import (
    GpuHourPrice,
    Json,
    RayAddress,
    RayWait,
    Settings,
    Source,
    StudyLocal,
    StudyOut,
    plain_errors,
    read_settings,
)
from twin.io.terminal import Terminal, to_stderr


def triage(
    source: Source,
    target: Annotated[
        str,
        typer.Option(
            metavar="PART", help="The port, optic, switch, GPU or host, named as a fault would."
        ),
    ],
    repair_in: Annotated[
        str, typer.Option(metavar="TIME", help="How long until it is repaired.")
    ] = "24h",
    last_checkpoint: Annotated[
        str | None,
        typer.Option(
            metavar="TIME", help="How long ago the job saved. By default half of checkpoint_every."
        ),
    ] = None,
    rates: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Your own failure rates, as for `twin goodput`."),
    ] = None,
    seeds: Annotated[
        int, typer.Option(metavar="N", help="Run up to N seeds, from the scenario's own up.")
    ] = 5,
    settings: Settings = None,
    gpu_hour_price: GpuHourPrice = None,
    as_json: Json = False,
    out: StudyOut = None,
    local: StudyLocal = False,
    ray: RayAddress = None,
    ray_wait: RayWait = None,
) -> None:
    """Price keeping, draining and evicting a degraded part, and recommend one."""
    with plain_errors():
        from twin.api.triage import triage

        asked = triage(
            source,
            target,
            repair_in,
            last_checkpoint=last_checkpoint,
            rates=rates,
            seeds=seeds,
            set=read_settings(settings),
            gpu_hour_price=gpu_hour_price,
            out=out,
            local=local,
            ray=ray,
            ray_wait=ray_wait,
            progress=to_stderr,
        )
        answer = asked.result
        terminal = Terminal()
        if as_json:
            terminal.say(json.dumps(answer.facts(), indent=2))
            return
        terminal.paragraph(answer.headline(), "bold yellow" if answer.is_open else "bold green")
        terminal.columns(answer.details())
        for note in answer.notes:
            terminal.paragraph(f"Note: {note}", "yellow")
        terminal.say(f"Page: {asked.page}")
