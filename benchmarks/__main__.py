"""Prints the benchmarks as a Markdown table."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.cases import CASES, Suite
from twin.engine.packet.shard import load_kernels
from twin.scenario import load


def main(
    only: Annotated[list[str] | None, typer.Argument(help=f"Of {', '.join(CASES)}.")] = None,
    htsim: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, resolve_path=True, help="uet-htsim's htsim_uec."),
    ] = None,
    files: Annotated[
        Path | None,
        typer.Option(
            exists=True,
            file_okay=False,
            resolve_path=True,
            help="A folder with perm1024-32mb.cm and n1024.topo. By default their likes are made.",
        ),
    ] = None,
) -> None:
    """Measure speed and memory on Linux. It takes 40 minutes on an otherwise idle machine."""
    if unknown := set(only or ()) - set(CASES):
        raise typer.BadParameter(f"there is no {', '.join(unknown)}; use {', '.join(CASES)}")
    if htsim is None and (files or "htsim" in (only or ())):
        raise typer.BadParameter("the comparison with htsim needs --htsim")
    load_kernels(load("one-to-one").transport)
    suite = Suite(htsim, files)
    print("| Work | Target | Measured | |\n|---|---|---|---|")
    for name in only or CASES:
        if name == "htsim" and htsim is None:
            print("Without --htsim, the comparison with htsim is left out.", file=sys.stderr)
            continue
        for work, target, measured, met in CASES[name](suite):
            print(
                f"| {work} | {target} | {measured} | {'met' if met else '**missed**'} |", flush=True
            )


typer.run(main)
