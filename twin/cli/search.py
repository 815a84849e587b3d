"""`twin search` and its flags."""

import re
from pathlib import Path
from typing import Annotated

import typer

from twin.cli.common import (
    Exit,
    PriceList,
    RayAddress,
    RayWait,
    Settings,
    Source,
    StudyLocal,
    StudyOut,
    plain_errors,
    read_settings,
)
from twin.errors import OptionError

_WORTH = {"": 1, "k": 1e3, "m": 1e6, "b": 1e9}


def search(
    source: Source,
    designs: Annotated[
        int | None, typer.Option(metavar="N", help="Score this many designs, not 200.")
    ] = None,
    space: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The fabrics and transports to try.")
    ] = None,
    budget: Annotated[
        str | None, typer.Option(metavar="COST", help="The most a network may cost, such as 90M.")
    ] = None,
    switch_ports: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="The most ports on a switch. By default fabric.switch's, or else 512."
        ),
    ] = None,
    nic_ports: Annotated[int, typer.Option(metavar="N", help="The most ports on a NIC.")] = 8,
    no_check: Annotated[
        bool, typer.Option("--no-check", help="Leave out the packet-level check of the front.")
    ] = False,
    settings: Settings = None,
    prices: PriceList = None,
    out: StudyOut = None,
    local: StudyLocal = False,
    ray: RayAddress = None,
    ray_wait: RayWait = None,
) -> None:
    """Search fabrics and transports for the best trades of cost against step time."""
    with plain_errors():
        from twin.scenario.fabric.prices import load_prices
        from twin.study import search as study
        from twin.study.batch.console import hosted, show_findings

        limits = study.Limits(switch_ports, nic_ports, None if budget is None else _cost(budget))
        designs = study.DESIGNS if designs is None else designs
        question = (source, read_settings(settings), study.read_space(space), designs, limits)
        with hosted(out, local, ray, ray_wait) as hosting:
            searched = study.search(*question, load_prices(prices), hosting, not no_check)
        show_findings(searched.findings, searched.folder)
    if any(each.times.has_crashed for each in searched.scored):
        raise typer.Exit(Exit.TWIN_FAILED)
    if not searched.front:
        raise typer.Exit(Exit.JOB_FAILED)


def _cost(text: str) -> float:
    amount = r"(?:[0-9]{1,3}(?:,[0-9]{3})+|[0-9]+)(?:\.[0-9]+)?(?:e[0-9]{1,2})?"
    if not (match := re.fullmatch(rf"\$?({amount}) ?([kmb]?)", text.strip().lower())):
        raise OptionError(f"--budget needs an amount such as 90M or 2500000, not {text!r}")
    return float(match[1].replace(",", "")) * _WORTH[match[2]]
