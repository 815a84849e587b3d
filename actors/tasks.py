"""Independent pieces of work, each done in one process: this one, or a Ray worker."""

import os
import pickle
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from actors import embedded
from actors.cluster import Patience, joined_ray, refuse_both
from actors.connection import head_answers
from actors.errors import ActorError, attempt

_POLL_S = 0.5
_CGROUPS = Path("/sys/fs/cgroup")


class PoolTask(NamedTuple):
    name: str
    work: Callable[[], Any]
    """The work and its result must be picklable."""
    memory_bytes: int = 0
    seconds: float = 0.0
    """About how long it takes."""


Done = tuple[str, Any]
"""A task's name, with its result or with the error that ended it: an ActorError, or bad input."""


class Pool:
    """Does the tasks in this process, one after another."""

    def perform(self, tasks: Iterable[PoolTask]) -> Generator[Done, None, None]:
        """Yields the tasks as they end. One that fails does not stop the others."""
        return ((task.name, _outcome(task.work)) for task in tasks)

    def prepare(self, work: Callable[[], None]) -> None:
        """Do this once on each machine, with nothing else running."""
        attempt("the driver", work)


def own_cpus(cgroups: Path = _CGROUPS) -> int:
    """The CPUs that this process may run on, or as many as its container's quota pays for."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cpus = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # No limit is "max" in cgroup v2, and -1 in v1.
            quota, period = map(int, " ".join((cgroups / n).read_text() for n in names).split())
            cpus = min(cpus, max(1, quota // period)) if quota > 0 else cpus
    return cpus


@contextmanager
def open_pool(
    most: int,
    room_bytes: int,
    *,
    local: bool,
    ray_address: str | None = None,
    patience: Patience | None = None,
) -> Iterator[Pool]:
    """A place for a task on each CPU, up to `most`. `room_bytes` is this machine's free memory."""
    refuse_both(local, ray_address)
    if local:
        yield Pool()
    elif ray_address is None:
        with embedded.running(count := min(most, own_cpus()), lambda: None):
            yield _EmbeddedPool(count, room_bytes)
    else:
        with joined_ray(ray_address):
            from actors.cluster_pool import ClusterPool

            with closing(ClusterPool(most, patience or Patience())) as pool:
                yield pool


def _outcome(work: Callable[[], Any]) -> Any:
    try:
        return attempt("the task", work)
    except Exception as error:
        return error


def perform_pickled(work: bytes) -> bytes:
    """Pickles by itself, since Ray's own serialiser would hand over read-only arrays."""
    return pickle.dumps(_outcome(lambda: pickle.loads(work)()))


def died(error: Exception) -> ActorError:
    return ActorError(f"the task died: {str(error).strip().splitlines()[0]}")


class _EmbeddedPool(Pool):
    def __init__(self, width: int, room_bytes: int) -> None:
        import ray

        self._width, self._room_bytes = width, room_bytes
        self._remote = ray.remote(max_retries=0, num_cpus=0)(perform_pickled)
        self._running: dict[Any, PoolTask] = {}

    def prepare(self, work: Callable[[], None]) -> None:
        for _, outcome in list(self.perform([PoolTask("", work)])):
            if isinstance(outcome, Exception):
                raise outcome

    def perform(self, tasks: Iterable[PoolTask]) -> Generator[Done, None, None]:
        import ray

        try:
            for task in tasks:
                while not self._has_room_for(task):
                    yield from self._wait()
                self._running[self._remote.remote(pickle.dumps(task.work))] = task
            while self._running:
                yield from self._wait()
        finally:
            running, self._running = self._running, {}
            if running and head_answers():
                for reference in running:
                    ray.cancel(reference, force=True)

    def _has_room_for(self, task: PoolTask) -> bool:
        """A task that is too large even alone is tried alone."""
        tasks = [task, *self._running.values()]
        fits = sum(each.memory_bytes for each in tasks) <= self._room_bytes
        return len(tasks) == 1 or (fits and len(tasks) <= self._width)

    def _wait(self) -> Iterator[Done]:
        import ray
        from ray.exceptions import RayError

        ended = ray.wait(list(self._running), timeout=_POLL_S)[0]
        for reference in ended:
            task = self._running.pop(reference)
            try:
                outcome = pickle.loads(ray.get(reference))
            except RayError as error:
                outcome = died(error)
            yield task.name, outcome
        if not ended and not head_answers():
            raise ActorError("the head of the Ray cluster has been lost")
        if not ended and not any(node["Alive"] for node in ray.nodes()):  # type: ignore[no-untyped-call]
            raise ActorError("the Ray node that was taking tasks has been lost")
