"""The JSON that nccl-tests write under `-J`."""

import re
from collections import Counter, defaultdict
from statistics import median
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from twin.io.files import InputFile
from twin.study.calibrate.evidence import Evidence, Sweep
from twin.study.calibrate.readers.nccl_tests import MOST_RANKS, OPS, OTHER_OPS, SPLIT, undisturbed_s
from twin.study.calibrate.readers.step_times import is_json

_MOST_BYTES = 50 * 10**6
_Count = Annotated[int, Field(ge=1, le=MOST_RANKS)]


class _Device(BaseModel):
    """The first GPU of one process."""

    hostname: str
    group: int = 0
    device_info: str = ""


class _Config(BaseModel):
    nthreads: _Count
    ngpus: _Count
    devices: Annotated[list[_Device], Field(min_length=1)]


class _Timing(BaseModel):
    time: Annotated[float, Field(ge=0, lt=1e12)]


class _Result(BaseModel):
    size: Annotated[int, Field(ge=0, lt=10**16)]
    out_of_place: _Timing | None = None
    in_place: _Timing | None = None


class _Test(BaseModel):
    args: Annotated[list[str], Field(min_length=1)]
    config: _Config
    results: list[_Result]


def _sweep(test: _Test, source: str) -> Sweep | str:
    """A sweep, or why the test is none."""
    config, program = test.config, test.args[0].rpartition("/")[2].lower()
    if (name := re.sub("_perf.*|_", "", program)) not in OPS:
        return OTHER_OPS
    if any(device.group for device in config.devices):
        return SPLIT
    per_process = config.nthreads * config.ngpus
    if (ranks := len(config.devices) * per_process) < 2:
        return "a test on one rank"
    times_s = defaultdict(list)
    for result in test.results:
        times_us = [each.time for each in (result.out_of_place, result.in_place) if each]
        if result.size and times_us and all(times_us):
            times_s[result.size].append(undisturbed_s(times_us[0], times_us[-1]))
    if not times_s:
        return "a test that began, and gave no results"
    processes = Counter(device.hostname for device in config.devices)
    return Sweep(
        source,
        OPS[name],
        range(ranks, ranks + 1),
        {size: median(times_s[size]) for size in sorted(times_s)},
        hosts=tuple(processes),
        ranks_per_host=max(processes.values()) * per_process,
        gpu=config.devices[0].device_info or None,
    )


def read_nccl_json(file: InputFile) -> Evidence:
    if not is_json(file) or not all(key in file.head for key in ('"args"', '"start_time"')):
        return Evidence()
    try:
        test = _Test.model_validate(file.json(limit_bytes=_MOST_BYTES))
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise file.refusal(f"is not as nccl-tests write it: {where}: {first['msg']}") from None
    if isinstance(sweep := _sweep(test, file.path.name), Sweep):
        return Evidence(sweeps=[sweep])
    return Evidence(left_out=[(file.path.name, sweep)])
