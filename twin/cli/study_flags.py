"""The flags that every command of many runs takes."""

from pathlib import Path
from typing import Annotated

import typer

Out = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Where results go, and resume from. By default in ./runs."),
]
Local = Annotated[
    bool, typer.Option("--local", help="Run in this process, one run at a time, without Ray.")
]
Ray = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Use this Ray cluster, not a private one.")
]
Seeds = Annotated[int, typer.Option(metavar="N", help="Run N seeds, from the scenario's own up.")]
PriceList = Annotated[
    Path | None, typer.Option("--prices", metavar="FILE", help="Your own price list.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


def listed(options: list[str] | None) -> list[str]:
    """The items of a flag that takes commas and may be repeated."""
    return [item.strip() for option in options or [] for item in option.split(",")]
