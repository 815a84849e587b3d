"""`twin risk` and its flags."""

import json
from pathlib import Path
from typing import Annotated

import typer

from twin.cli.common import (
    Json,
    RayAddress,
    Seeds,
    Settings,
    Source,
    StudyLocal,
    StudyOut,
    load_scenario,
    plain_errors,
)
from twin.io.terminal import Terminal


def risk(
    source: Source,
    repair_in: Annotated[
        str, typer.Option(metavar="TIME", help="How long a next failure would last, for its cost.")
    ] = "1h",
    groups: Annotated[
        int,
        typer.Option(metavar="N", help="Simulate at most N groups. 0 lists only what is fatal."),
    ] = 8,
    seeds: Seeds = 2,
    rates: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Your own failure rates, by which repairs are ranked."),
    ] = None,
    settings: Settings = None,
    as_json: Json = False,
    out: StudyOut = None,
    local: StudyLocal = False,
    ray: RayAddress = None,
) -> None:
    """List the single failures that would now kill the job or cost most, and the best repair."""
    with plain_errors():
        scenario = load_scenario(source, settings)

        from twin.study import risk as study
        from twin.study.batch.console import hosted
        from twin.study.risk.console import show_risk

        with hosted(out, local, ray) as hosting:
            answer = study.risk(scenario, hosting, repair_in, groups, seeds, rates)
        if as_json:
            Terminal().say(json.dumps(answer.facts(), indent=2))
        else:
            show_risk(answer)
