"""The firmware's remapping of QPs, after a NIC port at either end has gone or returned.

It takes a NIC's QPs in turn, in batches if they are too many for `remap_limit`. A QP sends no data
from the change until both ends have remapped it. It goes on answering, and its own timers rest, so
neither end uses up retries.
"""

from twin.jit import NONE, inline, kernel
from twin.transport.nic.device import TICK_PS
from twin.transport.nic.records import QpRow
from twin.transport.nic.state import Transport


@inline
def _stall(qp: QpRow, until_ps: int) -> None:
    qp.stalled_ps = max(qp.stalled_ps, until_ps)
    qp.held_ps = max(qp.held_ps, qp.stalled_ps)


@kernel
def enqueue(transport: Transport, qp: QpRow, now_ps: int) -> None:
    """Give a QP its turn. One that still waits for an earlier change needs no second."""
    multipath, nic = transport.multipath, transport.nics[qp.nic]
    if multipath.remap_ps == 0 or qp.failure or qp.remapped_ps > now_ps:
        return
    if nic.remapped_ps <= now_ps or nic.batch_qps * multipath.remap_batches >= nic.qps:
        nic.remapped_ps, nic.batch_qps = max(nic.remapped_ps, now_ps) + multipath.remap_ps, 0
    nic.batch_qps += 1
    qp.remapped_ps = nic.remapped_ps
    transport.recovery.qps_remapped += 1
    _stall(qp, qp.remapped_ps)


@inline
def ticks_left(qp: QpRow, now_ps: int) -> int:
    """Return what an update says of a QP's stall."""
    return max(0, qp.remapped_ps - now_ps) // TICK_PS if qp.remapped_ps else NONE


@inline
def follow_peer(transport: Transport, qp: QpRow, stall_ticks: int, now_ps: int) -> None:
    if stall_ticks != NONE:
        enqueue(transport, qp, now_ps)
        _stall(qp, now_ps + stall_ticks * TICK_PS)
