"""The run folder, written as the run goes."""

import errno
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from twin.engine.results import Event, Update
from twin.scenario import Scenario, save
from twin.telemetry.errors import OptionError, OutputError
from twin.telemetry.seconds import exact_seconds
from twin.telemetry.summary import Summary

SCENARIO = "scenario.yaml"
STEPS = "steps.csv"
FLOWS = "flows.csv"
EVENTS = "events.jsonl"
REPORT = "report.html"
SUMMARY = "summary.json"
CAPTURE = "capture.pcap"
PAYLOAD = "payload.npz"
OWN_FILES = (SUMMARY, REPORT, PAYLOAD, CAPTURE, EVENTS, FLOWS, SCENARIO, STEPS)

STEPS_HEADER = "step,start_s,duration_s,last_rank\n"
FLOWS_HEADER = "step,from,to,bytes,start_s,finish_s\n"


class RunFolder:
    def __init__(self, scenario: Scenario, out: Path | None, overwrite: bool) -> None:
        """Claim `out`, or else a fresh folder under ./runs, and put the scenario in it."""
        try:
            self.path = _fresh(scenario.name) if out is None else _given(out, overwrite)
        except OSError as error:
            raise _unusable(out or Path("runs"), error) from error
        self._append(STEPS, [STEPS_HEADER])
        with _writing(self.path / SCENARIO):
            save(scenario, self.path)
        self._append(FLOWS, [FLOWS_HEADER])
        self._append(EVENTS, [])

    def add(self, update: Update) -> None:
        # Steps go last: whoever sees a step in the file can count on its flows being there.
        if update.events:
            self._append(EVENTS, map(_event_line, update.events))
        if update.flows:
            self._append(
                FLOWS,
                (
                    f"{flow.step},{flow.source},{flow.destination},{flow.size_bytes},"
                    f"{exact_seconds(flow.start_ps)},{exact_seconds(flow.finish_ps)}\n"
                    for flow in update.flows
                ),
            )
        if update.steps:
            self._append(
                STEPS,
                (
                    f"{step.number},{exact_seconds(step.start_ps)},"
                    f"{exact_seconds(step.end_ps - step.start_ps)},{step.last_rank}\n"
                    for step in update.steps
                ),
            )

    def write_report(self, html: str) -> None:
        with self._replacing(REPORT) as file:
            file.write(html.encode())

    def write_payload(self, buffers: Mapping[str, Any]) -> None:
        with self._replacing(PAYLOAD) as file:
            np.savez(file, **dict(sorted(buffers.items())))

    def write_summary(self, summary: Summary) -> None:
        with self._replacing(SUMMARY) as file:
            file.write(f"{json.dumps(summary, indent=2, ensure_ascii=False)}\n".encode())

    def _append(self, name: str, lines: Iterable[str]) -> None:
        self.append(name, "".join(lines).encode())

    def append(self, name: str, content: bytes) -> None:
        """All of it or none, so that a full disk leaves no half row or frame."""
        path = self.path / name
        unwritten = memoryview(content)
        with _writing(path), path.open("ab", buffering=0) as file:
            size = file.tell()
            try:
                while unwritten:
                    unwritten = unwritten[file.write(unwritten) :]
            except OSError:
                file.truncate(size)
                raise

    @contextmanager
    def _replacing(self, name: str) -> Iterator[BinaryIO]:
        """A reader finds the whole file or no file."""
        path, partial = self.path / name, self.path / f".{name}.partial"
        with _writing(path):
            try:
                with partial.open("wb") as file:
                    yield file
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)


def _fresh(name: str) -> Path:
    safe_name = re.sub(r"[^\w.-]+", "-", name)[:48].strip(".-") or "run"
    stem = f"{safe_name}-{datetime.now():%Y%m%d-%H%M%S}"
    Path("runs").mkdir(exist_ok=True)
    for attempt in count(1):
        path = Path("runs", stem if attempt == 1 else f"{stem}-{attempt}").absolute()
        with suppress(FileExistsError):
            path.mkdir()
            break
    return path


def _given(out: Path, overwrite: bool) -> Path:
    if out.exists() and not out.is_dir():
        raise OptionError(f"{out} is a file; the results need a folder")
    out.mkdir(parents=True, exist_ok=True)
    if not os.access(out, os.W_OK | os.X_OK):
        raise OptionError(f"cannot write to {out}: permission denied")
    if not overwrite and any(out.iterdir()):
        raise OptionError(
            f"{out} is not empty; choose another folder, or replace the run in it with --overwrite"
        )
    _remove_earlier_run(out)
    return out.resolve()


def _remove_earlier_run(path: Path) -> None:
    """A loaded scenario holds the files that it names, so it may come from this very folder."""
    found = [path / name for name in OWN_FILES if (path / name).exists()]
    if found and not _holds_a_run(path):
        raise OptionError(
            f"{found[0]} is not from an earlier run, so it is not overwritten; "
            "move it, or choose another folder"
        )
    for name in OWN_FILES:
        (path / name).unlink(missing_ok=True)


def _holds_a_run(path: Path) -> bool:
    if not (path / STEPS).is_file():
        return False
    with (path / STEPS).open("rb") as file:
        return file.readline().startswith(b"step,start_s,duration_s")


def _unusable(path: Path, error: OSError) -> Exception:
    """A path that the user may not write to is bad input. A disk that fails is not."""
    kind = OutputError if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EIO) else OptionError
    return kind(f"cannot write to {path}: {error.strerror or error}")


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OutputError(f"cannot write {path}: {error.strerror or error}") from error


def _event_line(event: Event) -> str:
    rest = {"event": event.event, **event.details, "message": event.message}
    # json would write the time as a float, and lose picoseconds.
    fields = json.dumps(rest, ensure_ascii=False).removeprefix("{")
    return f'{{"time_s": {exact_seconds(event.time_ps)}, {fields}\n'
