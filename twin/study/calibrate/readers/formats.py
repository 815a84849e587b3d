"""Tells what a file holds. A log may hold several kinds of evidence at once."""

from collections.abc import Callable, Sequence
from pathlib import Path

from twin.errors import ScenarioError
from twin.io.files import InputFile
from twin.study.calibrate.evidence import Evidence
from twin.study.calibrate.readers.kineto import read_profile
from twin.study.calibrate.readers.lines import LineReader, without_tags
from twin.study.calibrate.readers.megatron import MegatronLog
from twin.study.calibrate.readers.nccl_json import read_nccl_json
from twin.study.calibrate.readers.nccl_log import NcclInfo
from twin.study.calibrate.readers.nccl_table import read_nccl_table
from twin.study.calibrate.readers.nccl_tests import NcclTests
from twin.study.calibrate.readers.step_times import is_json, read_step_log
from twin.study.calibrate.readers.torchtitan import TorchTitanLog
from twin.study.calibrate.results import notes_of

MOST_LOG_BYTES = 200 * 10**6
_LINE_READERS: tuple[type[LineReader], ...] = (NcclTests, NcclInfo, MegatronLog, TorchTitanLog)
_UNKNOWN = (
    "holds no measurements that the twin knows. It reads the output of nccl-tests, NCCL's INFO "
    "log, a PyTorch profiler trace, the log of Megatron or TorchTitan, Prometheus's JSON, and "
    "tables with a column like duration_s, or with op, gpus, bytes and time_us"
)


def read_log(file: InputFile) -> Evidence:
    found = Evidence()
    if file.is_workbook or is_json(file):
        return found
    file.check_size(file.size_bytes, MOST_LOG_BYTES)
    readers = [reader(file) for reader in _LINE_READERS]
    for number, line in enumerate(map(without_tags, file.lines()), 1):
        for reader in readers:
            reader.feed(number, line)
    for reader in readers:
        found.add(reader.evidence())
    return found


_READERS: tuple[Callable[[InputFile], Evidence], ...] = (
    read_profile,
    read_nccl_json,
    read_log,
    read_nccl_table,
    read_step_log,
)
"""The first that finds anything in a file has read it."""


def read_file(path: Path) -> Evidence:
    file = InputFile(path)
    for reader in _READERS:
        if (found := reader(file)) or found.left_out:
            return found
    raise file.refusal(_UNKNOWN)


def read_files(paths: Sequence[Path]) -> Evidence:
    found = Evidence()
    for path in dict.fromkeys(paths):
        found.add(read_file(path))
    if not found:
        raise ScenarioError(
            "\n".join([*notes_of(found.left_out)[:5], "That leaves nothing to fit."])
        )
    return found
