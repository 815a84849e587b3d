"""`twin compare` and its flags."""

import json
from dataclasses import replace
from typing import Annotated

import typer

from twin.cli.common import (
    Exit,
    GpuHourPrice,
    Json,
    NoAssumptions,
    PriceList,
    RayAddress,
    RayWait,
    Seeds,
    Settings,
    StudyLocal,
    StudyOut,
    listed,
    plain_errors,
    read_settings,
)
from twin.io.terminal import Terminal, to_stderr


def compare(
    sources: Annotated[
        list[str], typer.Argument(metavar="SCENARIO...", help="YAML files, or shipped names.")
    ],
    transports: Annotated[
        list[str] | None,
        typer.Option(
            metavar="A,B,...",
            help="Kinds, with any of their keys after colons: mrc,uet,roce:qps_per_peer=4.",
        ),
    ] = None,
    fabrics: Annotated[
        list[str] | None,
        typer.Option(
            metavar="A,B,...",
            help="Likewise: multiplane,clos3:oversubscription=2. With --transports, every pair is "
            "run.",
        ),
    ] = None,
    seeds: Seeds = 1,
    settings: Settings = None,
    prices: PriceList = None,
    gpu_hour_price: GpuHourPrice = None,
    no_assumptions: NoAssumptions = False,
    as_json: Json = False,
    out: StudyOut = None,
    local: StudyLocal = False,
    ray: RayAddress = None,
    ray_wait: RayWait = None,
) -> None:
    """Compare scenarios, or one scenario over transports and fabrics."""
    with plain_errors():
        from twin.api.compare import compare
        from twin.study.batch.console import show_findings

        answer = compare(
            sources,
            transports=listed(transports),
            fabrics=listed(fabrics),
            seeds=seeds,
            set=read_settings(settings),
            prices=prices,
            gpu_hour_price=gpu_hour_price,
            no_assumptions=no_assumptions,
            out=out,
            local=local,
            ray=ray,
            ray_wait=ray_wait,
            progress=to_stderr,
        )
        findings = answer.result.findings
        if as_json:
            Terminal().say(json.dumps(answer.facts(), indent=2))
        else:
            notes = [*findings.notes, answer.calibration["text"]]
            show_findings(replace(findings, notes=notes), answer.page.parent)
    if findings.problems:
        raise typer.Exit(Exit.TWIN_FAILED)
