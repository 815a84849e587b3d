"""The rule by which every shard, wherever it runs, chooses the same rounds."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from actors.shard import NEVER, Batch

Agreement = tuple[int, int, bool]
"""All shards' lower bounds as one: the earliest time, all the unfinished, and any failure."""


class GroupStatus(NamedTuple):
    """Where all shards stand between two calls of `run_until`."""

    now_ps: int
    """Everything before this time has been simulated."""
    next_ps: int
    """The earliest event still to come, or NEVER."""
    unfinished: int
    failed: bool
    rounds: int
    """Rounds run by this call."""


class PeerGroup(Protocol):
    """The shards of one process, with their means of reaching the others."""

    def agree(self) -> Agreement:
        """Exchange lower bounds and nothing else."""

    def step(self, until_ps: int) -> Agreement:
        """Advance, then exchange packets and lower bounds."""

    def settle(self, now_ps: int) -> None:
        """Hand over the last inbox."""


class Clock:
    """Simulated time, which every process keeps for itself and moves alike.

    A round starts at the earliest event anywhere and lasts one lookahead, so nothing that is sent
    in it can matter to another shard before it ends.
    """

    def __init__(self, lookahead_ps: int) -> None:
        self._lookahead_ps = lookahead_ps
        self._now_ps = 0

    def run_until(
        self, peers: PeerGroup, time_ps: int, max_rounds: int, stop_when_done: bool
    ) -> GroupStatus:
        now_ps, lookahead_ps, step = self._now_ps, self._lookahead_ps, peers.step
        time_ps = max(min(time_ps, NEVER), now_ps)
        rounds = 0
        next_ps, unfinished, failed = peers.agree()
        while not (stop_when_done and (failed or not unfinished)):
            start_ps = next_ps if next_ps > now_ps else now_ps
            if start_ps >= time_ps:
                now_ps = now_ps if time_ps == NEVER else time_ps
                break
            if rounds >= max_rounds:
                break
            now_ps = start_ps + lookahead_ps
            if now_ps > time_ps:
                now_ps = time_ps
            next_ps, unfinished, failed = step(now_ps)
            rounds += 1
        peers.settle(now_ps)
        self._now_ps = now_ps
        return GroupStatus(now_ps, int(next_ps), int(unfinished), bool(failed), rounds)


def require_empty(outbox: Sequence[Batch]) -> None:
    """Refuses packets after the last exchange of a call, since they would vanish."""
    if any(batch.size for batch in outbox):
        raise RuntimeError("the shard sent packets earlier than its lower bound had announced")
