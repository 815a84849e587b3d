"""NSCC's constants, and RCCC's credits with the packets and fields that carry them."""

from twin.fabric.packet import WRITE_ONLY_IMM, Packet
from twin.jit import I8, I32, I64, Record, State, Table, inline

CREDIT, CREDIT_REQUEST = 0xE0, 0xE1
"""The opcodes of RCCC's control packets, numbered after MRC's."""
NEEDY, IDLE = range(2)
"""A receiver's two queues of senders: those that have asked for credit, and those it tops up."""


class Nscc(State):
    """NSCC's constants."""

    enabled: bool
    bytes_per_ps: float
    min_cwnd_bytes: float
    least_max_cwnd_bytes: float
    target_delay_ps: int
    alpha: float
    fi: float
    eta: float
    fi_scale: float


class CreditState(Record):
    """One QP's credit, in running totals of bytes on the wire."""

    # As a sender.
    spent_bytes: I64
    asked_bytes: I64
    allowed_bytes: I64

    # As a receiver.
    peer_spent_bytes: I64
    peer_asked_bytes: I64
    granted_bytes: I64
    heard_ev: I32


class GrantQueue(Record):
    head: I32
    tail: I32
    length: I32


class GrantQueueEntry(Record):
    """A QP's place in one of its NIC's grant queues."""

    behind: I32
    is_queued: I8


class Rccc(State):
    enabled: bool
    allowance_bytes: int
    """What a sender may spend before it hears back, and the most that it holds."""
    grant_bytes: int
    grant_ps_per_byte: float
    """The time in which a receiver with one live port grants a byte."""
    credits: Table[CreditState]
    grant_queues: Table[GrantQueue]
    queue_entries: Table[GrantQueueEntry]
    paced_ps: Table[I64]
    """When each NIC may next grant."""


@inline
def fill_credit_fields(rccc: Rccc, qp: int, packet: Packet) -> None:
    if rccc.enabled:
        credit = rccc.credits[qp]
        if packet.opcode <= WRITE_ONLY_IMM or packet.opcode == CREDIT_REQUEST:
            packet.credit_bytes, packet.spent_bytes = credit.asked_bytes, credit.spent_bytes
        else:
            packet.credit_bytes = credit.granted_bytes
