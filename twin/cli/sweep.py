"""`twin sweep` and its flags."""

import json
from typing import Annotated

import typer

from twin.cli.common import (
    Exit,
    Json,
    RayAddress,
    Seeds,
    Settings,
    Source,
    StudyLocal,
    StudyOut,
    plain_errors,
    read_settings,
)
from twin.errors import OptionError
from twin.io.terminal import Terminal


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
) -> None:
    """Run a scenario over settings and seeds."""
    with plain_errors():
        from twin.study import sweep as study
        from twin.study.batch.console import hosted, show_findings

        if assumptions and vary:
            raise OptionError(
                "--assumptions cannot go with --vary: it moves one constant at a time from one "
                "scenario; give that scenario's values with --set"
            )
        axes, changes = study.read_axes(vary or []), read_settings(settings)
        with hosted(out, local, ray) as hosting:
            if assumptions:
                found, swept = study.sweep_assumptions(source, changes, seeds, hosting)
                facts = found.facts()
            else:
                swept = study.sweep(source, changes, axes, seeds, hosting)
                facts = {"rows": [each.row() for each in swept.rows]}
        if as_json:
            rest = {"errors": swept.findings.problems, "folder": str(swept.folder)}
            facts |= {"calibration": swept.calibration.facts()}
            Terminal().say(json.dumps(facts | rest, indent=2))
        else:
            show_findings(swept.findings, swept.folder)
    if any(point.crashed for point in swept.rows):
        raise typer.Exit(Exit.TWIN_FAILED)
    if any(point.met < len(point.samples) for point in swept.rows):
        raise typer.Exit(Exit.JOB_FAILED)
