"""Windows of less than a packet, without which hundreds of senders fill a link with trims.

A QP whose window is 1/n of a packet sends one packet in n round trips. Each trim adds 1/n to n,
as an ACK does to TCP's window. Each delivery undoes one trim, and takes a share of n away too. So a
QP stays paced only while most of its packets are trimmed, those that wait longest lose least and
gain most, and no run of bad luck leaves one asleep when the rest have finished.
"""

from twin.jit import inline, kernel
from twin.transport.nic.records import QpRow
from twin.transport.nic.state import Transport

_LEAST_GAIN = 9 / 8


@inline
def is_on(transport: Transport) -> bool:
    return transport.nscc.min_cwnd_bytes < transport.settings.mtu_bytes


@inline
def is_paced(transport: Transport, qp: QpRow) -> bool:
    return qp.cwnd_bytes < transport.settings.mtu_bytes


@inline
def can_slow(transport: Transport, qp: QpRow) -> bool:
    """Return whether NSCC has cut the window as far as it can, and pacing may go further.

    A burst that was sent under a larger window counts once, at its last packet.
    """
    is_least = qp.cwnd_bytes <= transport.settings.mtu_bytes
    return is_least and qp.packets_in_flight == 0 and is_on(transport)


@inline
def _wait(transport: Transport, qp: QpRow, now_ps: int) -> None:
    """Hold a QP for the round trips beyond the one that its last packet took."""
    if is_paced(transport, qp):
        round_trips = transport.settings.mtu_bytes / qp.cwnd_bytes - 1
        wait_ps = int(round_trips * (qp.base_rtt_ps + transport.nscc.target_delay_ps))
        qp.held_ps = max(qp.stalled_ps, now_ps + wait_ps)
        transport.recovery.paced_waits += 1


@kernel
def slow_down(transport: Transport, qp: QpRow, now_ps: int) -> None:
    cwnd_bytes = qp.cwnd_bytes / (1 + (qp.cwnd_bytes / transport.settings.mtu_bytes) ** 2)
    qp.cwnd_bytes = max(cwnd_bytes, transport.nscc.min_cwnd_bytes)
    _wait(transport, qp, now_ps)


@kernel
def speed_up(transport: Transport, qp: QpRow, rtt_ps: int, now_ps: int) -> None:
    """Grow the window for a delivery: by target / delay, if a sample shows a short queue."""
    gain = _LEAST_GAIN
    if rtt_ps >= 0:
        gain = max(gain, transport.nscc.target_delay_ps / max(1, rtt_ps - qp.base_rtt_ps))
    mtu_bytes = transport.settings.mtu_bytes
    round_trips = mtu_bytes / qp.cwnd_bytes
    qp.cwnd_bytes = mtu_bytes / max(1.0, round_trips / gain - 1 / round_trips)
    qp.quick_adapt_armed = 0  # pacing has answered those trims
    _wait(transport, qp, now_ps)
