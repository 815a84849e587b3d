"""Packets that have left a shard's last link, on their way to the shard of the next device."""

from twin.fabric.packet import Packet
from twin.jit import (
    I32,
    I64,
    NEVER,
    U8,
    State,
    Table,
    address_of,
    copy_bytes,
    copy_record,
    entry,
    grown,
    inline,
)
from twin.jit.intrinsics import choose


class Outbox(State):
    packets: Table[Packet]
    payloads: Table[U8]
    row_bytes: int
    """Width of a packet's row of payload; 0 when packets carry none."""
    count: int
    earliest_ps: int
    """The earliest arrival time of the packets."""

    def clear(self) -> None:
        self.count = 0
        self.earliest_ps = NEVER

    def reserve(self, count: int) -> None:
        """Make room for `count` more packets."""
        if self.count + count > len(self.packets):
            self.packets = grown(self.packets, self.count + count)
            self.payloads = grown(self.payloads, len(self.packets) * self.row_bytes)


@inline
def payload_address(outbox: Outbox, index: int) -> int:
    return address_of(outbox.payloads) + index * outbox.row_bytes


@inline
def put(outbox: Outbox, index: int, packet: Packet, payload: int) -> None:
    """Copy a packet into row `index`, with the payload at the address `payload`."""
    copy_record(outbox.packets[index], packet)
    if outbox.row_bytes:
        copy_bytes(payload_address(outbox, index), payload, outbox.row_bytes)


@inline
def commit(outbox: Outbox) -> None:
    """Add to the outbox the packet that has been written at `packets[count]`."""
    outbox.earliest_ps = min(outbox.earliest_ps, outbox.packets[outbox.count].time_ps)
    outbox.count += 1


@inline
def _range_of(first_ports: Table[I64], port: int) -> int:
    """A binary search without branches, which could not be guessed."""
    low, size = 0, len(first_ports)
    while size > 1:
        half = size >> 1
        low, size = choose(first_ports[low + half] <= port, low + half, low), size - half
    return low


@entry
def split(
    outbox: Outbox, first_ports: Table[I64], owners: Table[I64], ends: Table[I64], rows: Table[I32]
) -> None:
    """List the outbox's rows, grouped by the shard that each is for. `rows` needs twice the room.

    `owners` gives the shard of each range of ports, and `ends` is set to where each group ends.
    """
    count = outbox.count
    for owner in range(len(ends)):
        ends[owner] = 0
    for index in range(count):
        owner = rows[count + index] = owners[_range_of(first_ports, outbox.packets[index].port)]
        ends[owner] += 1
    start = 0
    for owner in range(len(ends)):
        ends[owner], start = start, start + ends[owner]
    for index in range(count):
        owner = rows[count + index]
        rows[ends[owner]] = index
        ends[owner] += 1
