"""`twin.explain`."""

import os
import tempfile
from contextlib import suppress
from datetime import tzinfo
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from twin.api.answer import Answer, frame
from twin.api.arguments import Folder, Progress, plugged, shown_to
from twin.errors import OptionError, OutputError
from twin.io.times import TimeReader, find_zone
from twin.scenario.policies import Files
from twin.study.brief.costs import read_price
from twin.study.brief.layout import Brief
from twin.study.explain import explanation
from twin.study.explain.brief import brief_of
from twin.study.explain.measured import read_measured
from twin.study.progress import StageProgress
from twin.telemetry.folder.writer import EXPLANATION

if TYPE_CHECKING:
    from pandas import DataFrame

_STRETCH = "start_s end_s time measured_s twin_s gpu_hours"


class HasFolder(Protocol):
    @property
    def folder(self) -> Path: ...


class ExplainAnswer(Answer):
    _TABLES: ClassVar = {
        "repairs": "target elements kinds faults is_network strikes first_strike lost_gpu_hours "
        "slow_steps failures",
        "still_down": "target kind since since_s before_run elements",
        "failures": "time_s time event step lost_gpu_hours link fault shares basis",
        "slow_steps": "step start_s time duration_s healthy_s weight collective rank host link "
        "fault shares basis",
    }

    verdict: str
    network_innocent: bool | None
    lost_gpu_hours: dict[str, float]
    steps: dict[str, float]
    repairs: "DataFrame"
    still_down: "DataFrame"
    failures: "DataFrame"
    slow_steps: "DataFrame"
    harmless: list[str]
    not_cleared: list[str]
    at: dict[str, Any] | None
    replays: int
    rerun: bool
    notes: list[str]
    measured: dict[str, Any]
    """Only if step times were given. Its `unexplained` and `overstated` are DataFrames."""

    def _value(self, key: str) -> Any:
        value = super()._value(key)
        for name in ("unexplained", "overstated") if key == "measured" else ():
            value[name] = frame(value[name], _STRETCH.split())
        return value


def explain(
    run: Folder | HasFolder,
    *,
    at: str | None = None,
    measured: Folder | None = None,
    tz: str | None = None,
    day_first: bool | None = None,
    replays: int | None = None,
    gpu_hour_price: str | float | None = None,
    plugin: Files = (),
    progress: Progress | None = None,
) -> ExplainAnswer:
    """Trace a run's slow steps to their faults, as `twin explain` does.

    `run` is a folder, or what `twin.run` or `twin.read` returned.
    """
    folder = Path(run) if isinstance(run, str | os.PathLike) else run.folder
    price, zone = read_price(gpu_hour_price), _zone(tz)
    if measured is None and day_first is not None:
        raise OptionError("--day-first and --month-first are for the file of --measured")
    if replays is not None and replays < 0:
        raise OptionError(f"--replays must be 0 or more, not {replays}")
    theirs = (
        None if measured is None else read_measured(Path(measured), TimeReader(zone, day_first))
    )
    request = explanation.ExplainRequest(at, theirs, replays, zone is not None and theirs is None)
    with plugged(plugin), StageProgress(shown_to(progress)) as stages:
        explained = explanation.explain(folder, request, stages)
    brief, facts = brief_of(explained, price, zone), explained.findings
    page = _write_page(brief, folder)
    if theirs:
        facts["measured"]["plot"] = str(page)
    return ExplainAnswer(facts, brief, page)


def _write_page(brief: Brief, folder: Path) -> Path:
    """A folder that is read-only, or over its quota, is still explained."""
    if os.access(folder, os.W_OK):
        with suppress(OutputError):
            return brief.write(folder / EXPLANATION)
    return brief.write(Path(tempfile.mkdtemp(prefix="twin-explain-"), EXPLANATION))


def _zone(name: str | None) -> tzinfo | None:
    if name is None:
        return None
    if (zone := find_zone(name)) is None:
        raise OptionError(f"--tz: {name!r} is not a zone like Europe/Berlin, UTC or +08:00")
    return zone
