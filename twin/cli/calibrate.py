"""`twin calibrate` and its flags."""

import json
from pathlib import Path
from typing import Annotated

import typer

from twin.cli.common import Json, Source, plain_errors
from twin.io.terminal import Terminal


def calibrate(
    source: Source,
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...",
            help="Output of nccl-tests, NCCL's INFO log, PyTorch profiler traces, the log of "
            "Megatron or TorchTitan, or step times, in any mix.",
        ),
    ],
    out: Annotated[
        Path,
        typer.Option(
            "--out", "-o", metavar="NEW", help="The scenario to write. Its page goes beside it."
        ),
    ],
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace NEW and its page if they exist.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Fit a scenario to your measurements, and report its error on some that were held out."""
    with plain_errors():
        from twin.study.calibrate import study
        from twin.study.calibrate.console import show_calibration
        from twin.study.progress import StageProgress

        with StageProgress() as progress:
            request = study.CalibrationRequest(source, files, out, overwrite)
            found = study.calibrate(request, progress)
        if as_json:
            print(json.dumps(found.facts(), indent=2))
        else:
            show_calibration(Terminal(), found)
