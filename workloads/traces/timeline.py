"""Turns the timeline of one captured step into its calls and the fixed times between them.

A profiler records when things ran, and not what they waited for. These rules recover that:

- A kernel follows its launch, and the kernel before it on its stream.
- A NCCL call follows the compute that had been launched and had ended when it started.
- After the host has made a stream wait for an event, each stream's next kernel follows whatever
  had ended by its start. So does every kernel where waits were not recorded, as in a CUDA graph.
- A kernel that stood idle until another stream's ended follows that.
- The host follows what it synchronized with, or was blocked by.

What is left of each gap is kept, so the captured durations of the calls would give back the step.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from workloads.traces.kineto_calls import NcclCall
from workloads.traces.kineto_file import HostCall, Kernel, Step

_ROUNDING_PS = 10**6
"""Older traces are in whole microseconds."""
_WAKING_PS = 20 * 10**6
"""A kernel starts within this time of what it waits for."""
_BLOCKED_PS = 100 * 10**6
"""A launch takes microseconds. One that took this long found the GPU's queue full."""
_START = -1
_LAST = 2**63
"""Of what happens at one instant, the return of a host's call comes last."""

_Time = dict[int, int]
"""The latest of some times, each an offset from the end of a NCCL kernel or from `_START`."""


class Stretch(NamedTuple):
    """A call, or else a fixed time."""

    call: NcclCall | None
    time_ps: int
    after: tuple[int, ...]


@dataclass(eq=False)
class _Work:
    """A kernel, with its calls if it is NCCL's."""

    stream: int
    launch_ps: int
    start_ps: int
    end_ps: int
    calls: list[NcclCall]
    end: _Time = field(default_factory=dict)


@dataclass
class _Stream:
    work: list[_Work] = field(default_factory=list)
    ends_ps: list[int] = field(default_factory=list)

    def last_ended(self, by_ps: int) -> _Work | None:
        count = bisect_right(self.ends_ps, by_ps + _ROUNDING_PS)
        return self.work[count - 1] if count else None


def stretches(step: Step) -> list[Stretch]:
    """The step's graph. Calls keep the order in which they were launched."""
    return _Timeline(step).stretches


def _later(time: _Time, by_ps: int) -> _Time:
    return {origin: offset_ps + by_ps for origin, offset_ps in time.items()}


def _work_of(step: Step) -> list[_Work]:
    def work(each: Kernel | NcclCall) -> _Work:
        end_ps = each.start_ps + each.duration_ps
        return _Work(each.stream, each.launch_ps, each.start_ps, end_ps, [])

    batches: dict[tuple[int, int], _Work] = {}
    for call in step.calls:
        batches.setdefault((call.stream, call.start_ps), work(call)).calls.append(call)
    return [*map(work, step.kernels), *batches.values()]


class _Timeline:
    def __init__(self, step: Step) -> None:
        self.stretches: list[Stretch] = []
        self._step = step
        self._streams: dict[int, _Stream] = defaultdict(_Stream)
        self._last: _Work | None = None
        self._waits_ps = sorted(
            call.start_ps
            for call in step.host_calls
            if call.name.endswith("StreamWaitEvent") and not call.is_in_collective
        )
        # For each NCCL kernel: when it starts, the soonest that can be, and its stretches.
        self._starts: dict[int, _Time] = {_START: {}}
        self._soonest_ps = {_START: 0}
        self._ends: dict[int, tuple[int, ...]] = {_START: ()}
        self._chains: dict[int, tuple[int, tuple[int, ...]]] = {}
        self._host: _Time = {_START: step.host_start_ps - step.start_ps}
        self._host_ps, self._blocked_ps = step.host_start_ps, 0
        self._play()

    def _play(self) -> None:
        step, work = self._step, _work_of(self._step)
        launches_ps = {each.launch_ps for each in work}
        threads = {call.thread for call in step.host_calls if call.start_ps in launches_ps}
        events: list[tuple[int, int, _Work | HostCall]] = [
            (call.start_ps + call.duration_ps, _LAST, call)
            for call in step.host_calls
            if call.thread in threads
        ]
        events += [(each.launch_ps, each.start_ps, each) for each in work]
        for _, _, event in sorted(events, key=lambda each: each[:2]):
            if isinstance(event, _Work):
                self._launch(event)
            else:
                self._block(event)
        ends = [stream.work[-1].end for stream in self._streams.values()]
        if step.host_calls:
            self._advance(step.host_end_ps)
            # However far ahead the host is, the next step cannot begin before it has done this one.
            busy_ps = step.host_end_ps - step.host_start_ps - self._blocked_ps
            ends += [self._host, {_START: min(busy_ps, step.duration_ps)}]
        self._reach(self._latest(ends))

    def _advance(self, to_ps: int) -> None:
        if to_ps > self._host_ps:
            self._host, self._host_ps = _later(self._host, to_ps - self._host_ps), to_ps

    def _block(self, call: HostCall) -> None:
        end_ps, synchronizes = call.start_ps + call.duration_ps, "Synchronize" in call.name
        is_copy = "Memcpy" in call.name
        if not synchronizes and not is_copy and call.duration_ps < _BLOCKED_PS:
            return
        awaited = ended = self._ended(end_ps)
        if "DeviceSynchronize" not in call.name and "CtxSynchronize" not in call.name:
            could_block = synchronizes or call.duration_ps >= _BLOCKED_PS
            since_ps = max(call.start_ps, end_ps - _BLOCKED_PS)
            awaited = [each for each in ended if could_block and each.end_ps > since_ps]
            # The stream is not recorded. It is taken for that of the last launch.
            if self._last and self._last in ended:
                is_own_copy = is_copy and self._last.launch_ps == call.start_ps
                awaited += [self._last] * (is_own_copy or "StreamSynchronize" in call.name)
        if awaited:
            self._advance(call.start_ps)
            free_ps = max(self._host_ps, *(each.end_ps for each in awaited))
            self._blocked_ps += free_ps - self._host_ps
            self._host = self._latest([self._host, *(each.end for each in awaited)])
            self._host_ps = free_ps

    def _ended(self, by_ps: int) -> list[_Work]:
        return [*filter(None, (stream.last_ended(by_ps) for stream in self._streams.values()))]

    def _launch(self, work: _Work) -> None:
        step, stream = self._step, self._streams[work.stream]
        before = [(each.end_ps, each.end) for each in stream.work[-1:]]
        if step.host_calls:
            self._advance(work.launch_ps)
            before.append((self._host_ps, self._host))
        if work.start_ps >= step.start_ps or not before:
            before.append((step.start_ps, {_START: 0}))
        ready_ps = max(at_ps for at_ps, _ in before)
        before += [(each.end_ps, each.end) for each in self._awaited(work, stream, ready_ps)]
        gap_ps = work.start_ps - max(at_ps for at_ps, _ in before)
        start = _later(self._latest(time for _, time in before), gap_ps)
        work.end = _later(start, work.end_ps - work.start_ps)
        if work.calls:
            # A call that a host far ahead ran during the last step holds nothing up in this one.
            end = self._add(work.calls, start)
            work.end = end if work.end_ps > step.start_ps else work.end
        stream.ends_ps.append(max([work.end_ps, *stream.ends_ps[-1:]]))
        stream.work.append(work)
        self._last = work

    def _awaited(self, work: _Work, stream: _Stream, ready_ps: int) -> list[_Work]:
        """What it waited for on other streams."""
        since_ps = stream.work[-1].launch_ps if stream.work else -1
        waits = bisect_right(self._waits_ps, work.launch_ps) - bisect_left(self._waits_ps, since_ps)
        is_in_graph = self._last is not None and self._last.launch_ps == work.launch_ps
        awaits_all = waits or is_in_graph or not self._waits_ps
        stood_idle = work.start_ps - ready_ps > _WAKING_PS
        return [
            each
            for each in self._ended(work.start_ps)
            if awaits_all
            or (work.calls and not each.calls)
            or (stood_idle and work.start_ps - each.end_ps <= _WAKING_PS)
        ]

    def _latest(self, times: Iterable[_Time]) -> _Time:
        """Their maximum, without the terms that cannot be it however short the calls are."""
        latest: _Time = {}
        for time in times:
            for origin, offset_ps in time.items():
                latest[origin] = max(offset_ps, latest.get(origin, offset_ps))
        for origin, offset_ps in [*latest.items()]:
            for earlier, between_ps in (
                *self._starts[origin].items(),
                *[(_START, self._soonest_ps[origin])] * (origin != _START),
            ):
                if earlier in latest and latest[earlier] <= between_ps + offset_ps:
                    del latest[earlier]
        return latest

    def _add(self, calls: list[NcclCall], start: _Time) -> _Time:
        after, origin = self._reach(start), len(self.stretches)
        self.stretches += [Stretch(call, 0, after) for call in calls]
        self._starts[origin] = start
        self._soonest_ps[origin] = max(self._soonest_ps[each] + start[each] for each in start)
        self._ends[origin] = tuple(range(origin, len(self.stretches)))
        return {origin: 0}

    def _reach(self, time: _Time) -> tuple[int, ...]:
        """The stretches after which it is that time. Those from one origin form a chain."""
        after: list[int] = []
        for origin, offset_ps in time.items():
            reached_ps, last = self._chains.get(origin, (0, self._ends[origin]))
            if offset_ps < reached_ps:
                reached_ps, last = 0, self._ends[origin]
            if offset_ps > reached_ps:
                self.stretches.append(Stretch(None, offset_ps - reached_ps, last))
                last = (len(self.stretches) - 1,)
                self._chains[origin] = offset_ps, last
            after += last
        return tuple(after)
