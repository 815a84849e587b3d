"""The two files from which a run is resumed: how it was started, and how far it has got.

Each is a line that names the twin's version, and then a pickle, which only that version can read.
"""

import os
import pickle
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from actors.version import source_hasher
from twin.engine.layout import Layout
from twin.engine.simulation import Snapshot
from twin.scenario import Scenario
from twin.study.options import CaptureOptions
from twin.study.records import Records
from twin.telemetry.errors import OptionError
from twin.telemetry.folder import CHECKPOINT, PLAN, SCENARIO, SUMMARY, RunFolder


@dataclass
class Plan:
    """Written before the first step, and again with each injected fault."""

    scenario: Scenario
    layout: Layout
    capture: CaptureOptions
    forever: bool
    texts: list[bytes] = field(default_factory=list)
    """What scenario.yaml may hold. A kill can fall between the writing of the two files."""

    def __post_init__(self) -> None:
        _version()  # Worked out now, so that the folder is without its plan for only a moment.

    def write(self, folder: RunFolder, shown: Scenario | None = None) -> None:
        """And then put the `shown` scenario in scenario.yaml."""
        text = folder.scenario_text(shown) if shown else None
        self.texts = self.texts[-1:] or [(folder.path / SCENARIO).read_bytes()]
        if text:
            self.texts.append(text.encode())
        _write(folder, PLAN, self)
        if text:
            folder.write(SCENARIO, text)


@dataclass(frozen=True)
class Checkpoint:
    snapshot: Snapshot
    records: Records
    sizes: dict[str, int]
    """Of the files that grow."""

    def write(self, folder: RunFolder) -> None:
        _write(folder, CHECKPOINT, self)


def read_plan(folder: Path) -> Plan:
    if not (folder / PLAN).is_file():
        if (folder / SUMMARY).is_file():
            raise OptionError(f"the run in {folder} has ended, so there is nothing to resume")
        raise OptionError(f"{folder} holds no run to resume: there is no {PLAN} in it")
    plan: Plan = _read(folder / PLAN, "run its scenario.yaml afresh")
    path = folder / SCENARIO
    if path.is_file():
        if (text := path.read_bytes()) not in plan.texts:
            raise OptionError(
                f"{path} was edited, and a run cannot change midway; undo that, or run it afresh"
            )
        plan.texts = [text]
    return plan


def read_checkpoint(folder: Path) -> Checkpoint | None:
    if not (folder / CHECKPOINT).exists():
        return None
    advice = f"delete {CHECKPOINT} to resume from the start"
    checkpoint: Checkpoint = _read(folder / CHECKPOINT, advice)
    for name, size in checkpoint.sizes.items():
        path = folder / name
        if not path.is_file() or path.stat().st_size < size:
            raise OptionError(f"{path} has lost some of what the run wrote; {advice}")
    checkpoint.records.folder.path = folder.resolve()  # It may have been moved.
    return checkpoint


def discard(folder: RunFolder) -> None:
    folder.remove(PLAN)
    folder.remove(CHECKPOINT)


@cache
def _version() -> str:
    return f"mrc-twin {version('mrc-twin')} (sources {source_hasher()()})"


def _write(folder: RunFolder, name: str, content: object) -> None:
    with folder.replacing(name) as file:
        file.write(f"{_version()}\n".encode())
        pickle.dump(content, file, pickle.HIGHEST_PROTOCOL)
        file.flush()
        os.fsync(file.fileno())


def _read(path: Path, advice: str) -> Any:
    try:
        with path.open("rb") as file:
            writer = file.readline(200).decode().strip()
            if writer == _version():
                return pickle.load(file)
    except OSError as error:
        raise OptionError(f"cannot read {path}: {error.strerror or error}") from None
    except Exception:  # A damaged pickle can raise anything.
        writer = ""
    if not writer.startswith("mrc-twin "):
        raise OptionError(f"{path} is damaged; {advice}")
    raise OptionError(
        f"{path} is from {writer}, and this is {_version()}; "
        "resume with that version, or run its scenario.yaml afresh"
    )
