"""Where on a Ray cluster each actor runs."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayError
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from actors.cluster import Patience
from actors.connection import head_answers
from actors.errors import ActorError, ClusterError, NodeLostError
from actors.nodes import address_of, lost_among, require_head
from actors.reservations import MemoryFor, nodes_of, release, reserve
from actors.version import source_hasher

_POLL_S = 2
_QUIET_S = 15
_ANSWER_S = 660
"""Ray gives a node 600 s to install a runtime environment."""
_ENDING_S = 3
"""A node that is being shut down may answer for a moment after its actors have died."""


class Slot(NamedTuple):
    """The place of one actor."""

    node: str
    options: dict[str, Any]
    """What Ray needs to put an actor or a task there."""


class Placement(NamedTuple):
    slots: list[Slot]
    cpus: int
    """The number of CPUs for which the actors were chosen."""


def embedded_slots(count: int) -> list[Slot]:
    """Slots on the embedded Ray, which has one node and one user, and so nothing to reserve."""
    return [Slot("home", {"num_cpus": 0})] * count


def slots_of(group: PlacementGroup) -> list[Slot]:
    """A slot for each bundle, or none while the group waits."""
    strategy = PlacementGroupSchedulingStrategy
    return [
        Slot(node, {"num_cpus": 0, "scheduling_strategy": strategy(group, index)})
        for index, node in enumerate(nodes_of(group))
    ]


@contextmanager
def cluster_slots(
    memory_for: MemoryFor, worth: int, patience: Patience, least_for: MemoryFor | None = None
) -> Iterator[Placement]:
    """Slots spread over the nodes, all of which run the driver's version of the code.

    An ActorError inside becomes a NodeLostError if one of those nodes has been lost.
    """
    group, cpus = reserve(memory_for, worth, patience, least_for)
    slots: list[Slot] = []
    try:
        if not (slots := slots_of(group)):
            raise NodeLostError("a Ray node was lost before its actors started")
        _check_versions(slots, patience)
        yield Placement(slots, cpus)
    except ActorError as error:
        if lost := lost_soon({slot.node for slot in slots}):
            where = " and ".join(sorted({address_of(node) for node in lost}))
            raise NodeLostError(f"the Ray node at {where} was lost") from error
        raise
    finally:
        release(group)


def lost_soon(nodes: set[str]) -> list[str]:
    """The nodes that are to blame for a death just now. With the head lost, none is known to be."""
    deadline_s = time.monotonic() + _ENDING_S
    while nodes and head_answers() and time.monotonic() < deadline_s:
        if lost := lost_among(nodes):
            return lost
        time.sleep(0.2)
    return []


def require_same_version(node: str, theirs: str | None) -> None:
    """`theirs` is what a `source_hasher` gave on that node."""
    if theirs is None:
        raise ClusterError(
            f"mrc-twin is not installed on the Ray node at {address_of(node)}. Install it on every"
            " node, or submit a Ray job with the twin in its runtime environment."
        )
    if theirs != (ours := source_hasher()()):
        raise ClusterError(
            f"the Ray node at {address_of(node)} has another version of mrc-twin: its sources hash"
            f" to {theirs}, and the driver's to {ours}. Install the same version on every node."
        )


def _check_versions(slots: Sequence[Slot], patience: Patience) -> None:
    task = ray.remote(max_retries=0)(source_hasher())
    one_per_node = {slot.node: slot for slot in slots}
    answers = {task.options(**slot.options).remote(): node for node, slot in one_per_node.items()}
    began_s, has_said = time.monotonic(), False
    # A refusal removes the group, and Ray would print an error for each task still running in it.
    while late := ray.wait(list(answers), num_returns=len(answers), timeout=_POLL_S)[1]:
        require_head()
        if lost_among([answers[answer] for answer in late]):
            raise ActorError("a Ray node stopped answering before its actors started")
        where, waited_s = address_of(answers[late[0]]), time.monotonic() - began_s
        if waited_s > _ANSWER_S:
            raise ClusterError(f"the Ray node at {where} ran no task within {_ANSWER_S} s")
        if waited_s > _QUIET_S and not has_said:
            has_said = True
            patience.note(
                f"Waiting up to {_ANSWER_S} s for the Ray node at {where} to start a worker. "
                "It may be installing the runtime environment."
            )
    for answer, node in answers.items():
        try:
            require_same_version(node, ray.get(answer))
        except RayError as error:
            kind = ActorError if lost_soon({node}) else ClusterError
            raise kind(f"the Ray node at {address_of(node)} cannot run a task: {error}") from None
