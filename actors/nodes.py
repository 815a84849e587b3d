"""The nodes of the joined Ray cluster, and which of them have been lost."""

import socket
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import ray

from actors.connection import head_answers
from actors.errors import ActorError

_PROBE_S = 1.5
_PROBES_AT_ONCE = 64


class Node(NamedTuple):
    address: str
    port: int
    cpus: float
    memory_bytes: float


def require_head() -> None:
    if not head_answers():
        raise ActorError("the head of the Ray cluster has been lost")


def known_nodes(*, alive: bool = True) -> dict[str, Node]:
    """The nodes that Ray takes to be alive, or else all that it has known, by their ids."""
    return {
        node["NodeID"]: Node(
            node["NodeManagerAddress"],
            node["NodeManagerPort"],
            node["Resources"].get("CPU", 0),
            node["Resources"].get("memory", 0),
        )
        for node in ray.nodes()  # type: ignore[no-untyped-call]
        if node["Alive"] or not alive
    }


def own_node() -> Node:
    return known_nodes(alive=False)[ray.get_runtime_context().get_node_id()]


def address_of(node: str) -> str:
    known = known_nodes(alive=False).get(node)
    return known.address if known else node


def lost_among(nodes: Collection[str]) -> list[str]:
    """Those that have ended or do not answer. Ray takes up to a minute to notice the latter."""
    known = known_nodes()
    with ThreadPoolExecutor(_PROBES_AT_ONCE) as pool:
        answers = pool.map(lambda node: node in known and _answers(known[node]), nodes)
        return [node for node, answer in zip(nodes, answers, strict=True) if not answer]


def _answers(node: Node) -> bool:
    try:
        socket.create_connection((node.address, node.port), _PROBE_S).close()
    except OSError:
        return False
    return True
