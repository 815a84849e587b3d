"""NSCC, the congestion control that MRC takes from Ultra Ethernet."""

from twin.jit import inline, kernel
from twin.transport.cc.state import Nscc
from twin.transport.nic.records import QpRow
from twin.transport.nic.state import Transport

MAX_CWND_BDPS = 1.5
_GAMMA = 0.8
_MAX_MD_JUMP = 0.5
_QA_GATE = 3
_QA_THRESHOLD_TARGETS = 4
_ADJUST_MTUS = 8
_NO_DELAY_PS = 1_000_000
_DELAY_WEIGHT = 0.0125
_REFERENCE_BDP_BYTES = 150_000
_REFERENCE_DELAY_PS = 12_000_000


def constants(
    *, enabled: bool, rate_bps: int, base_rtt_ps: int, target_delay_ps: int, mtu_bytes: int
) -> Nscc:
    """Scale NSCC's gains from its reference network to the given rate, RTT and target delay."""
    bytes_per_ps = rate_bps / 8e12
    size_scale = bytes_per_ps * base_rtt_ps / _REFERENCE_BDP_BYTES
    delay_scale = target_delay_ps / _REFERENCE_DELAY_PS
    return Nscc(
        enabled=enabled,
        bytes_per_ps=bytes_per_ps,
        min_cwnd_bytes=mtu_bytes,
        least_max_cwnd_bytes=2 * mtu_bytes,
        target_delay_ps=target_delay_ps,
        alpha=4 * size_scale * delay_scale * mtu_bytes / target_delay_ps,
        fi=5 * size_scale * mtu_bytes,
        eta=0.15 * size_scale * mtu_bytes,
        fi_scale=0.25 * size_scale,
    )


@inline
def set_base_rtt(transport: Transport, qp: QpRow, rtt_ps: int) -> None:
    nscc = transport.nscc
    qp.base_rtt_ps = rtt_ps
    qp.max_cwnd_bytes = max(MAX_CWND_BDPS * nscc.bytes_per_ps * rtt_ps, nscc.least_max_cwnd_bytes)


@inline
def _set_cwnd(transport: Transport, qp: QpRow, cwnd_bytes: float) -> None:
    """NSCC's own rules stop at one packet. A smaller window is left to `pacing`."""
    if qp.cwnd_bytes >= transport.settings.mtu_bytes:
        qp.cwnd_bytes = max(min(cwnd_bytes, qp.max_cwnd_bytes), transport.settings.mtu_bytes)


@inline
def _average_in(qp: QpRow, delay_ps: float) -> None:
    qp.average_delay_ps += _DELAY_WEIGHT * (delay_ps - qp.average_delay_ps)


@inline
def _quick_adapt(transport: Transport, qp: QpRow, marked: bool, delay_ps: int, now_ps: int) -> bool:
    """Cut the window to the bytes that an epoch of heavy congestion delivered.

    Returns True if it did, or is still ignoring the marks from before a cut. The caller then leaves
    the window alone.
    """
    target_ps, acts = transport.nscc.target_delay_ps, False
    if marked and qp.bytes_to_ignore > 0:
        acts = True
    elif now_ps > qp.epoch_end_ps:
        congested = qp.quick_adapt_armed != 0 or delay_ps > _QA_THRESHOLD_TARGETS * target_ps
        starved = qp.achieved_bytes < qp.max_cwnd_bytes / 2**_QA_GATE
        if qp.epoch_end_ps != 0 and congested and starved:
            _set_cwnd(transport, qp, qp.achieved_bytes)
            qp.bytes_to_ignore = qp.inflight_bytes
            transport.recovery.quick_adapts += 1
            acts = True
        qp.quick_adapt_armed = qp.achieved_bytes = 0
        qp.epoch_end_ps = now_ps + qp.base_rtt_ps + target_ps
    if acts:
        qp.increase = qp.unadjusted_bytes = 0
    return acts


@inline
def _increase(transport: Transport, qp: QpRow, acked_bytes: int, delay_ps: int) -> None:
    """Apply the fair increase at or above the target delay, and the proportional one below it.

    After a whole window with next to no delay, the fast increase takes the latter's place.
    """
    nscc = transport.nscc
    if delay_ps >= nscc.target_delay_ps:
        qp.increase += nscc.fi * acked_bytes
        return
    if delay_ps < _NO_DELAY_PS:
        qp.undelayed_bytes += acked_bytes
        qp.is_fast_increasing |= qp.undelayed_bytes > qp.cwnd_bytes
    else:
        qp.undelayed_bytes = qp.is_fast_increasing = 0
    if qp.is_fast_increasing:
        _set_cwnd(transport, qp, qp.cwnd_bytes + acked_bytes * nscc.fi_scale)
    else:
        qp.increase += nscc.alpha * acked_bytes * (nscc.target_delay_ps - delay_ps)


@inline
def _decrease(transport: Transport, qp: QpRow, now_ps: int) -> None:
    """Scale the window by max(1 - gamma x (delay - target) / delay, 1/2), once per base RTT."""
    qp.undelayed_bytes = qp.is_fast_increasing = 0
    excess_ps = qp.average_delay_ps - transport.nscc.target_delay_ps
    if excess_ps > 0 and now_ps - qp.decreased_ps > qp.base_rtt_ps:
        factor = max(1 - _GAMMA * excess_ps / qp.average_delay_ps, _MAX_MD_JUMP)
        _set_cwnd(transport, qp, qp.cwnd_bytes * factor)
        qp.decreased_ps = now_ps


@inline
def _adjust(transport: Transport, qp: QpRow, now_ps: int) -> None:
    """Add the gathered increase to the window every 8 MTUs, and with eta every base RTT."""
    period_over = now_ps - qp.adjusted_ps > transport.multipath.base_rtt_ps
    if period_over or qp.unadjusted_bytes > _ADJUST_MTUS * transport.settings.mtu_bytes:
        bonus = transport.nscc.eta if period_over else 0.0
        _set_cwnd(transport, qp, qp.cwnd_bytes + qp.increase / qp.cwnd_bytes + bonus)
        qp.increase = qp.unadjusted_bytes = 0
        if period_over:
            qp.adjusted_ps = now_ps


@inline
def on_acked(
    transport: Transport, qp: QpRow, acked_bytes: int, penalty: int, restore: bool
) -> None:
    """Count a SACK's bytes, and apply the receiver's window penalty. `on_rtt` does the rest."""
    qp.achieved_bytes += acked_bytes
    qp.unadjusted_bytes += acked_bytes
    qp.bytes_to_ignore -= acked_bytes
    if penalty:
        transport.recovery.window_penalties += 1
        qp.saved_cwnd_bytes = qp.saved_cwnd_bytes or qp.cwnd_bytes
        used_bytes = min(qp.cwnd_bytes, qp.inflight_bytes)
        _set_cwnd(transport, qp, used_bytes - penalty * acked_bytes / 128)
    elif restore and qp.saved_cwnd_bytes:
        _set_cwnd(transport, qp, qp.saved_cwnd_bytes)
        qp.saved_cwnd_bytes = 0.0


@inline
def on_rtt(
    transport: Transport,
    qp: QpRow,
    rtt_ps: int,
    acked_bytes: int,
    marked: bool,
    may_grow: bool,
    now_ps: int,
) -> None:
    """Adjust the window by a valid RTT sample and its ECN mark. Call it after `on_acked`."""
    if rtt_ps < qp.base_rtt_ps:
        set_base_rtt(transport, qp, rtt_ps)
    delay_ps = rtt_ps - qp.base_rtt_ps
    is_late = delay_ps >= transport.nscc.target_delay_ps
    _average_in(qp, qp.base_rtt_ps / 4 if is_late and not marked else delay_ps)
    if _quick_adapt(transport, qp, marked, delay_ps, now_ps):
        return
    if marked and is_late:
        _decrease(transport, qp, now_ps)
    if may_grow:
        if not marked:
            _increase(transport, qp, acked_bytes, delay_ps)
        _adjust(transport, qp, now_ps)


@kernel
def on_trim(transport: Transport, qp: QpRow, size_bytes: int, now_ps: int) -> None:
    _average_in(qp, transport.multipath.base_rtt_ps)
    qp.bytes_to_ignore -= size_bytes
    qp.quick_adapt_armed = 1
    if not _quick_adapt(transport, qp, True, 0, now_ps):
        _set_cwnd(transport, qp, qp.cwnd_bytes - size_bytes)


@inline
def on_loss(transport: Transport, qp: QpRow, size_bytes: int) -> None:
    qp.bytes_to_ignore -= size_bytes
    _set_cwnd(transport, qp, qp.cwnd_bytes - size_bytes)
