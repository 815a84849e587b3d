"""The settings and the path policy of a multipath NIC, as its kernels read them."""

from twin.jit import I64, State, Table
from twin.jit.pointers import FunctionPointer
from twin.policy import Context


class Multipath(State):
    nominal_header_bytes: int
    """What congestion control counts for a packet, beyond its payload."""
    fixed_header_bytes: int
    fixed_control_bytes: int
    """Unless 0: every data frame's headers and every control frame, in place of MRC's sizes."""
    has_transport_acks: bool
    """Whether messages are completed by a transport ACK of their own, and not by a SACK."""
    follows_routes: bool
    """Whether a QP uses the planes that routing offers, and not those that the denylist leaves."""
    trimming: bool
    active_evs: int
    """The number of active EVs in each plane."""
    backup_evs: int
    """The number of backup EVs in each plane, where it has that many other paths."""
    reverse_evs: int
    """The number of reverse paths in each plane. With none, an answer takes its request's EV."""
    ev_min_active: int
    ev_mark_words: int
    mpr: int
    dynamic_mpr_pool: int
    max_write_imm: int
    sack_threshold_bytes: int
    crowded_qps: int
    """With more ready QPs than this, each sends less than a SACK's worth in a round trip."""
    base_rtt_ps: int
    timeout_ps: int
    linear_retries: int
    retry_limit: int
    count_trims: bool
    loss_margin_ps: int
    resend_margin_ps: int
    """NEVER leaves a lost resend to the timeout."""
    tail_probe_after_ps: int
    """NEVER switches tail probes off."""
    retires_evs: bool
    skip_for_ps: int
    skip_for_max_ps: int
    probe_period_ps: int
    probe_period_max_ps: int
    probe_successes: int
    retire_after_failed_probes: int
    port_status_delay_ps: int
    """NEVER switches port-status updates off."""
    remap_ps: int
    remap_batches: int
    """The most batches in which a NIC remaps all its QPs."""
    write_ps_per_byte: float
    """The time that a NIC takes to write a byte to memory, or 0 if it keeps up with anything."""
    receive_buffer_ps: int


class PathPolicy(State):
    """A policy that is compiled apart from the NIC. It is empty under MRC's EV table."""

    next_ev: FunctionPointer
    on_feedback: FunctionPointer
    context: Context
    states: Table[I64]
    """For each QP and plane, `row_words`: its PolicyState, and then an EvState for each EV."""
    row_words: int
    state_bytes: int
    ev_bytes: int
