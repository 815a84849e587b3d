"""`twin compare` and its flags."""

import json
from typing import Annotated

import typer

from twin.cli.common import (
    Exit,
    Json,
    NoAssumptions,
    PriceList,
    RayAddress,
    Seeds,
    Settings,
    StudyLocal,
    StudyOut,
    listed,
    plain_errors,
    read_settings,
)
from twin.io.terminal import Terminal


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
    no_assumptions: NoAssumptions = False,
    as_json: Json = False,
    out: StudyOut = None,
    local: StudyLocal = False,
    ray: RayAddress = None,
) -> None:
    """Compare scenarios, or one scenario over transports and fabrics."""
    with plain_errors():
        from twin.scenario.fabric.prices import load_prices
        from twin.study import compare as study
        from twin.study.batch.console import hosted, show_findings

        changes = read_settings(settings)
        variants = study.variants_of(sources, changes, listed(transports), listed(fabrics))
        with hosted(out, local, ray) as hosting:
            facts, compared = study.compare(
                variants, seeds, load_prices(prices), hosting, not no_assumptions
            )
        if as_json:
            Terminal().say(json.dumps(facts, indent=2))
        else:
            show_findings(compared.findings, compared.folder)
    if compared.findings.problems:
        raise typer.Exit(Exit.TWIN_FAILED)
