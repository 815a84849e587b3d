"""How long a QP waits for an ACK, and when it gives up.

The plain timer is InfiniBand's: a QP survives `retry_limit` full timeouts in a row. The adaptive
one is ConnectX's: the wait starts at random, doubles with each timeout and halves with progress,
and the QP fails once `retry_limit` times the full timeout has passed without any.
"""

from twin.jit import inline, random
from twin.transport.nic.records import QpRow
from twin.transport.nic.state import Transport
from twin.transport.roce.state import Roce, RoceQp


@inline
def draw_first_wait(transport: Transport, qp: QpRow) -> None:
    key = random.key_for(transport.links.seed, random.FIRST_WAIT, transport.nics[qp.nic].number)
    doublings = random.below(random.draw(key, qp.peer), qp.channel, transport.roce.first_waits)
    transport.roce.connections[qp.index].doublings = doublings


@inline
def _budget_ps(roce: Roce) -> int:
    return max(1, roce.retry_limit) * roce.timeout_ps


@inline
def wait_ps(roce: Roce, flow: RoceQp) -> int:
    length_ps = min(roce.least_wait_ps << flow.doublings, roce.timeout_ps)
    return min(length_ps, _budget_ps(roce) - flow.waited_ps) if roce.adapts_timeout else length_ps


@inline
def is_running(flow: RoceQp, qp: QpRow) -> bool:
    return flow.awaited_end_psn > qp.cack_psn + 1


@inline
def on_send(roce: Roce, flow: RoceQp, qp: QpRow, psn: int, asks: bool, now_ps: int) -> None:
    """Start the timer. An adaptive wait can be shorter than a slow QP takes from one request for an
    ACK to the next, so only a packet that `asks` starts it."""
    if asks or not roce.adapts_timeout:
        if not is_running(flow, qp):
            qp.waiting_since_ps = now_ps
        flow.awaited_end_psn = max(flow.awaited_end_psn, psn + 1)


@inline
def on_progress(roce: Roce, flow: RoceQp, qp: QpRow, now_ps: int) -> bool:
    """Restart the timer, and return whether the wait has become shorter."""
    qp.waiting_since_ps, qp.retries, flow.waited_ps = now_ps, 0, 0
    if not (flow.has_timed_out and flow.doublings):
        return False
    flow.doublings = flow.doublings - 1 if roce.adapts_timeout else 0
    return True


@inline
def back_off(roce: Roce, flow: RoceQp, qp: QpRow) -> bool:
    """Count a timeout, and return whether the QP may try again."""
    is_early = roce.least_wait_ps << flow.doublings < roce.timeout_ps
    flow.waited_ps += wait_ps(roce, flow)
    flow.doublings, flow.has_timed_out = flow.doublings + is_early, 1
    if roce.adapts_timeout:
        qp.retries = min(flow.waited_ps // roce.timeout_ps, roce.retry_limit)
        flow.awaited_end_psn = 0
        return flow.waited_ps < _budget_ps(roce)
    if not is_early and qp.retries == roce.retry_limit:
        return False
    qp.retries += not is_early
    return True
