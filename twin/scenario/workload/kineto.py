"""Finds and opens PyTorch profiler traces, within their limits of size."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from twin.errors import ScenarioError
from twin.io.files import InputFile
from twin.scenario.document import Document
from twin.scenario.problems import Key
from twin.units import format_size
from workloads.traces.kineto_file import KinetoFile, read_kineto, without_unread
from workloads.training.gpus import GPUS

KINETO_ENDINGS = (".json", ".json.gz")
FILE_BYTES, FOLDER_BYTES = 500 * 10**6, 4 * 10**9
"""Once unpacked."""
_OPENING = re.compile(r'"(traceEvents|schemaVersion|deviceProperties)"')
_FIRST_DEVICE = re.compile(r'"deviceProperties"\s*:\s*\[\s*\{[^{}]*?"name"\s*:\s*"([^"]*)"')


def open_kineto(path: Path) -> KinetoFile:
    """One rank's trace, plain or gzipped. A refusal is a `ScenarioError` or a `TraceError`."""
    return _read(_measured(path))


def open_ranks(paths: Sequence[Path]) -> list[KinetoFile]:
    files, total_bytes = [], 0
    for path in paths:
        files.append(_measured(path))
        if (total_bytes := total_bytes + files[-1].size_bytes) > FOLDER_BYTES:
            raise ScenarioError(
                f"{path.parent}: holds more than the limit of {format_size(FOLDER_BYTES)}; "
                "keep a trace for each pipeline stage, and those of the slow ranks"
            )
    return [*map(_read, files)]


def _measured(path: Path) -> InputFile:
    if (file := InputFile(path)).size_bytes > FILE_BYTES:
        raise file.refusal(
            f"holds more than the limit of {format_size(FILE_BYTES)}; "
            "profile fewer steps, and without with_stack"
        )
    return file


def _read(file: InputFile) -> KinetoFile:
    return read_kineto(file.json(without_unread, FILE_BYTES), str(file.path))


def kineto_files(folder: Path) -> list[Path]:
    """A folder's profiler traces. A plain one goes before its gzipped copy."""
    found: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        is_json = path.name.lower().endswith(KINETO_ENDINGS) and not path.name.startswith(".")
        if is_json and path.is_file() and _is_trace(path):
            found.setdefault(path.name.lower().removesuffix(".gz"), path)
    return [*found.values()]


def _is_trace(path: Path) -> bool:
    """An empty file counts, so that a rank that wrote nothing is not passed over in silence."""
    head = InputFile(path).head
    return not head.strip() or bool(_OPENING.search(head))


def name_profiled_gpus(document: Document) -> None:
    """Gives a job that names no `gpu` that of its trace, and so the fabric its NVLink domains."""
    fabric, others = document.data.get("fabric"), document.data.get("other_jobs")
    if isinstance(fabric, dict) and fabric.get("system"):
        return
    jobs: dict[Key, object] = {("workload",): document.data.get("workload")}
    if isinstance(others, dict):
        jobs |= {("other_jobs", name): job for name, job in others.items()}
    for key, job in jobs.items():
        if isinstance(job, dict) and isinstance(job.get("trace"), str) and not job.get("gpu"):
            gpu = _profiled_gpu(document.find_file((*key, "trace"), job["trace"]))
            job |= {"gpu": gpu} if gpu else {}


def _profiled_gpu(path: Path) -> str | None:
    """The GPU that a trace or a folder of them names, if the twin knows it."""
    with suppress(ScenarioError, OSError, StopIteration, ValueError):
        if os.path.isdir(path):  # noqa: PTH112 (Path's can raise)
            path = next(
                each
                for each in sorted(path.iterdir())
                if each.name.lower().endswith(KINETO_ENDINGS) and _is_trace(each)
            )
        if path.name.lower().endswith(KINETO_ENDINGS):
            match = _FIRST_DEVICE.search(InputFile(path).head)
            words = re.findall("[a-z0-9]+", match[1].lower()) if match else []
            # A card for a PCIe slot is not in an NVLink domain of eight.
            if "pcie" not in words and "nvl" not in words:
                return next(name for name in GPUS if name in words)
    return None
