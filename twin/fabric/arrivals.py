"""The packets that a shard holds, and the order in which they arrive.

A packet stays in one row of the pool for as long as it is in the shard; only small Arrival records
are sorted. Each belongs to a group that shares nothing with the others within a window: an egress
port, a switch with a shared buffer, or a NIC. A group's packets are served by (time, ingress port).
That key is unique, since a link delivers one packet at a time, so neither the window nor the
sharding can show in a result.
"""

from twin.fabric.packet import Packet
from twin.jit import (
    I32,
    I64,
    NEVER,
    U8,
    Record,
    State,
    Table,
    address_of,
    copy_bytes,
    copy_record,
    grown,
    inline,
    kernel,
    table,
)
from twin.jit.slots import Slots, take


class Arrival(Record):
    time_ps: I64
    ingress: I32
    egress: I32
    group: I32
    slot: I32


class Arrivals(State):
    packets: Table[Packet]
    payloads: Table[U8]
    row_bytes: int
    slots: Slots

    pending: Table[Arrival]
    pending_count: int
    earliest_ps: int
    unsorted: Table[Arrival]
    due: Table[Arrival]
    """The arrivals of the current window, group by group."""
    due_count: int

    group_sizes: Table[I32]
    """Zero outside `collect`."""
    busy_groups: Table[I32]

    @classmethod
    def empty(cls, groups: int, row_bytes: int) -> "Arrivals":
        return cls(
            row_bytes=row_bytes,
            earliest_ps=NEVER,
            group_sizes=table(I32, groups),
            busy_groups=table(I32, groups + 1),
        )

    def reserve(self, count: int) -> bool:
        """Make room for so many more packets. Returns whether the pool grew."""
        if self.slots.free_count >= count:
            return False
        rows = self.slots.reserve(count)
        self.packets = grown(self.packets, rows)
        self.payloads = grown(self.payloads, rows * self.row_bytes)
        self.pending = grown(self.pending, rows)
        self.unsorted = table(Arrival, rows)
        self.due = table(Arrival, rows)
        return True

    @property
    def held(self) -> int:
        return len(self.slots.free) - self.slots.free_count


@inline
def payload_address(arrivals: Arrivals, slot: int) -> int:
    return address_of(arrivals.payloads) + slot * arrivals.row_bytes


@inline
def hold(arrivals: Arrivals, packets: Table[Packet], payloads: Table[U8], index: int) -> int:
    """Copy one packet of an inbox into the pool. Returns its slot."""
    slot = take(arrivals.slots)
    copy_record(arrivals.packets[slot], packets[index])
    if arrivals.row_bytes:
        row = address_of(payloads) + index * arrivals.row_bytes
        copy_bytes(payload_address(arrivals, slot), row, arrivals.row_bytes)
    return slot


@inline
def expect(
    arrivals: Arrivals, slot: int, time_ps: int, group: int, ingress: int, egress: int
) -> None:
    arrival = arrivals.pending[arrivals.pending_count]
    arrivals.pending_count += 1
    arrival.time_ps = time_ps
    arrival.ingress = ingress
    arrival.egress = egress
    arrival.group = group
    arrival.slot = slot
    arrivals.earliest_ps = min(arrivals.earliest_ps, time_ps)


@inline
def _pick_due(arrivals: Arrivals, end_ps: int) -> int:
    """Move what arrives before `end_ps` from `pending` to `unsorted`, without branching."""
    due = kept = 0
    earliest_ps = NEVER
    for index in range(arrivals.pending_count):
        copy_record(arrivals.unsorted[due], arrivals.pending[index])
        arrival = arrivals.unsorted[due]
        copy_record(arrivals.pending[kept], arrival)
        is_due = arrival.time_ps < end_ps
        earliest_ps = min(earliest_ps, NEVER if is_due else arrival.time_ps)
        due += is_due
        kept += not is_due
    arrivals.pending_count = kept
    arrivals.earliest_ps = earliest_ps
    return due


@inline
def _find_group_starts(arrivals: Arrivals, due: int) -> int:
    """Turn `group_sizes` into where each busy group starts. Returns how many are busy."""
    sizes, busy = arrivals.group_sizes, 0
    for index in range(due):
        group = arrivals.unsorted[index].group
        arrivals.busy_groups[busy] = group
        busy += sizes[group] == 0
        sizes[group] += 1
    start = 0
    for index in range(busy):
        group = arrivals.busy_groups[index]
        sizes[group], start = start, start + sizes[group]
    return busy


@inline
def _before(first: Arrival, second: Arrival) -> bool:
    if first.time_ps == second.time_ps:
        return first.ingress < second.ingress
    return first.time_ps < second.time_ps


@inline
def _sort_group(arrivals: Arrivals, start: int, stop: int) -> None:
    due, moving = arrivals.due, arrivals.unsorted[0]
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
    """Fill `due` with what arrives before `end_ps`."""
    arrivals.due_count = due = _pick_due(arrivals, end_ps) if arrivals.earliest_ps < end_ps else 0
    busy = _find_group_starts(arrivals, due)
    places = arrivals.group_sizes
    for index in range(due):
        arrival = arrivals.unsorted[index]
        copy_record(arrivals.due[places[arrival.group]], arrival)
        places[arrival.group] += 1
    start = 0
    for index in range(busy):
        group = arrivals.busy_groups[index]
        _sort_group(arrivals, start, places[group])
        start, places[group] = places[group], 0
