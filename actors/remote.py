"""The driver's side of a group of Ray actors: starting them, calling them and watching them."""

import contextlib
import pickle
import secrets
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Concatenate, Generic

import ray
from ray.exceptions import RayError, RayTaskError

from actors.connection import head_answers
from actors.errors import ActorError, PeerLostError, attempt, is_bad_input
from actors.group import P, R, S, Spec, Warm, actor_names, method_call
from actors.host import ACTOR_CLASSES, Host
from actors.lockstep import GroupStatus
from actors.placement import Slot
from actors.sockets import LivenessSockets

_POLL_S = 0.2
_CAUSE_S = 2.0
"""How long the report of a lost peer is held back, in case its cause arrives."""
_START_S = 120.0


class RayGroup(Generic[S]):
    """A `Group` with a Ray actor for each shard."""

    def __init__(self, specs: Sequence[Spec[S]], slots: Sequence[Slot]) -> None:
        self.ready_s = 0.0
        self._specs, self._slots = specs, slots
        self._names = actor_names(specs)
        self._everyone = range(len(specs))
        self._actors: list[Any] = []
        self._liveness = LivenessSockets(self._names)

    def start(self, lookahead_ps: int, warm: Warm | None, *, cached: bool) -> None:
        """`cached` says that the kernels are already in the cache of every machine."""
        classes = {role: ray.remote(cls) for role, cls in ACTOR_CLASSES.items()}
        for index, (spec, slot) in enumerate(zip(self._specs, self._slots, strict=True)):
            self._actors.append(
                classes[spec.role].options(**slot.options).remote(index, self._names)
            )
        secret = secrets.token_bytes(32)
        listen = dict.fromkeys(self._everyone, method_call(Host.listen, secret))
        endpoints = self._ask_each(listen, limit_s=_START_S)
        for_peers, for_driver = zip(*endpoints, strict=True)
        self._liveness.connect(for_driver, secret)
        self._ask(self._everyone, Host.connect, for_peers)
        if not cached:
            one_per_node = {slot.node: index for index, slot in enumerate(self._slots)}
            self._ask(one_per_node.values(), Host.warm, warm)
        self._ask(self._everyone, Host.warm, warm)
        self.ready_s = time.monotonic()
        self.reload(self._specs, lookahead_ps)

    def reload(self, specs: Sequence[Spec[S]], lookahead_ps: int) -> None:
        builds = {
            index: method_call(Host.build, spec.build, lookahead_ps)
            for index, spec in enumerate(specs)
            if spec.build
        }
        self._ask_each(builds)

    def run_until(self, time_ps: int, max_rounds: int, stop_when_done: bool = True) -> GroupStatus:
        return self._ask(self._everyone, Host.run_until, time_ps, max_rounds, stop_when_done)[0]

    def call(
        self, method: Callable[Concatenate[S, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> list[R]:
        return self._ask(self._everyone, Host.call, method_call(method, *args, **kwargs))

    def run_and_call(
        self, time_ps: int, stop_when_done: bool, method: Callable[[S], R]
    ) -> tuple[GroupStatus, list[R]]:
        call = method_call(method)
        answers = self._ask(self._everyone, Host.run_and_call, time_ps, stop_when_done, call)
        return answers[0][0], [result for _, result in answers]

    def close(self) -> None:
        """Kill the actors, which may be deep in a kernel or waiting for a dead peer."""
        actors, self._actors = self._actors, []
        try:
            if actors and head_answers():
                for actor in actors:
                    ray.kill(actor)
        finally:
            self._liveness.close()

    def _ask(
        self,
        indexes: Iterable[int],
        step: Callable[Concatenate[Host, P], R],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> list[R]:
        return self._ask_each(dict.fromkeys(indexes, method_call(step, *args, **kwargs)))

    def _ask_each(
        self, calls: Mapping[int, Callable[[Host], R]], limit_s: float = float("inf")
    ) -> list[R]:
        if not self._actors or not ray.is_initialized():
            raise ActorError("the actors have been stopped")
        try:
            pending = {self._submit(index, call): index for index, call in calls.items()}
            results = self._collect(pending, time.monotonic() + limit_s)
        except BaseException:
            self.close()
            raise
        return [results[index] for index in calls]

    def _submit(self, index: int, call: Callable[[Host], object]) -> Any:
        pickled = attempt("the driver", ray.cloudpickle.dumps, call)
        return self._actors[index].perform.remote(pickled)

    def _collect(self, pending: dict[Any, int], deadline_s: float) -> dict[int, Any]:
        results: dict[int, Any] = {}
        try:
            while pending:
                answered = ray.wait(list(pending), timeout=_POLL_S)[0]
                if not answered:
                    self._liveness.check()
                for reference in answered:
                    index = pending.pop(reference)
                    results[index] = self._fetch(reference, index)
                if pending and time.monotonic() > deadline_s:
                    late = ", ".join(self._names[index] for index in pending.values())
                    raise ActorError(f"Ray did not start {late} within {_START_S:.0f} s")
        except PeerLostError:
            self._raise_cause(pending)
            raise
        return results

    def _raise_cause(self, pending: dict[Any, int]) -> None:
        deadline_s = time.monotonic() + _CAUSE_S
        while pending and time.monotonic() < deadline_s:
            for reference in ray.wait(list(pending), timeout=_POLL_S)[0]:
                with contextlib.suppress(PeerLostError):
                    self._fetch(reference, pending.pop(reference))

    def _fetch(self, reference: Any, index: int) -> Any:
        try:
            return pickle.loads(ray.get(reference))
        except RayError as error:
            raise _explain(self._names[index], error) from None


def _explain(name: str, error: RayError) -> Exception:
    cause = error.cause if isinstance(error, RayTaskError) else None
    if isinstance(cause, Exception) and (isinstance(cause, ActorError) or is_bad_input(cause)):
        return cause
    explained = ActorError(f"{name} died: {str(error).strip().splitlines()[-1]}")
    explained.add_note(str(error))
    return explained
