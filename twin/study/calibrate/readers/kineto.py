"""What one rank's PyTorch profiler trace shows of its steps, its compute and its overlap."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from twin.errors import ScenarioError
from twin.io.files import InputFile
from twin.scenario.workload.kineto import open_kineto
from twin.study.calibrate.evidence import CallTimes, Evidence, Profile, ProfiledStep
from twin.study.calibrate.readers.step_times import is_json
from twin.units import SECOND
from workloads.traces.kineto_file import Step
from workloads.traces.ops import TraceError

_KEYS = ('"traceEvents"', '"schemaVersion"', '"deviceProperties"', '"ph"')


def _computed_ps(step: Step) -> Callable[[int], float]:
    """For a time, how long any kernel other than NCCL's has run until then."""
    times_ps, totals_ps = [0], [0]
    for kernel in sorted(step.kernels, key=lambda each: each.start_ps):
        start_ps, end_ps = max(kernel.start_ps, times_ps[-1]), kernel.start_ps + kernel.duration_ps
        if end_ps > start_ps:
            times_ps += [start_ps, end_ps]
            totals_ps += [totals_ps[-1], totals_ps[-1] + end_ps - start_ps]
    times, totals = np.array(times_ps, float), np.array(totals_ps, float)
    return lambda time_ps: float(np.interp(time_ps, times, totals))


def _profiled(step: Step) -> ProfiledStep:
    computed_ps = _computed_ps(step)
    calls: dict[tuple[str, int | None], CallTimes] = defaultdict(CallTimes)
    for call in step.calls:
        hidden_ps = computed_ps(call.start_ps + call.duration_ps) - computed_ps(call.start_ps)
        total_s, hidden_s = calls[kind := (call.op, call.group_size)]
        calls[kind] = CallTimes(total_s + call.duration_ps / SECOND, hidden_s + hidden_ps / SECOND)
    return ProfiledStep(
        step.number, step.duration_ps / SECOND, computed_ps(step.end_ps) / SECOND, dict(calls)
    )


def read_profile(file: InputFile) -> Evidence:
    if not is_json(file) or not any(key in file.head for key in _KEYS):
        return Evidence()
    try:
        trace = open_kineto(file.path)
    except TraceError as refusal:
        raise ScenarioError(str(refusal)) from None
    steps = tuple(map(_profiled, trace.steps))
    return Evidence(profiles=[Profile(file.path.name, trace.rank, trace.world_size, steps)])
