"""A study's folder: its results, and each finished run under a hash of what was run."""

import hashlib
import json
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from actors.version import source_hasher
from twin.errors import OptionError, writing
from twin.io.atomic import replacing
from twin.io.csv_writer import csv_text
from twin.runs.lock import locked
from twin.scenario import Scenario, save
from twin.scenario.calibration_status import CalibrationStatus, status_of
from twin.study.batch.pages import Findings, render
from twin.study.batch.runs import STEPS, FinishedRun, Run, Steps
from twin.telemetry.folder.summary import Summary
from twin.telemetry.folder.writer import REPORT, safe_name

MARK = "study.json"
_RESULT = "result.json"
T = TypeVar("T")


def _hash(parts: Iterable[bytes]) -> str:
    digests = b"".join(hashlib.sha256(part).digest() for part in parts)
    return hashlib.sha256(digests).hexdigest()[:16]


def fingerprint(scenario: Scenario, *more: object) -> str:
    """A hash of the scenario with its defaults, of the files that it names, and of `more`."""
    with tempfile.TemporaryDirectory() as scratch:
        save(scenario, scratch)
        paths = sorted(path for path in Path(scratch).rglob("*") if path.is_file())
        return _hash([*(path.read_bytes() for path in paths), repr(more).encode()])


@cache
def _version() -> str | None:
    return source_hasher()()


def key_of(run: Run) -> str:
    """Another version of the twin may give other results, so it runs everything again."""
    return fingerprint(run.scenario, run.steer, _version())


class StudyResult(NamedTuple, Generic[T]):
    rows: list[T]
    findings: Findings
    folder: Path
    calibration: CalibrationStatus


class StudyFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def find(self, key: str) -> FinishedRun | None:
        folder = self.path / "runs" / key
        try:
            summary = json.loads((folder / _RESULT).read_bytes())
            np.load(folder / STEPS, mmap_mode="r")
        except (OSError, ValueError, EOFError):
            return None
        return FinishedRun(summary, folder)

    def keep(self, key: str, run: Run, summary: Summary, steps: Steps) -> FinishedRun:
        folder = self.save(f"runs/{key}", run.scenario).parent
        with writing(folder):
            np.save(folder / STEPS, steps)
        self.write_json(f"runs/{key}/{_RESULT}", summary)
        return FinishedRun(summary, folder)

    def save(self, name: str, scenario: Scenario) -> Path:
        with writing(self.path / name):
            return save(scenario, self.path / name)

    def write(self, name: str, text: str) -> Path:
        path = self.path / name
        with writing(path), replacing(path) as draft:
            draft.write_text(text, encoding="utf-8")
        return path

    def remove(self, name: str) -> None:
        with writing(self.path / name):
            (self.path / name).unlink(missing_ok=True)

    def report(self, rows: list[T], findings: Findings, *scenarios: Scenario) -> StudyResult[T]:
        """`scenarios` are those that the answer is about."""
        status = status_of(*scenarios)
        findings = replace(findings, notes=[*findings.notes, str(status)])
        self.write(REPORT, render(findings))
        return StudyResult(rows, findings, self.path, status)

    def write_json(self, name: str, value: object) -> Path:
        return self.write(name, json.dumps(value, indent=2, ensure_ascii=False) + "\n")

    def write_csv(self, name: str, rows: Sequence[Mapping[str, object]]) -> Path:
        columns = list(dict.fromkeys(key for row in rows for key in row))
        return self.write(name, csv_text([columns, *([*map(row.get, columns)] for row in rows)]))


@contextmanager
def claimed(
    out: Path | None, kind: str, name: str, parts: Sequence[str], question: Sequence[object] = ()
) -> Iterator[StudyFolder]:
    """A new folder, or that of an earlier study whose parts are all among these.

    The default follows from the study, so that the same command finds it again. It also follows
    from `question`, which is whatever else decides the answer, so that no other answer replaces it.
    """
    if out is None:
        digest = _hash(part.encode() for part in [*sorted(parts), *map(repr, question)])
        out = Path("runs", f"{safe_name(name)}-{kind}-{digest[:8]}")
    with ExitStack() as stack:
        try:
            out.mkdir(parents=True, exist_ok=True)
            stack.enter_context(locked(out))
            _refuse_another(out, kind, parts)
            folder = StudyFolder(out.absolute())
            folder.write_json(MARK, {"kind": kind, "name": name, "parts": sorted(set(parts))})
        except OSError as error:
            reason = "it is a file" if out.is_file() else error.strerror or error
            raise OptionError(f"cannot use {out} as the folder: {reason}") from None
        yield folder


def _refuse_another(out: Path, kind: str, parts: Sequence[str]) -> None:
    if all(path.name.startswith(".") for path in out.iterdir()):
        return
    try:
        mark = json.loads((out / MARK).read_bytes())
        is_same = mark["kind"] == kind and set(mark["parts"]) <= set(parts)
        held = f"another study, a {mark['kind']} of {mark['name']}"
        held += " with other settings, files or plug-ins" * (mark["kind"] == kind)
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        is_same, held = False, "other files"
    if not is_same:
        raise OptionError(f"{out} holds {held}; give --out a new or empty folder")
