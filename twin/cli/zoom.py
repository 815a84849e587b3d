"""`twin zoom` and its flags."""

from pathlib import Path
from typing import Annotated

import typer

from twin.cli.common import (
    Local,
    MixedActors,
    NicActors,
    PcapLimit,
    RayAddress,
    RayWait,
    SwitchActors,
    plain_errors,
    read_layout,
)
from twin.io.terminal import Terminal


def zoom(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="The folder of a hybrid run.")],
    at: Annotated[
        str, typer.Option(metavar="TIME", help="A time into the run, or a clock time in it.")
    ],
    window: Annotated[
        str,
        typer.Option(
            "--for", metavar="TIME", help="How much to replay from then on: 10us to 10ms."
        ),
    ] = "500us",
    packets: Annotated[
        int,
        typer.Option(
            metavar="N",
            help="The budget in data packets. A NIC of 800Gb/s sends 24 in a microsecond.",
        ),
    ] = 2_000_000,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="Where results go. By default RUN/zoom-TIME, or in ./runs if RUN is read-only.",
        ),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the earlier replay in --out.")
    ] = False,
    local: Local = False,
    nic_actors: NicActors = None,
    switch_actors: SwitchActors = None,
    mixed_actors: MixedActors = None,
    ray: RayAddress = None,
    ray_wait: RayWait = None,
    pcap: Annotated[
        list[str] | None,
        typer.Option(metavar="TARGET", help="Capture this, not the NIC that is hit. Repeatable."),
    ] = None,
    pcap_from: Annotated[
        str | None, typer.Option(metavar="TIME", help="By default 20us before --at.")
    ] = None,
    pcap_to: Annotated[
        str | None, typer.Option(metavar="TIME", help="By default 200us after --at.")
    ] = None,
    pcap_limit: PcapLimit = None,
) -> None:
    """Replay one moment of a hybrid run, packet by packet."""
    with plain_errors():
        from twin.runs.options import Options
        from twin.study import zoom as zooms
        from twin.study.zoom.console import ZoomProgress

        layout = read_layout(local, nic_actors, switch_actors, mixed_actors, ray, ray_wait)
        options = Options(out, overwrite, layout)
        capture = tuple(pcap or ()), pcap_from, pcap_to, pcap_limit
        request = zooms.ZoomRequest(run, at, window, packets, *capture)
        progress = ZoomProgress(Terminal())
        progress.show_ending(*zooms.zoom(request, options, progress))
