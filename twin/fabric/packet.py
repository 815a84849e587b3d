"""A packet: the fields of its headers, from the outer IPv6 address to MRC's own."""

from twin.jit import I8, I16, I32, I64, U8, Record, inline, same_as

# Opcodes. Those of data packets come first.
WRITE_FIRST = 0xC6
WRITE_MIDDLE = 0xC7
WRITE_LAST = 0xC8
WRITE_LAST_IMM = 0xC9
WRITE_ONLY = 0xCA
WRITE_ONLY_IMM = 0xCB
TRANSPORT_ACK = 0xD1
ENDPOINT_REQUEST = 0xD8
ENDPOINT_RESPONSE = 0xD9
SACK = 0xDC
NACK = 0xDD
PROBE = 0xDE
# These two are the twin's own numbers.
CNP = 0xF0
LINK_FRAME = 0xF1
"""This opcode marks a PFC frame or a credit packet."""

# DSCPs. The specification names them; the numbers are an assumption. From TRIMMED up they share
# the control class.
NO_TRIM = 10
TRIMMABLE = 26
TRIMMABLE_RETX = 34
TRIMMED = 44
TRIMMED_LASTHOP = 46
CONTROL = 48

# Flags.
ACK_REQUEST = 0x01
RETRANSMITTED = 0x02
CONGESTED = 0x04
"""The outer header's ECN field says CE."""
PROBE_REPLY = 0x08
RESTORE_CWND = 0x10
HAS_SRH = 0x20
SEGMENT_LEFT = 0x40
"""The SRH's container has not been promoted yet."""

# A sprayed packet's `ev`, from the top: its path, its position in the QP's set, and its plane.
PLANE_BITS = 5
PLANE_MASK = (1 << PLANE_BITS) - 1
PLACE_BITS = 15
"""The width of the position and the plane together, which switches leave out of their hash."""

# Frame sizes, from the Ethernet header to the FCS. `twin.scenario.frames` has more.
IMMEDIATE_BYTES = 4
NACK_BYTES = 142
PROBE_BYTES = 138
TRANSPORT_ACK_BYTES = 126
ENDPOINT_REQUEST_BYTES = 138
ENDPOINT_RESPONSE_BYTES = 158
TRIMMED_BYTES = 128


class Packet(Record):
    """A packet's header fields. Those that no opcode uses together share their bytes.

    A switch needs only the first 32 bytes, which never straddle a cache line.
    """

    time_ps: I64
    """When it is through the pipeline of the device that it is travelling to."""
    usids: I64
    """The first four uSIDs of the outer destination address, the next hop's in the top bits."""
    link_sent_blocks: I64 = same_as("usids")
    credit_bytes: I64 = same_as("usids")
    """Under RCCC, the total credit that the packet's sender has asked for, or has granted."""
    usids_tail: I32
    block: I32
    port: I32
    """The port at which it arrives."""
    frame_bytes: I16
    dscp: I8
    flags: I8

    srh: I64
    spent_bytes: I64 = same_as("srh")
    va: I64
    sack_bitmap: I64 = same_as("va")
    port_mask: I64 = same_as("va")
    link_limit_bytes: I64 = same_as("va")
    srh_tail: I32
    source: I32
    destination: I32
    qp: I32
    """The destination's number for the QP."""
    psn: I32
    """The cumulative PSN in a SACK or transport ACK; the request's id in an endpoint operation."""
    ev: I32
    """The EV of this packet's own path."""
    dmalen: I32
    rcvd_bytes: I32 = same_as("dmalen")
    acked_msn: I32 = same_as("dmalen")
    stall_ticks: I32 = same_as("dmalen")
    """In a port-status update: how long its QP will yet be stalled, or NONE if it was not."""
    imm: I32
    echoed_ev: I32 = same_as("imm")
    arrived_psn: I32 = same_as("imm")
    r_key: I32
    source_qp: I32 = same_as("r_key")
    msn: I16
    ack_psn_offset: I16 = same_as("msn")
    probe_id: I16 = same_as("msn")
    rqmsn: I16
    sack_offset: I16 = same_as("rqmsn")
    payload_bytes: I16
    """The payload's size as sent. Trimming leaves it unchanged, as it does the UDP length."""
    ooo_count: I16 = same_as("payload_bytes")
    opcode: U8
    m: I8
    nack_reason: I8 = same_as("m")
    syndrome: I8 = same_as("m")
    endpoint_op: I8 = same_as("m")
    mpr: I8
    rcv_cwnd_pen: I8


@inline
def is_data(packet: Packet) -> bool:
    """Return whether a packet is a Write that has not been trimmed."""
    return packet.dscp < TRIMMED and packet.opcode <= WRITE_ONLY_IMM
