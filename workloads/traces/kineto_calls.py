"""What a NCCL kernel of a PyTorch profiler trace did, from its arguments and the host's ops.

In newer PyTorch the kernel and `record_param_comms` name the collective, its size and its group.
In older there is only the `nccl:` annotation, which has the input's shape under `record_shapes`.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from workloads.traces.ops import LARGEST_BYTES

MOST_RANKS = 2**20
_OPS = {
    "barrier": "barrier",
    "allreduce": "all_reduce",
    "allgather": "all_gather",
    "reducescatter": "reduce_scatter",
    "alltoall": "all_to_all",
    "broadcast": "broadcast",
    "sendrecv": "send_receive",
    "send": "send",
    "recv": "receive",
    "reduce": "reduce",
    "gather": "gather",
    "scatter": "scatter",
}
"""The first of these that a name's letters hold is its op."""
_ELEMENT_BYTES = {
    1: r"byte|(un)?(signed )?char|bool|u?int8|float8\w*|float4\w*x2",
    2: r"half|b?float16|short( int)?|u?int16",
    4: r"float(32)?|(unsigned )?int|u?int32",
    8: r"double|long( long)?( int)?|u?int64|float64|complexfloat",
}
_PEER = re.compile(r"nccl:(?:send \d+->|recv \d+<-)(\d{1,9})")


class Described(NamedTuple):
    """A kernel, or one of the host's ops around its launch."""

    name: str
    args: Mapping[str, Any]


@dataclass(frozen=True)
class NcclCall:
    """One rank's part in a collective, a send or a receive. Times are those of its kernel, which
    the sends and receives of one batch share.
    """

    op: str
    """A `Kind`, `send` or `receive`; `send_receive` or `unknown` if the trace says no more."""
    size_bytes: int | None
    """The whole buffer, as nccl-tests count it: an AllGather's output, a ReduceScatter's input."""
    group: tuple[int, ...] | None
    """The ranks of its process group, if the trace names them."""
    group_size: int | None
    peer: int | None
    stream: int
    start_ps: int
    duration_ps: int
    """It includes the wait for the other ranks."""
    launch_ps: int
    least_ps: int = 0
    """Its shortest duration in any step, once the steps have been compared."""


class ProcessGroups:
    """The ranks of a file's process groups, each worked out once."""

    def __init__(self, distributed_info: Mapping[str, Any]) -> None:
        self.world_size = _count(distributed_info.get("world_size"))
        self._named: dict[str, tuple[int, ...]] = {}
        self._known: dict[tuple[Any, ...], tuple[int, ...] | None] = {}
        for group in distributed_info.get("pg_config") or ():
            # PyTorch leaves out the ranks of a group of everyone.
            is_everyone = self.world_size and group.get("pg_size") == self.world_size
            ranks = group.get("ranks") or range((self.world_size or 0) if is_everyone else 0)
            if ranks and not isinstance(ranks, str):
                self._named[str(group.get("pg_name"))] = tuple(map(int, ranks))

    def of(self, args: Mapping[str, Any]) -> tuple[int, ...] | None:
        if named := self._named.get(str(args.get("Process Group Name", ""))):
            return named
        size, start, stride = map(
            args.get, ("Group size", "Global rank start", "Global rank stride")
        )
        key = (str(args.get("Process Group Ranks", "")), size, start, stride)
        if key not in self._known:
            self._known[key] = self._ranks(*key)
        return self._known[key]

    def _ranks(self, text: str, size: Any, start: Any, stride: Any) -> tuple[int, ...] | None:
        """A long list is cut short with dots, and then goes on as it began."""
        head, dots, tail = text.partition("...")
        listed = tuple(map(int, re.findall(r"\d+", head)))
        if listed and not dots:
            return listed
        if (size := _count(size)) is None:
            return None
        if size == self.world_size:
            return tuple(range(size))
        if len(listed) > 1:
            start, stride = listed[0], listed[1] - listed[0]
        if start is None or stride is None or start < 0 or stride < 1:
            return None
        ranks = tuple(range(start, start + size * stride, stride))
        last = tuple(map(int, re.findall(r"\d+", tail)))
        return ranks if ranks[: len(listed)] == listed and last in ((), ranks[-1:]) else None


class Meaning(NamedTuple):
    op: str
    size_bytes: int | None
    group: tuple[int, ...] | None
    group_size: int | None
    peer: int | None


def meaning(events: Sequence[Described], groups: ProcessGroups) -> Meaning:
    """What the events of one call say together. A kernel comes last, as its name says least:
    one kernel may serve every collective.
    """
    args = {key: value for event in reversed(events) for key, value in event.args.items()}
    names = [str(args.get("Collective name", "")), *(event.name for event in events)]
    op = next(filter(None, map(_op, names)), "unknown")
    group = groups.of(args)
    elements, ratio = _recorded(args), None
    if elements is None:
        elements, ratio = _from_shapes(events, op)
    group_size = len(group) if group else _count(args.get("Group size")) or ratio
    size_bytes = elements
    if elements is not None and "In msg nelems" not in args and op in ("all_gather", "gather"):
        shares = group_size or groups.world_size
        size_bytes = elements * shares if shares else None
    if op == "barrier":
        size_bytes = 0
    if size_bytes is not None and not 0 <= size_bytes <= LARGEST_BYTES:
        raise ValueError(f"a size of {size_bytes} bytes")
    return Meaning(op, size_bytes, group, group_size, _peer(events, args, group))


def _count(value: Any) -> int | None:
    if value is None or int(value) < 1:
        return None
    if int(value) > MOST_RANKS:
        raise ValueError(f"{value} ranks, where {MOST_RANKS:,} is the limit")
    return int(value)


def _op(name: str) -> str | None:
    letters = re.sub("[^a-z]", "", name.partition("(")[0].lower())
    return next((op for word, op in _OPS.items() if word in letters), None)


def _bytes(elements: int, dtype: object) -> int | None:
    name = str(dtype).lower().removeprefix("c10::")
    widths = (width for width, names in _ELEMENT_BYTES.items() if re.fullmatch(names, name))
    return next((elements * width for width in widths), None)


def _recorded(args: Mapping[str, Any]) -> int | None:
    if "In msg nelems" not in args:
        return None
    elements = max(int(args["In msg nelems"]), int(args.get("Out msg nelems", 0)))
    return _bytes(elements, args.get("dtype"))


def _from_shapes(events: Sequence[Described], op: str) -> tuple[int | None, int | None]:
    """The input's bytes, and the size of the group where the output's shape gives it away."""
    size_bytes = ratio = None
    for name, args in events:
        shapes, types = args.get("Input Dims") or [], args.get("Input type") or [""]
        counts = [math.prod(s) for s in shapes if all(isinstance(side, int) for side in s)]
        if name.startswith("nccl:") and counts:
            size_bytes = _bytes(sum(counts), types[0])
        elif name.startswith("c10d::_") and op in ("all_gather", "reduce_scatter"):
            pair = counts[:2]
            ratio = _count(max(pair) // min(pair)) if len(pair) == 2 and min(pair) else None
    return size_bytes, ratio


def _peer(
    events: Sequence[Described], args: Mapping[str, Any], group: tuple[int, ...] | None
) -> int | None:
    if (peer := args.get("Dst Rank", args.get("Src Rank"))) is not None:
        return int(peer)
    for name, own in events:
        inputs = list(own.get("Concrete Inputs") or ())
        place = inputs[2] if name in ("c10d::send", "c10d::recv_") and len(inputs) > 2 else None
        if place := match[1] if (match := _PEER.match(name)) else place:
            return group[int(place)] if group else int(place)
    return None
