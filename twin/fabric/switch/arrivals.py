"""The packets that a shard holds, and the order in which they arrive.

A packet stays in one row of the pool for as long as it is in the shard; only small Arrival records
are sorted. Each belongs to a group that shares nothing with the others within a window: an egress
port, a switch with a shared buffer, or a NIC. A group's packets are served by (time, ingress port).
That key is unique, since a link delivers one packet at a time, so neither the window nor the
sharding can show in a result.
"""

from twin.fabric.packet import TRIMMED, Packet
from twin.jit import (
    I32,
    I64,
    NEVER,
    U8,
    Record,
    State,
    Table,
    address_of,
    apart,
    copy_bytes,
    copy_record,
    grown,
    inline,
    kernel,
    table,
)
from twin.jit.intrinsics import choose, prefetch_all
from twin.jit.slots import Slots, take

_AHEAD = 16
_FEW, _BUCKETS = 12, 4096
_DENSE = 8
"""Groups are served in index order, which suits the cache, if over one in this many is busy."""


class Arrival(Record):
    time_ps: I64
    ingress: I32
    target: I32
    """The egress port, or at a NIC the QP."""
    group: I32
    slot: I32
    frame_bytes: I32
    is_control: I32


class Arrivals(State):
    packets: Table[Packet]
    payloads: Table[U8]
    row_bytes: int
    slots: Slots

    pending: Table[Arrival]
    pending_count: int
    earliest_ps: int
    due: Table[Arrival]
    """The arrivals of the current window, group by group, and a spare row."""
    due_count: int

    group_sizes: Table[I32]
    """This is scratch space for `collect`, and all zero outside it."""
    bucket_sizes: Table[I32]
    busy_groups: Table[I32]
    """The groups that have arrivals in the current window, in the order of `due`."""
    busy_count: int

    @classmethod
    def empty(cls, groups: int, row_bytes: int) -> "Arrivals":
        return cls(
            row_bytes=row_bytes,
            earliest_ps=NEVER,
            group_sizes=table(I32, groups),
            bucket_sizes=table(I32, _BUCKETS),
            busy_groups=table(I32, groups + 1),
        )

    def reserve(self, count: int) -> bool:
        """Make room for `count` more packets, and return whether the pool grew."""
        if self.slots.free_count >= count:
            return False
        rows = self.slots.reserve(count)
        self.packets = grown(self.packets, rows)
        self.payloads = grown(self.payloads, rows * self.row_bytes)
        self.pending = grown(self.pending, rows)
        self.due = grown(self.due, rows + 1)
        return True

    @property
    def held(self) -> int:
        return len(self.slots.free) - self.slots.free_count


@inline
def payload_address(arrivals: Arrivals, slot: int) -> int:
    return address_of(arrivals.payloads) + slot * arrivals.row_bytes


@inline
def row_at(packets: Table[Packet], rows: Table[I32], place: int) -> int:
    """Return the inbox's row at a place in `rows`, or the place itself if `rows` is empty."""
    if len(rows) == 0:
        return place
    prefetch_all(packets[rows[min(place + _AHEAD, len(rows) - 1)]])
    return rows[place]


@inline
def hold(arrivals: Arrivals, packets: Table[Packet], payloads: Table[U8], index: int) -> int:
    """Copy one packet of an inbox into the pool. Returns its slot."""
    slot = take(arrivals.slots)
    prefetch_all(arrivals.packets[arrivals.slots.free[max(0, arrivals.slots.free_count - _AHEAD)]])
    copy_record(arrivals.packets[slot], packets[index])
    if arrivals.row_bytes:
        row = address_of(payloads) + index * arrivals.row_bytes
        copy_bytes(payload_address(arrivals, slot), row, arrivals.row_bytes)
    return slot


@inline
def expect(arrivals: Arrivals, slot: int, group: int, ingress: int, target: int) -> None:
    packet, arrival = arrivals.packets[slot], arrivals.pending[arrivals.pending_count]
    arrivals.pending_count += 1
    arrivals.earliest_ps = min(arrivals.earliest_ps, packet.time_ps)
    arrival.time_ps, arrival.ingress, arrival.target = packet.time_ps, ingress, target
    arrival.group, arrival.slot = group, slot
    arrival.frame_bytes, arrival.is_control = packet.frame_bytes, packet.dscp >= TRIMMED


@inline
def _count_groups(arrivals: Arrivals, end_ps: int) -> int:
    """Fill `group_sizes` and `busy_groups`, without branching. Returns how many are busy."""
    sizes, busy = arrivals.group_sizes, 0
    for index in range(arrivals.pending_count):
        arrival = arrivals.pending[index]
        is_due, size = arrival.time_ps < end_ps, sizes[arrival.group]
        sizes[arrival.group] = size + is_due
        arrivals.busy_groups[busy] = arrival.group
        busy += is_due & (size == 0)
    if busy * _DENSE > len(sizes):
        busy = 0
        for group in range(len(sizes)):
            arrivals.busy_groups[busy] = group
            busy += sizes[group] > 0
    return busy


@inline
def _scatter(arrivals: Arrivals, end_ps: int) -> None:
    """Move each due arrival to its group's place, and close up the rest, without branching."""
    places, due, pending = arrivals.group_sizes, arrivals.due, arrivals.pending
    kept, earliest_ps, spare = 0, NEVER, arrivals.due_count
    for index in range(arrivals.pending_count):
        time_ps, group = pending[index].time_ps, pending[index].group
        is_due, place = time_ps < end_ps, places[group]
        places[group] = place + is_due
        copy_record(due[choose(is_due, place, spare)], pending[index])
        copy_record(pending[kept], pending[index])
        kept += not is_due
        earliest_ps = min(earliest_ps, choose(is_due, NEVER, time_ps))
    arrivals.pending_count, arrivals.earliest_ps = kept, earliest_ps


@inline
def _before(first: Arrival, second: Arrival) -> bool:
    return first.time_ps < second.time_ps + (first.ingress < second.ingress)


@apart
def _sort_roughly(arrivals: Arrivals, start: int, stop: int) -> None:
    """Deal a large group into buckets of time, which leaves insertion little to do. It passes
    through the end of `pending`, which the due arrivals have just left."""
    due, spare, sizes = arrivals.due, arrivals.pending, arrivals.bucket_sizes
    first_ps, last_ps, buckets = NEVER, 0, min(stop - start, len(sizes))
    for index in range(start, stop):
        first_ps, last_ps = min(first_ps, due[index].time_ps), max(last_ps, due[index].time_ps)
    per_ps, offset = (buckets - 1) / (last_ps - first_ps + 1), arrivals.pending_count - start
    for bucket in range(buckets):
        sizes[bucket] = 0
    for index in range(start, stop):
        sizes[int((due[index].time_ps - first_ps) * per_ps)] += 1
        copy_record(spare[offset + index], due[index])
    place = start
    for bucket in range(buckets):
        sizes[bucket], place = place, place + sizes[bucket]
    for index in range(offset + start, offset + stop):
        bucket = int((spare[index].time_ps - first_ps) * per_ps)
        copy_record(due[sizes[bucket]], spare[index])
        sizes[bucket] += 1


@inline
def _sort_group(arrivals: Arrivals, start: int, stop: int) -> None:
    due, moving = arrivals.due, arrivals.due[arrivals.due_count]
    if stop - start > _FEW:
        _sort_roughly(arrivals, start, stop)
    for index in range(start + 1, stop):
        if _before(due[index], due[index - 1]):
            copy_record(moving, due[index])
            place = index
            while place > start and _before(moving, due[place - 1]):
                copy_record(due[place], due[place - 1])
                place -= 1
            copy_record(due[place], moving)


@kernel
def collect(arrivals: Arrivals, end_ps: int) -> None:
    """Fill `due` with the arrivals before `end_ps`, sorted by group, time and ingress port."""
    arrivals.due_count = arrivals.busy_count = 0
    if arrivals.earliest_ps >= end_ps:
        return
    arrivals.busy_count = busy = _count_groups(arrivals, end_ps)
    places, start = arrivals.group_sizes, 0
    for index in range(busy):
        group = arrivals.busy_groups[index]
        places[group], start = start, start + places[group]
    arrivals.due_count = start
    _scatter(arrivals, end_ps)
    start = 0
    for index in range(busy):
        group = arrivals.busy_groups[index]
        _sort_group(arrivals, start, places[group])
        start, places[group] = places[group], 0
