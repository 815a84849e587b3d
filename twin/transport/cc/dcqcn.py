"""DCQCN at the sender, as NICs have it: cuts in a row keep their target.

Its timers are not events. What they would have done is worked out when the QP next needs it.
"""

from twin.jit import inline, kernel
from twin.transport.roce.state import Dcqcn, Roce, RoceQp

_FULL_RATE = 0.9999


@kernel
def _rise(dcqcn: Dcqcn, flow: RoceQp) -> None:
    """Take the rate halfway to the target.

    After `fast_rises` since a cut, the target rises too: once by `additive`, and then by `hyper`.
    """
    if flow.rises >= dcqcn.fast_rises:
        step = dcqcn.additive if flow.rises == dcqcn.fast_rises else dcqcn.hyper
        flow.target_rate = min(1.0, flow.target_rate + step)
    rate = (flow.rate + flow.target_rate) / 2
    flow.rate, flow.rises = rate if rate < _FULL_RATE else 0.0, flow.rises + 1


@inline
def _run_timer(dcqcn: Dcqcn, flow: RoceQp, now_ps: int) -> None:
    while flow.rate and flow.rise_ps <= now_ps:
        flow.rise_ps += dcqcn.rise_period_ps
        _rise(dcqcn, flow)


@inline
def _count(dcqcn: Dcqcn, flow: RoceQp, sent_bytes: int) -> None:
    flow.counted_bytes += sent_bytes
    while flow.rate and 0 < dcqcn.byte_counter_bytes <= flow.counted_bytes:
        flow.counted_bytes -= dcqcn.byte_counter_bytes
        _rise(dcqcn, flow)


@inline
def _update_alpha(dcqcn: Dcqcn, flow: RoceQp, now_ps: int) -> None:
    """Note a CNP. Each period, alpha = (1 - g) x alpha, plus g if the period had a CNP."""
    if flow.alpha_ps == 0:
        flow.alpha, flow.alpha_ps = dcqcn.first_alpha, now_ps + dcqcn.alpha_period_ps
    elif flow.alpha_ps <= now_ps:
        quiet_periods = (now_ps - flow.alpha_ps) // dcqcn.alpha_period_ps
        alpha = (1 - dcqcn.g) * flow.alpha + dcqcn.g * flow.has_cnp
        flow.alpha = alpha * (1 - dcqcn.g) ** quiet_periods
        flow.alpha_ps += (quiet_periods + 1) * dcqcn.alpha_period_ps
    flow.has_cnp = 1


@kernel
def on_cnp(roce: Roce, flow: RoceQp, now_ps: int) -> None:
    """Cut the rate to rate x (1 - alpha / 2), at most once in each `cut_period_ps`."""
    dcqcn = roce.dcqcn
    _update_alpha(dcqcn, flow, now_ps)
    _run_timer(dcqcn, flow, now_ps)
    if flow.rate == 0:
        flow.rate = flow.target_rate = 1.0
    elif now_ps - flow.cut_ps < dcqcn.cut_period_ps:
        return
    elif flow.rises:
        flow.target_rate = flow.rate
    flow.rate = max(dcqcn.least_rate, flow.rate * (1 - flow.alpha / 2))
    flow.cut_ps, flow.rise_ps = now_ps, now_ps + dcqcn.rise_period_ps
    flow.rises = flow.counted_bytes = 0
    roce.counts.rate_cuts += 1


@inline
def pace(dcqcn: Dcqcn, flow: RoceQp, wire_bytes: int, now_ps: int) -> None:
    """Set when a rate-limited QP may next send, after a packet that leaves now.

    Up to one gap that this packet spent waiting for its port does not delay the next as well.
    """
    if flow.rate:
        _run_timer(dcqcn, flow, now_ps)
        _count(dcqcn, flow, wire_bytes)
    if flow.rate:
        gap_ps = int(wire_bytes * dcqcn.link_ps_per_byte / flow.rate)
        if gap_ps > dcqcn.rise_period_ps:
            flow.paced_ps, flow.owed_bytes = now_ps, wire_bytes
        else:
            flow.paced_ps = max(flow.paced_ps, now_ps - gap_ps) + gap_ps


@kernel
def pay_off(dcqcn: Dcqcn, flow: RoceQp, now_ps: int) -> None:
    """Move `paced_ps` through a long gap one rise at a time, since each rise shortens the rest."""
    while flow.owed_bytes and flow.paced_ps <= now_ps:
        _run_timer(dcqcn, flow, flow.paced_ps)
        gap_ps = int(flow.owed_bytes * dcqcn.link_ps_per_byte / (flow.rate or 1.0))
        step_ps = min(gap_ps, flow.rise_ps - flow.paced_ps) if flow.rate else gap_ps
        flow.owed_bytes *= 1 - step_ps / gap_ps if gap_ps else 0.0
        flow.paced_ps += step_ps
