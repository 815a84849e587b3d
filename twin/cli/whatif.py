"""`twin whatif` and its flags."""

import json
from typing import Annotated

import typer

from twin.cli.common import (
    Exit,
    GpuHourPrice,
    Json,
    RayAddress,
    RayWait,
    Seeds,
    Settings,
    Source,
    StudyLocal,
    StudyOut,
    listed,
    plain_errors,
    read_settings,
)
from twin.io.terminal import Terminal, aligned, to_stderr


def whatif(
    source: Source,
    outage: Annotated[
        str, typer.Option("--for", metavar="TIME", help="How long they are away, such as 5min.")
    ],
    reboot: Annotated[
        list[str] | None,
        typer.Option(
            metavar="A,B,...",
            help="The switches, planes or hosts to reboot. Wildcards and `names` work, so "
            "'p*-t1-*' is every T1.",
        ),
    ] = None,
    drain: Annotated[
        list[str] | None,
        typer.Option(
            metavar="A,B,...",
            help="The links, switches, planes or hosts to drain. What --reboot names too is "
            "drained first.",
        ),
    ] = None,
    max_slowdown: Annotated[
        str | None,
        typer.Option(metavar="LIMIT", help="Such as 2%. By default expect.slowdown, or else 5%."),
    ] = None,
    seeds: Seeds = 5,
    settings: Settings = None,
    gpu_hour_price: GpuHourPrice = None,
    as_json: Json = False,
    out: StudyOut = None,
    local: StudyLocal = False,
    ray: RayAddress = None,
    ray_wait: RayWait = None,
) -> None:
    """Say whether reboots or drains may go ahead now (exit code 0), or else plan them in waves."""
    with plain_errors():
        from twin.api.whatif import whatif
        from twin.study.whatif import PLAN

        asked = whatif(
            source,
            listed(reboot),
            for_=outage,
            drain=listed(drain),
            max_slowdown=max_slowdown,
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
        else:
            terminal.say(answer.headline(), "bold green" if answer.verdict.go else "bold red")
            terminal.columns(answer.details())
            if answer.batches:
                terminal.say()
                table = answer.plan_table()
                for number, line in enumerate(aligned(table, len(table[0]))):
                    terminal.say(line, None if number else "bold")
                terminal.say(f"For scripts: {answer.folder / PLAN}")
            terminal.say(f"Page: {asked.page}")
    if not answer.verdict.go:
        raise typer.Exit(Exit.JOB_FAILED)
