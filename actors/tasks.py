"""Independent pieces of work, each done in one process: this one, or a Ray worker."""

import os
import pickle
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from actors import embedded
from actors.cluster import free_cpus, joined_ray, refuse_both
from actors.connection import head_answers
from actors.errors import ActorError, attempt

if TYPE_CHECKING:
    from actors.placement import Seat

_POLL_S = 0.5


class Task(NamedTuple):
    name: str
    work: Callable[[], Any]
    """It and its result must be picklable."""
    memory_bytes: int = 0


Done = tuple[str, Any]
"""A task's name, with its result or with the ActorError that ended it."""


class Pool(Protocol):
    def perform(self, tasks: Iterable[Task]) -> Generator[Done, None, None]:
        """In the order in which they end. A task that fails does not stop the others."""

    def prepare(self, work: Callable[[], None]) -> None:
        """Do this once on each machine, with nothing else running."""


def own_cpus() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@contextmanager
def open_pool(
    most: int, room_bytes: int, *, local: bool, ray_address: str | None = None
) -> Iterator[Pool]:
    """A place for a task on each CPU, up to `most`. `room_bytes` is this machine's free memory."""
    refuse_both(local, ray_address)
    if local:
        yield _LocalPool()
        return
    with ExitStack() as stack:
        if ray_address is None:
            count = min(most, own_cpus())
            stack.enter_context(embedded.running(count, lambda: None))
        else:
            stack.enter_context(joined_ray(ray_address))
            count = max(1, min(most, free_cpus()))

        from actors.placement import seats_at_home, seats_on_cluster

        if ray_address is None:
            seats = seats_at_home(count)
            yield _RayPool(seats, lambda: {seats[0].node: room_bytes})
        else:
            yield _RayPool(stack.enter_context(seats_on_cluster(count)), _memory_of_live_nodes)


def _memory_of_live_nodes() -> dict[str, int]:
    import ray

    nodes = (node for node in ray.nodes() if node["Alive"])  # type: ignore[no-untyped-call]
    return {node["NodeID"]: int(node["Resources"].get("memory", 0)) for node in nodes}


def _outcome(work: Callable[[], Any]) -> Any:
    try:
        return attempt("the task", work)
    except ActorError as error:
        return error


def _perform_pickled(work: bytes) -> bytes:
    """Ray's own serialiser would hand over read-only arrays."""
    return pickle.dumps(_outcome(lambda: pickle.loads(work)()))


class _LocalPool:
    def perform(self, tasks: Iterable[Task]) -> Generator[Done, None, None]:
        return ((task.name, _outcome(task.work)) for task in tasks)

    def prepare(self, work: Callable[[], None]) -> None:
        attempt("the driver", work)


class _RayPool:
    def __init__(self, seats: Sequence["Seat"], rooms: Callable[[], Mapping[str, int]]) -> None:
        import ray

        self._seats, self._rooms = seats, rooms
        self._remote = ray.remote(max_retries=0)(_perform_pickled)
        self._running: dict[Any, tuple[Task, int]] = {}
        """Each with the number of its seat."""

    def prepare(self, work: Callable[[], None]) -> None:
        with self._cancelling():
            for number in {seat.node: n for n, seat in enumerate(self._seats)}.values():
                self._start(Task("", work), number)
            for _, outcome in self._drain():
                if isinstance(outcome, ActorError):
                    raise outcome

    def perform(self, tasks: Iterable[Task]) -> Generator[Done, None, None]:
        with self._cancelling():
            for task in tasks:
                while (number := self._seat_for(task)) is None:
                    yield from self._wait()
                self._start(task, number)
            yield from self._drain()

    @contextmanager
    def _cancelling(self) -> Iterator[None]:
        import ray

        try:
            yield
        finally:
            running, self._running = self._running, {}
            if running and head_answers():
                for reference in running:
                    ray.cancel(reference, force=True)

    def _seat_for(self, task: Task) -> int | None:
        """A task that fits no node even alone is given the largest, and takes its chance."""
        rooms = dict(self._rooms())
        live = [number for number, seat in enumerate(self._seats) if seat.node in rooms]
        if not live:
            raise ActorError("every Ray node that was taking tasks has been lost")
        for other, number in self._running.values():
            if number in live:
                rooms[self._seats[number].node] -= other.memory_bytes
                live.remove(number)
        if not live:
            return None
        best = max(live, key=lambda number: rooms[self._seats[number].node])
        fits = task.memory_bytes <= rooms[self._seats[best].node]
        return best if fits or not self._running else None

    def _start(self, task: Task, number: int) -> None:
        remote = self._remote.options(**self._seats[number].options)
        self._running[remote.remote(pickle.dumps(task.work))] = task, number

    def _drain(self) -> Iterator[Done]:
        while self._running:
            yield from self._wait()

    def _wait(self) -> Iterator[Done]:
        import ray
        from ray.exceptions import RayError

        ended = ray.wait(list(self._running), timeout=_POLL_S)[0]
        for reference in ended:
            task, _ = self._running.pop(reference)
            try:
                outcome = pickle.loads(ray.get(reference))
            except RayError as error:
                outcome = ActorError(f"the task died: {str(error).strip().splitlines()[0]}")
            yield task.name, outcome
        if not ended:
            yield from self._stranded()

    def _stranded(self) -> Iterator[Done]:
        """Ray would keep a task waiting for ever for a node that has gone."""
        if not head_answers():
            raise ActorError("the head of the Ray cluster has been lost")
        rooms = self._rooms()
        for reference, (task, number) in list(self._running.items()):
            if self._seats[number].node not in rooms:
                del self._running[reference]
                yield task.name, ActorError("the task's Ray node has been lost")
