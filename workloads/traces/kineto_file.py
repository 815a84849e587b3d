"""Reads one rank's PyTorch profiler (Kineto) trace into steps of kernels and NCCL calls.

Times are in picoseconds since the file's first event.
"""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from workloads.traces.kineto_calls import Described, NcclCall, ProcessGroups, meaning
from workloads.traces.ops import LONGEST_PS, TraceError

_PS_PER_US = 10**6
_ON_GPU = ("kernel", "gpu_memcpy", "gpu_memset", "memcpy", "memset")
_CUDA_API = ("cuda_runtime", "cuda_driver", "runtime")
_ON_HOST = ("cpu_op", "user_annotation", "operator")
_COMMUNICATION_OPS = ("nccl:", "c10d::", "record_param_comms")
_NCCL_KERNEL = re.compile(r"(void )?(nccl|rccl|msccl)\w*Kernel")
_STEP = re.compile(r"ProfilerStep ?#(\d{1,18})")
_OWN_GPU_SHARE = 0.9
"""A rank may touch another GPU, as when it makes a context on GPU 0, but no more than that."""


@dataclass(frozen=True)
class Kernel:
    """Compute, or a copy."""

    name: str
    stream: int
    start_ps: int
    duration_ps: int
    launch_ps: int


@dataclass(frozen=True)
class HostCall:
    """A call of the CUDA API. One that launches a kernel starts at the kernel's `launch_ps`."""

    name: str
    thread: str
    start_ps: int
    duration_ps: int
    is_in_collective: bool


@dataclass
class Step:
    """What the host launched within one `ProfilerStep`, in the order of launch.

    The host runs ahead of its GPU. So a step ends when both have ended it, and starts when both
    have ended the one before.
    """

    number: int | None
    """None in a trace that marks no steps, all of which is then one."""
    host_start_ps: int
    host_end_ps: int
    start_ps: int = 0
    end_ps: int = 0
    kernels: list[Kernel] = field(default_factory=list)
    calls: list[NcclCall] = field(default_factory=list)
    host_calls: list[HostCall] = field(default_factory=list)

    @property
    def duration_ps(self) -> int:
        return self.end_ps - self.start_ps


@dataclass(frozen=True)
class KinetoFile:
    name: str
    rank: int | None
    world_size: int | None
    gpu: str | None
    host_gpus: int | None
    """How many GPUs the process could see."""
    steps: list[Step]


class _Event(NamedTuple):
    start_ps: int
    end_ps: int
    name: str
    category: str
    process: str
    thread: str
    args: Mapping[str, Any]


def without_unread(entry: dict[str, Any]) -> dict[str, Any] | None:
    """A JSON parser's hook that drops the events that are not read, which are most of a file."""
    if "ph" not in entry or "pid" not in entry:
        return entry
    category, name = str(entry.get("cat")).lower(), str(entry.get("name"))
    is_read = category in _ON_GPU or category in _CUDA_API
    if category in _ON_HOST:
        is_read = name.startswith((*_COMMUNICATION_OPS, "ProfilerStep"))
    return entry if is_read and entry["ph"] == "X" else None


def read_kineto(document: Any, name: str) -> KinetoFile:
    """Reads a file's parsed JSON."""
    if isinstance(document, list):
        document = {"traceEvents": document}
    if not isinstance(document, dict) or not isinstance(document.get("traceEvents"), list):
        hint = ""
        if isinstance(document, dict) and "nodes" in document:
            hint = "; this looks like the host's execution trace, which has no times"
        raise TraceError(f"{name}: is not a PyTorch profiler trace: it has no traceEvents{hint}")
    try:
        return _read(document, name)
    except TraceError:
        raise
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        what = f"an event without {error}" if isinstance(error, KeyError) else error
        raise TraceError(
            f"{name}: is damaged: a time, size or rank is unreadable ({what})"
        ) from None


def _read(document: dict[str, Any], name: str) -> KinetoFile:
    events = _events(document["traceEvents"], name)
    info = document.get("distributedInfo") or {}
    groups = ProcessGroups(info)
    on_gpu = _on_own_gpu(events, name)
    api = [event for event in events if event.category in _CUDA_API]
    host_ops = _HostOps(events)
    by_correlation = {event.args.get("correlation"): event for event in reversed(api)}
    by_correlation.pop(None, None)
    launches = [by_correlation.get(e.args.get("correlation")) or host_ops.of(e) for e in on_gpu]
    kernels, nccl = [], []
    launches_ps = _launch_times(on_gpu, launches, api)
    for event, launch, at_ps in zip(on_gpu, launches, launches_ps, strict=True):
        stream = int(event.args.get("stream", event.thread.removeprefix("stream ")))
        kernel = Kernel(event.name, stream, event.start_ps, event.end_ps - event.start_ps, at_ps)
        if _NCCL_KERNEL.match(event.name):
            nccl.append((kernel, event, launch))
        else:
            kernels.append(kernel)
    host_calls = [
        HostCall(e.name, e.thread, e.start_ps, e.end_ps - e.start_ps, host_ops.is_launching(e))
        for e in api
    ]
    steps = _steps(events, kernels, _calls(nccl, host_ops, groups), host_calls)
    if not steps:
        raise TraceError(f"{name}: none of its kernels was launched within a ProfilerStep")
    devices = document.get("deviceProperties") or []
    rank = None if info.get("rank") is None else int(info["rank"])
    gpu = str(devices[0].get("name")) if devices else None
    return KinetoFile(name, rank, groups.world_size, gpu, len(devices) or None, steps)


def _events(entries: list[Any], name: str) -> list[_Event]:
    """The events that are read, by their start, and an outer one before those within it."""
    kept = [each for each in entries if each and "ph" in each and without_unread(each)]
    # CUPTI gives a time of 0 to a kernel whose record it lost.
    if any(float(each["ts"]) * _PS_PER_US > LONGEST_PS for each in kept):
        kept = [each for each in kept if float(each["ts"])]
    first_us = min((float(each["ts"]) for each in kept), default=0)
    events = []
    for each in kept:
        start_ps = round((float(each["ts"]) - first_us) * 1000) * 1000
        end_ps = start_ps + round(float(each["dur"]) * 1000) * 1000
        if not start_ps <= end_ps <= LONGEST_PS:
            raise TraceError(
                f"{name}: {str(each['name'])[:60]!r} at ts {each['ts']} ends before it starts, "
                "or over a day after the first event"
            )
        words = each["name"], each["cat"].lower(), each["pid"], each["tid"]
        label, category, process, thread = map(str, words)
        args = each.get("args") or {}
        events.append(_Event(start_ps, end_ps, label, category, process, thread, args))
    return sorted(events, key=lambda event: (event.start_ps, -event.end_ps))


def _on_own_gpu(events: Sequence[_Event], name: str) -> list[_Event]:
    on_gpu = [event for event in events if event.category in _ON_GPU]
    if not on_gpu:
        raise TraceError(
            f"{name}: holds no GPU kernels; profile with ProfilerActivity.CUDA among the activities"
        )
    devices = Counter(event.process for event in on_gpu)
    ((own, count),) = devices.most_common(1)
    if count < _OWN_GPU_SHARE * len(on_gpu):
        raise TraceError(f"{name}: has kernels of {len(devices)} GPUs; give a file for each rank")
    return [event for event in on_gpu if event.process == own]


def _launch_times(
    on_gpu: Sequence[_Event], launches: Sequence[_Event | None], api: Sequence[_Event]
) -> Iterator[int]:
    """Correlations count the calls of the API. So a launch that was not recorded came after the
    call with the next lower one, or else before the profile began.
    """
    numbered = sorted((int(each.args.get("correlation", 0)), each.start_ps) for each in api)
    for event, launch in zip(on_gpu, launches, strict=True):
        if launch or not api or "correlation" not in event.args:
            yield (launch or event).start_ps
        else:
            count = bisect_right(numbered, (int(event.args["correlation"]), 0))
            yield min(numbered[count - 1][1], event.start_ps) if count else -1


class _HostOps:
    """The host's communication ops. Those that lie within each other are one call's."""

    def __init__(self, events: Sequence[_Event]) -> None:
        self.nests: dict[str, list[list[_Event]]] = defaultdict(list)
        self._by_id: dict[object, _Event] = {}
        for event in events:
            if event.category in _ON_HOST and event.name.startswith(_COMMUNICATION_OPS):
                nests = self.nests[event.thread]
                if not nests or event.start_ps >= nests[-1][0].end_ps:
                    nests.append([])
                if event.args.get("Collective name") != "wait" or not nests[-1]:
                    nests[-1].append(event)
                self._by_id[event.args.get("External id")] = event
        self._by_id.pop(None, None)

    def of(self, kernel: _Event) -> _Event | None:
        is_nccl = _NCCL_KERNEL.match(kernel.name)
        return self._by_id.get(kernel.args.get("External id")) if is_nccl else None

    def before(self, event: _Event) -> int:
        """How many nests of its thread start no later than the event."""
        nests = self.nests[event.thread]
        return bisect_right(nests, event.start_ps, key=lambda nest: nest[0].start_ps)

    def around(self, event: _Event) -> list[_Event]:
        count = self.before(event)
        nest = self.nests[event.thread][count - 1] if count else []
        return nest if nest and event.start_ps < nest[0].end_ps else []

    def is_launching(self, event: _Event) -> bool:
        return any(each.name.startswith(("nccl:", "c10d::")) for each in self.around(event))


def _calls(
    nccl: list[tuple[Kernel, _Event, _Event | None]], host_ops: _HostOps, groups: ProcessGroups
) -> list[NcclCall]:
    calls: list[NcclCall] = []
    taken: Counter[str] = Counter()
    last_nest: list[_Event] = []
    for kernel, event, launch in sorted(nccl, key=lambda each: each[0].launch_ps):
        nest = host_ops.around(launch) if launch else []
        if nest and nest is last_nest and calls[-1].stream == kernel.stream:
            # NCCL may run one call as several kernels.
            calls[-1] = replace(calls[-1], duration_ps=event.end_ps - calls[-1].start_ps)
            continue
        last_nest = nest
        meanings = [meaning([Described(e.name, e.args) for e in (*nest, event)], groups)]
        if launch:
            first, taken[launch.thread] = taken[launch.thread], host_ops.before(launch)
            if meanings[0].op in ("send_receive", "unknown"):
                # A batch's sends and receives launch nothing. One kernel follows for them all.
                batch = (
                    meaning([Described(e.name, e.args) for e in each], groups)
                    for each in host_ops.nests[launch.thread][first : taken[launch.thread]]
                )
                meanings = [each for each in batch if each.op in ("send", "receive")] or meanings
        times = kernel.start_ps, kernel.duration_ps, kernel.launch_ps
        calls += [NcclCall(*each, kernel.stream, *times) for each in meanings]
    return calls


def _steps(
    events: Sequence[_Event],
    kernels: list[Kernel],
    calls: list[NcclCall],
    host_calls: list[HostCall],
) -> list[Step]:
    marks = [
        Step(int(match[1]), event.start_ps, event.end_ps)
        for event in events
        if event.category in _ON_HOST and (match := _STEP.match(event.name))
    ]
    work: list[Kernel | NcclCall] = [*kernels, *calls]
    if not marks:
        launches_ps = [max(0, each.launch_ps) for each in work]
        marks = [Step(None, min(launches_ps), max(launches_ps))]
    earlier, later = Step(None, 0, 0), Step(None, marks[-1].host_end_ps + 1, 0)
    steps = [earlier, *marks, later]
    starts_ps = [step.host_start_ps for step in steps[1:]]
    for kernel in sorted(kernels, key=lambda each: each.launch_ps):
        steps[bisect_right(starts_ps, kernel.launch_ps)].kernels.append(kernel)
    for call in calls:
        steps[bisect_right(starts_ps, call.launch_ps)].calls.append(call)
    for host_call in host_calls:
        steps[bisect_right(starts_ps, host_call.start_ps)].host_calls.append(host_call)
    end_ps = 0
    for step in steps:
        work = [*step.kernels, *step.calls]
        step.start_ps = max(end_ps, step.host_start_ps)
        ends_ps = (each.start_ps + each.duration_ps for each in work)
        step.end_ps = end_ps = max(step.start_ps, step.host_end_ps, *ends_ps)
    return [step for step in marks if step.kernels or step.calls]
