"""What a driver holds: the description of each shard, and the running group."""

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import methodcaller
from typing import Concatenate, Generic, Literal, ParamSpec, Protocol, TypeVar

from actors.lockstep import GroupStatus
from actors.shard import Shard

Warm = Callable[[], None]

P = ParamSpec("P")
R = TypeVar("R")
S = TypeVar("S", bound=Shard)
S_co = TypeVar("S_co", covariant=True)


@dataclass(frozen=True)
class Spec(Generic[S]):
    """One shard and its actor."""

    role: Literal["nic", "switch", "mixed"]
    build: Callable[[], S] | None
    """A picklable builder, which runs in the actor. Without any, hosts wait for `reload`."""


class Steppable(Protocol[S_co]):
    """Shards in lockstep. After a call has failed or been interrupted, they are of no use."""

    def run_until(self, time_ps: int, max_rounds: int, stop_when_done: bool = True) -> GroupStatus:
        """Run rounds until `time_ps`, or `max_rounds` of them, and leave no packet in transit.

        With `stop_when_done`, also stop once no shard is unfinished or any has failed.
        """

    def call(
        self, method: Callable[Concatenate[S_co, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> list[R]:
        """Call a method of every shard. The results come in shard order.

        `method` is taken from the shards' class, or from a protocol that they fit.
        """

    def run_and_call(
        self, time_ps: int, stop_when_done: bool, method: Callable[[S_co], R]
    ) -> tuple[GroupStatus, list[R]]:
        """Do both, with no limit on rounds, in one request. Each costs Ray about 2 ms."""


class Group(Steppable[S], Protocol[S]):
    """Shards with their hosts."""

    ready_s: float
    """`time.monotonic()` when the hosts were alive with kernels loaded, and no shard yet built."""

    def reload(self, specs: Sequence[Spec[S]], lookahead_ps: int) -> None:
        """Give each host a new shard, in the same role, and start again from time 0."""


def method_call(
    method: Callable[Concatenate[S_co, P], R], /, *args: P.args, **kwargs: P.kwargs
) -> Callable[[S_co], R]:
    """A picklable call. It goes by name, so a protocol's method reaches the object's own."""
    return methodcaller(method.__name__, *args, **kwargs)


def actor_names(specs: Sequence[Spec[S]]) -> list[str]:
    """Names for messages, counted within each role: `nic actor 0`, `switch actor 0`."""
    roles = [spec.role for spec in specs]
    return [f"{role} actor {roles[:index].count(role)}" for index, role in enumerate(roles)]


def load_kernels(warm: Warm | None) -> None:
    """Compile the shards' kernels and the codec's, or load them from the machine's cache."""
    if warm is not None:
        warm()
    importlib.import_module("actors.packing")
