"""`workload.trace`: finds a trace's files, and keeps them with what they say."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import NamedTuple

from twin.errors import ScenarioError
from twin.io.text import decode, read_bytes
from twin.scenario.notation import shown
from twin.scenario.problems import Key, Problems, closest
from twin.scenario.workload.kineto import FILE_BYTES, KINETO_ENDINGS, kineto_files, open_ranks
from twin.units import format_size
from workloads.traces import Roofline, TraceError, TraceRole, aicb_roles, chakra_roles
from workloads.traces.captures import Capture, capture_of
from workloads.traces.sizing import Traffic
from workloads.traces.straggler_file import read_stragglers

_RANK_FILE = re.compile(r"(.*?)[._-]?([0-9]+)\.et(\.gz)?")


@dataclass(frozen=True)
class WorkloadTrace:
    ranks: int
    """How many ranks it uses."""
    contents: tuple[bytes, ...] = field(repr=False)
    names: tuple[str, ...] = field(compare=False)
    roles: Sequence[TraceRole] = field(compare=False, repr=False)
    is_derived: bool = field(compare=False)
    """Whether any of its compute takes its time from the GPU's speed."""
    capture: Capture | None = field(compare=False, repr=False)
    """What else a profiler's trace says. Such a trace is named by its folder."""

    @property
    def unsized(self) -> Mapping[Traffic, int]:
        return self.capture.unsized if self.capture else {}

    def save(self, folder: Path) -> str:
        """Copies the files into a folder of their own in this one, and returns what names them."""
        files = dict(zip(self.names, self.contents, strict=True))
        homes = (folder / ("trace" if n == 1 else f"trace-{n}") for n in count(1))
        home = next(home for home in homes if not os.path.lexists(home) or _holds_just(home, files))
        if not home.exists():  # One that is there may be a link to somewhere else.
            home.mkdir()
            for name, content in files.items():
                (home / name).write_bytes(content)
        return home.name if self.capture and len(files) > 1 else f"{home.name}/{self.names[0]}"


def _holds_just(folder: Path, files: dict[str, bytes]) -> bool:
    paths = [*folder.iterdir()] if folder.is_dir() else []
    return len(paths) == len(files) and all(
        path.is_file() and files.get(path.name) == path.read_bytes() for path in paths
    )


def read_trace(
    value: object,
    key: Key,
    gpus: int | None,
    roofline: Roofline,
    find_file: Callable[[Key, str], Path],
    problems: Problems,
) -> WorkloadTrace | None:
    """Reads a trace. If `gpus` is None, being at fault, the files are only looked for."""
    if not isinstance(value, str) or not value or "\0" in value:
        problems.add(key, f"must name a file, a folder or a Chakra prefix, not {shown(value)}")
        return None
    # A prefix is not a file, so it is looked for where its first file is.
    found = [find_file(key, value + ending) for ending in ("", ".0.et", ".0.et.gz")]
    try:
        paths = _files(next(filter(os.path.exists, found), found[0]))
        return None if gpus is None else _read(paths, gpus, roofline)
    except (ScenarioError, TraceError) as refusal:
        problems.add(key, str(refusal))
    except OSError as error:
        problems.add(key, f"{error.filename}: cannot be read: {error.strerror}")
    return None


def _is_stored(path: Path) -> bool:
    """Whether this is a run folder's copy, which is spared the checks that are newer than it."""
    home = path.resolve().parent
    saved = home.parent / "scenario.yaml"
    is_copy = bool(re.fullmatch("trace(-[0-9]+)?", home.name)) and saved.is_file()
    return is_copy and read_bytes(saved).startswith(b"format: ")


class _Reading(NamedTuple):
    roles: Sequence[TraceRole]
    is_derived: bool = False
    capture: Capture | None = None


def _chakra(paths: list[Path], gpus: int, roofline: Roofline) -> _Reading:
    files = [(str(path), read_bytes(path)) for path in paths]
    return _Reading(*chakra_roles(files, gpus, roofline, _is_stored(paths[0])))


def _kineto(paths: list[Path], gpus: int, roofline: Roofline) -> _Reading:
    capture = capture_of(open_ranks(paths), gpus)
    return _Reading(capture.roles, capture=capture)


def _stragglers(paths: list[Path], gpus: int, roofline: Roofline) -> _Reading:
    (path,) = paths
    if path.stat().st_size > FILE_BYTES:
        raise TraceError(f"{path}: holds more than the limit of {format_size(FILE_BYTES)}")
    capture = capture_of(read_stragglers(read_bytes(path), str(path)), gpus)
    return _Reading(capture.roles, capture=capture)


def _aicb(paths: list[Path], gpus: int, roofline: Roofline) -> _Reading:
    (path,) = paths
    text = decode(read_bytes(path), str(path))
    return _Reading(aicb_roles(text, str(path), gpus, _is_stored(path)))


_FORMATS = {(".et", ".et.gz"): _chakra, KINETO_ENDINGS: _kineto, (".parquet",): _stragglers}
"""The readers by the endings of their files. Any other file is AICB's."""


def _read(paths: list[Path], gpus: int, roofline: Roofline) -> WorkloadTrace:
    if len(paths) > gpus:
        raise TraceError(f"{paths[0]}: the trace has {len(paths)} ranks, and the job {gpus} GPUs")
    name = str(paths[0])
    read = next((each for ends, each in _FORMATS.items() if name.lower().endswith(ends)), _aicb)
    roles, is_derived, capture = read(paths, gpus, roofline)
    if all(role.is_idle for role in roles):
        raise TraceError(f"{name}: the trace holds no compute time, and no traffic between ranks")
    return WorkloadTrace(
        ranks=sum(len(role.ranks) for role in roles),
        contents=tuple(map(read_bytes, paths)),
        names=tuple(path.name for path in paths),
        roles=roles,
        is_derived=is_derived,
        capture=capture,
    )


def _files(path: Path) -> list[Path]:
    """The one file of a trace, or those of all its ranks in order."""
    match = _RANK_FILE.fullmatch(path.name)
    if path.is_file() and not match:
        return [path]
    folder = path if path.is_dir() else path.parent
    traces = _traces_in(folder)
    if path.is_dir():
        if not traces and (profiles := kineto_files(path)):
            return profiles
        if len(traces) != 1:
            held = f"several: {', '.join(traces)}" if traces else "none"
            raise TraceError(
                f"{path}: must hold the PyTorch profiler's traces (.json or .json.gz) or one "
                f"Chakra trace (PREFIX.0.et), and holds {held}"
            )
        (prefix,) = traces
    else:
        prefix = match[1] if match and path.is_file() else path.name.rstrip("._-")
    if prefix not in traces:
        near = closest(path.name, [*traces, *(each.name for each in folder.glob("*.txt"))])
        hint = f"; did you mean {path.with_name(near)}?" if near else ""
        raise TraceError(f"{path}: there is no such file, nor {path.name}.0.et{hint}")
    ranks = traces[prefix]
    if (missing := next(rank for rank in count() if rank not in ranks)) < len(ranks):
        raise TraceError(
            f"{folder / prefix}.{missing}.et: rank {missing} is missing, "
            f"though there is a file for rank {max(ranks)}"
        )
    return [ranks[rank] for rank in range(len(ranks))]


def _traces_in(folder: Path) -> dict[str, dict[int, Path]]:
    """Files by prefix and rank. A plain one goes before its gzipped copy."""
    traces: dict[str, dict[int, Path]] = defaultdict(dict)
    for path in sorted(folder.glob("*.et*")):
        if (match := _RANK_FILE.fullmatch(path.name)) and not path.name.startswith("."):
            traces[match[1]].setdefault(int(match[2]), path)
    return traces
