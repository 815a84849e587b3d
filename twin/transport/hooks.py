"""The kernels that every transport gives, as the hooks by which the engine calls them.

A transport defines kernels of the same names and types in one module, and binds it to this one in
its `Implementation`. Each binding is compiled apart, so a call through a hook costs nothing.
"""

from twin.fabric.packet import Packet
from twin.jit import hook
from twin.transport.nic.records import NicRow, QpRow
from twin.transport.nic.state import Transport


@hook
def open_qp(transport: Transport, qp: QpRow) -> None:
    """Set up the transport's own state of a new QP, whose shared fields have been set."""
    raise NotImplementedError


@hook
def reconnect(transport: Transport, nic: NicRow, now_ps: int) -> None:
    """Release what the transport keeps for a NIC's QPs, and call `opening.renew_qps`."""
    raise NotImplementedError


@hook
def post(transport: Transport, qp: QpRow, index: int, now_ps: int) -> None:
    """Post a message from the pool, with its kind, size, addresses, key and immediate set."""
    raise NotImplementedError


@hook
def receive(transport: Transport, nic: NicRow, packet: Packet, payload: int, now_ps: int) -> None:
    """Handle a packet that has arrived. `payload` is the address of its bytes."""
    raise NotImplementedError


@hook
def next_timer_ps(nic: NicRow) -> int:
    """Return when `on_timer` is next due, which is no later than `nic.changed_ps`."""
    return nic.changed_ps


@hook
def on_timer(transport: Transport, index: int, now_ps: int) -> None:
    """Run a timer of the NIC at that index, or read a change of its carrier or the denylist."""
    raise NotImplementedError


@hook
def transmit(transport: Transport, nic: NicRow, now_ps: int) -> None:
    """Send one packet at most, at `nic.send_ps`, and set that to the next time to try."""
    raise NotImplementedError


@hook
def prefetch_for_sending(transport: Transport, index: int) -> None:
    """Prefetch the transport's own rows of a QP that will soon send."""
    raise NotImplementedError


@hook
def prefetch_for_receiving(transport: Transport, index: int) -> None:
    """Prefetch the transport's own rows of a QP that will soon receive."""
    raise NotImplementedError


@hook
def prefetch_for_feedback(transport: Transport, qp: QpRow, packet: Packet) -> None:
    """Prefetch what a control packet will soon make a sending QP look up."""
    raise NotImplementedError
