"""`twin goodput` and its flags."""

import re
from pathlib import Path
from typing import Annotated

import typer

from twin.cli.common import (
    NoAssumptions,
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
from twin.errors import OptionError


def goodput(
    source: Annotated[
        str, typer.Argument(metavar="[SCENARIO]", help="A YAML file, or a shipped name.")
    ] = "growing-cluster",
    gpus: Annotated[
        list[str] | None,
        typer.Option(metavar="N,M,...", help="The sizes. By default 1024 to 131072, doubling."),
    ] = None,
    transports: Annotated[
        list[str] | None,
        typer.Option(
            metavar="A,B,...",
            help="As for compare. The first is held against the others. By default every kind.",
        ),
    ] = None,
    rates: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Your own failure rates, in place of all the shipped ones."
        ),
    ] = None,
    faults_on: Annotated[
        list[str] | None,
        typer.Option(
            metavar="N,M,...",
            help="The sizes at which faults are simulated, by default 1024,4096. A cluster that "
            "is smaller than all of them takes the faults itself.",
        ),
    ] = None,
    seeds: Seeds = 3,
    settings: Settings = None,
    no_assumptions: NoAssumptions = False,
    out: StudyOut = None,
    local: StudyLocal = False,
    ray: RayAddress = None,
    ray_wait: RayWait = None,
) -> None:
    """Plot goodput against cluster size for each transport, at published failure rates."""
    with plain_errors():
        from twin.scenario.transport.kinds import TRANSPORTS
        from twin.study import goodput as study
        from twin.study.batch.console import hosted, show_findings

        question = study.GoodputQuestion(
            listed(transports) or list(TRANSPORTS),
            _sizes("--gpus", gpus),
            _sizes("--faults-on", faults_on),
            study.load_rates(rates),
            seeds,
            not no_assumptions,
        )
        with hosted(out, local, ray, ray_wait) as hosting:
            answer = study.goodput(source, read_settings(settings), question, hosting)
        show_findings(answer.findings, answer.folder)


def _sizes(flag: str, options: list[str] | None) -> list[int]:
    for text in listed(options):
        if not re.fullmatch("[1-9][0-9]{0,8}", text):
            raise OptionError(f"{flag} takes sizes between commas, as in 1024,16384, not {text!r}")
    return list(map(int, listed(options)))
