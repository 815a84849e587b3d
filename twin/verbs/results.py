"""What a program reads back."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from twin.verbs.times import Time

if TYPE_CHECKING:
    from twin.verbs.qp import Qp

Kind = Literal["send", "receive", "qp_error"]
EvState = Literal["good", "skip", "assumed_bad", "denied"]


@dataclass(frozen=True, kw_only=True)
class Completion:
    """An entry of a NIC's completion queue."""

    kind: Kind
    time: Time
    qp: "Qp"
    wr_id: int | None = None
    """The work request's id. A qp_error has none."""
    size_bytes: int = 0
    """What was written; 0 with an error."""
    imm: int | None = None
    """The immediate that a receive brought."""
    error: str | None = None
    """For a qp_error its cause, and for a request that its QP's failure ended, "flushed"."""


@dataclass(frozen=True, kw_only=True)
class Ev:
    """One of a QP's entropy values."""

    plane: int
    path: tuple[str, ...]
    """The switches on its way, named as a fault's target would name them."""
    link: int
    """Which of the parallel links it takes out of its first switch."""
    state: EvState
    is_backup: bool
    """A backup is sent on only while it stands in for another."""
