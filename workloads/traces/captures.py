"""Makes a job's roles from the captured steps of some or all of its ranks."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import median_low
from typing import NamedTuple, cast

import numpy as np

from workloads.program import Groups, Numbers
from workloads.traces.chakra_file import Call
from workloads.traces.deadlock import MatchedCalls, PieceId, refuse_deadlock
from workloads.traces.folding import Piece
from workloads.traces.kineto_calls import NcclCall
from workloads.traces.kineto_file import KinetoFile, Step
from workloads.traces.ops import Kind, Sends, TraceCollective, TraceError, TraceRole
from workloads.traces.stand_ins import (
    ONE_TO_ONE,
    SHIFT,
    groups_of,
    shape_of,
    stand_ins,
    with_shifts,
)
from workloads.traces.timeline import stretches

_OTHER_LIBRARIES = ("deep_ep", "nvshmem", "userbuffers", "cross_device_reduce", "multimem_")
"""Kernels with these in their names communicate without NCCL."""


@dataclass(frozen=True)
class Capture:
    roles: Sequence[TraceRole]
    unsized: Mapping[TraceCollective | Sends, int]
    """The ops whose size the trace lacks, each with the least time that it was seen to take."""
    step: int | None
    step_ps: int
    """What that step took when it was captured."""
    traced_ranks: int
    notes: Sequence[str]
    """What had to be assumed."""


class _MismatchError(TraceError):
    """The ranks' files do not hold the same calls."""


def capture_of(files: Sequence[KinetoFile], job_ranks: int) -> Capture:
    """The step of median length, on as many ranks as the captured job had."""
    by_rank, world_size = _by_rank(files, job_ranks)
    number, step_ps = _median_step(files)
    steps = {rank: _step_of(file, number, rank, world_size) for rank, file in by_rank.items()}
    notes = [*_notes(files, number)]
    try:
        matching = _Matching(steps, by_rank, world_size)
    except _MismatchError as mismatch:
        if any(call.op in ONE_TO_ONE for step in steps.values() for call in step.calls):
            raise
        rank = max(steps, key=lambda each: len(steps[each].calls))
        steps = {rank: steps[rank]}
        matching = _Matching(steps, by_rank, world_size)
        notes.append(f"rank {rank} stands for all, since the files disagree: {mismatch}")
    return Capture(matching.roles(), matching.unsized, number, step_ps, len(steps), notes)


def _by_rank(files: Sequence[KinetoFile], job_ranks: int) -> tuple[dict[int, KinetoFile], int]:
    first, by_rank = files[0], dict[int, KinetoFile]()
    for file in files:
        if file.rank is None and len(files) > 1:
            raise TraceError(f"{file.name}: does not say which rank it is of (distributedInfo)")
        if file.world_size != first.world_size:
            raise TraceError(
                f"{file.name}: is of a job of {file.world_size} ranks, and {first.name} of one of "
                f"{first.world_size}; keep one capture in a folder"
            )
        if (other := by_rank.setdefault(file.rank or 0, file)) is not file:
            raise TraceError(
                f"{file.name}: is of rank {file.rank}, as {other.name} is; keep one capture in a "
                "folder, or name one file"
            )
    world_size = first.world_size or job_ranks
    if world_size > job_ranks:
        raise TraceError(
            f"{first.name}: the trace has {world_size} ranks, and the job {job_ranks} GPUs"
        )
    for rank, file in by_rank.items():
        if not 0 <= rank < world_size:
            raise TraceError(f"{file.name}: is of rank {rank}, in a job of {world_size} ranks")
    return dict(sorted(by_rank.items())), world_size


def _median_step(files: Sequence[KinetoFile]) -> tuple[int | None, int]:
    """Of the steps that all files have, the number and the time of the middle one."""
    times_ps = {step.number: step.duration_ps for step in files[0].steps}
    for file in files[1:]:
        own = {step.number: step.duration_ps for step in file.steps}
        times_ps = {key: max(own[key], each) for key, each in times_ps.items() if key in own}
        if not times_ps:
            raise TraceError(f"{file.name}: has no ProfilerStep in common with the other files")
    middle_ps = median_low(times_ps.values())
    return next(each for each in times_ps.items() if each[1] == middle_ps)


def _step_of(file: KinetoFile, number: int | None, rank: int, world_size: int) -> Step:
    """That step, with the least time of each call in any step, and a group for each collective."""
    step = next(each for each in file.steps if each.number == number)
    ops = [call.op for call in step.calls]
    alike = [each.calls for each in file.steps if [call.op for call in each.calls] == ops]
    # Each process group has a stream of its own.
    sizes = {call.stream: call.group_size for call in step.calls if call.group_size}
    blocks: dict[int, tuple[int, ...]] = {}
    checked: set[int] = set()
    calls = []
    for call, *repeats in zip(step.calls, *alike, strict=True):
        group = call.group
        if group is None and call.op not in ONE_TO_ONE:
            size = call.group_size or sizes.get(call.stream, world_size)
            if size not in blocks:
                blocks[size] = tuple(range(rank - rank % size, rank - rank % size + size))
            group = blocks[size]
        fault = _fault(call, None if id(group) in checked else group, rank, world_size)
        if fault:
            raise TraceError(f"{_place(file.name, step, call)}: {fault}")
        checked.add(id(group))
        calls.append(replace(call, group=group, least_ps=min(each.duration_ps for each in repeats)))
    return replace(step, calls=calls)


def _fault(call: NcclCall, group: tuple[int, ...] | None, rank: int, world_size: int) -> str | None:
    if call.op in ("send_receive", "unknown") or (call.op in ONE_TO_ONE and call.peer is None):
        return (
            "the trace does not say what this NCCL kernel sent to whom; profile with "
            "ProfilerActivity.CPU too, and with record_shapes=True"
        )
    if call.peer is not None and not 0 <= call.peer < world_size:
        return f"its peer, rank {call.peer}, is not in the job of {world_size} ranks"
    if group and (rank not in group or len({r for r in group if 0 <= r < world_size}) < len(group)):
        return f"its process group does not fit rank {rank} in a job of {world_size} ranks"
    return None


def _place(name: str, step: Step, call: NcclCall) -> str:
    return f"{name}, {(call.start_ps - step.start_ps) / 1e9:.3f} ms into the step"


def _notes(files: Sequence[KinetoFile], number: int | None) -> Iterator[str]:
    steps = [step for file in files for step in file.steps if step.number == number]
    if number is None:
        yield "the trace has no ProfilerStep, so all of it is one step; call the profiler's step()"
    if any(len({c.stream for c in step.calls if c.group is None}) > 1 for step in steps):
        yield (
            "the trace uses several process groups and does not name their ranks, as newer PyTorch "
            "does; each is taken for all ranks, or for consecutive ones if its size shows"
        )
    names = {kernel.name for step in steps for kernel in step.kernels}
    if found := [word for word in _OTHER_LIBRARIES if any(word in name for name in names)]:
        yield (
            f"kernels of {', '.join(found)} communicate without NCCL, so they keep their captured "
            "time and send nothing"
        )


@dataclass
class _End:
    """One file's calls of one channel: in groups of one shape, or to or from ranks so far away."""

    rows: Numbers
    """The groups, or the pairs of source and destination, of the ranks that it stands for."""
    calls: list[tuple[PieceId, NcclCall]] = field(default_factory=list)


class _Side(NamedTuple):
    rank: int
    column: int
    """It is 1 for a receiver, and otherwise 0."""


class _Matching:
    """The nth call of a channel is the same on all its ranks."""

    def __init__(
        self, steps: Mapping[int, Step], files: Mapping[int, KinetoFile], world_size: int
    ) -> None:
        self._names = {rank: file.name for rank, file in files.items()}
        steps = with_shifts(steps) if len(steps) < world_size else steps
        self._stand_in = stand_ins(steps, self._names, world_size)
        self._members = {rank: np.flatnonzero(self._stand_in == rank) for rank in steps}
        self._pieces: list[list[Piece]] = []
        self._channels: dict[int | tuple[int, ...], dict[_Side, _End]] = defaultdict(dict)
        self.unsized: dict[TraceCollective | Sends, int] = {}
        for rank, step in steps.items():
            self._add(rank, step)
        self._matches = [
            match
            for channel, ends in self._channels.items()
            for sides in self._linked(ends, isinstance(channel, int))
            for match in self._matched({side: ends[side] for side in sides})
        ]
        refuse_deadlock(self._pieces, self._matches)

    def roles(self) -> list[TraceRole]:
        ops = {piece_id: match.op for match in self._matches for piece_id in match.piece_ids}
        return [
            TraceRole(ranks, [(ops.get((file, n), p.time_ps), p.after) for n, p in enumerate(own)])
            for file, (ranks, own) in enumerate(
                zip(self._members.values(), self._pieces, strict=True)
            )
        ]

    def _add(self, rank: int, step: Step) -> None:
        name, members, pieces = self._names[rank], self._members[rank], list[Piece]()
        known: dict[int, _End] = {}
        for call, time_ps, after in stretches(step):
            if call is None or (call.op in ONE_TO_ONE and call.peer == rank):
                pieces.append(Piece(None, time_ps, after))
                continue
            if call.op in ONE_TO_ONE:
                assert call.peer is not None
                column, away = ONE_TO_ONE.index(call.op), call.peer - rank
                ends, side = self._channels[-away if column else away], _Side(rank, column)
                if side not in ends:
                    pairs = np.column_stack([members, members + away])
                    if not 0 <= pairs.min() <= pairs.max() < len(self._stand_in):
                        raise TraceError(
                            f"{name}: its sends fit no pipeline; add all ranks' traces"
                        )
                    ends[side] = _End(pairs[:, ::-1] if column else pairs)
                end = ends[side]
            elif (found := known.get(id(call.group))) is None:
                assert call.group
                rows = groups_of(members, call.group, len(self._stand_in), name)
                end = self._channels[shape_of(call.group)].setdefault(_Side(rank, 0), _End(rows))
                if not np.array_equal(end.rows, rows):
                    raise _MismatchError(f"{name}: is in two overlapping groups of one shape")
                known[id(call.group)] = end
            else:
                end = found
            end.calls.append(((len(self._pieces), len(pieces)), call))
            named = Call(call.op, call.size_bytes, "", call.peer, 0, _place(name, step, call))
            pieces.append(Piece(named, 0, after))
        self._pieces.append(pieces)

    def _linked(self, ends: Mapping[_Side, _End], is_pairwise: bool) -> Iterator[list[_Side]]:
        """The sets of ends whose ranks meet, and which therefore share their ops."""
        left = dict(ends)
        while left:
            sides = [next(iter(left))]
            seen, read = set(sides), set[bytes]()
            for side in sides:
                if (end := left.pop(side, None)) is None:
                    call = self._call(ends[sides[0]].calls[0][0])
                    raise _MismatchError(
                        f"{call.place}: this {call.kind} has no partner in {self._names[side.rank]}"
                    )
                if (key := end.rows.tobytes()) in read:
                    continue
                read.add(key)
                traced = self._stand_in[end.rows]
                for column, ranks in enumerate(traced.T if is_pairwise else [traced]):
                    met = {_Side(rank, column) for rank in np.unique(ranks).tolist()} - seen
                    sides += sorted(met)
                    seen |= met
            yield sorted(sides, key=lambda side: side.column)

    def _call(self, piece_id: PieceId) -> Call:
        call = self._pieces[piece_id[0]][piece_id[1]].call
        assert call
        return call

    def _matched(self, ends: Mapping[_Side, _End]) -> Iterator[MatchedCalls]:
        counts = {side: len(end.calls) for side, end in ends.items()}
        most, fewest = max(counts, key=counts.__getitem__), min(counts, key=counts.__getitem__)
        if counts[most] > counts[fewest]:
            call = self._call(ends[most].calls[counts[fewest]][0])
            raise _MismatchError(
                f"{call.place}: this {call.kind} has no partner in {self._names[fewest.rank]}"
            )
        distinct = {end.rows.tobytes(): end.rows for end in ends.values()}
        rows = np.unique(np.concatenate([*distinct.values()]), axis=0)
        groups, sources, destinations = Groups(rows.ravel(), rows.shape[1]), rows[:, 0], rows[:, -1]
        for row in zip(*(end.calls for end in ends.values()), strict=True):
            piece_ids, calls = [each[0] for each in row], [each[1] for each in row]
            self._check_alike(piece_ids)
            first = calls[0]
            size_bytes = max(
                (c.size_bytes for c in calls if c.size_bytes is not None), default=None
            )
            op: TraceCollective | Sends
            if first.op in ONE_TO_ONE:
                op = Sends(sources, destinations, np.full(len(rows), size_bytes or 0))
            elif first.op == SHIFT:
                onward = np.roll(rows, -(first.peer or 0), axis=1).ravel()
                op = Sends(groups.members, onward, np.full(rows.size, size_bytes or 0))
            else:
                op = TraceCollective(cast(Kind, first.op), groups, size_bytes or 0)
            if size_bytes is None and groups.size > 1:
                self.unsized[op] = min(call.least_ps for call in calls)
            if first.op in ONE_TO_ONE:
                # Only a send and its own receive are held to the rule against deadlock.
                senders = sum(not side.column for side in ends)
                yield from (MatchedCalls(op, [piece_ids[0], p], True) for p in piece_ids[senders:])
                yield from (
                    MatchedCalls(op, [p, piece_ids[-1]], True) for p in piece_ids[1:senders]
                )
            else:
                yield MatchedCalls(op, piece_ids, is_eager=False)

    def _check_alike(self, piece_ids: Sequence[PieceId]) -> None:
        first, *others = map(self._call, piece_ids)
        for call in others:
            is_alike = call.kind == first.kind or call.kind in ONE_TO_ONE
            if call.kind in ("all_reduce", "broadcast") and call.size_bytes and first.size_bytes:
                is_alike = is_alike and call.size_bytes == first.size_bytes
            if not is_alike:
                raise _MismatchError(
                    f"{call.place}: this {call.described} does not match the {first.described} "
                    f"that it meets in {first.place}"
                )
