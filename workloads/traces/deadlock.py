"""Plays a trace without time, to see that every rank gets through it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from workloads.traces.folding import Piece
from workloads.traces.tracks import Op, TraceError

Seat = tuple[int, int]
"""A rank, and one of its pieces."""
_MOST_SHOWN = 8


@dataclass(frozen=True, eq=False)
class Meeting:
    op: Op
    seats: Sequence[Seat]
    is_eager: bool
    """The first seat is a send, which waits for nobody. In a collective, all wait for all."""


def refuse_deadlock(pieces: Sequence[Sequence[Piece]], meetings: Sequence[Meeting]) -> None:
    needs: dict[Seat | Meeting, list[Seat | Meeting]] = {
        (rank, number): [(rank, each) for each in piece.after]
        for rank, own in enumerate(pieces)
        for number, piece in enumerate(own)
    }
    for meeting in meetings:
        if meeting.is_eager:
            needs[meeting.seats[1]].append(meeting.seats[0])
            continue
        needs[meeting] = [need for seat in meeting.seats for need in needs[seat]]
        for seat in meeting.seats:
            needs[seat] = [meeting]
    followers = defaultdict(list)
    for waiter, own in needs.items():
        for need in own:
            followers[need].append(waiter)
    waits = {waiter: len(own) for waiter, own in needs.items()}
    ended = [waiter for waiter, count in waits.items() if not count]
    for each in ended:
        for waiter in followers[each]:
            waits[waiter] -= 1
            if not waits[waiter]:
                ended.append(waiter)
    if len(ended) == len(needs):
        return
    seen: dict[Seat | Meeting, int] = {}
    stuck = next(waiter for waiter, count in waits.items() if count)
    while stuck not in seen:
        seen[stuck] = len(seen)
        stuck = next(need for need in needs[stuck] if waits[need])
    seats = [each for each in list(seen)[seen[stuck] :] if isinstance(each, tuple)]
    first, *rest = (call for rank, number in seats if (call := pieces[rank][number].call))
    chain = [f"the {call.kind} in {call.place}" for call in rest[:_MOST_SHOWN]]
    chain += [f"{len(rest) - _MOST_SHOWN} more, the last of them"] * (len(rest) > _MOST_SHOWN)
    raise TraceError(
        f"{first.place}: deadlock: this {first.kind} waits for "
        + ", which waits for ".join([*chain, "the first"])
    )
