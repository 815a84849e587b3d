"""`twin trace` and its flags."""

import sys
from typing import Annotated

import typer

from twin.cli.common import Exit, Settings, Source, load_scenario, plain_errors
from twin.io.terminal import Terminal


def trace(
    source: Source,
    sender: Annotated[int, typer.Option("--from", metavar="RANK", help="The rank that sends it.")],
    receiver: Annotated[int, typer.Option("--to", metavar="RANK", help="The rank it is for.")],
    psn: Annotated[
        int | None, typer.Option(metavar="N", help="Its sequence number. By default, the first.")
    ] = None,
    settings: Settings = None,
) -> None:
    """Print one data packet's way, hop by hop."""
    with plain_errors():
        scenario = load_scenario(source, settings)

        from twin.engine.simulation import kernels_cached
        from twin.runs.console import COMPILING
        from twin.study.trace.console import show_trace
        from twin.study.trace.study import trace

        if not kernels_cached():
            print(COMPILING, file=sys.stderr)
        way = trace(scenario, sender, receiver, psn)
        show_trace(Terminal(), scenario, way)
    if way.problem:
        raise typer.Exit(Exit.JOB_FAILED)
