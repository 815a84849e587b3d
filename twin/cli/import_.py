"""`twin import`, and what it says of its work."""

from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING, Annotated

import typer

from twin.cli.common import plain_errors
from twin.io.terminal import Terminal

if TYPE_CHECKING:
    from twin.importers import Imported
    from twin.importers.evidence import FileStats, Outage

_MOST_SHOWN = 20
_MOST_REASONS = 10
_LONG_RUN_S = 1800


def import_(
    files: Annotated[
        list[Path],
        typer.Argument(metavar="FILE...", help="Logs, metrics, counters or incident sheets."),
    ],
    into: Annotated[
        str, typer.Option(metavar="SCENARIO", help="The scenario of the cluster and its job.")
    ],
    out: Annotated[Path, typer.Option("-o", "--out", metavar="FILE", help="The new scenario.")],
    maps: Annotated[
        list[Path] | None,
        typer.Option("--map", metavar="FILE", help="Name patterns or a wiring file. Repeatable."),
    ] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Refuse a device or a port that no map places.")
    ] = False,
    from_time: Annotated[
        str | None,
        typer.Option(
            "--from",
            metavar="TIME",
            help="Start the run at this time. Faults in force then carry over.",
        ),
    ] = None,
    to_time: Annotated[
        str | None, typer.Option("--to", metavar="TIME", help="End the run at this time.")
    ] = None,
    zone: Annotated[
        str | None,
        typer.Option(
            "--tz",
            metavar="ZONE",
            help="The zone of times that have none, the flags' included: Europe/Berlin, JST or "
            "+08:00. By default UTC.",
        ),
    ] = None,
    year: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help="The year of the first log line that has none; later lines roll over. By default "
            "it follows from other times, or is the latest that is not in the future.",
        ),
    ] = None,
    day_first: Annotated[
        bool | None,
        typer.Option(
            "--day-first/--month-first",
            help="How to read 03/04/2026, if no other date in the file settles it.",
        ),
    ] = None,
    booted: Annotated[
        str | None, typer.Option(metavar="TIME", help="The time from which a raw dmesg counts.")
    ] = None,
    interval: Annotated[
        str | None,
        typer.Option(
            metavar="TIME",
            help="The time that counters without a date cover, such as 7d: since they were "
            "cleared, or between two snapshots.",
        ),
    ] = None,
    server_faults: Annotated[
        bool, typer.Option("--server-faults", help="Also take servers down where they were down.")
    ] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the file that -o names.")
    ] = False,
) -> None:
    """Turn logs, metrics, counters or an incident sheet into a scenario."""
    with plain_errors():
        from twin.importers import ImportRequest, import_files

        request = ImportRequest(
            files=files,
            into=into,
            out=out,
            maps=maps or [],
            strict=strict,
            from_time=from_time,
            to_time=to_time,
            zone=zone,
            year=year,
            day_first=day_first,
            booted=booted,
            server_faults=server_faults,
            overwrite=overwrite,
            interval=interval,
        )
        imported = import_files(request)
        terminal = Terminal()
        for stats in imported.file_stats:
            terminal.say(_describe_file(stats))
        _show_faults(terminal, imported, server_faults)
        _show_placement(terminal, imported, out)
        if imported.notes:
            terminal.say()
        for note in _shortened(imported.notes):
            terminal.paragraph(f"Note: {note}")
        _show_next_step(terminal, imported, out)


def _shortened(lines: list[str], most: int = _MOST_SHOWN, where: str = "") -> list[str]:
    if len(lines) <= most + 1:
        return lines
    return [*lines[:most], f"and {len(lines) - most:,} more{where}"]


def _describe_file(stats: "FileStats") -> str:
    from twin.telemetry.wording import counted

    used = counted(stats.used, stats.unit, "series" if stats.unit == "series" else None)
    reasons = [
        f"{count:,} skipped: {reason}"
        + (f" (first on line {line:,})" if (line := stats.first_skipped[reason]) else "")
        for reason, count in stats.skipped.most_common()
    ]
    summary = f"{stats.path}: {stats.format}. {used} used, {stats.skipped.total():,} skipped."
    return "\n  ".join([summary, *_shortened(reasons, _MOST_REASONS, " reasons")])


def _show_faults(terminal: Terminal, imported: "Imported", with_servers: bool) -> None:
    from twin.telemetry.wording import counted

    found, network = len(imported.found), sum(each.network for each in imported.found)
    text = f"\nFound {counted(found, 'fault')}"
    if network < found:
        text += f", {network:,} of them network faults"
    if len(imported.faults) < found:
        text += f". The scenario gets {len(imported.faults):,}"
    terminal.say(text + (":" if imported.faults else "."), "bold")
    lines = [_describe_fault(*fault, imported) for fault in imported.faults[: _MOST_SHOWN + 1]]
    for line in _shortened(lines + [""] * (len(imported.faults) - len(lines))):
        terminal.say(f"  {line}")
    if network < found and not with_servers:
        terminal.paragraph(
            "Servers that were down are left out, as the first would end the job. "
            "--server-faults keeps them."
        )


def _describe_fault(name: str, outage: "Outage", imported: "Imported") -> str:
    from twin.importers.wording import percent
    from twin.io.times import moment
    from twin.scenario import format_time
    from twin.units import US

    window = imported.window
    start_us, when, length = max(outage.start_us, window.start_us), "from the start", "to the end"
    if start_us == outage.start_us and not window.is_timeless:
        when = f"{moment(start_us, imported.zone):%Y-%m-%d %H:%M:%S}"
    if outage.end_us <= window.end_us and not window.is_timeless:
        length = f"for {format_time((outage.end_us - start_us) * US)}"
    if outage.amount is not None:
        length = f"{'to ' * (outage.kind == 'slow')}{percent(outage.amount)}, {length}"
    remark = f" ({outage.remark})" if outage.remark else ""
    return f"{when:19}  {outage.kind:6}  {name}, {length}{remark}"


def _show_placement(terminal: Terminal, imported: "Imported", out: Path) -> None:
    placed = [each for each in imported.placed if each.is_guess or not each.is_own_target]
    if not placed:
        return
    terminal.say("\nPlacement:", "bold")
    width = min(max(len(each.name) for each in placed), 50)
    lines = [
        f"{each.name:{width}}  {', '.join(each.targets)}{'  (guessed)' * each.is_guess}"
        for each in placed
    ]
    for line in _shortened(lines, 2 * _MOST_SHOWN, f", under `names` in {out}"):
        terminal.say(f"  {line}")
    if any(each.is_guess for each in placed):
        terminal.paragraph("Replace guesses with --map, or refuse them with --strict.")


def _show_next_step(terminal: Terminal, imported: "Imported", out: Path) -> None:
    from twin.engine.estimate import estimate
    from twin.io.times import moment
    from twin.runs.console import wall_time
    from twin.scenario import format_time
    from twin.units import US

    start_us, end_us, _ = imported.window
    command, covers = (
        f"twin run {quote(str(out))}",
        "is as long as it was, since snapshots cover no time",
    )
    if not imported.window.is_timeless:
        start = f"{moment(start_us, imported.zone):%Y-%m-%d %H:%M:%S %Z}"
        covers = f"covers {format_time((end_us - start_us) * US)} from {start}"
    terminal.say(f"\nWrote {out}, which {covers}.", "bold")
    wall_s = estimate(imported.sample).wall_s if imported.sample.fidelity == "packet" else 0
    if wall_s < _LONG_RUN_S:
        terminal.say(f"Run it with `{command}`.")
        return
    terminal.paragraph(
        f"At packet fidelity the run would take about {wall_time(wall_s)}. Set `fidelity: hybrid` "
        f"in it, run `{command} --around-faults 60s`, or import less with --from and --to."
    )
