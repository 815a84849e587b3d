"""The two files from which a run is resumed: how it was started, and how far it has got.

Both hold data only. Any version of the twin reads the plan, and only its writer a checkpoint.
"""

import hashlib
import os
import secrets
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Self

import msgpack
from pydantic import BaseModel

from twin.engine.layout import Layout
from twin.engine.simulation import Snapshot
from twin.errors import OptionError, writing
from twin.runs.options import FOREVER_HOURS, CaptureOptions
from twin.runs.versions import sources
from twin.scenario import Scenario, load, save
from twin.telemetry.folder.writer import (
    CHECKPOINT,
    OWN_FILES,
    PICKLED_PLAN,
    PLAN,
    SCENARIO,
    SUMMARY,
    RunFolder,
)
from twin.units import SECOND

START_OVER = f"delete {CHECKPOINT} to resume from the start"
_FOREVER_PS = FOREVER_HOURS * 3600 * SECOND
_CHECKSUM_BYTES, _LENGTH_BYTES = 32, 8
_CHUNK_BYTES = 2**25
"""A signal waits for the hashing, writing or syncing of no more than this."""


@cache
def _version() -> str:
    return f"mrc-twin {version('mrc-twin')} (sources {sources()})"


class _PlanFile(BaseModel):
    writer: str
    run: str
    layout: Layout
    capture: CaptureOptions
    forever: bool
    duration_ps: int | None
    scenario_hashes: list[str]
    folder_inode: int


@dataclass
class Plan:
    """What a run needs to resume. It is written before the first step and at each injection."""

    scenario: Scenario
    layout: Layout
    capture: CaptureOptions
    forever: bool
    hashes: list[str] = field(default_factory=list)
    """The hashes that scenario.yaml may have. A kill can fall between writing the two files."""
    run: str = field(default_factory=lambda: secrets.token_hex(8))
    """Tells this run's checkpoints from another's."""
    other_writer: str | None = None
    """The version that wrote the folder's results, unless it is this one."""
    is_own: bool = True
    """False for a copy of the folder, and for another user's."""

    def __post_init__(self) -> None:
        _version()  # Worked out now, so that the folder is without its plan for only a moment.

    def write(self, folder: RunFolder, shown: Scenario | None = None) -> None:
        """Writes the plan, and then puts the `shown` scenario in scenario.yaml."""
        text = folder.scenario_text(shown) if shown else None
        self.hashes = self.hashes[-1:] or [_hash((folder.path / SCENARIO).read_bytes())]
        if text:
            self.hashes.append(_hash(text.encode()))
        content = _PlanFile(
            writer=_version(),
            run=self.run,
            layout=self.layout,
            capture=self.capture,
            forever=self.forever,
            duration_ps=self.scenario.workload.duration_ps,
            scenario_hashes=self.hashes,
            folder_inode=folder.path.stat().st_ino,
        )
        _write(folder, PLAN, [content.model_dump_json(indent=2).encode()])
        if text:
            folder.write(SCENARIO, text)

    @cached_property
    def input_hashes(self) -> list[str]:
        """The hashes of the files that the scenario names."""
        with writing(Path(tempfile.gettempdir())), tempfile.TemporaryDirectory() as scratch:
            save(self.scenario.without_faults(), scratch).unlink()
            files = (path for path in Path(scratch).rglob("*") if path.is_file())
            return sorted(_hash(path.read_bytes()) for path in files)


def read_plan(folder: Path) -> Plan:
    for name in OWN_FILES:
        if (folder / name).is_symlink():
            raise OptionError(
                f"{folder / name} is a link, and resuming would write through it; "
                "replace it with a copy"
            )
    if not (folder / PLAN).is_file():
        if (folder / PICKLED_PLAN).is_file():
            return _plan_from_scenario(folder)
        if (folder / SUMMARY).is_file():
            raise OptionError(f"the run in {folder} has ended, so there is nothing to resume")
        raise OptionError(f"{folder} holds no run to resume: there is no {PLAN} in it")
    try:
        saved = _PlanFile.model_validate_json(_read(folder / PLAN))
    except ValueError:
        raise OptionError(f"{folder / PLAN} is damaged; run its {SCENARIO} afresh") from None
    path = folder / SCENARIO
    if (found := _hash(_read(path))) not in saved.scenario_hashes:
        raise OptionError(
            f"{path} was edited, and a run cannot change midway; undo that, or run it afresh"
        )
    # An endless run's file has the duration for which it ran.
    duration = {"workload.duration": f"{saved.duration_ps}ps"}
    scenario = load(path, set=duration if saved.forever and saved.duration_ps else None)
    plan = Plan(scenario, saved.layout, saved.capture, saved.forever, [found], saved.run)
    plan.other_writer = None if saved.writer == _version() else saved.writer
    home = (folder / PLAN).stat().st_uid, folder.stat().st_ino
    plan.is_own = home == (os.getuid(), saved.folder_inode)
    return plan


def _plan_from_scenario(folder: Path) -> Plan:
    """A plan with default flags, for a folder whose own is a pickle, which is never opened."""
    scenario = load(folder / SCENARIO)
    forever = scenario.workload.duration_ps == _FOREVER_PS
    return Plan(scenario, Layout(), CaptureOptions(), forever, other_writer="an earlier version")


class _CheckpointHead(BaseModel):
    run: str
    input_hashes: list[str]
    roles: list[str]
    sizes: dict[str, int]
    part_bytes: list[int]


@dataclass(frozen=True)
class Checkpoint:
    """A run's saved state. The file has a SHA-256, the head's length, the head and the parts."""

    snapshot: Snapshot
    records: bytes
    sizes: dict[str, int]
    """The sizes of the files that grow."""

    def write(self, folder: RunFolder, plan: Plan) -> None:
        parts = [self.records, self.snapshot.driver, *self.snapshot.shards]
        head = _CheckpointHead(
            run=plan.run,
            input_hashes=plan.input_hashes,
            roles=self.snapshot.roles,
            sizes=self.sizes,
            part_bytes=[len(part) for part in parts],
        )
        packed = msgpack.packb(head.model_dump())
        pieces, checksum = [len(packed).to_bytes(_LENGTH_BYTES), packed, *parts], hashlib.sha256()
        for chunk in _chunks(pieces):
            checksum.update(chunk)
        _write(folder, CHECKPOINT, [checksum.digest(), *pieces])

    @classmethod
    def read(cls, folder: Path, plan: Plan) -> Self | None:
        path = folder / CHECKPOINT
        if plan.other_writer or not path.exists():
            return None
        try:
            head, (records, driver, *shards) = _parts_of(path)
        except OSError as error:
            raise OptionError(f"cannot read {path}: {error.strerror or error}") from None
        except (ValueError, OverflowError, MemoryError):
            raise OptionError(f"{path} is damaged; {START_OVER}") from None
        if head.run != plan.run:
            raise OptionError(f"{path} is from another run; {START_OVER}")
        if head.input_hashes != plan.input_hashes:
            raise OptionError(
                f"a file that {folder / SCENARIO} names was edited; undo that, or {START_OVER}"
            )
        for name, size in head.sizes.items():
            if not ((folder / name).is_file() and 0 <= size <= (folder / name).stat().st_size):
                raise OptionError(
                    f"{folder / name} has lost some of what the run wrote; {START_OVER}"
                )
        return cls(Snapshot(head.roles, driver, shards), records, head.sizes)


def _parts_of(path: Path) -> tuple[_CheckpointHead, list[bytes]]:
    with path.open("rb") as file:
        if file.read(_CHECKSUM_BYTES) != hashlib.file_digest(file, "sha256").digest():
            raise ValueError("the checksum is wrong")
        file.seek(_CHECKSUM_BYTES)
        packed = file.read(int.from_bytes(file.read(_LENGTH_BYTES)))
        head = _CheckpointHead.model_validate(msgpack.unpackb(packed))
        return head, [file.read(size) for size in head.part_bytes]


def discard(folder: RunFolder) -> None:
    folder.remove(PLAN)
    folder.remove(CHECKPOINT)


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _write(folder: RunFolder, name: str, pieces: Iterable[bytes]) -> None:
    with folder.replacing(name) as file:
        for chunk in _chunks(pieces):
            file.write(chunk)
            file.flush()
            os.fsync(file.fileno())


def _chunks(pieces: Iterable[bytes]) -> Iterator[memoryview]:
    for piece in pieces:
        for start in range(0, len(piece), _CHUNK_BYTES):
            yield memoryview(piece)[start : start + _CHUNK_BYTES]


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise OptionError(f"cannot read {path}: {error.strerror or error}") from None
