"""Opens PyTorch profiler traces, within their limit of size."""

from pathlib import Path

from twin.io.files import InputFile
from workloads.traces.kineto_file import KinetoFile, read_kineto, without_unread


def open_kineto(path: Path) -> KinetoFile:
    """One rank's trace, plain or gzipped. A refusal is a `ScenarioError` or a `TraceError`."""
    return read_kineto(InputFile(path).json(without_unread), str(path))
