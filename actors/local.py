"""All shards in the driver's process, with no codec, socket or Ray."""

import time
from collections.abc import Callable, Sequence
from typing import Concatenate, Generic

import numpy as np

from actors.errors import as_actor_error, attempt
from actors.group import P, R, S, Spec, Warm, actor_names, method_call
from actors.lockstep import Agreement, Clock, GroupStatus, require_empty
from actors.shard import NEVER, Batch, Shard


class _SingleShard:
    """A single shard, whose lower bound is already the agreement."""

    current = 0

    def __init__(self, shard: Shard) -> None:
        self._shard = shard

    def agree(self) -> Agreement:
        return self._shard.lower_bound()

    def step(self, until_ps: int) -> Agreement:
        shard = self._shard
        shard.advance(until_ps, ())
        return shard.lower_bound()

    def settle(self, now_ps: int) -> None:
        self._shard.advance(now_ps, ())


class _SeveralShards:
    """Several shards that take turns. `current` is the one that an exception comes from."""

    def __init__(self, shards: Sequence[Shard]) -> None:
        self.current = 0
        self._shards = shards
        self._inboxes: list[list[Batch]] = [[] for _ in shards]

    def agree(self) -> Agreement:
        lower_bounds = []
        for index, shard in enumerate(self._shards):
            self.current = index
            lower_bounds.append(shard.lower_bound())
        times, unfinished, failed = zip(*lower_bounds, strict=True)
        return min(times), sum(unfinished), any(failed)

    def step(self, until_ps: int) -> Agreement:
        inboxes, self._inboxes = self._inboxes, [[] for _ in self._shards]
        for index, shard in enumerate(self._shards):
            self.current = index
            outbox = shard.advance(until_ps, inboxes[index])
            for inbox, batch in zip(self._inboxes, outbox, strict=True):
                if batch.size:
                    # Its sender may advance again, and reuse the arrays, before it is read.
                    inbox.append(copy_batch(batch))
        return self.agree()

    def settle(self, now_ps: int) -> None:
        inboxes, self._inboxes = self._inboxes, [[] for _ in self._shards]
        for index, shard in enumerate(self._shards):
            self.current = index
            require_empty(shard.advance(now_ps, inboxes[index]))


def copy_batch(batch: Batch) -> Batch:
    """Copies whole records; numpy's own copy goes field by field, many times slower."""
    dtype, rows = batch.packets.dtype, np.arange(batch.size) if batch.rows is None else batch.rows
    packets = batch.packets.view("u1").reshape(-1, dtype.itemsize).take(rows, axis=0)
    return Batch(packets.ravel().view(dtype), batch.payloads[rows])


class LocalGroup(Generic[S]):
    """A `Group` whose shards are objects of this process."""

    def __init__(self, specs: Sequence[Spec[S]], lookahead_ps: int, warm: Warm | None) -> None:
        self._names = actor_names(specs)
        if warm is not None:
            attempt("the driver", warm)
        self.ready_s = time.monotonic()
        self.reload(specs, lookahead_ps)

    def reload(self, specs: Sequence[Spec[S]], lookahead_ps: int) -> None:
        named = zip(self._names, specs, strict=True)
        self._shards = [attempt(name, spec.build) for name, spec in named if spec.build]
        self._peers = (
            _SingleShard(self._shards[0])
            if len(self._shards) == 1
            else _SeveralShards(self._shards)
        )
        self._clock = Clock(lookahead_ps)

    def run_until(self, time_ps: int, max_rounds: int, stop_when_done: bool = True) -> GroupStatus:
        try:
            return self._clock.run_until(self._peers, time_ps, max_rounds, stop_when_done)
        except Exception as cause:
            raise as_actor_error(self._names[self._peers.current], cause) from cause

    def call(
        self, method: Callable[Concatenate[S, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> list[R]:
        call = method_call(method, *args, **kwargs)
        return [
            attempt(name, call, shard)
            for name, shard in zip(self._names, self._shards, strict=True)
        ]

    def run_and_call(
        self, time_ps: int, stop_when_done: bool, method: Callable[[S], R]
    ) -> tuple[GroupStatus, list[R]]:
        return self.run_until(time_ps, NEVER, stop_when_done), self.call(method)
