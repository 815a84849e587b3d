"""The Ray actors. Each hosts one shard, and does what the driver asks of it."""

import os
import pickle
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import ray

from actors import sockets
from actors.errors import attempt
from actors.group import R, Warm, load_kernels
from actors.lockstep import Clock, GroupStatus
from actors.mesh import Mesh
from actors.shard import NEVER, Shard


class Host:
    """The steps of an actor's life, in the order in which the driver asks for them."""

    def __init__(self, index: int, names: Sequence[str]) -> None:
        self._index, self._names = index, names

    def perform(self, pickled_call: bytes) -> bytes:
        """The one method that Ray calls.

        Arguments and results are pickled here, because Ray would turn their arrays into read-only
        views of its object store.
        """
        return attempt(self._names[self._index], self._perform, pickled_call)

    def _perform(self, pickled_call: bytes) -> bytes:
        result = pickle.loads(pickled_call)(self)
        return bytes(ray.cloudpickle.dumps(result))  # type: ignore[no-untyped-call]

    def listen(self, secret: bytes) -> tuple[str, str]:
        """Opens the sockets for the peers and for the driver, and returns their endpoints."""
        # ZeroMQ's thread inherits this. It then runs when the actor waits, and sends and receives
        # in one turn, where it would interrupt a kernel for each part of each frame.
        with suppress(AttributeError, OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        host = ray.util.get_node_ip_address()  # type: ignore[no-untyped-call]
        self._mesh = Mesh(self._index, self._names, secret, host)
        return self._mesh.endpoint, sockets.listen_for_driver(self._index, secret, host)

    def connect(self, endpoints: Sequence[str]) -> None:
        self._mesh.connect(endpoints)

    def warm(self, warm: Warm | None) -> None:
        load_kernels(warm)

    def build(self, build: Callable[[], Shard], lookahead_ps: int) -> None:
        from actors.exchange import Exchange

        self._shard = build()
        self._exchange = Exchange(self._shard, self._mesh, self._index, self._names)
        self._clock = Clock(lookahead_ps)

    def run_until(self, time_ps: int, max_rounds: int, stop_when_done: bool) -> GroupStatus:
        return self._clock.run_until(self._exchange, time_ps, max_rounds, stop_when_done)

    def call(self, call: Callable[[Any], R]) -> R:
        return call(self._shard)

    def run_and_call(
        self, time_ps: int, stop_when_done: bool, call: Callable[[Any], R]
    ) -> tuple[GroupStatus, R]:
        return self.run_until(time_ps, NEVER, stop_when_done), self.call(call)


class NicActor(Host):
    """Stands in for the NICs of a range of GPUs."""


class SwitchActor(Host):
    """Stands in for a set of switches."""


class MixedActor(Host):
    """Stands in for some NICs and some switches."""


ACTOR_CLASSES = {"nic": NicActor, "switch": SwitchActor, "mixed": MixedActor}
