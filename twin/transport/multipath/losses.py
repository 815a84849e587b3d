"""Loss detection: decides that a packet is lost, from SACKs or at last by a timeout.

The specification leaves the method free. Under spraying a gap proves nothing, so there are two
rules, and a packet is judged by them once at most:

- Path order. A source-routed path is FIFO, so a missing packet is lost once a later one on its own
  path has arrived. This finds a stray loss in little more than a round trip.
- Time. A packet is lost once one that was sent `loss_margin` later has arrived by any path. The
  margin is the longest that full queues could have held it. This finds a dead path.

A resend that they have finished with is judged by time again, with `resend_margin`.
"""

from twin.jit import NEVER, NONE, inline, kernel
from twin.policy import LOST, TRIMMED
from twin.transport.cc import congestion
from twin.transport.ev import ev_table, evs, path_choice
from twin.transport.multipath import readiness, sender
from twin.transport.nic import device, pools
from twin.transport.nic.records import ACKED, IN_FLIGHT, NO_PATH, RETRIES_EXCEEDED, TO_RESEND, QpRow
from twin.transport.nic.state import Transport

_RETRIES_TO_DOUBT_STATUS = 2


@kernel
def queue_resend(transport: Transport, qp: QpRow, psn: int) -> int:
    """Mark a packet in flight to be sent again, and return its nominal size."""
    sent = pools.sent_record(transport, qp, psn)
    sent.state = TO_RESEND
    qp.resend_psn = min(qp.resend_psn, psn) if qp.packets_to_resend else psn
    qp.packets_to_resend += 1
    qp.packets_in_flight -= 1
    size_bytes = sender.nominal_bytes(transport, sent, psn)
    qp.inflight_bytes -= size_bytes
    return size_bytes


@inline
def _is_congested(transport: Transport, qp: QpRow, sent_ps: int, now_ps: int) -> bool:
    """Return whether congestion can explain the loss of a packet that was sent then.

    Switches that trim lose packets only when every path is crowded, and then the one that gave the
    loss away is late too. Without trimming, any long queue may have dropped it.
    """
    since_ps = now_ps if transport.multipath.trimming else sent_ps
    return qp.congested_ps > sent_ps or qp.delayed_ps >= since_ps


@kernel
def _declare_lost(transport: Transport, qp: QpRow, psn: int, now_ps: int) -> None:
    sent = pools.sent_record(transport, qp, psn)
    is_congested = _is_congested(transport, qp, sent.sent_ps, now_ps)
    congestion.on_loss(transport, qp, queue_resend(transport, qp, psn), is_congested, now_ps)
    is_excused = is_congested and ev_table.excuses(transport, qp, sent.ev, sent.sent_ps, now_ps)
    path_choice.on_feedback(transport, qp, sent.ev, TRIMMED if is_excused else LOST, NONE, now_ps)


@inline
def note_delay(transport: Transport, qp: QpRow, rtt_ps: int, now_ps: int) -> None:
    if 2 * (rtt_ps - qp.base_rtt_ps) >= transport.nscc.target_delay_ps:
        qp.delayed_ps = now_ps


@inline
def note_trim(qp: QpRow, place: int, is_last_hop: bool, now_ps: int) -> None:
    """Trims on one path alone may be the path's fault, and are no sign of congestion."""
    path = evs.path_of(qp, place) << evs.PLANE_BITS | place & evs.PLANE_MASK
    if is_last_hop or qp.trimmed_path not in (NONE, path):
        qp.congested_ps = now_ps
    qp.trimmed_path = path


@inline
def note_probe(transport: Transport, qp: QpRow, now_ps: int) -> None:
    """Look for congestion in a tail probe's answer.

    A queue may have drained by now. But if most of a burst is missing, no one path is to blame.
    """
    note_delay(transport, qp, now_ps - qp.tail_probed_ps, now_ps)
    if qp.packets_in_flight > max(2, 3 * (qp.next_psn - qp.cack_psn - 1) // 4):
        qp.congested_ps = now_ps


@kernel
def _judge_resends(transport: Transport, qp: QpRow, arrived_ps: int, now_ps: int) -> None:
    qp.resent_ps = NEVER
    for psn in range(qp.cack_psn + 1, qp.next_psn):
        sent = pools.sent_record(transport, qp, psn)
        if sent.state != IN_FLIGHT or sent.resends == 0:
            continue
        if arrived_ps - sent.sent_ps < transport.multipath.resend_margin_ps:
            qp.resent_ps = min(qp.resent_ps, sent.sent_ps)
        else:
            transport.recovery.lost_resends += 1
            _declare_lost(transport, qp, psn, now_ps)
    readiness.set_timers(transport, qp, now_ps)


@kernel
def _was_overtaken_on_its_path(transport: Transport, qp: QpRow, psn: int) -> bool:
    suspect = pools.sent_record(transport, qp, psn)
    plane, path = suspect.ev & evs.PLANE_MASK, evs.path_of(qp, suspect.ev)
    qp.witness_psn = max(qp.witness_psn, psn + 1)
    while qp.witness_psn < qp.next_psn:
        witness = pools.sent_record(transport, qp, qp.witness_psn)
        is_later = witness.resends == 0 and witness.sent_ps > suspect.sent_ps
        in_plane = witness.ev & evs.PLANE_MASK == plane
        if is_later and in_plane and evs.path_of(qp, witness.ev) == path:
            return witness.state == ACKED
        qp.witness_psn += 1
    return False


@inline
def infer(transport: Transport, qp: QpRow, arrived_ps: int, base_psn: int, now_ps: int) -> None:
    """Judge the oldest gaps, after a SACK for something that was sent at `arrived_ps`.

    Path order needs proof that the packet is still missing: the cumulative ACK stops at it, or
    this SACK's bitmap, which starts at `base_psn`, covers it. That is NEVER for a stale bitmap.
    """
    if arrived_ps - qp.resent_ps >= transport.multipath.resend_margin_ps:
        _judge_resends(transport, qp, arrived_ps, now_ps)
    psn = max(qp.suspect_psn, qp.cack_psn + 1)
    while psn < qp.next_psn:
        sent = pools.sent_record(transport, qp, psn)
        if sent.state != ACKED:
            if psn != qp.suspect_psn:
                qp.suspect_psn, qp.witness_psn = psn, psn
            overdue_ps = arrived_ps - sent.sent_ps
            if sent.state == TO_RESEND or overdue_ps < qp.base_rtt_ps >> 2:
                return
            is_missing = psn == qp.cack_psn + 1 or 0 <= psn - base_psn < 64
            if is_missing and _was_overtaken_on_its_path(transport, qp, psn):
                transport.recovery.losses_by_path_order += 1
            elif overdue_ps >= transport.multipath.loss_margin_ps:
                transport.recovery.losses_by_time += 1
            else:
                return
            _declare_lost(transport, qp, psn, now_ps)
            readiness.set_timers(transport, qp, now_ps)
        psn += 1
    qp.suspect_psn, qp.witness_psn = psn, psn


@kernel
def infer_behind_resends(transport: Transport, qp: QpRow, arrived_ps: int, now_ps: int) -> None:
    """Apply the rule of time past a pending resend, when a tail probe finds a QP unable to send.

    `infer` waits at a packet that is to be resent, but lost ones behind it may shut the window.
    """
    if qp.packets_to_resend == 0 or readiness.may_send(transport, qp):
        return
    for psn in range(max(qp.suspect_psn, qp.cack_psn + 1), qp.next_psn):
        sent = pools.sent_record(transport, qp, psn)
        if sent.state == IN_FLIGHT:
            if arrived_ps - sent.sent_ps < transport.multipath.loss_margin_ps:
                return
            transport.recovery.losses_by_time += 1
            _declare_lost(transport, qp, psn, now_ps)
            qp.suspect_psn = qp.witness_psn = psn + 1


@kernel
def probe_when_overdue(transport: Transport, qp: QpRow, now_ps: int) -> None:
    """Bring the next tail probe forward to when a gap or a resend can be judged lost by time."""
    if qp.resent_ps != NEVER:
        overdue_ps = max(now_ps, qp.resent_ps + transport.multipath.resend_margin_ps)
        qp.tail_probe_ps = min(qp.tail_probe_ps, overdue_ps)
    if qp.cack_psn < qp.suspect_psn < qp.next_psn:
        sent = pools.sent_record(transport, qp, qp.suspect_psn)
        if sent.state == IN_FLIGHT:
            overdue_ps = max(now_ps, sent.sent_ps + transport.multipath.loss_margin_ps)
            qp.tail_probe_ps = min(qp.tail_probe_ps, overdue_ps)


@inline
def _oldest_in_flight_ps(transport: Transport, qp: QpRow) -> int:
    oldest_ps = NEVER
    for psn in range(qp.cack_psn + 1, qp.next_psn):
        sent = pools.sent_record(transport, qp, psn)
        if sent.state == IN_FLIGHT:
            oldest_ps = min(oldest_ps, sent.sent_ps)
    return oldest_ps


@kernel
def check_timeout(transport: Transport, qp: QpRow, now_ps: int) -> None:
    """Retry or fail a QP whose retry timer has run out.

    The QP's one timer runs from its oldest packet in flight, or else from its last progress, and
    afresh after a remap.
    """
    multipath, since_ps = transport.multipath, qp.waiting_since_ps
    if qp.packets_in_flight:
        oldest_ps = _oldest_in_flight_ps(transport, qp)
        since_ps = max(oldest_ps, since_ps) if qp.retries else oldest_ps
    qp.timeout_ps = max(since_ps, qp.stalled_ps) + readiness.retry_wait_ps(transport, qp)
    if qp.timeout_ps > now_ps:
        return
    if qp.retries >= multipath.retry_limit:
        cause = NO_PATH if readiness.is_cut_off(transport, qp) else RETRIES_EXCEEDED
        device.fail(transport, qp, cause, now_ps)
        return
    qp.retries += 1
    transport.recovery.timeouts += 1
    if qp.retries >= _RETRIES_TO_DOUBT_STATUS:
        # The update that said "up" may have been lost.
        qp.peer_planes = (1 << transport.settings.planes) - 1
    # Lost packets that were left in flight would fill the window and keep the retry from leaving.
    overdue_ps = min(multipath.timeout_ps, multipath.base_rtt_ps + multipath.loss_margin_ps)
    for psn in range(qp.cack_psn + 1, qp.next_psn):
        sent = pools.sent_record(transport, qp, psn)
        if sent.state == IN_FLIGHT and sent.sent_ps + overdue_ps <= now_ps:
            _declare_lost(transport, qp, psn, now_ps)
    qp.timeout_ps = NEVER
    if multipath.tail_probe_after_ps != NEVER:
        qp.tail_probe_ps, qp.tail_probe_gap_ps = now_ps, multipath.tail_probe_after_ps
    congestion.on_timeout(transport, qp, now_ps)
