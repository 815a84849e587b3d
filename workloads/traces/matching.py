"""Finds the calls of different ranks that belong together."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import zip_longest
from typing import cast

import numpy as np

from workloads.program import Groups
from workloads.traces.chakra_file import Call, read_rank
from workloads.traces.deadlock import MatchedCalls, refuse_deadlock
from workloads.traces.folding import Piece, fold
from workloads.traces.ops import (
    Kind,
    Op,
    Roofline,
    Sends,
    Task,
    TraceCollective,
    TraceError,
    TraceRole,
)
from workloads.traces.peers import Calls, with_peers


def chakra_roles(
    files: Sequence[tuple[str, bytes]], job_ranks: int, roofline: Roofline, is_stored: bool
) -> tuple[list[TraceRole], bool]:
    """The roles in the ranks' files, and whether any compute was timed by the roofline.

    One file alone is replayed on `job_ranks`. A run's stored copy may have no timing.
    """
    pieces: list[list[Piece]] = []
    declared: dict[str, list[int]] = {}
    is_derived = False
    for rank, (name, content) in enumerate(files):
        file = read_rank(content, name, rank, roofline)
        if file.has_tensors and not is_stored and not any(entry.time_ps for entry in file.entries):
            raise TraceError(
                f"{name}: its compute has neither duration_micros nor num_ops, so it would take no "
                "time; join the capture to its Kineto trace first, with chakra_trace_link"
            )
        pieces.append(fold(file))
        declared |= file.groups
        is_derived = is_derived or any(entry.is_derived for entry in file.entries)
    if len(files) == 1:
        return [_replayed(pieces[0], declared, job_ranks)], is_derived
    return _matched(pieces, declared, [name for name, _ in files]), is_derived


def _matched(
    pieces: list[list[Piece]], declared: dict[str, list[int]], names: list[str]
) -> list[TraceRole]:
    calls = [
        ((rank, number), piece.call)
        for rank, own in enumerate(pieces)
        for number, piece in enumerate(own)
        if piece.call
    ]
    calls = with_peers(calls, declared, len(names))
    matches = _collectives(calls, declared, names) + _sends(calls, names)
    refuse_deadlock(pieces, matches)
    ops = {piece_id: matched.op for matched in matches for piece_id in matched.piece_ids}
    alike: dict[tuple[Task, ...], list[int]] = defaultdict(list)
    for rank, own in enumerate(pieces):
        tasks = ((ops.get((rank, n), piece.time_ps), piece.after) for n, piece in enumerate(own))
        alike[tuple(tasks)].append(rank)
    return [TraceRole(np.array(ranks, np.int64), tasks) for tasks, ranks in alike.items()]


def _is_collective(call: Call) -> bool:
    return call.kind not in ("send", "receive")


def _replayed(pieces: list[Piece], declared: dict[str, list[int]], ranks: int) -> TraceRole:
    """One rank's trace as a data-parallel job, in which every rank does the same."""
    everyone = Groups(np.arange(ranks), ranks)
    world = max(map(len, declared.values()), default=0)
    tasks: list[Task] = []
    for piece in pieces:
        op: Op = piece.time_ps
        if call := piece.call:
            size = len(declared.get(call.group) or range(world))
            if not _is_collective(call) or 1 < size < world:
                raise TraceError(
                    f"{call.place}: this {call.kind} is not one of all ranks, so rank 0's file "
                    "cannot stand for the others; the files of rank 1 and up are missing"
                )
            op = 0 if size == 1 < world else _collective_op([call], everyone)
        tasks.append((op, piece.after))
    return TraceRole(everyone.members, tasks)


def _collectives(
    calls: Calls, declared: dict[str, list[int]], names: list[str]
) -> list[MatchedCalls]:
    """The nth collective of a process group is the same one on all its ranks."""
    by_group: dict[str, dict[int, Calls]] = defaultdict(lambda: defaultdict(list))
    for piece_id, call in calls:
        if _is_collective(call):
            by_group[call.group][piece_id[0]].append((piece_id, call))
    matches = []
    shared: dict[tuple[int, ...], Groups] = {}
    for group, by_rank in by_group.items():
        members = tuple(declared.get(group) or (by_rank if group else range(len(names))))
        for rank, own in by_rank.items():
            if rank not in members:
                raise TraceError(f"{own[0][1].place}: the rank is not in process group {group}")
        for rank in members:
            _check_rank(next(iter(by_rank.values()))[0][1], rank, names)
        groups = shared.setdefault(members, Groups(np.array(members, np.int64), len(members)))
        for row in zip_longest(*(by_rank.get(rank, []) for rank in members)):
            if None in row:
                call, absent = next(filter(None, row))[1], members[row.index(None)]
                raise TraceError(
                    f"{call.place}: deadlock: rank {absent} never joins this {call.kind}; "
                    f"{names[absent]} holds only {len(by_rank.get(absent, []))} collectives"
                    + (f" of process group {group}" if group else "")
                    + ", and may be truncated"
                )
            op = _collective_op([call for _, call in row], groups)
            matches.append(MatchedCalls(op, [piece_id for piece_id, _ in row], is_eager=False))
    return matches


def _check_rank(call: Call, rank: int, names: list[str]) -> None:
    if not 0 <= rank < len(names):
        raise TraceError(
            f"{call.place}: this {call.kind} needs rank {rank}, whose file is missing; "
            f"the last is {names[-1]}"
        )


def _mismatch(call: Call, other: Call) -> TraceError:
    return TraceError(
        f"{call.place}: this {call.described} does not match "
        f"the {other.described} that it meets in {other.place}"
    )


def _collective_op(calls: list[Call], groups: Groups) -> TraceCollective | Sends:
    """The op of matched calls. A trace gives what a rank puts in: in a gather, only its share."""
    first = calls[0]
    for call in calls:
        may_differ = call.kind in ("all_to_all", "scatter")
        if call.kind != first.kind or (call.size_bytes != first.size_bytes and not may_differ):
            raise _mismatch(call, first)
    sizes = np.array([call.size_bytes or 0 for call in calls])
    if first.kind == "all_to_all" and sizes.min() < sizes.max():
        sources, destinations = np.nonzero(~np.eye(groups.size, dtype=bool))
        members = groups.members
        return Sends(members[sources], members[destinations], sizes[sources] // groups.size)
    shares = groups.size if first.kind in ("all_gather", "gather") else 1
    return TraceCollective(cast(Kind, first.kind), groups, int(sizes.max()) * shares)


def _sends(calls: Calls, names: list[str]) -> list[MatchedCalls]:
    """The nth send from one rank to another with one tag is for the nth such receive."""
    channels: dict[tuple[int, int, int], tuple[Calls, Calls]] = defaultdict(lambda: ([], []))
    for piece_id, call in calls:
        if not _is_collective(call):
            assert call.peer is not None
            _check_rank(call, call.peer, names)
            ends = (piece_id[0], call.peer) if call.kind == "send" else (call.peer, piece_id[0])
            channels[*ends, call.tag][call.kind == "receive"].append((piece_id, call))
    matches = []
    for (source, destination, tag), (sends, receives) in channels.items():
        if len(sends) != len(receives):
            call = max(sends, receives, key=len)[min(len(sends), len(receives))][1]
            peer = destination if call.kind == "send" else source
            what = "send to" if call.kind == "send" else "receive from"
            raise TraceError(
                f"{call.place}: deadlock: this {what} rank {peer} with tag {tag} has no "
                f"{'receive' if call.kind == 'send' else 'send'} in {names[peer]}, "
                "which may be truncated"
            )
        for (sender, send), (receiver, receive) in zip(sends, receives, strict=True):
            if receive.size_bytes not in (None, send.size_bytes):
                raise _mismatch(receive, send)
            op = Sends(*np.array([[source], [destination], [send.size_bytes]], np.int64))
            matches.append(
                MatchedCalls(op if source != destination else 0, [sender, receiver], True)
            )
    return matches
