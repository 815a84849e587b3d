"""Checks a request for a zoom, finds its moment and has it replayed."""

import os
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from actors import embedded_ray
from twin.errors import OptionError
from twin.runs.capture import watch_for
from twin.runs.observer import Result
from twin.runs.options import CaptureOptions, Options, blaming
from twin.runs.versions import is_of_this_version, stop_ps
from twin.scenario.clock import AT
from twin.scenario.notation import Reading, time
from twin.scenario.policies import require_recorded
from twin.study.zoom.console import ZoomProgress
from twin.study.zoom.excerpt import Excerpt, excerpt_of
from twin.study.zoom.replay import BinnedCounts, replay
from twin.study.zoom.rerun import distinct_times, find_moment
from twin.telemetry.folder.reader import RecordedRun, read_run
from twin.telemetry.folder.writer import SCENARIO
from twin.units import TIME, US

_WINDOW = time(10 * US, 10_000 * US)
_CAPTURE_LEAD_PS, _CAPTURE_PS = 20 * US, 200 * US


@dataclass(frozen=True)
class ZoomRequest:
    """The command's arguments as the user wrote them. Times are those of the hybrid run."""

    run: Path
    at: str
    window: str
    packets: int
    pcap: tuple[str, ...] = ()
    pcap_from: str | None = None
    pcap_to: str | None = None
    pcap_limit: str | None = None


def zoom(
    request: ZoomRequest, options: Options, progress: ZoomProgress
) -> tuple[Result, BinnedCounts]:
    """Replays a moment. Everything is checked before the rerun, which may take minutes."""
    run = read_run(request.run)
    if run.scenario.fidelity != "hybrid":
        raise OptionError(
            f"{request.run} is a packet run, so its report.html has the microseconds around its "
            "faults already; for a capture, use `twin run --pcap`"
        )
    if run.scenario.around_faults_ps:
        raise OptionError(
            f"{request.run} skipped time with around_faults, so it cannot be zoomed into; "
            "run it again with --set around_faults=null"
        )
    require_recorded(run.scenario.transport.plugin, request.run)
    at_ps = _time_in(run, request.at)
    with blaming("--for"):
        window_ps = int(_WINDOW.read(request.window, None))
    if request.packets < 1:
        raise OptionError(f"--packets must be at least 1, not {request.packets}")
    asked = request.pcap_from, request.pcap_to, request.pcap_limit
    if request.pcap or asked != (None, None, None):
        as_packets = run.scenario.model_copy(update={"fidelity": "packet"})
        watch_for(CaptureOptions(request.pcap or ("nic0",), *asked), as_packets)
    _check_out(request.run, options)
    layout = options.layout
    if not is_of_this_version(run):
        progress.noted(
            f"Another version of the twin wrote {request.run}, so it is run again with this one. "
            "The moment may differ from what the folder's own results show."
        )
    progress.rerunning(0, at_ps)
    with embedded_ray() if not layout.local and layout.ray_address is None else nullcontext():
        moment = find_moment(
            run,
            at_ps,
            window_ps,
            layout,
            lambda now_ps: progress.rerunning(now_ps, at_ps),
            progress.noted,
        )
        excerpt = excerpt_of(request.run / SCENARIO, run.scenario, moment, request.packets)
        del moment  # It holds the flow model.
        progress.found(excerpt)
        out = options.out or _default_folder(request.run, at_ps)
        capture = _capture(request, run, excerpt)
        return replay(excerpt, replace(options, out=out, capture=capture), progress)


def _time_in(run: RecordedRun, text: str) -> int:
    with blaming("--at"):
        time_ps = int(AT.read(text, Reading(run.scenario.start)))
    end_ps = run.end_ps if is_of_this_version(run) else stop_ps(run)
    if time_ps > end_ps:
        end = distinct_times(time_ps, end_ps)[1]
        raise OptionError(f"--at: {text} is after the run's end at {end}")
    return time_ps


def _check_out(run: Path, options: Options) -> None:
    if (out := options.out) is None or not out.is_dir():
        return
    if out.samefile(run):
        raise OptionError(f"--out: {out} is the run itself; choose another folder")
    if not options.overwrite and any(out.iterdir()):
        raise OptionError(
            f"{out} is not empty; choose another folder, or replace the run in it with --overwrite"
        )


def _default_folder(run: Path, at_ps: int) -> Path | None:
    if not os.access(run, os.W_OK):
        return None  # The replay then gets a folder as any run does.
    stem = f"zoom-{TIME.write(at_ps)}"
    paths = (run / (stem if number == 1 else f"{stem}-{number}") for number in count(1))
    return next(path for path in paths if not path.exists())


def _capture(request: ZoomRequest, run: RecordedRun, excerpt: Excerpt) -> CaptureOptions:
    """What to capture, in the replay's time. It is short: a NIC fills 200 MB in a millisecond."""
    if not run.scenario.transport.is_source_routed:
        return CaptureOptions()
    reading = Reading(run.scenario.start)
    from_ps, until_ps = (
        None if text is None else int(AT.read(text, reading))
        for text in (request.pcap_from, request.pcap_to)
    )
    if from_ps is None:
        from_ps = min(excerpt.at_ps, until_ps or excerpt.at_ps) - _CAPTURE_LEAD_PS
    if until_ps is None:
        until_ps = max(from_ps, excerpt.at_ps) + _CAPTURE_PS
    if until_ps <= excerpt.origin_ps:
        raise OptionError(
            f"--pcap-to: the replay only starts at {TIME.write(excerpt.origin_ps)} of the run"
        )
    start, stop = (TIME.write(max(0, each - excerpt.origin_ps)) for each in (from_ps, until_ps))
    return CaptureOptions(request.pcap or (f"nic{excerpt.nic}",), start, stop, request.pcap_limit)
