"""NVLink's state: the pieces in transit, and the five queues in which each GPU keeps them."""

from typing import TYPE_CHECKING

import numpy as np

from twin.jit import I8, I32, I64, NEVER, NONE, Record, State, Table, grown, inline, kernel, table
from twin.jit.slots import Slots

if TYPE_CHECKING:  # or any edit of a scenario module would recompile the kernels
    from twin.scenario.fabric.section import Fabric

WAITING, HELD, SENT, UNBOOKED, ARRIVING = range(5)
"""A GPU's queues. Its own pieces wait for its link, are held for a GPU that is down, or are sent.
Those for it are unbooked until the end of the sweep in which they set out, and then arriving.

The sent ones are a skew heap by time, since thousands can be on their way to receivers that are
unequally busy. The others are lists."""
QUEUES = 5


class Crossing(Record):
    """A piece on NVLink. Its sender and its receiver each have one such row."""

    time_ps: I64
    """When it set out; once it is booked, when it will have arrived."""
    takes_ps: I64
    lands_ps: I64
    """These two are its time on its sender's link, and on its receiver's."""
    offset: I64
    """The piece's offset in its task's buffer."""
    size_bytes: I64
    va: I64
    tag: I64
    imm: I32
    task: I32
    source: I32
    destination: I32
    far_end: I32
    """The row that is kept for it at its receiver."""
    next: I32
    right: I32
    """In a heap, its other child."""


class NvlinkQueue(Record):
    head: I32
    tail: I32


class Egress(Record):
    free_ps: I64
    last: I32
    """The piece that set out last."""
    is_down: I8


class Nvlink(State):
    """The NVLinks of a shard, which holds whole nodes. GPUs are numbered within the shard."""

    gpus_per_node: int
    """This is 0 if the program has no traffic within a node."""
    ps_per_byte: float
    latency_ps: int
    egresses: Table[Egress]
    queues: Table[NvlinkQueue]
    crossings: Table[Crossing]
    slots: Slots
    margin: int
    """The most rows that one event can take."""
    receivers: Table[I32]
    """The GPUs that have unbooked pieces coming."""
    receiver_count: int

    @classmethod
    def of(cls, fabric: "Fabric", gpus: int, most_posts: int) -> "Nvlink":
        queues = table(NvlinkQueue, gpus * QUEUES)
        queues["head"] = NONE
        nvlink = cls(
            gpus_per_node=fabric.gpus_per_node,
            ps_per_byte=8e12 / fabric.nvlink_rate_bps,
            latency_ps=fabric.nvlink_latency_ps,
            egresses=table(Egress, gpus),
            queues=queues,
            margin=2 * most_posts,
            receivers=table(I32, gpus),
        )
        nvlink.refill()
        return nvlink

    def refill(self) -> None:
        self.crossings = grown(self.crossings, self.slots.reserve(2 * self.margin))

    def rows_in(self, *kinds: int) -> list[int]:
        heads = self.queues["head"].reshape(-1, QUEUES)[:, kinds]
        rows: list[int] = np.extract(heads != NONE, heads).tolist()
        children = self.crossings[:][["next", "right"]]
        for row in rows:
            rows.extend(child for child in children[row].item() if child != NONE)
        return rows


@inline
def queue_of(nvlink: Nvlink, gpu: int, kind: int) -> NvlinkQueue:
    return nvlink.queues[gpu * QUEUES + kind]


@inline
def first_ps(nvlink: Nvlink, queue: NvlinkQueue) -> int:
    return NEVER if queue.head == NONE else nvlink.crossings[queue.head].time_ps


@kernel
def append(nvlink: Nvlink, queue: NvlinkQueue, row: int) -> None:
    nvlink.crossings[row].next = nvlink.crossings[row].right = NONE
    if queue.head == NONE:
        queue.head = row
    else:
        nvlink.crossings[queue.tail].next = row
    queue.tail = row


@inline
def _precedes(one: Crossing, other: Crossing) -> bool:
    """Order pieces by time, then by GPU. None tie, since each occupies the link at both ends."""
    if one.time_ps != other.time_ps:
        return one.time_ps < other.time_ps
    return one.source < other.source or one.destination < other.destination


@kernel
def _merged(nvlink: Nvlink, one: int, other: int) -> int:
    """Merge two skew heaps, and return the root."""
    if one == NONE or other == NONE:
        return max(one, other)
    crossings = nvlink.crossings
    if _precedes(crossings[other], crossings[one]):
        one, other = other, one
    root = one
    while other != NONE:
        parent = crossings[one]
        one, parent.right = parent.right, parent.next
        if one == NONE or _precedes(crossings[other], crossings[one]):
            one, other = other, one
        parent.next = one
    return root


@inline
def push(nvlink: Nvlink, heap: NvlinkQueue, row: int) -> None:
    nvlink.crossings[row].next = nvlink.crossings[row].right = NONE
    heap.head = _merged(nvlink, heap.head, row)


@inline
def pop(nvlink: Nvlink, queue: NvlinkQueue) -> int:
    """Take the first of a list or of a heap."""
    row = queue.head
    queue.head = _merged(nvlink, nvlink.crossings[row].next, nvlink.crossings[row].right)
    return row


@inline
def take_all(nvlink: Nvlink, queue: NvlinkQueue) -> int:
    """Empty a queue into a list in its order, and return the head."""
    head = last = NONE
    while queue.head != NONE:
        row = pop(nvlink, queue)
        nvlink.crossings[row].next = NONE
        if last == NONE:
            head = row
        else:
            nvlink.crossings[last].next = row
        last = row
    return head


@kernel
def insert(nvlink: Nvlink, queue: NvlinkQueue, row: int) -> None:
    """Insert a piece in order of time, and then of the GPU at the other end."""
    crossings = nvlink.crossings
    if queue.head == NONE or not _precedes(crossings[row], crossings[queue.tail]):
        append(nvlink, queue, row)
        return
    ahead, behind = NONE, queue.head
    while _precedes(crossings[behind], crossings[row]):
        ahead, behind = behind, crossings[behind].next
    crossings[row].next, crossings[row].right = behind, NONE
    if ahead == NONE:
        queue.head = row
    else:
        crossings[ahead].next = row
