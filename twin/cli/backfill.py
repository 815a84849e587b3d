"""`twin backfill`: its flags, and what it prints."""

from pathlib import Path
from typing import Annotated

import typer

from twin.cli.common import plain_errors
from twin.cli.terminal import Terminal
from twin.telemetry.backfill import BACKFILL
from twin.telemetry.errors import OptionError

_SHORTEST_VISIBLE_MS = 10_000


def _option(flag: str, metavar: str, help_text: str, *more: str) -> object:
    return typer.Option(flag, *more, metavar=metavar, help=help_text, show_default=False)


def backfill(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="The folder of a finished run.")],
    out: Annotated[
        Path | None,
        _option("--out", "FILE", f"The OpenMetrics file. Default: RUN/{BACKFILL}.", "-o"),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the file that --out names.")
    ] = False,
    url: Annotated[
        str | None, _option("--url", "URL", "Send by remote write, and write no file.")
    ] = None,
    token_file: Annotated[
        Path | None, _option("--token-file", "FILE", "Holds the receiver's bearer token.")
    ] = None,
    user: Annotated[
        str | None, _option("--user", "NAME", "Use basic auth, with the token as the password.")
    ] = None,
    tenant: Annotated[
        str | None, _option("--tenant", "ID", "Sent as X-Scope-OrgID, for Mimir or Cortex.")
    ] = None,
    batch: Annotated[
        int | None, _option("--batch", "N", "The most samples in a request. Default: 2000.")
    ] = None,
    retries: Annotated[
        int | None, _option("--retries", "N", "Further tries of a failed request. Default: 8.")
    ] = None,
    label: Annotated[
        list[str] | None,
        _option("--label", "NAME=VALUE", "Add a label to every series, or set run. Repeatable."),
    ] = None,
    start: Annotated[
        str | None,
        _option("--start", "TIME", "An ISO time in place of the scenario's, or ends-now."),
    ] = None,
    stretch: Annotated[
        str | None,
        _option("--stretch", "BY", "Slow the time axis: by a factor (1000x), or to last 10min."),
    ] = None,
    interval: Annotated[
        str | None, _option("--interval", "TIME", "Between samples, on the stretched axis.")
    ] = None,
) -> None:
    """Put a finished run into Prometheus, with simulated time as the time axis."""
    with plain_errors():
        import shlex

        from twin.telemetry.backfill import axis, labels, openmetrics, recorded, remote, replay

        sending = {"token-file": token_file, "user": user, "tenant": tenant}
        for flag, value in (sending | {"batch": batch, "retries": retries}).items():
            if url is None and value is not None:
                raise OptionError(f"--{flag} is for remote write, so it needs --url")
        if url is not None and out is not None:
            raise OptionError("give either --url or --out, not both")
        if overwrite and out is None:
            raise OptionError("--overwrite is for the file that --out names")
        if out is not None and out.exists() and not overwrite:
            raise OptionError(f"{out} exists; choose another file, or replace it with --overwrite")
        receiver = None
        if url is not None:
            headers = remote.credentials(token_file, user, tenant)
            receiver = remote.Receiver(url, headers, batch, retries)
        common = labels.common_labels(run.resolve().name, label or [])
        record = recorded.read_run(run)
        times = axis.lay_out(record.end_ps, record.scenario.start, start, stretch, interval)
        terminal = Terminal()
        if receiver:
            receiver.check(times)
        table = replay.tabulate(record, times, common)
        size = f"{table.samples:,} samples of {len(table.series):,} series"
        if receiver:
            receiver.send(table)
            terminal.say(f"Sent {size}, {times.describe()}.")
        else:
            path = out or run / BACKFILL
            openmetrics.write(table, path)
            terminal.say(f"Wrote {size}, {times.describe()}. To import them:")
            command = "promtool tsdb create-blocks-from openmetrics"
            terminal.say(f"  {command} {shlex.quote(str(path))} PROMETHEUS_DATA_FOLDER")
        terminal.say(f"For a dashboard's address: ?from={times.start_ms}&to={times.last_ms + 1000}")
        if times.last_ms - times.start_ms < _SHORTEST_VISIBLE_MS:
            terminal.say("That is too short to see on a graph. Try --stretch 10min.", "yellow")
