"""`twin risk` and its flags."""

import json
from pathlib import Path
from typing import Annotated

import typer

from twin.cli.common import (
    GpuHourPrice,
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


def risk(
    source: Source,
    repair_in: Annotated[
        str, typer.Option(metavar="TIME", help="How long a next failure would last, for its cost.")
    ] = "1h",
    groups: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help="Simulate at most N groups; with 0, none. By default 8 to 64, as time allows.",
        ),
    ] = None,
    seeds: Seeds = 2,
    rates: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Your own failure rates, by which repairs are ranked."),
    ] = None,
    settings: Settings = None,
    gpu_hour_price: GpuHourPrice = None,
    as_json: Json = False,
    out: StudyOut = None,
    local: StudyLocal = False,
    ray: RayAddress = None,
    ray_wait: RayWait = None,
) -> None:
    """List the single failures that would now kill the job or cost most, and the best repair."""
    with plain_errors():
        from twin.api.risk import risk
        from twin.study.risk.console import show_risk

        asked = risk(
            source,
            repair_in=repair_in,
            groups=groups,
            seeds=seeds,
            rates=rates,
            set=read_settings(settings),
            gpu_hour_price=gpu_hour_price,
            out=out,
            local=local,
            ray=ray,
            ray_wait=ray_wait,
            progress=to_stderr,
        )
        answer = asked.result
        if as_json:
            Terminal().say(json.dumps(answer.facts(), indent=2))
        else:
            show_risk(answer)
            Terminal().say(f"Page: {asked.page}")
