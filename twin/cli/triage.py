"""`twin triage` and its flags."""

import json
from pathlib import Path
from typing import Annotated

import typer

from twin.cli.common import (
    Json,
    RayAddress,
    Settings,
    Source,
    StudyLocal,
    StudyOut,
    load_scenario,
    plain_errors,
)
from twin.io.terminal import Terminal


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
    as_json: Json = False,
    out: StudyOut = None,
    local: StudyLocal = False,
    ray: RayAddress = None,
) -> None:
    """Price keeping, draining and evicting a degraded part, and recommend one."""
    with plain_errors():
        scenario = load_scenario(source, settings)

        from twin.study import triage as study
        from twin.study.batch.console import hosted

        with hosted(out, local, ray) as hosting:
            answer = study.triage(
                scenario, target, repair_in, last_checkpoint, rates, seeds, hosting
            )
        terminal = Terminal()
        if as_json:
            terminal.say(json.dumps(answer.facts(), indent=2))
            return
        terminal.paragraph(answer.headline(), "bold yellow" if answer.too_close else "bold green")
        terminal.columns(answer.details())
        for note in answer.notes:
            terminal.paragraph(f"Note: {note}", "yellow")
