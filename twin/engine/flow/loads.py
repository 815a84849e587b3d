"""Lays a stream's bytes on the resources that its seats send and receive through."""

from twin.engine.flow import sharing
from twin.engine.flow.state import (
    COMBINE,
    DISPATCH,
    NIC_IN,
    NIC_OUT,
    NVLINK_IN,
    NVLINK_OUT,
    PER_GPU,
    PER_T0,
    UPLINKS_IN,
    UPLINKS_OUT,
    Flow,
    Model,
    Op,
    Seat,
    Stream,
)
from twin.engine.ranks import draws
from twin.jit import NONE, inline, kernel

_LEAST_LOAD = 1e-3
"""Of the mean. A rank without experts is still sent empty pieces."""


@inline
def _use(model: Model, index: int, at: int, count: int, wire_bytes: float, sender: int) -> None:
    if count:
        sharing.add_use(model, index, at, count * wire_bytes, count).sender = sender


@inline
def _lay_seat(
    model: Model, index: int, seat: Seat, payload_bytes: float, load_out: float, load_in: float
) -> None:
    stream = model.streams[index]
    task = model.parties[model.flows[stream.flow].first_party + seat.party]
    gpu, pool = PER_GPU * seat.gpu, model.network.first_pool + PER_T0 * seat.t0
    out_bytes, in_bytes = stream.wire_bytes * load_out, stream.wire_bytes * load_in
    _use(model, index, gpu + NIC_OUT, seat.nic_out, out_bytes, task)
    _use(model, index, gpu + NIC_IN, seat.nic_in, in_bytes, NONE)
    _use(model, index, pool + UPLINKS_OUT, seat.uplink_out, out_bytes, NONE)
    _use(model, index, pool + UPLINKS_IN, seat.uplink_in, in_bytes, NONE)
    plain_bytes = max(payload_bytes, 1.0)
    _use(model, index, gpu + NVLINK_OUT, seat.nvlink_out, plain_bytes * load_out, task)
    _use(model, index, gpu + NVLINK_IN, seat.nvlink_in, plain_bytes * load_in, NONE)
    stream.fabric_bytes += payload_bytes * seat.nic_in * load_in * load_out


@inline
def _deal(model: Model, op: Op, group: int, step: int) -> None:
    size, shares = op.group_size, model.shares
    draws.deal_loads(
        model.seed, op.layer, size, op.hosts, shares, op.first_share, group, step, model.scratch
    )


@kernel
def lay(model: Model, index: int, payload_bytes: float) -> None:
    """With so much payload on each connection, or for MoE on the mean one."""
    stream = model.streams[index]
    flow = model.flows[stream.flow]
    op, bundle, dealt = model.ops[flow.op], model.bundles[flow.bundle], model.scratch
    is_skewed = op.pattern in (DISPATCH, COMBINE)
    for first in range(bundle.first_seat, bundle.first_seat + bundle.seats, op.group_size):
        if is_skewed:
            _deal(model, op, model.seats[first].group, stream.step)
        for place in range(op.group_size):
            load = 1.0
            if is_skewed:
                load = max((dealt[place + 1] - dealt[place]) * op.group_size, _LEAST_LOAD)
            load_out, load_in = (load, 1.0) if op.pattern == COMBINE else (1.0, load)
            _lay_seat(model, index, model.seats[first + place], payload_bytes, load_out, load_in)


@inline
def _unsent(model: Model, task: int, whole_ps: float) -> float:
    return max(_LEAST_LOAD, 1 - (model.now_ps - model.tasks[task].start_ps) / whole_ps)


@kernel
def credit_early_senders(model: Model, flow: Flow, stream: Stream) -> None:
    """In an all-to-all nobody waits for the last rank before sending, so some of it is done."""
    parties, whole_ps = model.bundles[flow.bundle].parties, sharing.bottleneck_ps(model, stream)
    mean = 0.0
    for party in range(flow.first_party, flow.first_party + parties):
        mean += _unsent(model, model.parties[party], whole_ps) / parties
    row = stream.first_use
    while row != NONE:
        use = model.uses[row]
        use.wire_bytes *= mean if use.sender == NONE else _unsent(model, use.sender, whole_ps)
        row = use.next_of_stream
