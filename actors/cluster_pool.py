"""Tasks on a Ray cluster that others use too, and whose nodes come and go."""

import pickle
import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.placement_group import PlacementGroup

from actors.cluster import Patience, cpus_worth
from actors.connection import head_answers
from actors.errors import MOST_LOSSES, ActorError, ClusterError
from actors.nodes import address_of, lost_among, require_head
from actors.placement import Slot, lost_soon, require_same_version, slots_of
from actors.reservations import REACT_S, Survey, release, reserve
from actors.sockets import SILENCE_S
from actors.tasks import Done, Pool, PoolTask, died, perform_pickled
from actors.version import source_hasher

_POLL_S = 0.5
_SURVEY_EVERY_S = 2.0
_MEMORY_STEP_BYTES = 2**28
"""Reservations are rounded up to this, so that tasks of about one size can follow each other."""


@dataclass(eq=False)
class _Lease:
    """A CPU and some memory. It serves task after task, since Ray ends its worker with it."""

    group: PlacementGroup
    memory_bytes: int
    slot: Slot | None = None
    """None until the cluster has given it."""
    call: Any = None
    task: PoolTask | None = None
    """What the call does. A call without a task prepares the node."""
    asked_s: float = field(default_factory=time.monotonic)


def _preparer() -> Callable[[str | None, bytes], tuple[str | None, bytes | None]]:
    """The function is nested so that it is pickled whole, for a node that lacks this module."""
    hash_sources = source_hasher()

    def prepare(ours: str | None, work: bytes) -> tuple[str | None, bytes | None]:
        if (theirs := hash_sources()) != ours:
            return theirs, None
        from actors.tasks import perform_pickled

        return theirs, perform_pickled(work)

    return prepare


def _rounded(task: PoolTask) -> int:
    return -(-task.memory_bytes // _MEMORY_STEP_BYTES) * _MEMORY_STEP_BYTES


class ClusterPool(Pool):
    """Starts with the CPUs that are free, and takes on more as the cluster gives them."""

    def __init__(self, most: int, patience: Patience) -> None:
        self._most, self._patience = most, patience
        self._perform = ray.remote(max_retries=0)(perform_pickled)
        self._prepare = ray.remote(max_retries=0)(_preparer())
        self._sources = source_hasher()()
        self._leases: list[_Lease] = []
        self._queue: deque[PoolTask] = deque()
        self._losses: Counter[str] = Counter()
        self._survey_s = self._probe_s = 0.0
        self._silent_s: dict[str, float] = {}
        """Since when each node has not answered."""
        self.prepare(tuple)

    def prepare(self, work: Callable[[], object]) -> None:
        """Each node does it before its next task, whenever it joins."""
        self._preparation = pickle.dumps(work)
        self._prepared: set[str] = set()

    def close(self) -> None:
        self._drop(self._leases)

    def perform(self, tasks: Iterable[PoolTask]) -> Generator[Done, None, None]:
        self._queue, self._survey_s = deque(tasks), 0.0
        self._losses.clear()
        try:
            while self._queue or self._busy():
                require_head()
                yield from self._forget_lost_nodes()
                self._dispatch()
                if self._queue and not self._busy():
                    self._start_afresh()
                else:
                    self._ask()
                    yield from self._collect()
        finally:
            self._drop(lease for lease in self._leases if lease.call or not lease.slot)

    def _busy(self) -> list[_Lease]:
        return [lease for lease in self._leases if lease.call]

    def _drop(self, leases: Iterable[_Lease]) -> None:
        dropped = list(leases)
        self._leases = [lease for lease in self._leases if lease not in dropped]
        if dropped and head_answers():
            for lease in dropped:
                if lease.call:
                    ray.cancel(lease.call, force=True)
            release(*(lease.group for lease in dropped))

    def _dispatch(self) -> None:
        for lease in self._leases:
            lease.slot = lease.slot or next(iter(slots_of(lease.group)), None)
        preparing = {lease.slot.node for lease in self._busy() if lease.slot and not lease.task}
        for lease in sorted(self._leases, key=lambda lease: lease.memory_bytes):
            if not self._queue or lease.call or not lease.slot or lease.slot.node in preparing:
                continue
            if lease.memory_bytes < self._queue[0].memory_bytes:
                self._drop([lease])
            elif lease.slot.node in self._prepared:
                lease.task = self._queue.popleft()
                remote = self._perform.options(**lease.slot.options)
                lease.call = remote.remote(pickle.dumps(lease.task.work))
            else:
                preparing.add(lease.slot.node)
                first = self._prepare.options(**lease.slot.options)
                lease.call = first.remote(self._sources, self._preparation)

    def _start_afresh(self) -> None:
        """With nothing running, the next task waits as a run would, and no longer."""
        self._drop(self._leases)
        memory_bytes = _rounded(self._queue[0])
        group = reserve(lambda _: [memory_bytes], 1, self._patience).group
        self._leases.append(_Lease(group, memory_bytes))
        self._survey_s = 0.0

    def _ask(self) -> None:
        """Keeps a request open for each further CPU that is free, or that the queue is worth."""
        waiting = [lease for lease in self._leases if not lease.slot]
        self._drop(waiting[len(self._queue) :])
        if not self._queue or (now_s := time.monotonic()) < self._survey_s:
            return
        survey, self._survey_s = Survey(), now_s + _SURVEY_EVERY_S
        if not survey.is_usable:
            return
        for lease in waiting[: len(self._queue)]:
            if lease.memory_bytes and now_s - lease.asked_s > REACT_S:
                # Once given, it is too small for any task, and the memory is asked for again.
                self._drop([lease])
                self._leases.append(_Lease(survey.request_cpu(), 0))
        spare = sum(not lease.task for lease in self._leases)
        worth = cpus_worth(sum(task.seconds for task in self._queue))
        wanted = max(survey.free_cpus - len(waiting), worth - len(self._leases))
        count = max(0, min(wanted, self._most - len(self._leases)))
        for task in islice(self._queue, spare, spare + count):
            self._leases.append(_Lease(survey.request([_rounded(task)]), _rounded(task)))

    def _collect(self) -> Iterator[Done]:
        leases = {lease.call: lease for lease in self._busy()}
        for call in ray.wait(list(leases), timeout=_POLL_S)[0] if leases else ():
            lease = leases[call]
            assert lease.slot
            node, task = lease.slot.node, lease.task
            try:
                answer = ray.get(call)
            except RayError as error:
                if lost_soon({node}):
                    yield from self._lose(node)
                    continue
                if task is None:
                    where = f"the Ray node at {address_of(node)}"
                    raise ClusterError(f"{where} cannot run a task: {error}") from None
                answer = pickle.dumps(died(error))
            lease.call = lease.task = None
            if task:
                yield task.name, pickle.loads(answer)
                continue
            require_same_version(node, answer[0])
            if isinstance(outcome := pickle.loads(answer[1]), Exception):
                raise outcome
            self._prepared.add(node)

    def _forget_lost_nodes(self) -> Iterator[Done]:
        """Ray takes up to a minute to notice, and would keep some tasks waiting for ever."""
        if (now_s := time.monotonic()) < self._probe_s:
            return
        self._probe_s = now_s + _SURVEY_EVERY_S
        silent = lost_among({lease.slot.node for lease in self._leases if lease.slot})
        self._silent_s = {node: self._silent_s.get(node, now_s) for node in silent}
        for node, since_s in self._silent_s.items():
            if now_s - since_s >= SILENCE_S:
                yield from self._lose(node)

    def _lose(self, node: str) -> Iterator[Done]:
        leases = [lease for lease in self._leases if lease.slot and lease.slot.node == node]
        self._drop(leases)
        tasks, where = [lease.task for lease in leases if lease.task], address_of(node)
        self._losses.update(task.name for task in tasks)
        again = [task for task in tasks if self._losses[task.name] <= MOST_LOSSES]
        self._queue.extendleft(again)
        if again:
            self._patience.note(f"The Ray node at {where} was lost, so its work is done again.")
        for task in tasks:
            if (losses := self._losses[task.name]) > MOST_LOSSES:
                yield task.name, ActorError(f"the task's Ray node was lost, {losses} times over")
