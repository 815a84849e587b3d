"""What `twin trace` prints."""

import struct
from collections.abc import Iterator
from ipaddress import IPv6Address

from twin.fabric import packet as fields
from twin.fabric.packet import Packet
from twin.fabric.routing.usids import usids_of
from twin.io.terminal import Terminal
from twin.scenario import Scenario, format_time
from twin.scenario.targets.own_names import OwnNames
from twin.study.trace.study import PacketTrace, Transmission
from twin.telemetry.pcap.addresses import FIRST_QP, container, entropy
from twin.telemetry.pcap.frames import is_trimmed
from twin.topology.interface import Topology

_HEADING = ("time (us)", "leaves", "on link", "outer destination", "uSIDs ahead")
Line = tuple[str, ...]
"""A row of the table, or a time and a remark."""


def show_trace(terminal: Terminal, scenario: Scenario, trace: PacketTrace) -> None:
    if trace.copies:
        _show_copies(terminal, scenario.fabric.topology, scenario.own_names, trace)
    if trace.problem:
        terminal.say(trace.problem, "red")


def _show_copies(terminal: Terminal, topology: Topology, own: OwnNames, trace: PacketTrace) -> None:
    first, name = trace.copies[0].hops[0], trace.name
    terminal.say(
        f"PSN {name.psn} from rank {name.source} to rank {name.destination}, "
        f"QP {FIRST_QP + first.qp}: {first.payload_bytes:,} bytes of a Write of {first.dmalen:,}",
        "bold",
    )
    tables = [list(_lines(topology, own, copy)) for copy in trace.copies]
    rows = [_HEADING, *(line for table in tables for line in table if len(line) == len(_HEADING))]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]

    def say(line: Line, style: str | None) -> None:
        cells = [line[0].rjust(widths[0] + 2), *map(str.ljust, line[1:], widths[1:])]
        terminal.say("  ".join(cells).rstrip(), style)

    for number, (copy, table) in enumerate(zip(trace.copies, tables, strict=True)):
        title = f"Retransmission {number}" if number else "First transmission"
        terminal.say()
        terminal.say(f"{title}, on EV 0x{entropy(copy.hops[0].ev):08x}", "bold")
        say(_HEADING, "dim")
        for line in table:
            is_good = line is table[-1] and copy.fate == "arrived"
            say(line, None if len(line) == len(_HEADING) else "green" if is_good else "yellow")


def _lines(topology: Topology, own: OwnNames, copy: Transmission) -> Iterator[Line]:
    before = copy.hops[0]
    for hop in copy.hops:
        port = own.port(hop.port)
        if is_trimmed(hop) and not is_trimmed(before):
            yield "", f"trimmed to {hop.frame_bytes} bytes: the data queue of {port} is full"
        if hop.flags & ~before.flags & fields.CONGESTED:
            yield "", f"marked with ECN: the data queue of {port} is long"
        address = container(hop.block, hop.usids, hop.usids_tail)
        usids = _usids(topology, address)
        if hop.flags & fields.SEGMENT_LEFT:
            usids += f"; in the SRH: {_usids(topology, container(0, hop.srh, hop.srh_tail))}"
        link = own.link(hop.port)
        yield _microseconds(hop.time_ps), port, link, str(IPv6Address(address)), usids
        before = hop
    yield "" if copy.end_ps is None else _microseconds(copy.end_ps), _fate(own, copy)


def _fate(own: OwnNames, copy: Transmission) -> str:
    last = copy.hops[-1]
    nic = own.of(f"nic{last.destination}")
    if copy.dropped_at is not None:
        return f"dropped: the queue of {own.port(copy.dropped_at)} is full"
    if copy.fate == "lost on link":
        return f"lost on {own.link(last.port)}"
    if copy.fate == "trimmed":
        return f"its headers reach {nic}, which answers with a NACK"
    if copy.fate == "arrived":
        taken = "" if copy.end_ps is None else _since(copy.hops[0], copy.end_ps)
        return f"arrives at {nic}{taken}"
    return "still on its way"


def _since(first: Packet, end_ps: int) -> str:
    return f", {format_time(end_ps - first.time_ps)} after it left"


def _usids(topology: Topology, address: bytes) -> str:
    name = usids_of(topology).name
    return ", ".join(name(usid) for usid in struct.unpack("!4x6H", address) if usid)


def _microseconds(time_ps: int) -> str:
    return f"{time_ps // 10**6:,}.{time_ps // 1000 % 1000:03}"
